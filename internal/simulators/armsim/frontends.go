package armsim

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"
)

func isInternal(frontend object) bool { return field(frontend, "properties", "subnet") != nil }

func (c *Cloud) frontendVersion(frontend object) string {
	if public := c.findNetwork(text(frontend, "properties", "publicIPAddress", "id")); public != nil {
		return text(public.body, "properties", "publicIPAddressVersion")
	}
	return text(frontend, "properties", "privateIPAddressVersion")
}

func (c *Cloud) acceptFrontends(body, old object) *failure {
	all, before := children(body, frontends), byID(children(old, frontends))
	held := c.holdersBesides(text(body, "id"))
	var unplaced []object
	failed := checkEach(all, func(frontend object) *failure {
		id, properties := text(frontend, "id"), propertiesOf(frontend)
		previous := before[strings.ToLower(id)]
		fillIn(properties, object{"privateIPAllocationMethod": "Dynamic"})
		badMethod := checkChoice(id, properties, "privateIPAllocationMethod", "Dynamic", "Static")
		switch failed := cmp.Or(badMethod, c.checkZones(frontend, previous)); {
		case failed != nil:
			return failed
		case isInternal(frontend) == (properties["publicIPAddress"] != nil):
			return invalid("FrontendIPConfigurationHasNoSubnetOrPublicIP",
				"Frontend %s must reference either a subnet or a public IP address.", id)
		case isInternal(frontend) != isInternal(all[0]):
			return invalid("LoadBalancerCannotHaveBothPublicAndPrivateFrontends",
				"Frontends %s and %s must both be public or both be private.", all[0]["id"], id)
		case !isInternal(frontend):
			return c.acceptPublicFrontend(body, frontend, held)
		}
		failed := c.acceptInternalFrontend(frontend, previous, held)
		if properties["privateIPAddress"] == nil {
			unplaced = append(unplaced, frontend)
		}
		return failed
	})
	if failed != nil {
		return failed
	}
	// New dynamic addresses come last, so that they take none that is asked for or kept.
	return checkEach(unplaced, func(frontend object) *failure { return c.placeFrontend(frontend, held) })
}

// holding is a private address in a virtual network, or a public IP's ID. VMs count as being in every network.
type holding struct{ network, address string }

type holders map[holding]string

func (h holders) of(held holding) string { return cmp.Or(h[held], h[holding{address: held.address}]) }

func holdingOf(frontend object) holding {
	if !isInternal(frontend) {
		return holding{address: text(frontend, "properties", "publicIPAddress", "id")}
	}
	subnetID := text(frontend, "properties", "subnet", "id")
	return holding{network: path.Dir(path.Dir(subnetID)), address: text(frontend, "properties", "privateIPAddress")}
}

// holdersBesides says who holds which address, outside one load balancer.
func (c *Cloud) holdersBesides(balancerID string) holders {
	held := holders{}
	for _, v := range c.vmByID {
		for _, nic := range v.NICs {
			for _, ip := range nic.IPs {
				held[holding{address: ip.Private}] = v.id
			}
		}
	}
	for _, other := range c.stored("", "loadBalancers") {
		for _, frontend := range children(other.body, frontends) {
			if other.id != balancerID {
				held[holdingOf(frontend)] = text(frontend, "id")
			}
		}
	}
	return held
}

func (c *Cloud) acceptPublicFrontend(balancer, frontend object, held holders) *failure {
	id, linked := text(frontend, "id"), text(frontend, "properties", "publicIPAddress", "id")
	public, user := c.linkable("publicIPAddresses", linked), ""
	if v, at := c.findOwnPublicIP(linked); v != nil {
		user = v.configurationID(at)
	} else if public != nil {
		user = held.of(holding{address: public.id})
	}
	switch {
	case user != "":
		return invalid("PublicIPReferencedByMultipleIPConfigs",
			"Public IP address %s is referenced by multiple ipconfigs: %s and %s.", linked, user, id)
	case public == nil:
		return badReference(linked, id)
	case !c.hasAddress(public), c.provisioningState(public.id) == "Failed":
		return invalid("ReferencedResourceNotProvisioned", "Resource %s used by resource %s is not in Succeeded state.",
			public.id, id)
	case text(public.body, "sku", "name") != text(balancer, "sku", "name"):
		return invalid("PublicIPAndLBSkuDoNotMatch",
			"Public IP %s of frontend %s has another SKU than the load balancer.", public.id, id)
	case len(texts(frontend, "zones")) > 0:
		return invalid("LoadBalancerFrontendIPConfigCannotHaveZoneWhenReferencingPublicIPAddress",
			"Frontend %s takes its zones from its public IP.", id)
	}
	propertiesOf(frontend)["publicIPAddress"] = reference(public.id)
	held[holdingOf(frontend)] = id
	return nil
}

