package snapshot

import (
	"slices"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
)

// hintsOf returns the names, IDs and UUIDs by which any rule could tie a VM to the Node, apart from its own UUID.
func (s *Snapshot) hintsOf(node *Node) []string {
	hints := []string{firstLabel(node.Name), firstLabel(node.InstanceID)}
	if recorded := node.Record; recorded != nil {
		hints = append(hints, firstLabel(recorded.Name))
		if !smbios.Same(recorded.UUID, node.SystemUUID) {
			hints = append(hints, uuidHint(recorded.UUID))
		}
	}
	// The providerID needs hints only if the Node's claim may point at another VM than the providerID does.
	if node.Record == nil || node.Record.IsSuccessor() || node.Claim.IsZero() {
		for _, backend := range s.Backends {
			ref, _ := backend.Driver.Parse(node.ProviderID)
			clue := backend.Clue(node)
			hints = append(hints, firstLabel(ref.ID), firstLabel(clue.Ref.ID), uuidHint(clue.UUID))
		}
	}
	slices.Sort(hints)
	return slices.Compact(hints)
}

func uuidHint(uuid string) string {
	if key := smbios.KeyOf(uuid); key.Known() {
		return string(key[:])
	}
	return ""
}

// MayBe returns the Nodes that any rule could tie to the VM, some of them twice. A change to
// the VM can change the plan of no Node but these, and those that claim it.
func (b *Bindings) MayBe(backend *Backend, vm *core.VM) (nodes []*Node) {
	guest := backend.GuestHostname(vm.Ref).Value
	hints := []string{firstLabel(vm.Ref.ID), firstLabel(vm.Name), firstLabel(vm.Hostname), firstLabel(guest)}
	if !backend.VMs.IsTemplate(vm.UUID) {
		nodes = slices.Clone(b.WithUUID(vm.UUID))
		hints = append(hints, uuidHint(vm.UUID))
	}
	slices.Sort(hints)
	for _, hint := range slices.Compact(hints) {
		nodes = append(nodes, b.byHint[hint]...)
	}
	return nodes
}
