package armsim

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"
)

const addressesField = "loadBalancerBackendAddresses"

// findPool returns a pool with its load balancer, or nil for both if either is absent.
func (c *Cloud) findPool(id string) (*resource, object) {
	if balancer := c.findNetwork(path.Dir(path.Dir(id))); balancer != nil {
		if pool := findBy(children(balancer.body, pools), "id", id); pool != nil {
			return balancer, pool
		}
	}
	return nil, nil
}

func (c *Cloud) acceptPool(balancer, pool object) *failure {
	id := text(pool, "id")
	// Entries that stand for NICs are read-only.
	addresses := slices.DeleteFunc(children(pool, addressesField), func(address object) bool {
		return text(address, "properties", "ipAddress") == "" &&
			field(address, "properties", "networkInterfaceIPConfiguration") != nil
	})
	propertiesOf(pool)[addressesField] = addresses
	if len(addresses) > 0 && (len(c.vmsByPool[strings.ToLower(id)]) > 0 || c.setUsing(id) != nil) {
		return mixedMembers(id)
	}
	seen := map[netip.Addr]bool{}
	return cmp.Or(
		nameChildren(pool, nil, addressesField),
		checkEach(addresses, func(address object) *failure { return c.acceptAddress(pool, address, seen) }),
		checkEach(c.members(pool), c.memberCheck(balancer, id)),
	)
}

func mixedMembers(poolID string) *failure {
	return invalid("BackendAddressPoolCannotMixIpAndNicMembers",
		"Backend address pool %s cannot have both IP addresses and network interfaces.", poolID)
}

func (c *Cloud) acceptAddress(pool, address object, seen map[netip.Addr]bool) *failure {
	id, properties := text(address, "id"), propertiesOf(address)
	ip, err := netip.ParseAddr(text(properties, "ipAddress"))
	network := cmp.Or(text(properties, "virtualNetwork", "id"), text(pool, "properties", "virtualNetwork", "id"))
	switch home := text(properties, "subnet", "id"); {
	case err != nil:
		return invalid("InvalidIPAddressFormat", "Backend address %s has the invalid IP address %q.",
			id, text(properties, "ipAddress"))
	case seen[ip]:
		return invalid("DuplicateIpAddressOnBackendAddressPool", "Backend address %s repeats the IP address %s.",
			id, ip)
	case network == "" && home == "":
		return invalid("BackendAddressMustReferenceVirtualNetwork",
			"Backend address %s or its pool must name a virtual network.", id)
	case network != "" && c.linkable("virtualNetworks", network) == nil:
		return badReference(network, id)
	case home != "" && c.findSubnet(home) == nil:
		return badReference(home, id)
	}
	seen[ip] = true
	return nil
}

// memberCheck returns a check that a member suits the rules which use its pool.
func (c *Cloud) memberCheck(balancer object, poolID string) func(member) *failure {
	ruleOfVersion, index := map[string]string{}, byID(children(balancer, frontends))
	var floatingInternal, outbound string
	for _, rule := range children(balancer, "loadBalancingRules") {
		if slices.Contains(linkedIDs(rule, "properties", pools), poolID) {
			frontend := index[strings.ToLower(frontendOf(rule))]
			ruleOfVersion[c.frontendVersion(frontend)] = text(rule, "id")
			if isInternal(frontend) && field(rule, "properties", "enableFloatingIP") == true {
				floatingInternal = text(rule, "id")
			}
		}
	}
	for _, rule := range children(balancer, "outboundRules") {
		if text(rule, "properties", "backendAddressPool", "id") == poolID {
			outbound = text(rule, "id")
		}
	}
	return func(m member) *failure {
		otherVersion := ipv6
		if m.version == ipv6 {
			otherVersion = ipv4
		}
		switch {
		case ruleOfVersion[otherVersion] != "":
			return invalid("LoadBalancerRuleFrontendAndBackendIPVersionsDoNotMatch",
				"Rule %s has an %s frontend, and its pool the %s member %s.",
				ruleOfVersion[otherVersion], otherVersion, m.version, m.id)
		case m.version == ipv6 && floatingInternal != "":
			// An IPv6 configuration is always a secondary one, which an internal floating IP cannot reach.
			return invalid("FloatingIpNotSupportedOnSecondaryIpConfiguration",
				"Internal rule %s cannot use floating IP with the IPv6 member %s.", floatingInternal, m.id)
		case m.Public != "" && outbound != "":
			return invalid("NicWithPublicIpCannotReferencePoolWithOutboundRule",
				"%s has a public IP, and cannot be in the pool of outbound rule %s.", m.id, outbound)
		}
		return nil
	}
}

func (c *Cloud) checkPoolUnused(pool object) *failure {
	id := text(pool, "id")
	if set := c.setUsing(id); set != nil {
		return invalid("BackendAddressPoolInUseByVirtualMachineScaleSet",
			"Cannot remove backend address pool %s from load balancer "+
				"since it is in use by virtual machine scale set %s.", pool["name"], set.id)
	}
	if members := c.nicMembers(id); len(members) > 0 {
		return invalid("BackendAddressPoolInUse",
			"Cannot remove backend address pool %s from load balancer since it is in use by %s.",
			pool["name"], members[0].id)
	}
	return nil
}
