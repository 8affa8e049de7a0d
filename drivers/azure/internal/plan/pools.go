package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

// GroupLabel names the resource group of a Node whose VM is not in the cluster's.
const GroupLabel = "kubernetes.azure.com/resource-group"

// serves reports whether a Node belongs in the pools.
func (c Config) serves(member core.Member) bool {
	_, controlPlane := member.Labels["node-role.kubernetes.io/control-plane"]
	_, master := member.Labels["node-role.kubernetes.io/master"]
	controlPlane = controlPlane || master || member.Labels["kubernetes.io/role"] == "master"
	return !c.excludes(member) && (!controlPlane || c.ControlPlaneServes)
}

// excludes reports whether a Node must be out of the pools, even if someone else put it in. That does not
// hold for a control-plane Node, which may be in a pool for its outbound traffic.
func (c Config) excludes(member core.Member) bool {
	group := member.Labels[GroupLabel]
	return member.Excluded || group != "" && !strings.EqualFold(group, c.Group)
}

// allExcluded reports whether there are Nodes, but none belongs in the pools. Those that are in a pool
// then stay, as they do under cloud-provider-azure, because their outbound traffic may depend on it.
func (w *World) allExcluded() bool {
	return len(w.Members) > 0 && !slices.ContainsFunc(w.Members, w.serves)
}

// WhyEmpty says why a pool has no member and is not about to get one, or returns "".
// elsewhere holds the IP configurations that another load balancer has, by their IDs in lower case.
func (w *World) WhyEmpty(side Side, v6 bool, elsewhere sets.Set[string]) string {
	pool, used := w.Pool(side, v6)
	isCandidate := func(m core.Member) bool { return !m.Excluded }
	isFree := func(m core.Member) bool {
		return w.serves(m) && m.VM != nil && !elsewhere.Has(strings.ToLower(Configuration(m, v6).ID))
	}
	switch {
	case !used || len(pool.Configurations)+len(pool.Addresses) > 0 || !slices.ContainsFunc(w.Members, isCandidate):
	case w.Preconfigured[side]:
		return fmt.Sprintf("The backend pool %q is empty, so no traffic arrives. Put the Nodes into it, "+
			"or remove preConfiguredBackendPoolLoadBalancerTypes from the cloud-config.", w.poolName(v6))
	case len(w.backends(side, v6)) == 0:
		return "No Node can be put into the backend pool, so no traffic arrives; " +
			"`hyperccm nodes` shows whether their VMs are known."
	case !slices.ContainsFunc(w.Members, isFree):
		return "Every Node is in another load balancer of this kind, and Azure allows only one, " +
			"so no traffic arrives. Take the Nodes out of that, or name it in loadBalancerName."
	}
	return ""
}

// Configuration returns the IP configuration by which a Node joins the pools of a
// family. It is the zero Address if the Node has none, or none that is known.
func Configuration(member core.Member, v6 bool) core.Address {
	if member.VM != nil {
		for _, address := range member.VM.Addresses {
			if address.Primary && !address.Public && address.IP.Is6() == v6 {
				return address
			}
		}
	}
	return core.Address{}
}

// Pool returns the cluster's pool for a side and a family, and whether a rule uses it.
func (w *World) Pool(side Side, v6 bool) (Pool, bool) {
	lb := w.Balancers[side].Properties
	i := named(lb.Pools, w.poolName(v6))
	if i < 0 {
		return Pool{}, false
	}
	return lb.Pools[i].Properties, slices.ContainsFunc(lb.Rules, func(rule Child[Rule]) bool {
		return anyPrefix.MatchString(rule.Name) && rule.Properties.Pool.Is(w.PoolID(side, v6))
	})
}

// ByIP reports whether a pool holds addresses and not NICs. A pool that has members keeps its kind.
func (c Config) ByIP(pool Pool) bool {
	if slices.ContainsFunc(pool.Addresses, func(a Child[PoolAddress]) bool { return a.Properties.IP != "" }) {
		return true
	}
	return len(pool.Configurations) == 0 && c.PoolsByIP
}

// backends returns the addresses that a pool sends traffic to, or is about to. Those are the Nodes that belong
// in it, and the members that stay in it although hyperccm would not have added them. A NIC that is no Node's is
// left out, as it has no node ports.
func (w *World) backends(side Side, v6 bool) []string {
	pool, _ := w.Pool(side, v6)
	byIP, addresses := w.ByIP(pool), sets.New[string]()
	inside := sets.New[string]()
	for _, ref := range pool.Configurations {
		inside.Insert(strings.ToLower(ref.ID))
	}
	allStay := w.Preconfigured[side] || w.allExcluded()
	for _, member := range w.Members {
		ip, configuration := member.IP(v6), Configuration(member, v6)
		if !byIP && configuration.IP.IsValid() {
			ip = configuration.IP
		}
		stays := inside.Has(strings.ToLower(configuration.ID)) && (allStay || !w.excludes(member))
		if ip.IsValid() && member.VM != nil && (w.serves(member) || stays) {
			addresses.Insert(ip.String())
		}
	}
	for _, entry := range pool.Addresses {
		if allStay && entry.Properties.IP != "" {
			addresses.Insert(entry.Properties.IP)
		}
	}
	return sets.List(addresses)
}

