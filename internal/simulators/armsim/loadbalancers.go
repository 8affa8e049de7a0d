package armsim

import (
	"slices"
	"strings"

	"github.com/google/uuid"
)

const (
	frontends = "frontendIPConfigurations"
	pools     = "backendAddressPools"
)

// ruleCollections link to the other children, which refer back under the same names.
var ruleCollections = []string{"loadBalancingRules", "outboundRules", "inboundNatRules", "inboundNatPools"}

// ruleLinks gives the collection that each of a rule's fields links into.
var ruleLinks = []struct{ field, collection string }{
	{"frontendIPConfiguration", frontends}, {frontends, frontends},
	{"backendAddressPool", pools}, {pools, pools},
	{"probe", "probes"},
}

func (c *Cloud) acceptLoadBalancer(body, old object) *failure {
	for _, child := range slices.Concat(children(body, frontends), children(body, pools), children(body, "probes")) {
		forget(propertiesOf(child), ruleCollections...)
		forget(propertiesOf(child), "backendIPConfigurations", "outboundRule")
	}
	if len(children(body, frontends)) == 0 && len(children(body, pools))+len(children(body, "probes")) > 0 {
		return invalid("LoadBalancerWithoutFrontendIPCantHaveChildResources",
			"Load balancer %s has no frontend, so it cannot have pools or probes.", body["id"])
	}
	// Each step relies on those before it.
	return checkEach([]func() *failure{
		func() *failure { return acceptSKU(body, old) },
		func() *failure { return checkCount("RuleCountLimitReached", body, "loadBalancingRules", 1500) },
		func() *failure { return c.acceptFrontends(body, old) },
		func() *failure { return checkEach(children(body, "probes"), acceptProbe) },
		func() *failure { return resolveLinks(body) },
		func() *failure { return acceptRules(body) },
		func() *failure { return checkEach(removed(body, old, pools), c.checkPoolUnused) },
		func() *failure { return checkEach(removed(body, old, frontends), c.checkFrontendUnlinked) },
		func() *failure {
			return checkEach(children(body, pools), func(pool object) *failure { return c.acceptPool(body, pool) })
		},
	}, func(step func() *failure) *failure { return step() })
}

func byID(items []object) map[string]object {
	index := make(map[string]object, len(items))
	for _, item := range items {
		index[strings.ToLower(text(item, "id"))] = item
	}
	return index
}

// eachLink visits every link of every rule, with the child that it points to or nil.
func eachLink(balancer object, visit func(collection string, rule, link, child object)) {
	for _, kind := range ruleLinks {
		index := byID(children(balancer, kind.collection))
		for _, collection := range ruleCollections {
			for _, rule := range children(balancer, collection) {
				links := children(rule, kind.field)
				if one, ok := field(rule, "properties", kind.field).(object); ok {
					links = []object{one}
				}
				for _, link := range links {
					visit(collection, rule, link, index[strings.ToLower(text(link, "id"))])
				}
			}
		}
	}
}

// resolveLinks spells each link as its child is spelt, so that IDs compare exactly from here on.
func resolveLinks(balancer object) (failed *failure) {
	eachLink(balancer, func(_ string, rule, link, child object) {
		if child != nil {
			link["id"] = child["id"]
		} else if failed == nil {
			failed = badReference(text(link, "id"), text(rule, "id"))
		}
	})
	return failed
}

func (c *Cloud) completeLoadBalancer(_ *resource, body object) {
	listed := map[[2]string]bool{}
	eachLink(body, func(collection string, rule, _, child object) {
		if pair := [2]string{text(child, "id"), text(rule, "id")}; !listed[pair] {
			listed[pair] = true
			propertiesOf(child)[collection] = append(children(child, collection), reference(pair[1]))
		}
	})
	for _, pool := range children(body, pools) {
		addresses := append([]object{}, children(pool, addressesField)...)
		var configurations []string
		for _, member := range c.nicMembers(text(pool, "id")) {
			name := uuid.NewSHA1(uuid.Nil, []byte(member.id)).String()
			configurations = append(configurations, member.id)
			addresses = append(addresses, object{
				"name": name, "id": text(pool, "id") + "/" + addressesField + "/" + name,
				"properties": object{"networkInterfaceIPConfiguration": reference(member.id)},
			})
		}
		propertiesOf(pool)[addressesField] = addresses
		if configurations != nil {
			propertiesOf(pool)["backendIPConfigurations"] = references(configurations)
		}
	}
}

// checkLoadBalancerUnused lets ordinary NICs pass, since ARM takes them out itself.
func (c *Cloud) checkLoadBalancerUnused(r *resource) *failure {
	if failed := checkEach(children(r.body, frontends), c.checkFrontendUnlinked); failed != nil {
		return failed
	}
	return checkEach(children(r.body, pools), func(pool object) *failure {
		if set := c.setUsing(text(pool, "id")); set != nil {
			return invalid("LoadBalancerInUseByVirtualMachineScaleSet",
				"Cannot delete load balancer %s since its pool %s is in use by virtual machine scale set %s.",
				r.id, pool["name"], set.id)
		}
		return nil
	})
}
