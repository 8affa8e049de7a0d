package plan

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/hyperccm/hyperccm/core"
)

// Config is the part of the cloud-config that shapes network resources.
type Config struct {
	Subscription string
	// Group holds the VMs, and by default the public IPs.
	Group, Location             string
	BalancerName, BalancerGroup string
	// Network and SecurityGroup are IDs, or empty.
	Network, Subnet, SecurityGroup string

	ControlPlaneServes, NoSNAT, PoolsByIP bool
	// Zoneless says that the cloud cannot even be asked about zones.
	Zoneless bool
	// Preconfigured holds the sides whose pools someone else fills.
	Preconfigured map[Side]bool
	// SharedProbe, if set, serves all Services with the Cluster traffic policy.
	SharedProbe *Probe

	// AllowedAddresses and AllowedGroups are what Services may use beyond the cluster's own.
	AllowedAddresses []core.CIDR
	AllowedGroups    []string
	// These two are for Private Link services. Their default resource group is LinkGroup.
	AllowedSubscriptions, AllowedSubnets []string
	LinkGroup                            string

	Tags map[string]string
	// KeptTags are prefixes. If there are any, a tag that is not ours and starts with none of them is removed.
	KeptTags []string
}

// ID returns the ID of a network resource.
func (c Config) ID(group, kind, name string) string { return c.CollectionID(group, kind) + "/" + name }

// CollectionID returns the ID under which a group's network resources of one kind are listed.
func (c Config) CollectionID(group, kind string) string {
	return GroupID(c.Subscription, group) + "/providers/Microsoft.Network/" + kind
}

// Side tells a cluster's two load balancers apart.
type Side int

// The sides.
const (
	Public Side = iota
	Internal
)

// World is everything that is known, apart from the Services.
type World struct {
	Config
	Cluster string
	Owner   core.Owner
	Members []core.Member
	// Zones are the region's, unless ZonesErr says why they are not known.
	Zones    []string
	ZonesErr error

	Balancers [2]Resource[LoadBalancer]
	PublicIPs []Resource[PublicIP]
	// Links holds the Private Link services of the groups that had to be listed.
	Links []Resource[PrivateLink]
}

// BalancerID returns the ID of a side's load balancer.
func (w *World) BalancerID(side Side) string {
	name := cmp.Or(w.BalancerName, w.Cluster)
	if side == Internal {
		name += "-internal"
	}
	return w.ID(w.BalancerGroup, "loadBalancers", name)
}

func (w *World) childID(side Side, kind, name string) string {
	return w.BalancerID(side) + "/" + kind + "/" + name
}

func (w *World) frontendID(side Side, name string) string {
	return w.childID(side, "frontendIPConfigurations", name)
}

func (w *World) poolName(v6 bool) string {
	if v6 {
		return w.Cluster + "-IPv6"
	}
	return w.Cluster
}

// PoolID returns the ID of the cluster's pool for a side and a family.
func (w *World) PoolID(side Side, v6 bool) string {
	return w.childID(side, "backendAddressPools", w.poolName(v6))
}

// canCreate fails if no resource can be made now, because its region or its zones are not known.
func (w *World) canCreate() error {
	if w.Location == "" {
		return errors.New("the cloud-config has no `location`; add the cluster's region")
	}
	return w.ZonesErr
}

func (w *World) publicIP(id string) (Resource[PublicIP], bool) {
	if i := slices.IndexFunc(w.PublicIPs, func(ip Resource[PublicIP]) bool { return Ref{ID: ip.ID}.Is(id) }); i >= 0 {
		return w.PublicIPs[i], true
	}
	return Resource[PublicIP]{}, false
}

// addressOf returns a frontend's address, or the zero one if that is not known.
func (w *World) addressOf(frontend Frontend) netip.Addr {
	public, _ := w.publicIP(frontend.PublicIP.ID)
	ip, _ := netip.ParseAddr(cmp.Or(public.Properties.Address, frontend.Address))
	return ip
}

// Addresses returns a Service's address for each of its families, and whether it has them all.
func (w *World) Addresses(s *Service) ([]netip.Addr, bool) {
	if addresses := w.KnownAddresses(s); len(addresses) == len(s.families) {
		return addresses, true
	}
	return nil, false
}

// KnownAddresses returns the addresses that a Service has so far.
func (w *World) KnownAddresses(s *Service) (addresses []netip.Addr) {
	frontends := w.Balancers[s.Side].Properties.Frontends
	for _, family := range s.families {
		if i := w.findFrontend(frontends, s, family); i >= 0 && w.addressOf(frontends[i].Properties).IsValid() {
			addresses = append(addresses, w.addressOf(frontends[i].Properties))
		}
	}
	return addresses
}
