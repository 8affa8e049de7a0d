package address

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// ServiceUse is what the cluster's LoadBalancer Services have to do with an address.
type ServiceUse int

// The uses of an address. Anyone who can create a Service can give any address either use.
const (
	NoService ServiceUse = iota
	// NamedByService is for an address in a Service's status or loadBalancerIP. Some load balancers
	// put a Node's own address there.
	NamedByService
	// AnnouncedByGuest is for an address that a load balancer in the cluster was told to put on a guest's NIC.
	AnnouncedByGuest
)

// UseOf returns the use of an address.
type UseOf func(netip.Addr) ServiceUse

// withoutServiceIPs drops the addresses that a guest holds for a Service. A Service may also name an
// address that is the VM's own, so whatever is likely to be that stays.
func withoutServiceIPs(offered []core.Address, node *v1.Node, useOf UseOf) []core.Address {
	published, internal := IPs(node.Status.Addresses), ipsOf(node, v1.NodeInternalIP)
	private := slices.Clone(published)
	own, hasOwn := map[netip.Addr]bool{}, map[link]bool{}
	for _, a := range offered {
		use := useOf(a.IP)
		merelyNamed := use == NamedByService && slices.Contains(published, a.IP)
		if a.Public {
			own[a.IP] = true
			private = slices.DeleteFunc(private, func(ip netip.Addr) bool { return ip == a.IP })
		} else if use == NoService || merelyNamed || leadsFamily(internal, a.IP) {
			own[a.IP] = true
			hasOwn[linkOf(a)] = true
		}
	}

	// A device's only address of a family is its own, whatever a Service says.
	takeFirst := func(fits func(core.Address) bool) {
		for _, a := range offered {
			if !a.Public && !hasOwn[linkOf(a)] && fits(a) {
				own[a.IP] = true
				hasOwn[linkOf(a)] = true
			}
		}
	}
	takeFirst(func(a core.Address) bool { return useOf(a.IP) == NamedByService })
	// An announced address may be all that is left on a device, so it never replaces an address of the Node. If the
	// Node has none yet, nothing can have been announced there, and the address is the VM's own.
	takeFirst(func(a core.Address) bool {
		return len(published) == 0 || firstOfFamily(private, a.IP) < 0 && looksAssigned(a)
	})
	return slices.DeleteFunc(slices.Clone(offered), func(a core.Address) bool { return !own[a.IP] })
}

// looksAssigned reports whether an announced address, of a family that the Node lacks, is the
// guest's own that came late. A virtual IP has no subnet. Where no subnets are reported, the
// guest is taken to have IPv4 of its own, but not IPv6.
func looksAssigned(a core.Address) bool {
	if a.PrefixLength == 0 {
		return a.IP.Is4()
	}
	return a.PrefixLength < a.IP.BitLen()
}

// outlasting returns the Node's addresses of each family in which the guest reports only those of Services. The
// guest's own may be missing for a moment, and if the Node dropped it, a Service's would take its place.
func outlasting(policy core.AddressPolicy, offered, own []core.Address, node *v1.Node) (kept []core.Address) {
	external := ipsOf(node, v1.NodeExternalIP)
	for _, ip := range IPs(node.Status.Addresses) {
		isPrivateKin := func(a core.Address) bool { return !a.Public && a.IP.Is4() == ip.Is4() }
		onlyServices := slices.ContainsFunc(offered, isPrivateKin) && !slices.ContainsFunc(own, isPrivateKin)
		isReported := slices.ContainsFunc(own, func(a core.Address) bool { return a.IP == ip })
		if onlyServices && !isReported && !core.Within(policy.Exclude, ip) {
			kept = append(kept, core.Address{IP: ip, Public: slices.Contains(external, ip)})
		}
	}
	return kept
}
