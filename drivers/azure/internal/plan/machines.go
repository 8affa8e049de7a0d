package plan

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

// NodeTag is ours, and a stored format: on a NIC that we put into a pool, the name of its Node.
const NodeTag = "hyperccm-node"

// FlexSetKey is the key, in the Tags of a core.VM, for the ID of the Flex scale set that the VM is in.
const FlexSetKey = "flexSet"

// NIC is the properties of a network interface, or of its template in a scale set.
type NIC struct {
	Primary        bool                     `json:"primary,omitempty"`
	Configurations []Child[IPConfiguration] `json:"ipConfigurations,omitempty"`
}

// IPConfiguration is one address of a NIC.
type IPConfiguration struct {
	Version string `json:"privateIPAddressVersion,omitempty"`
	Pools   []Ref  `json:"loadBalancerBackendAddressPools,omitempty"`
}

// NetworkProfile holds the NICs of a Uniform instance, or of a scale set's model.
type NetworkProfile struct {
	NICs []Child[NIC] `json:"networkInterfaceConfigurations,omitempty"`
}

// Instance is the properties of a Uniform instance.
type Instance struct {
	State   string         `json:"provisioningState,omitempty"`
	Network NetworkProfile `json:"networkProfileConfiguration,omitzero"`
}

// ScaleSet is the properties of a scale set.
type ScaleSet struct {
	State string `json:"provisioningState,omitempty"`
	Model struct {
		Network NetworkProfile `json:"networkProfile,omitzero"`
	} `json:"virtualMachineProfile,omitzero"`
}

// MovedNIC returns a standalone NIC after the moves.
func MovedNIC(present Resource[NIC], moves []Move, members []core.Member) Resource[NIC] {
	nic, marked := present, present.Tags[NodeTag]
	abandoned := marked != "" && !slices.ContainsFunc(members, func(m core.Member) bool {
		// A Node whose addresses are not known may still have this NIC.
		return m.Name == marked && (m.VM == nil || len(m.VM.Addresses) == 0)
	})
	for _, move := range moves {
		if move.IfMarked && !abandoned || nic.Properties.Refuses(move) {
			continue
		}
		at := named(nic.Properties.Configurations, Ref{ID: move.Configuration}.name())
		nic.Properties = nic.Properties.moved(move, at)
		nic.Tags = maps.Clone(nic.Tags)
		if move.Join {
			nic.Tags = Config{}.tagged(nic.Tags, map[string]string{NodeTag: move.Node})
		} else if !slices.ContainsFunc(nic.Properties.Configurations, isInAPool) {
			delete(nic.Tags, NodeTag)
		}
	}
	return nic
}

func isInAPool(c Child[IPConfiguration]) bool { return len(c.Properties.Pools) > 0 }

// Moved returns the profile after the moves. Their IP configurations name a NIC and
// a configuration in it, as an instance and its scale set's model have the same.
func (p NetworkProfile) Moved(moves []Move) NetworkProfile {
	p.NICs = slices.Clone(p.NICs)
	for _, move := range moves {
		for i, nic := range p.NICs {
			at := -1
			if move.isOn(nic) {
				at = named(nic.Properties.Configurations, Ref{ID: move.Configuration}.name())
			} else if move.Configuration == "" && (nic.Properties.Primary || len(p.NICs) == 1) {
				isOfFamily := func(c Child[IPConfiguration]) bool { return (c.Properties.Version == "IPv6") == move.V6 }
				at = slices.IndexFunc(nic.Properties.Configurations, isOfFamily)
			}
			p.NICs[i].Properties = nic.Properties.moved(move, at)
		}
	}
	return p
}

// moved returns the NIC after the move of its configuration at an index. If a Move out of
// a pool names no configuration, all of them leave.
func (n NIC) moved(move Move, at int) NIC {
	if n.Refuses(move) {
		return n
	}
	n.Configurations = slices.Clone(n.Configurations)
	for i := range n.Configurations {
		pools := &n.Configurations[i].Properties.Pools
		isPool := func(ref Ref) bool { return ref.Is(move.Pool) }
		if !move.Join && (i == at || move.Configuration == "") {
			*pools = slices.DeleteFunc(slices.Clone(*pools), isPool)
		} else if move.Join && i == at && !slices.ContainsFunc(*pools, isPool) {
			*pools = append(slices.Clone(*pools), Ref{ID: move.Pool})
		}
	}
	return n
}

// Refuses reports whether a move is a join that ARM would refuse.
func (n NIC) Refuses(move Move) bool { return move.Join && n.isInAnotherBalancer(move.Pool) }

// Refuses is that of the NIC which the move names.
func (p NetworkProfile) Refuses(move Move) bool {
	refuses := func(nic Child[NIC]) bool { return move.isOn(nic) && nic.Properties.Refuses(move) }
	return slices.ContainsFunc(p.NICs, refuses)
}

func (m Move) isOn(nic Child[NIC]) bool {
	return strings.Contains(strings.ToLower(m.Configuration), "/networkinterfaces/"+strings.ToLower(nic.Name)+"/")
}

// isInAnotherBalancer reports whether ARM would refuse a join, as a NIC can be in only one public and one
// internal load balancer. Like cloud-provider-azure, it tells the two kinds apart by their names.
func (n NIC) isInAnotherBalancer(pool string) bool {
	balancerOf := func(pool string) string { return path.Dir(path.Dir(strings.ToLower(pool))) }
	ours := balancerOf(pool)
	for _, configuration := range n.Configurations {
		for _, ref := range configuration.Properties.Pools {
			other := balancerOf(ref.ID)
			if other != ours && strings.HasSuffix(other, "-internal") == strings.HasSuffix(ours, "-internal") {
				return true
			}
		}
	}
	return false
}

// ModelMoves plans the models of the scale sets that have Nodes, by their IDs, so that new instances start inside
// the pool. A model never leaves for its Nodes' sake: the autoscaler excludes each Node before it empties a set.
func (w *World) ModelMoves(side Side, v6 bool) map[string]Move {
	moves := map[string]Move{}
	for _, member := range w.Members {
		configuration := Configuration(member, v6).ID
		_, set := Holder(configuration)
		if set == "" && configuration != "" {
			// The NICs of a Flex set's VMs are not named as in its model.
			set, configuration = member.VM.Tags[FlexSetKey], ""
		}
		if set != "" && w.serves(member) {
			moves[strings.ToLower(set)] = Move{
				Pool: w.PoolID(side, v6), Configuration: configuration, Join: true, Node: member.Name, V6: v6,
			}
		}
	}
	return moves
}