// IPPool plans a pool of addresses. A Node whose VM or address is not known keeps its entry.
func (w *World) IPPool(present Pool, v6 bool) Pool {
	wanted, undecided := map[netip.Addr]string{}, sets.New[string]()
	allExcluded := w.allExcluded()
	for _, member := range w.Members {
		switch ip := member.IP(v6); {
		case !w.serves(member) && !allExcluded:
		case allExcluded || member.VM == nil || !ip.IsValid():
			undecided.Insert(member.Name, ip.String())
		default:
			wanted[ip] = member.Name
		}
	}
	pool := present
	pool.Addresses = slices.DeleteFunc(slices.Clone(present.Addresses), func(entry Child[PoolAddress]) bool {
		ip, _ := netip.ParseAddr(entry.Properties.IP)
		_, stays := wanted[ip]
		delete(wanted, ip)
		return !stays && !undecided.HasAny(entry.Name, entry.Properties.IP)
	})

	// The network is named on the pool or on each address, but never on both.
	namesNetwork := func(a Child[PoolAddress]) bool { return a.Properties.Network.ID != "" }
	onEach := present.Network.ID == "" && slices.ContainsFunc(pool.Addresses, namesNetwork)
	for _, member := range w.Members {
		ip := member.IP(v6)
		if wanted[ip] != member.Name {
			continue
		}
		entry := Child[PoolAddress]{Name: member.Name, Properties: PoolAddress{IP: ip.String()}}
		if len(entry.Name) > longestName || named(pool.Addresses, entry.Name) >= 0 {
			entry.Name = "ip-" + strings.ReplaceAll(ip.StringExpanded(), ":", "-")
		}
		if onEach {
			entry.Properties.Network.ID = w.Network
		} else if pool.Network.ID == "" {
			pool.Network.ID = w.Network
		}
		pool.Addresses = append(pool.Addresses, entry)
	}
	return pool
}

// Move puts an IP configuration into a pool, or takes it out.
type Move struct {
	Pool, Configuration string
	Join                bool
	Node                string
	// V6 picks the primary NIC's configuration in the model of a Flex set, where Configuration is empty.
	V6 bool
	// IfMarked is set for a member that is not known to have been a Node. It leaves only if its NIC
	// has NodeTag, as it may be a Node that is still booting, whose outbound traffic needs the pool.
	IfMarked bool
}

// isStoppedInstance reports whether a Node is a Uniform instance that is not running. It joins the
// pool once it runs again, as until then Compute may refuse the write.
func isStoppedInstance(member core.Member, configuration string) bool {
	_, set := Holder(configuration)
	return set != "" && (member.VM.State == core.Stopped || member.VM.State == core.Suspended)
}

// Moves plans a pool of NICs. known holds the Node that each IP configuration has
// been seen with, by its ID in lower case.
func (w *World) Moves(side Side, v6 bool, known map[string]string) (moves []Move) {
	pool, _ := w.Pool(side, v6)
	poolID := w.PoolID(side, v6)
	present := map[string]string{}
	for _, ref := range pool.Configurations {
		present[strings.ToLower(ref.ID)] = ref.ID
	}
	undecided, tolerated := sets.New[string](), sets.New("")
	allExcluded := w.allExcluded()
	for _, member := range w.Members {
		configuration := Configuration(member, v6).ID
		switch _, inside := present[strings.ToLower(configuration)]; {
		case allExcluded:
			undecided.Insert(member.Name)
		case w.excludes(member):
		case !w.serves(member):
			tolerated.Insert(member.Name)
		case configuration == "":
			undecided.Insert(member.Name)
		case !inside && isStoppedInstance(member, configuration):
		case !inside:
			moves = append(moves, Move{Pool: poolID, Configuration: configuration, Join: true, Node: member.Name})
		default:
			delete(present, strings.ToLower(configuration))
		}
	}
	for key, configuration := range present {
		if !undecided.Has(known[key]) {
			moves = append(moves, Move{Pool: poolID, Configuration: configuration, IfMarked: tolerated.Has(known[key])})
		}
	}
	return moves
}
