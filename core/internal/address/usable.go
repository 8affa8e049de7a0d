package address

import (
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// virtualDevices holds the name prefixes of the devices that CNI plugins, kube-proxy and
// container engines make inside a guest.
var virtualDevices = []string{
	"antrea-", "cali", "cilium_", "cni", "docker", "dummy", "flannel", "genev_sys", "kube-", "lxc",
	"nodelocaldns", "ovn", "podman", "tunl", "veth", "vxlan", "weave", "wireguard.cali", "wg-v6.cali",
}

var (
	thisNetwork = netip.MustParsePrefix("0.0.0.0/8")
	// assignedIPv6 are the global, the unique local and the old site-local addresses. The rest is reserved.
	assignedIPv6 = []netip.Prefix{
		netip.MustParsePrefix("2000::/3"), netip.MustParsePrefix("fc00::/7"), netip.MustParsePrefix("fec0::/10"),
	}
)

// usable returns those of the offered addresses that the policy wants, and that fit a Node. Some may be a Service's.
func usable(policy core.AddressPolicy, offered []core.Address, node *v1.Node) []core.Address {
	var found []core.Address
	seen := map[netip.Addr]bool{}
	for _, candidate := range unmasqueraded(onWantedNetwork(policy, offered), node) {
		if !seen[candidate.IP] {
			seen[candidate.IP] = true
			found = append(found, candidate)
		}
	}
	found = onOwnNICs(policy, found)
	chosen := ipsOf(node, v1.NodeInternalIP)
	found = slices.DeleteFunc(found, func(a core.Address) bool {
		return core.Within(policy.Exclude, a.IP) || core.Within(policy.Avoid, a.IP) && !slices.Contains(chosen, a.IP)
	})
	return withoutVirtualIPs(policy, found)
}

// onWantedNetwork returns the addresses on the policy's network that a host can have, each in its plain form.
func onWantedNetwork(policy core.AddressPolicy, offered []core.Address) (found []core.Address) {
	for _, candidate := range offered {
		candidate.IP = plain(candidate.IP)
		if isWanted(policy, candidate) && fitsAHost(candidate.IP) {
			found = append(found, candidate)
		}
	}
	return found
}

func plain(ip netip.Addr) netip.Addr { return ip.Unmap().WithZone("") }

func isWanted(policy core.AddressPolicy, candidate core.Address) bool {
	if policy.Network != "" {
		return slices.Contains([]string{candidate.Network, candidate.Device, candidate.Attachment}, policy.Network) ||
			policy.NetworkNamespace != "" && candidate.Attachment == policy.NetworkNamespace+"/"+policy.Network
	}
	return candidate.Primary && !isVirtual(candidate.Device)
}

func isVirtual(device string) bool {
	return slices.ContainsFunc(virtualDevices, func(prefix string) bool { return strings.HasPrefix(device, prefix) })
}

// fitsAHost reports whether a host can have the address. That includes 240.0.0.0/4, which is
// reserved, but which large clusters use all the same.
func fitsAHost(ip netip.Addr) bool {
	if ip.Is6() {
		return slices.ContainsFunc(assignedIPv6, func(assigned netip.Prefix) bool { return assigned.Contains(ip) })
	}
	return ip.IsGlobalUnicast() && !thisNetwork.Contains(ip)
}

// unmasqueraded drops the addresses that only the guest can reach. The platform sometimes reports one
// in place of the real address, so a family that is left with none keeps what the Node has.
func unmasqueraded(offered []core.Address, node *v1.Node) []core.Address {
	var found []core.Address
	var hidden, reachable []netip.Addr
	for _, candidate := range offered {
		if candidate.Masqueraded {
			hidden = append(hidden, candidate.IP)
		} else {
			found = append(found, candidate)
			reachable = append(reachable, candidate.IP)
		}
	}
	for _, ip := range IPs(node.Status.Addresses) {
		if firstOfFamily(hidden, ip) >= 0 && firstOfFamily(reachable, ip) < 0 && !slices.Contains(hidden, ip) {
			found = append(found, core.Address{IP: ip})
		}
	}
	return found
}

// onOwnNICs drops the addresses of devices that are none of the VM's NICs, unless the policy names them.
// If that would leave none, the guest has given a bond or a bridge a MAC of its own, and all stay.
func onOwnNICs(policy core.AddressPolicy, offered []core.Address) []core.Address {
	if policy.Network != "" || !slices.ContainsFunc(offered, func(a core.Address) bool { return !a.ForeignMAC }) {
		return offered
	}
	named := slices.Concat(policy.Internal, policy.External, policy.Prefer)
	return slices.DeleteFunc(offered, func(a core.Address) bool { return a.ForeignMAC && !core.Within(named, a.IP) })
}

// link is one IP family on one of the guest's devices.
type link struct {
	network, device string
	is4             bool
}

func linkOf(a core.Address) link { return link{network: a.Network, device: a.Device, is4: a.IP.Is4()} }

// withoutVirtualIPs drops a /32 that stands beside an address with a subnet. That is how keepalived and
// kube-vip hold an address which moves between guests. IPv6 is left alone, as DHCPv6 hands out /128s.
func withoutVirtualIPs(policy core.AddressPolicy, offered []core.Address) []core.Address {
	const alone = 32
	hasSubnet := map[link]bool{}
	for _, candidate := range offered {
		if candidate.PrefixLength > 0 && candidate.PrefixLength < alone {
			hasSubnet[linkOf(candidate)] = true
		}
	}
	return slices.DeleteFunc(offered, func(a core.Address) bool {
		return a.IP.Is4() && a.PrefixLength == alone && hasSubnet[linkOf(a)] && !core.Within(policy.External, a.IP)
	})
}
