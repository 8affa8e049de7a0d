package vsphere

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

type family string

const (
	ipv4 family = "ipv4"
	ipv6 family = "ipv6"
)

func familyOf(ip netip.Addr) family {
	if ip.Is4() {
		return ipv4
	}
	return ipv6
}

// addressesOf leaves out the devices that are no virtual NIC, such as a CNI's bridge.
func addressesOf(nics []types.GuestNicInfo) (addresses []core.Address) {
	for _, nic := range nics {
		if nic.DeviceConfigId == -1 {
			continue
		}
		lengths := map[string]int{}
		for _, configured := range cmp.Or(nic.IpConfig, &types.NetIpConfigInfo{}).IpAddress {
			lengths[configured.IpAddress] = int(configured.PrefixLength)
		}
		for _, text := range nic.IpAddress {
			if ip, err := netip.ParseAddr(text); err == nil {
				addresses = append(addresses,
					core.Address{IP: ip.Unmap(), Network: nic.Network, Primary: true, PrefixLength: lengths[text]})
			}
		}
	}
	return addresses
}

// candidates returns the addresses of the wanted families, in their order, and in each the static ones first.
// It also names a family that has yet to come, as a Node keeps the families that it started with.
func candidates(all []core.Address, static []netip.Addr, families []family) (wanted []core.Address, awaiting string) {
	// As an unsigned number, the index of an address that is not static comes last.
	rank := func(a core.Address) uint { return uint(slices.Index(static, a.IP)) }
	isUsable := func(a core.Address) bool { return a.IP.IsGlobalUnicast() }
	for _, f := range families {
		some := slices.DeleteFunc(slices.Clone(all), func(a core.Address) bool { return familyOf(a.IP) != f })
		slices.SortStableFunc(some, func(a, b core.Address) int { return cmp.Compare(rank(a), rank(b)) })
		wanted = append(wanted, some...)
		if slices.ContainsFunc(all, isUsable) && !slices.ContainsFunc(some, isUsable) {
			awaiting = fmt.Sprintf("an %s address, which ipFamily asks for", f)
		}
	}
	return wanted, awaiting
}

// addressKeys are the keys of cloud-provider-vsphere in the `nodes` section.
type addressKeys struct {
	InternalRanges  string `yaml:"internalNetworkSubnetCidr" doc:"Ranges, with commas between. The first that has an address gives the InternalIP."`
	ExternalRanges  string `yaml:"externalNetworkSubnetCidr" doc:"The same for the ExternalIP."`
	InternalNetwork string `yaml:"internalVmNetworkName" doc:"The network, in any case, that gives the InternalIP if no range does."`
	ExternalNetwork string `yaml:"externalVmNetworkName" doc:"The same for the ExternalIP."`
	NeverInternal   string `yaml:"excludeInternalNetworkSubnetCidr" doc:"Ranges, with commas between, that never give the InternalIP."`
	NeverExternal   string `yaml:"excludeExternalNetworkSubnetCidr" doc:"The same for the ExternalIP."`
}

// apply gives the core the rule of cloud-provider-vsphere, unless the file has only the core's own keys for that.
func (k addressKeys) apply(file *config.File, policy *core.AddressPolicy) {
	if len(policy.Internal)+len(policy.External) > 0 || policy.OneInternal {
		if k == (addressKeys{}) {
			return
		}
		file.Warnf("nodes.addresses", "internal, external and oneInternal have no effect beside vSphere's "+
			"own keys for addresses; keep one kind")
	}
	ranges := func(key, list string) (parsed []core.CIDR) {
		for _, text := range firstList([]string{list}) {
			var cidr core.CIDR
			if err := cidr.UnmarshalText([]byte(text)); err != nil {
				file.Errorf("nodes."+key, "%v", err)
			}
			parsed = append(parsed, cidr)
		}
		return parsed
	}
	policy.Choose = rule{
		internal: side{
			ranges: ranges("internalNetworkSubnetCidr", k.InternalRanges), network: k.InternalNetwork,
			never: ranges("excludeInternalNetworkSubnetCidr", k.NeverInternal),
		},
		external: side{
			ranges: ranges("externalNetworkSubnetCidr", k.ExternalRanges), network: k.ExternalNetwork,
			never: ranges("excludeExternalNetworkSubnetCidr", k.NeverExternal),
		},
	}.choose
}

// rule gives each family at most one InternalIP and one ExternalIP.
type rule struct{ internal, external side }

type side struct {
	ranges, never []core.CIDR
	network       string
}

func (r rule) choose(own []core.Address) (internal, external []netip.Addr) {
	var done []family
	for _, address := range own {
		f := familyOf(address.IP)
		if slices.Contains(done, f) {
			continue
		}
		done = append(done, f)
		inner, innerFallback := r.internal.pick(own, f)
		outer, outerFallback := r.external.pick(own, f)
		if inner == nil && outer == nil {
			inner, outer = innerFallback, outerFallback
		}
		internal, external = append(internal, inner...), append(external, outer...)
	}
	return internal, external
}

// pick returns the address that the side's keys select, and the first that they allow. Each list has one or none.
func (s side) pick(own []core.Address, f family) (selected, fallback []netip.Addr) {
	first := func(fits func(core.Address) bool) []netip.Addr {
		for _, a := range own {
			isExcluded := slices.ContainsFunc(s.never, func(never core.CIDR) bool { return never.Contains(a.IP) })
			if familyOf(a.IP) == f && !isExcluded && fits(a) {
				return []netip.Addr{a.IP}
			}
		}
		return nil
	}
	fallback = first(func(core.Address) bool { return true })
	for _, cidr := range s.ranges {
		if selected = first(func(a core.Address) bool { return cidr.Contains(a.IP) }); selected != nil {
			return selected, fallback
		}
	}
	isOnNetwork := func(a core.Address) bool { return s.network != "" && strings.EqualFold(a.Network, s.network) }
	return first(isOnNetwork), fallback
}
