package armsim

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// resource is a stored network resource. Its body lacks what is computed for each answer.
type resource struct {
	kind            *networkKind
	id, group, etag string
	body            object
	// announced is false until the operation that created it is done.
	announced bool
}

func (r *resource) touch() { r.etag = `W/"` + uuid.NewString() + `"` }

// networkKind is what sets one kind of network resource apart.
type networkKind struct {
	name        string
	collections []string
	// accept checks a body and fills in its defaults. Old is nil for a new resource.
	accept func(c *Cloud, body, old object) *failure
	// complete and checkUnused may be nil.
	complete    func(c *Cloud, r *resource, body object)
	checkUnused func(c *Cloud, r *resource) *failure
}

func networkKindOf(name string) *networkKind {
	return find([]*networkKind{{
		name: "loadBalancers",
		collections: []string{
			frontends, pools, "loadBalancingRules", "probes", "inboundNatRules", "outboundRules", "inboundNatPools",
		},
		accept:      (*Cloud).acceptLoadBalancer,
		complete:    (*Cloud).completeLoadBalancer,
		checkUnused: (*Cloud).checkLoadBalancerUnused,
	}, {
		name:        "publicIPAddresses",
		accept:      (*Cloud).acceptPublicIP,
		complete:    (*Cloud).completePublicIP,
		checkUnused: (*Cloud).checkPublicIPUnused,
	}, {
		name:        "networkSecurityGroups",
		collections: []string{"securityRules"},
		accept:      (*Cloud).acceptSecurityGroup,
		complete:    (*Cloud).completeSecurityGroup,
	}, {
		name:        "routeTables",
		collections: []string{"routes"},
		accept:      (*Cloud).acceptRouteTable,
	}, {
		name:        "virtualNetworks",
		collections: []string{"subnets"},
		accept:      (*Cloud).acceptVirtualNetwork,
		checkUnused: (*Cloud).checkVirtualNetworkUnused,
	}, {
		name:        "privateLinkServices",
		collections: []string{"ipConfigurations", connections},
		accept:      (*Cloud).acceptPrivateLink,
		checkUnused: (*Cloud).checkPrivateLinkUnused,
	}}, func(kind *networkKind) bool { return strings.EqualFold(kind.name, name) })
}

func (c *Cloud) findNetwork(id string) *resource { return c.network[strings.ToLower(id)] }

// linkable finds a resource that a link may point to.
func (c *Cloud) linkable(kind, id string) *resource {
	if r := c.findNetwork(id); r != nil && r.kind.name == kind && c.stateInProgress(id) != "Deleting" {
		return r
	}
	return nil
}

// stored returns the resources of a kind in order, from all groups if the group is empty.
func (c *Cloud) stored(group, kind string) (found []*resource) {
	for _, r := range c.network {
		if strings.EqualFold(r.kind.name, kind) && (group == "" || strings.EqualFold(r.group, group)) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b *resource) int { return strings.Compare(a.id, b.id) })
	return found
}

func (c *Cloud) putNetwork(kind *networkKind, t target, body object) *failure {
	if v, _ := c.findOwnPublicIP(t.id); v != nil {
		return notSimulated("write a VM's own public IP", t.id)
	}
	fresh := &resource{kind: kind, id: NetworkID(c.groups[t.group], kind.name, t.name), group: t.group}
	r := cmp.Or(c.findNetwork(t.topID()), fresh)
	body["id"], body["name"] = r.id, cmp.Or(text(r.body, "name"), t.name)
	propertiesOf(body)["resourceGuid"] = cmp.Or(text(r.body, "properties", "resourceGuid"), uuid.NewString())
	failed := cmp.Or(checkName(t.name), checkEach(kind.collections, func(collection string) *failure {
		return nameChildren(body, r.body, collection)
	}))
	if failed == nil {
		failed = kind.accept(c, body, r.body)
	}
	if failed != nil {
		return failed
	}
	r.announced = r.body != nil
	r.body = body
	c.network[strings.ToLower(r.id)] = r
	r.touch()
	c.indexSubnets()
	return nil
}

