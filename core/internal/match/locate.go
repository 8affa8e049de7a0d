package match

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Target is the VM that a Node's providerID and record point at, whether or not
// it can be seen.
type Target struct {
	// Owned says that the providerID is one of our backends'. No other Node is
	// ever deleted or called shut down.
	Owned bool
	// Backend is nil when the Node points at no VM, or at none that is known yet,
	// or when Doubt is set.
	Backend *snapshot.Backend
	Ref     core.Ref
	// Record is the Node's record, if it is about this VM.
	Record *record.Record
	// Doubt says why the providerID cannot be followed.
	Doubt *core.Problem
	// UUIDsQueued is set if the providerID is a UUID, and its VM may be among those whose UUID is yet to be read.
	UUIDsQueued bool

	view View
	node *snapshot.Node
	// uuid is set if the providerID names its VM by UUID alone.
	uuid string
}

// Locate follows a Node's providerID, which is final, and its record.
func (v View) Locate(node *snapshot.Node) Target {
	if node.ProviderID == "" {
		return Target{}
	}
	t := v.locate(node)
	t.view, t.node = v, cmp.Or(t.node, node)
	if t.Owned && t.Record != nil {
		return t.checkServer()
	}
	return t
}

func (v View) locate(node *snapshot.Node) Target {
	owners, homes := v.owners(node), v.Backends
	if len(owners) > 0 && node.Record != nil {
		homes = nil
		for _, t := range owners {
			homes = append(homes, t.Backend)
		}
	}
	node, undecided := rehomed(node, homes)
	switch {
	case node.RecordErr != nil:
		return Target{Owned: len(owners) > 0, Doubt: reason.New(reason.InvalidRecord,
			"The annotation %s cannot be read: %v. Remove it, and hyperccm writes it again.",
			record.Annotation, node.RecordErr)}
	case len(owners) == 0:
		return v.locateForeign(node)
	case undecided:
		return Target{Owned: true}
	case node.Record != nil:
		return locateRecorded(node.Record, owners)
	}

	owners = narrowed(owners, func(t Target) bool { return t.Backend.Name == node.Labels[core.BackendKey] })
	owners = narrowed(owners, func(t Target) bool { return t.Ref.ID != "" })
	switch {
	case len(owners) == 1 && owners[0].Ref.ID != "":
		return owners[0]
	case owners[0].uuid != "":
		return locateByUUID(owners)
	}
	return locateAmong(node, owners)
}

// narrowed returns the targets that fit, unless none does.
func narrowed(targets []Target, fits func(Target) bool) []Target {
	if !slices.ContainsFunc(targets, fits) {
		return targets
	}
	return slices.DeleteFunc(targets, func(t Target) bool { return !fits(t) })
}

func doubt(problem *core.Problem) Target { return Target{Owned: true, Doubt: problem} }

// locateByUUID searches for the VM of a providerID that gives only a UUID, and no scope.
func locateByUUID(owners []Target) Target {
	var found, active []Candidate
	unknown := Target{Owned: true, uuid: owners[0].uuid}
	allRead, queued := true, false
	for _, t := range owners {
		for _, scope := range t.Backend.Scopes() {
			status := t.Backend.Status(scope)
			if status.Unread() {
				return unknown
			}
			allRead = allRead && status.Err == nil
		}
		queued = queued || t.Backend.VMs.Counts().UUIDQueued > 0
		for _, vm := range t.Backend.VMs.ByUUID(t.uuid) {
			found = append(found, Candidate{Backend: t.Backend, VM: vm})
			if vm.State != core.Stopped {
				active = append(active, Candidate{Backend: t.Backend, VM: vm})
			}
		}
	}
	if len(active) == 1 {
		found = active
	}
	switch {
	case queued && (len(active) != 1 || !namesFit(owners[0].node, active[0])):
		unknown.UUIDsQueued = true
	case len(found) == 1 && len(active) == 0 && (!allRead || slices.ContainsFunc(owners, Target.hasUnreadUUIDs)):
		unknown.Doubt = reason.New(reason.PlatformUnreadable,
			"The stopped VM %s has the UUID in the providerID, but may be a copy of one that cannot be read now.",
			found[0])
	case len(found) == 1:
		only := found[0]
		return Target{Owned: true, Backend: only.Backend, Ref: only.VM.Ref, node: owners[0].node, uuid: unknown.uuid}
	case len(found) > 1:
		unknown.Doubt = reason.New(reason.VMAmbiguous,
			"The UUID in the providerID is that of %d VMs: %s. Give each VM its own.",
			len(found), describe(found))
	case allRead:
		unknown.Doubt = reason.New(reason.VMNotFound,
			"No visible VM has the UUID in the providerID. "+
				"As the VM's ID is not known, it cannot be proven gone, and the Node is kept. "+
				"Check that the credentials see the VM. If it is really gone, delete the Node by hand.")
	}
	return unknown
}

// hasUnreadUUIDs reports whether the backend has a VM that may be running, and whose UUID is not known.
func (t Target) hasUnreadUUIDs() bool {
	return slices.ContainsFunc(t.Backend.VMs.UUIDUnread(), func(vm *core.VM) bool { return vm.State != core.Stopped })
}

