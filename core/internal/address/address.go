// Package address is the one policy that picks a Node's addresses from those
// that its VM reports.
package address

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"
	cloudhelpers "k8s.io/cloud-provider/node/helpers"

	"github.com/hyperccm/hyperccm/core"
)

// Limit is the most addresses that a Node gets. Each is copied to every client that watches Nodes.
const Limit = 256

// TooManyError is the number of addresses of a VM that has more than the Limit.
type TooManyError int

func (e TooManyError) Error() string {
	return fmt.Sprintf("it reports %d usable addresses, and the limit is %d", int(e), Limit)
}

// Pick returns the addresses that a Node should have.
// It fails if the Node's provided-node-ip annotation is invalid, or with a TooManyError.
func Pick(
	policy core.AddressPolicy, offered []core.Address, node *v1.Node, useOf UseOf,
) ([]v1.NodeAddress, error) {
	picked, err := pickOnce(policy, offered, node, useOf)
	isNamed := func(a core.Address) bool { return useOf(plain(a.IP)) != NoService }
	if err != nil || !slices.ContainsFunc(offered, isNamed) {
		return picked, err
	}
	// Whether an address that a Service names counts as the Node's own depends on what the Node has. Picking
	// again from the first result settles that now, where it would otherwise take a second write.
	after := &v1.Node{ObjectMeta: node.ObjectMeta, Status: v1.NodeStatus{Addresses: picked}}
	return pickOnce(policy, offered, after, useOf)
}

func pickOnce(
	policy core.AddressPolicy, offered []core.Address, node *v1.Node, useOf UseOf,
) ([]v1.NodeAddress, error) {
	provided, err := providedIPs(node)
	if err != nil {
		return nil, err
	}
	candidates := usable(policy, offered, node)
	own := withoutServiceIPs(candidates, node, useOf)
	if len(own) > Limit {
		return nil, TooManyError(len(own))
	}
	own = append(own, outlasting(policy, candidates, own, node)...)
	steered := len(provided) > 0 && !policy.IgnoreNodeIP

	picked := classify(policy, own, node, steered)
	// An empty reading is more often a silent agent than a VM with no address, so the Node keeps what it has.
	foundNothing := len(own) == 0 || len(picked) == 0 && len(provided) == 0
	if foundNothing {
		worthKeeping := func(a v1.NodeAddress) bool { return isIP(a) && !isMasqueraded(offered, a) }
		picked = only(node.Status.Addresses, worthKeeping)
	}
	picked = append(picked, hostnames(policy, node)...)
	if len(provided) == 0 {
		return picked, nil
	}
	// A driver's own choice has had the --node-ip put first already, and may have made it an ExternalIP as well.
	return withNodeIP(picked, node, provided, steered && policy.Choose == nil)
}

// hostnames returns the Node's Hostname addresses. If it has none, its name is added where
// the platform's own CCM would add it.
func hostnames(policy core.AddressPolicy, node *v1.Node) []v1.NodeAddress {
	found := only(node.Status.Addresses, isHostname)
	if len(found) == 0 && policy.AddHostname {
		return []v1.NodeAddress{{Type: v1.NodeHostName, Address: node.Name}}
	}
	return found
}

// withNodeIP publishes the kubelet's --node-ip whatever the platform says, and
// then shapes the list as the framework would shape it.
func withNodeIP(picked []v1.NodeAddress, node *v1.Node, provided []netip.Addr, steered bool) ([]v1.NodeAddress, error) {
	for _, ip := range provided {
		if steered || !slices.Contains(IPs(picked), ip) {
			isSame := func(a v1.NodeAddress) bool { return isIP(a) && a.Address == ip.String() }
			picked = slices.DeleteFunc(picked, isSame)
			picked = append(picked, as(v1.NodeInternalIP, ip)...)
		}
	}
	return cloudhelpers.GetNodeAddressesFromNodeIP(node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr], picked)
}

// ForTraffic returns the addresses at which a load balancer reaches a Node's VM, best first. Unlike Pick, it keeps
// no address that the platform has stopped reporting, as another VM may have that by now.
func ForTraffic(policy core.AddressPolicy, offered []core.Address, node *v1.Node, useOf UseOf) []netip.Addr {
	own := withoutServiceIPs(usable(policy, offered, node), node, useOf)
	if len(own) > Limit {
		return nil
	}
	return IPs(classify(policy, own, node, false))
}

// classify makes each address an InternalIP or an ExternalIP, and puts them in order. If
// steered is set, the kubelet's --node-ip is to be the InternalIP.
func classify(policy core.AddressPolicy, own []core.Address, node *v1.Node, steered bool) []v1.NodeAddress {
	if policy.Choose != nil {
		return chosen(policy, own, node, steered)
	}
	var all, internal []netip.Addr
	for _, candidate := range own {
		all = append(all, candidate.IP)
		outsideInternal := len(policy.Internal) > 0 && !core.Within(policy.Internal, candidate.IP)
		isExternal := candidate.Public || core.Within(policy.External, candidate.IP) || outsideInternal
		displaced := policy.OneInternal && steered
		if !isExternal && !displaced {
			internal = append(internal, candidate.IP)
		}
	}
	order(internal, ipsOf(node, v1.NodeInternalIP), policy.Prefer)
	if policy.OneInternal {
		internal = without(internal, func(ip netip.Addr) bool { return !leadsFamily(internal, ip) })
	}

	hidden := hiddenRanges(policy, node, steered)
	external := without(all, func(ip netip.Addr) bool {
		return slices.Contains(internal, ip) || core.Within(hidden, ip)
	})
	order(external, ipsOf(node, v1.NodeExternalIP), policy.Prefer)
	return append(as(v1.NodeInternalIP, internal...), as(v1.NodeExternalIP, external...)...)
}