// putChild rewrites a resource with one child added or replaced.
func (c *Cloud) putChild(t target, collection string, child object) *failure {
	parent := c.findNetwork(t.topID())
	if parent == nil {
		return refusal(http.StatusNotFound, "ResourceNotFound")
	}
	body := clone(parent.body)
	all := children(body, collection)
	child["name"] = t.member
	isIt := func(other object) bool { return strings.EqualFold(text(other, "name"), t.member) }
	if i := slices.IndexFunc(all, isIt); i >= 0 {
		all[i] = child
	} else {
		all = append(all, child)
	}
	propertiesOf(body)[collection] = all
	return c.putNetwork(parent.kind, t, body)
}

func (c *Cloud) drop(r *resource) {
	for _, pool := range children(r.body, pools) {
		c.emptyPool(text(pool, "id"))
	}
	delete(c.network, strings.ToLower(r.id))
	delete(c.failed, strings.ToLower(r.id))
	c.indexSubnets()
}

var validName = regexp.MustCompile(`^\w([\w.-]{0,78}\w)?$`)

func checkName(name string) *failure {
	if !validName.MatchString(name) {
		return invalid("InvalidResourceName", "Resource name %s is invalid. "+
			"It may have up to 80 word characters, '.' and '-', and must begin and end with a word character.", name)
	}
	return nil
}

// nameChildren checks the names in a collection, and gives each child its ID.
func nameChildren(body, old object, collection string) *failure {
	spelt, seen := map[string]string{}, map[string]bool{}
	for _, child := range children(old, collection) {
		spelt[strings.ToLower(text(child, "name"))] = text(child, "name")
	}
	all := append([]object{}, children(body, collection)...)
	propertiesOf(body)[collection] = all
	return checkEach(all, func(child object) *failure {
		key := strings.ToLower(text(child, "name"))
		name := cmp.Or(spelt[key], text(child, "name"))
		if seen[key] {
			return invalid("DuplicateResourceName", "Resource %s has two %s with the same name (%s).",
				text(body, "id"), collection, name)
		}
		seen[key] = true
		child["name"], child["id"] = name, text(body, "id")+"/"+collection+"/"+name
		return checkName(name)
	})
}

func (c *Cloud) networkBody(r *resource) object {
	body := clone(r.body)
	if r.kind.complete != nil {
		r.kind.complete(c, r, body)
	}
	stamp(body, "Microsoft.Network/"+r.kind.name, r.etag, c.provisioningState(r.id))
	return body
}

// childCollections are those whose items share their parent's ETag and state.
var childCollections = []string{
	frontends, pools, addressesField, "loadBalancingRules", "probes",
	"inboundNatRules", "outboundRules", "inboundNatPools",
	"securityRules", "defaultSecurityRules", "routes", "subnets", "ipConfigurations", connections,
}

func stamp(body object, resourceType, etag, state string) {
	body["type"], body["etag"] = resourceType, etag
	propertiesOf(body)["provisioningState"] = state
	for _, collection := range childCollections {
		for _, child := range children(body, collection) {
			// A back reference has no name.
			if child["name"] != nil {
				stamp(child, resourceType+"/"+collection, etag, state)
			}
		}
	}
}

// acceptSKU serves load balancers and public IPs, which are Basic unless they say otherwise.
func acceptSKU(body, old object) *failure {
	sku := section(body, "sku")
	fillIn(sku, object{"name": "Basic", "tier": "Regional"})
	failed := checkChoice(text(body, "id"), sku, "name", "Basic", "Standard")
	if failed == nil && old != nil && sku["name"] != text(old, "sku", "name") {
		return invalid("SkuCannotBeChangedOnUpdate", "The SKU of %s cannot be changed.", text(body, "id"))
	}
	return failed
}
