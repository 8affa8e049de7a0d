package match

import (
	"slices"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
)

// Target is the VM that a Node's providerID and record point at, whether or not
// it can be seen.
type Target struct {
	// Owned says that the providerID is one of our backends'. No other Node is
	// ever deleted or called shut down.
	Owned bool
	// Backend is nil when the Node points at no VM, or when Doubt is set.
	Backend *Backend
	Ref     core.Ref
	// Record is the Node's record, if it is about this VM.
	Record *record.Record
	// Doubt says why the providerID cannot be followed.
	Doubt *core.Problem

	node *Node
}

// Locate follows a Node's providerID, which is final, and its record.
func (v View) Locate(node *Node) Target {
	var owners []Target
	for _, backend := range v.Backends {
		if ref, ok := backend.Driver.Parse(node.ProviderID); ok {
			owners = append(owners, Target{Owned: true, Backend: backend, Ref: ref, node: node})
		}
	}
	switch {
	case len(owners) == 0:
		return v.locateForeign(node)
	case node.RecordErr != nil:
		return doubt(reason.New(reason.InvalidRecord,
			"The annotation %s cannot be read: %v. Remove it, and hyperccm writes it again.", record.Annotation, node.RecordErr))
	case node.Record != nil:
		return locateRecorded(node.Record, owners)
	case len(owners) == 1:
		return owners[0]
	}
	owners = slices.DeleteFunc(owners, func(t Target) bool { return t.VM() == nil })
	if len(owners) != 1 {
		return doubt(reason.New(reason.VMAmbiguous,
			"The providerID %q fits several backends, and %d of them have such a VM. It must name exactly one.",
			node.ProviderID, len(owners)))
	}
	return owners[0]
}

func doubt(problem *core.Problem) Target { return Target{Owned: true, Doubt: problem} }

// locateForeign follows the record of a Node that we initialised under another
// provider's ID.
func (v View) locateForeign(node *Node) Target {
	for _, backend := range v.Backends {
		if node.Record != nil && backend.Name == node.Record.Backend {
			return Target{Backend: backend, Ref: node.Record.Ref(), Record: node.Record, node: node}
		}
	}
	return Target{}
}

func locateRecorded(recorded *record.Record, owners []Target) Target {
	for _, t := range owners {
		_, covered := t.Backend.Index.Status(recorded.Ref().Scope)
		switch {
		case t.Backend.Name != recorded.Backend:
		case recorded.Ref() == t.Ref, recorded.IsSuccessor() && covered:
			t.Ref, t.Record = recorded.Ref(), recorded
			return t
		case recorded.Ref().Scope == t.Ref.Scope:
			return t // The record was copied from another Node.
		}
	}
	now := owners[0]
	return doubt(reason.New(reason.WrongScope,
		"This Node's VM was recorded in %s of backend %q, but hyperccm now looks in %s of backend %q, so it leaves the Node alone. "+
			"Correct the cloud-config; if the VM really moved, remove the Node's %s annotation.",
		now.Backend.Place(recorded.Ref().Scope), recorded.Backend, now.Backend.Place(now.Ref.Scope), now.Backend.Name,
		record.Annotation))
}

// Key identifies the target's VM.
func (t Target) Key() Key { return Key{Backend: t.Backend.Name, Ref: t.Ref} }

// VM returns the Node's VM as the inventory last saw it, or nil.
func (t Target) VM() *core.VM {
	if t.Backend == nil {
		return nil
	}
	if vm := t.Backend.Index.Get(t.Ref); vm != nil && !t.ReplacedBy(vm) {
		return vm
	}
	return nil
}

// ReplacedBy reports whether vm, though it has the target's ID, is another machine.
func (t Target) ReplacedBy(vm *core.VM) bool {
	if !t.Backend.Driver.Traits().ReusesIDs || smbios.Same(t.node.SystemUUID, vm.UUID) {
		return false
	}
	if t.Record != nil {
		return smbios.Differ(t.Record.UUID, vm.UUID)
	}
	return smbios.FromFirmware(t.node.SystemUUID) && smbios.Differ(t.node.SystemUUID, vm.UUID)
}

// Heirs returns the VMs that may have been restored in place of an owned
// target's. Any one of them keeps the Node.
func (v View) Heirs(t Target) []Candidate {
	index := t.Backend.Index
	vms := index.ByUUID(t.node.SystemUUID)
	name := t.node.Name
	if t.Record != nil {
		vms = append(vms, index.ByUUID(t.Record.UUID)...)
		name = t.Record.Name
	}
	if t.Backend.Driver.Traits().RestoresByName {
		vms = append(vms, index.ByName(name)...)
	}
	// Once a successor is gone too, the providerID's own VM may be back.
	if ref, _ := t.Backend.Driver.Parse(t.node.ProviderID); ref != t.Ref {
		if vm := index.Get(ref); vm != nil && !t.ReplacedBy(vm) {
			vms = append(vms, vm)
		}
	}

	var heirs []Candidate
	for _, vm := range vms {
		heir := Candidate{Backend: t.Backend, VM: vm}
		if holder := v.holder(t.node, heir); (holder == nil || !holder.Ready) && !contains(heirs, heir) {
			heirs = append(heirs, heir)
		}
	}
	return heirs
}

// Successor returns the VM that takes the target's place once that is proven
// gone, or nil. It is the only heir, and no other Node's VM.
func (v View) Successor(t Target) *core.VM {
	heirs := v.Heirs(t)
	if len(heirs) != 1 || v.holder(t.node, heirs[0]) != nil {
		return nil
	}
	// An operator turns the UUID rule off where UUIDs repeat.
	if !t.Backend.uses(core.ByUUID) && !t.Backend.Driver.Traits().RestoresByName {
		return nil
	}
	return heirs[0].VM
}

func contains(candidates []Candidate, c Candidate) bool {
	return slices.ContainsFunc(candidates, func(other Candidate) bool { return other.Key() == c.Key() })
}