// chosen is classify by the driver's own rule. That sees the Node's present addresses before
// the others, so that a further address on the guest displaces none.
func chosen(policy core.AddressPolicy, own []core.Address, node *v1.Node, steered bool) []v1.NodeAddress {
	var current, ips []netip.Addr
	if steered {
		current, _ = providedIPs(node) // The caller has read them once already.
	}
	current = slices.Concat(current, ipsOf(node, v1.NodeInternalIP), ipsOf(node, v1.NodeExternalIP))
	for _, candidate := range own {
		ips = append(ips, candidate.IP)
	}
	order(ips, current, policy.Prefer)
	byOrder := func(a, b core.Address) int { return slices.Index(ips, a.IP) - slices.Index(ips, b.IP) }
	internal, external := policy.Choose(slices.SortedFunc(slices.Values(own), byOrder))
	return append(as(v1.NodeInternalIP, internal...), as(v1.NodeExternalIP, external...)...)
}

func isMasqueraded(offered []core.Address, published v1.NodeAddress) bool {
	return slices.ContainsFunc(offered, func(a core.Address) bool {
		return a.Masqueraded && a.IP.String() == published.Address
	})
}

// IPs returns the IP addresses among a Node's addresses.
func IPs(addresses []v1.NodeAddress) []netip.Addr {
	var ips []netip.Addr
	for _, address := range only(addresses, isIP) {
		if ip, err := netip.ParseAddr(address.Address); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}

// Same reports whether two lists mean the same. Order counts only within a
// type, as CCMs differ in where they put the hostname.
func Same(a, b []v1.NodeAddress) bool {
	byType := func(x, y v1.NodeAddress) int { return cmp.Compare(x.Type, y.Type) }
	sorted := func(list []v1.NodeAddress) []v1.NodeAddress {
		return slices.SortedStableFunc(slices.Values(list), byType)
	}
	return slices.Equal(sorted(a), sorted(b))
}

// leadsFamily reports whether ip is the first of its family.
func leadsFamily(ips []netip.Addr, ip netip.Addr) bool {
	first := firstOfFamily(ips, ip)
	return first >= 0 && ips[first] == ip
}

func firstOfFamily(ips []netip.Addr, like netip.Addr) int {
	return slices.IndexFunc(ips, func(ip netip.Addr) bool { return ip.Is4() == like.Is4() })
}

// order puts preferred ranges first, then what the Node has, then the rest:
// ascending within a preferred range, and otherwise as offered.
// CNI plugins and the kubelet take the first address of a family, and
// the first family, so neither may move without cause.
func order(ips, current []netip.Addr, prefer []core.CIDR) {
	rank := func(ip netip.Addr) int {
		return lastIfAbsent(slices.IndexFunc(prefer, func(c core.CIDR) bool { return c.Contains(ip) }), len(prefer))
	}
	position := func(ip netip.Addr) int { return lastIfAbsent(slices.Index(current, ip), len(current)) }
	slices.SortStableFunc(ips, func(a, b netip.Addr) int {
		result := cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(position(a), position(b)))
		if result == 0 && rank(a) < len(prefer) {
			return a.Compare(b)
		}
		return result
	})
	if len(ips) == 0 || len(current) == 0 {
		return
	}
	first := firstOfFamily(ips, current[0])
	if first > 0 && rank(ips[first]) == rank(ips[0]) {
		leader := ips[first]
		copy(ips[1:], ips[:first])
		ips[0] = leader
	}
}

func lastIfAbsent(index, length int) int {
	if index < 0 {
		return length
	}
	return index
}

func ipsOf(node *v1.Node, kind v1.NodeAddressType) []netip.Addr {
	return IPs(only(node.Status.Addresses, func(a v1.NodeAddress) bool { return a.Type == kind }))
}

func as(kind v1.NodeAddressType, ips ...netip.Addr) []v1.NodeAddress {
	var addresses []v1.NodeAddress
	for _, ip := range ips {
		addresses = append(addresses, v1.NodeAddress{Type: kind, Address: ip.String()})
	}
	return addresses
}

func without(ips []netip.Addr, drop func(netip.Addr) bool) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(ips), drop)
}

func only(addresses []v1.NodeAddress, keep func(v1.NodeAddress) bool) []v1.NodeAddress {
	return slices.DeleteFunc(slices.Clone(addresses), func(a v1.NodeAddress) bool { return !keep(a) })
}

func isIP(a v1.NodeAddress) bool { return a.Type == v1.NodeInternalIP || a.Type == v1.NodeExternalIP }

func isHostname(a v1.NodeAddress) bool { return a.Type == v1.NodeHostName }