// locateForeign follows the record of a Node that we initialised under another
// provider's ID.
func (v View) locateForeign(node *snapshot.Node) Target {
	for _, backend := range v.Backends {
		if node.Record != nil && backend.Name == node.Record.Backend {
			return Target{Backend: backend, Ref: node.Record.Ref(), Record: node.Record, node: node}
		}
	}
	return Target{}
}

func locateRecorded(recorded *record.Record, owners []Target) Target {
	for _, t := range owners {
		covered := t.Backend.Covers(recorded.Ref().Scope)
		switch {
		case t.Backend.Name != recorded.Backend:
		case recorded.IsSuccessor() && covered && recorded.Ref() != t.Ref && t.isBack(recorded):
			return t
		case recorded.Ref() == t.Ref, (recorded.IsSuccessor() || t.uuid != "") && covered:
			t.Ref, t.Record = recorded.Ref(), recorded
			return t
		case recorded.Ref().Scope == t.Ref.Scope:
			return t // The record was copied from another Node.
		}
	}
	now := owners[0]
	if now.Ref.Scope == "" {
		now.Ref.Scope = now.Backend.Scopes()[0]
	}
	return doubt(reason.New(reason.WrongScope,
		"This Node's VM was recorded in %s of backend %.100q, "+
			"but hyperccm now looks in %s of backend %q, so it leaves the Node alone. "+
			"Correct the cloud-config; if the VM really moved, remove the Node's %s annotation.",
		now.Backend.Place(recorded.Ref().Scope), recorded.Backend, now.Backend.Place(now.Ref.Scope), now.Backend.Name,
		record.Annotation))
}

// isBack reports whether the providerID's own VM runs again, and its recorded successor no longer does.
// While both run, nothing says that the Node has moved.
func (t Target) isBack(successor *record.Record) bool {
	runs := func(ref core.Ref) bool {
		vm := t.Backend.VMs.Get(ref)
		if vm == nil || vm.State == core.Stopped {
			return false
		}
		return smbios.Same(vm.UUID, successor.UUID) || smbios.Same(vm.UUID, t.node.SystemUUID)
	}
	noted := slices.Contains(slices.Concat(successor.Clones, successor.Elders), t.Key().String())
	clone := noted && t.Backend.VMs.Get(successor.Ref()) == nil
	isAnother := func(other *snapshot.Node) bool { return other.Name != t.node.Name }
	anothers := slices.ContainsFunc(t.view.Nodes.Claiming(t.Key()), isAnother)
	return runs(t.Ref) && !runs(successor.Ref()) && !clone && !anothers
}

// Key identifies the target's VM. It is the zero Key if there is none.
func (t Target) Key() snapshot.Key {
	if t.Backend == nil {
		return snapshot.Key{}
	}
	return snapshot.Key{Backend: t.Backend.Name, Ref: t.Ref}
}

// VM returns the Node's VM as the inventory last saw it. It is nil if none is seen, or the claim on it does not hold.
func (t Target) VM() *core.VM {
	if t.Backend == nil {
		return nil
	}
	if vm := t.Backend.VMs.Get(t.Ref); vm != nil && t.Judge(vm) == Holds {
		return vm
	}
	return nil
}

// Unverified reports whether the VM's UUID, which could still disprove the claim, has yet to be read.
func (t Target) Unverified(vm *core.VM) bool { return vm.UUIDUnread && t.knownUUID() != "" }

// Stale reports whether the providerID no longer leads to the target's VM.
func (t Target) Stale() bool {
	if t.Record == nil || !t.Record.IsSuccessor() {
		return false
	}
	ref, _ := t.Backend.Driver.Parse(t.node.ProviderID)
	return ref != t.Ref && !smbios.Same(t.uuid, t.Record.UUID)
}

// Stranger returns the machine that now has the Node's providerID, if that is surely not the Node's own. The answer
// is not known while the inventory is not current, or while that machine's UUID is unread.
func (t Target) Stranger() (stranger *core.VM, known bool) {
	ref, _ := t.Backend.Driver.Parse(t.node.ProviderID)
	vm := t.Backend.VMs.Get(ref)
	switch {
	case t.VMGap() != nil || vm != nil && vm.UUIDUnread:
		return nil, false
	case vm == nil || !t.SeenHere(): // On the wrong server, every Node's ID may be a stranger's.
		return nil, true
	case t.Stale(), t.Judge(vm) != Holds && smbios.Differ(t.knownUUID(), vm.UUID):
		return vm, true
	}
	return nil, true
}

// Mismatch says why a VM that has the target's ID is not taken for the Node's. It
// returns nil unless the claim on that VM is Disproved.
func (t Target) Mismatch(vm *core.VM) *core.Problem {
	if vm == nil || t.Judge(vm) != Disproved {
		return nil
	}
	return reason.New(reason.UUIDMismatch,
		"VM %q in %s %s, so this Node is left alone. "+
			"Check that the cloud-config names the right place. If the VM was re-created, start it or delete the Node.",
		t.Ref.ID, t.Backend.Place(t.Ref.Scope), t.whyNotOurs(vm))
}

func (t Target) whyNotOurs(vm *core.VM) string {
	if other := cmp.Or(t.yieldsTo(vm), t.view.ownerByUUID(t.node, Candidate{t.Backend, vm})); other != nil {
		return fmt.Sprintf("belongs to the Node %q", other.Name)
	}
	return "does not have this Node's UUID"
}
