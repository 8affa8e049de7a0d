package armsim

import (
	"cmp"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
)

const (
	linkFrontends = "loadBalancerFrontendIpConfigurations"
	connections   = "privateEndpointConnections"
	linkPolicies  = "privateLinkServiceNetworkPolicies"
)

func (c *Cloud) acceptPrivateLink(body, old object) *failure {
	id, properties := text(body, "id"), propertiesOf(body)
	// Consumers make the connections, and a PUT cannot change them.
	properties[connections] = children(old, connections)
	fillIn(properties, object{
		"enableProxyProtocol": false, "fqdns": []any{}, "visibility": object{}, "autoApproval": object{},
	})
	addresses := children(body, "ipConfigurations")
	primaries := slices.DeleteFunc(slices.Clone(addresses), func(address object) bool { return !isPrimary(address) })
	if len(primaries) != 1 || len(addresses) > 8 || len(linkedIDs(properties, linkFrontends)) == 0 {
		return invalid("InvalidPrivateLinkServiceConfiguration",
			"%s needs a frontend, and up to 8 IP configurations of which one is primary.", id)
	}
	return cmp.Or(
		checkEach(linkedIDs(properties, linkFrontends), func(frontend string) *failure {
			return c.checkLinkFrontend(id, frontend)
		}),
		checkEach(addresses, c.checkLinkAddress),
	)
}

func (c *Cloud) checkLinkFrontend(linkID, frontendID string) *failure {
	balancer := c.linkable("loadBalancers", path.Dir(path.Dir(frontendID)))
	if balancer == nil || findBy(children(balancer.body, frontends), "id", frontendID) == nil {
		return badReference(frontendID, linkID)
	}
	hasAddresses := func(pool object) bool { return len(children(pool, addressesField)) > 0 }
	switch other := c.linkOn(frontendID); {
	case other != "" && other != linkID:
		return invalid("FrontendIPConfigurationAlreadyHasPrivateLinkService", "%s is used by %s.", frontendID, other)
	case slices.ContainsFunc(children(balancer.body, pools), hasAddresses):
		return invalid("PrivateLinkServiceIsNotSupportedForIPBasedLoadBalancer",
			"%s has a pool of IP addresses, so %s cannot use it.", balancer.id, linkID)
	}
	return nil
}

func (c *Cloud) checkLinkAddress(configuration object) *failure {
	id, properties := text(configuration, "id"), propertiesOf(configuration)
	home := c.findSubnet(text(properties, "subnet", "id"))
	if home == nil {
		return badReference(text(properties, "subnet", "id"), id)
	}
	subnet := findBy(children(c.findNetwork(home.network).body, "subnets"), "id", home.id)
	asked := text(properties, "privateIPAddress")
	address, _ := netip.ParseAddr(asked)
	isInside := slices.ContainsFunc(home.prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
	switch {
	case text(subnet, "properties", linkPolicies) != "Disabled":
		return invalid("PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled",
			"%s cannot be in the subnet %s, which has network policies for Private Link services.", id, home.id)
	case properties["privateIPAllocationMethod"] != "Static":
	case !isInside:
		return invalid("PrivateIPAddressNotInSubnet", "Private IP address %q of %s is not in %s.", asked, id, home.id)
	case c.holdersBesides("").of(holding{home.network, asked}) != "":
		return invalid("PrivateIPAddressIsAllocated", "Private IP address %s of %s is already allocated.", asked, id)
	}
	return nil
}

// linkOn returns the ID of the Private Link service on a frontend, or "".
func (c *Cloud) linkOn(frontendID string) string {
	for _, link := range c.stored("", "privateLinkServices") {
		if hasFold(linkedIDs(link.body, "properties", linkFrontends), frontendID) {
			return link.id
		}
	}
	return ""
}

func (c *Cloud) checkFrontendUnlinked(frontend object) *failure {
	if link := c.linkOn(text(frontend, "id")); link != "" {
		return invalid("CannotDeleteLoadBalancerWithPrivateLinkService",
			"Frontend %s cannot be removed, as the Private Link service %s uses it.", frontend["id"], link)
	}
	return nil
}

func (c *Cloud) checkPrivateLinkUnused(r *resource) *failure {
	if len(children(r.body, connections)) > 0 {
		return invalid("PrivateLinkServiceWithPrivateEndpointConnectionsCannotBeDeleted",
			"%s has private endpoint connections.", r.id)
	}
	return nil
}

// Connect has a consumer's private endpoint connect to a Private Link service.
func (c *Cloud) Connect(linkID, name string) {
	c.locked(func() {
		link := c.findNetwork(linkID)
		connection := object{"name": name, "id": link.id + "/" + connections + "/" + name, "properties": object{}}
		propertiesOf(link.body)[connections] = append(children(link.body, connections), connection)
		link.touch()
	})
}

func (t target) isConnection() bool { return t.below == strings.ToLower(connections) && t.member != "" }

func (c *Cloud) disconnect(t target) answer {
	link := c.findNetwork(t.topID())
	if link == nil {
		return answer{status: http.StatusNoContent}
	}
	isIt := func(connection object) bool { return strings.EqualFold(text(connection, "name"), t.member) }
	propertiesOf(link.body)[connections] = slices.DeleteFunc(children(link.body, connections), isIt)
	link.touch()
	return answer{status: http.StatusOK}
}