// acceptInternalFrontend leaves a dynamic frontend without an address if it needs a new one.
func (c *Cloud) acceptInternalFrontend(frontend, previous object, held holders) *failure {
	id, properties := text(frontend, "id"), propertiesOf(frontend)
	fillIn(properties, object{"privateIPAddressVersion": ipv4})
	home := c.findSubnet(text(properties, "subnet", "id"))
	if home == nil {
		return badReference(text(properties, "subnet", "id"), id)
	}
	if failed := checkChoice(id, properties, "privateIPAddressVersion", ipv4, ipv6); failed != nil {
		return failed
	}
	properties["subnet"] = reference(home.id)
	asked := text(properties, "privateIPAddress")
	if properties["privateIPAllocationMethod"] == "Dynamic" {
		delete(properties, "privateIPAddress")
		asked = text(previous, "properties", "privateIPAddress")
		hasMoved := text(previous, "properties", "subnet", "id") != home.id
		if hasMoved || versionOf(asked) != properties["privateIPAddressVersion"] {
			return nil
		}
	}
	address, _ := netip.ParseAddr(asked)
	properties["privateIPAddress"] = address.String()
	inside := slices.IndexFunc(home.prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
	holder := held.of(holdingOf(frontend))
	// A test may have given a later VM the address, which must not break a frontend that has it.
	kept := holdingOf(frontend) == holdingOf(previous) && held[holdingOf(frontend)] == ""
	switch {
	case inside < 0 || versionOf(asked) != properties["privateIPAddressVersion"]:
		return invalid("PrivateIPAddressNotInSubnet",
			"Private IP address %q of %s does not belong to the %s range of subnet %s.",
			asked, id, properties["privateIPAddressVersion"], home.id)
	case isReserved(home.prefixes[inside], address):
		return invalid("PrivateIPAddressInReservedRange",
			"Private IP address %s of %s falls within the reserved range of its subnet.", asked, id)
	case holder != "" && !kept:
		return invalid("PrivateIPAddressIsAllocated",
			"IP configuration %s is using the private IP address %s which is already allocated to resource %s.",
			id, asked, holder)
	}
	held[holdingOf(frontend)] = id
	return nil
}

// isReserved is true for a subnet's first four addresses and its last.
func isReserved(prefix netip.Prefix, address netip.Addr) bool {
	return !prefix.Contains(address.Prev().Prev().Prev().Prev()) || !prefix.Contains(address.Next())
}

func (c *Cloud) placeFrontend(frontend object, held holders) *failure {
	id, properties := text(frontend, "id"), propertiesOf(frontend)
	home, code := c.findSubnet(text(properties, "subnet", "id")), "SubnetHasNoPrefixOfRequestedIPVersion"
	for _, prefix := range home.prefixes {
		if versionOf(prefix.String()) != properties["privateIPAddressVersion"] {
			continue
		}
		code = "SubnetIsFull"
		for address := prefix.Addr(); prefix.Contains(address); address = address.Next() {
			wanted := holding{home.network, address.String()}
			if !isReserved(prefix, address) && held.of(wanted) == "" {
				properties["privateIPAddress"], held[wanted] = wanted.address, id
				return nil
			}
		}
	}
	return invalid(code, "Subnet %s has no free %s address for %s.", home.id, properties["privateIPAddressVersion"], id)
}
