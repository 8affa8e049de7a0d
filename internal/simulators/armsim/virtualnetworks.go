package armsim

import (
	"net/netip"
	"slices"
	"strings"
)

const (
	ipv4 = "IPv4"
	ipv6 = "IPv6"
)

// versionOf takes an address or a prefix.
func versionOf(address string) string {
	if strings.Contains(address, ":") {
		return ipv6
	}
	return ipv4
}

// parseCIDR refuses a prefix with host bits.
func parseCIDR(cidr string) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(cidr)
	return prefix, err == nil && prefix == prefix.Masked()
}

// oneOrMany reads a field that has a singular and a plural form.
func oneOrMany(o object, singular, plural string) []string {
	if one := text(o, singular); one != "" {
		return append([]string{one}, texts(o, plural)...)
	}
	return texts(o, plural)
}

type subnet struct {
	id, network string
	prefixes    []netip.Prefix
}

func (c *Cloud) indexSubnets() {
	c.subnets = nil
	for _, network := range c.stored("", "virtualNetworks") {
		for _, child := range children(network.body, "subnets") {
			indexed := subnet{id: text(child, "id"), network: network.id}
			for _, cidr := range oneOrMany(propertiesOf(child), "addressPrefix", "addressPrefixes") {
				indexed.prefixes = append(indexed.prefixes, netip.MustParsePrefix(cidr))
			}
			c.subnets = append(c.subnets, indexed)
		}
	}
}

func (c *Cloud) findSubnet(id string) *subnet {
	for i, candidate := range c.subnets {
		if strings.EqualFold(candidate.id, id) && c.linkable("virtualNetworks", candidate.network) != nil {
			return &c.subnets[i]
		}
	}
	return nil
}

// subnetHolding places a VM's address in the first subnet that fits, or in none.
func (c *Cloud) subnetHolding(address string) string {
	parsed, _ := netip.ParseAddr(address)
	for _, candidate := range c.subnets {
		if slices.ContainsFunc(candidate.prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(parsed) }) {
			return candidate.id
		}
	}
	return ""
}

func (c *Cloud) acceptVirtualNetwork(body, old object) *failure {
	for _, child := range children(body, "subnets") {
		fillIn(propertiesOf(child), object{linkPolicies: "Enabled"})
		cidrs := oneOrMany(propertiesOf(child), "addressPrefix", "addressPrefixes")
		if len(cidrs) == 0 {
			return invalid("NoAddressPrefixOrPoolProvided", "Subnet %s has no address prefix.", child["id"])
		}
		for _, cidr := range cidrs {
			if _, ok := parseCIDR(cidr); !ok {
				return invalid("InvalidCIDRNotation",
					"The address prefix %s in resource %s has an invalid CIDR notation.", cidr, child["id"])
			}
		}
	}
	return c.checkSubnetsUnused(removed(body, old, "subnets"))
}

// removed returns the children that a PUT would take away.
func removed(body, old object, collection string) []object {
	return slices.DeleteFunc(slices.Clone(children(old, collection)), func(child object) bool {
		return named(children(body, collection), text(child, "name")) != nil
	})
}

func (c *Cloud) checkVirtualNetworkUnused(r *resource) *failure {
	return c.checkSubnetsUnused(children(r.body, "subnets"))
}

func (c *Cloud) checkSubnetsUnused(subnets []object) *failure {
	return checkEach(subnets, func(child object) *failure {
		if user := c.frontendLinkedTo("subnet", text(child, "id")); user != "" {
			return invalid("InUseSubnetCannotBeDeleted", "Subnet %s is in use by %s and cannot be deleted.",
				child["name"], user)
		}
		return nil
	})
}
