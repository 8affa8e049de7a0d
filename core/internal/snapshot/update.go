package snapshot

import (
	"errors"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// AddScope starts covering a scope, and reports whether it is new.
func (b *Backend) AddScope(scope core.Scope) bool {
	at, covered := slices.BinarySearch(b.scopes, scope)
	if !covered {
		b.scopes = slices.Insert(b.scopes, at, scope)
		b.status[scope] = Status{Err: ErrNotRead}
		if lister, ok := b.Driver.(core.ServerLister); ok {
			b.SetServers(scope, lister.Servers(scope))
		}
	}
	return !covered
}

// DropScope forgets a scope and its VMs.
func (b *Backend) DropScope(scope core.Scope) {
	b.removeMissing(scope, nil)
	b.scopes = slices.DeleteFunc(b.scopes, func(other core.Scope) bool { return other == scope })
	delete(b.status, scope)
	delete(b.nonVMs, scope)
	delete(b.hosts, scope)
	delete(b.servers, scope)
}

// PutVM adds or replaces a VM, and reports whether that changed anything.
func (b *Backend) PutVM(vm core.VM, now time.Time) bool {
	old := b.VMs.Get(vm.Ref)
	if old != nil && old.UUID != vm.UUID {
		b.forgetGuestHostname(vm.Ref)
	}
	if old != nil && old.State != core.Running && vm.State == core.Running && b.Nodes.Fencing.On {
		b.startedAt[vm.Ref] = now
	}
	delete(b.unconfirmed, vm.Ref)
	vm = b.believed(vm)
	b.noteRun(&vm, now.Add(-staleRows))
	changed := b.VMs.Put(vm)
	if changed {
		b.forgetResults(vm.Ref)
	}
	return changed
}

// RemoveVM drops a VM, and reports whether it was there.
func (b *Backend) RemoveVM(ref core.Ref) bool {
	removed := b.VMs.Remove(ref)
	b.forgetResults(ref)
	delete(b.unconfirmed, ref)
	delete(b.ranAt, ref)
	delete(b.startedAt, ref)
	return removed
}

// forgetResults drops what was fetched about a VM that has since changed. A guest's
// hostname stays for as long as the guest runs, as asking for it again is slow.
func (b *Backend) forgetResults(ref core.Ref) {
	if vm := b.VMs.Get(ref); vm == nil || !b.CanAskGuest(vm) {
		b.forgetGuestHostname(ref)
	}
	delete(b.GuestAddresses, ref)
	delete(b.Details, ref)
	delete(b.LiveVMs, ref)
	delete(b.Fenceable, ref)
}

// BeginList notes that a list of the scope is under way.
func (b *Backend) BeginList(scope core.Scope, now time.Time) {
	status := b.status[scope]
	status.ListingSince = now
	b.status[scope] = status
}

// SetNeighbours adds the count of neighbours to the last list of a scope.
func (b *Backend) SetNeighbours(scope core.Scope, neighbours Neighbours) {
	status := b.status[scope]
	status.LastList.Neighbours = neighbours
	b.status[scope] = status
}

// PutList takes in the outcome of a list, and returns the old and the new version of each VM that it changed.
func (b *Backend) PutList(scope core.Scope, vms []core.VM, err error, began, now time.Time) (changed []*core.VM) {
	status := b.status[scope]
	if err == nil {
		status.FailingSince = time.Time{}
	} else if status.FailingSince.IsZero() {
		status.FailingSince = began
	}
	status.LastList = List{Began: began, Ended: now, Err: err, VMs: b.VMs}
	status.ListingSince = time.Time{}
	if err != nil && !errors.As(err, &core.PartialError{}) {
		vms = nil
	}
	if b.Watched {
		b.checkWatch(scope, &status, vms, now)
		b.status[scope] = status
		return nil
	}

	listed := make(map[core.Ref]bool, len(vms))
	for _, vm := range vms {
		listed[vm.Ref] = true
		old := b.VMs.Get(vm.Ref)
		if !b.PutVM(vm, now) {
			continue
		}
		changed = append(changed, b.VMs.Get(vm.Ref))
		if old != nil {
			changed = append(changed, old)
		}
	}
	// A failed list removes nothing, as a VM that it lacks may be in the part that was not read.
	status.Err, status.Partial = err, listed
	if err == nil {
		status.ReadAt, status.Partial = began, nil
		changed = append(changed, b.removeMissing(scope, listed)...)
	}
	b.status[scope] = status
	return changed
}

func (b *Backend) removeMissing(scope core.Scope, listed map[core.Ref]bool) (removed []*core.VM) {
	for vm := range b.VMs.All() {
		if vm.Ref.Scope == scope && !listed[vm.Ref] {
			b.RemoveVM(vm.Ref)
			removed = append(removed, vm)
		}
	}
	return removed
}

// SetDetails stores what was read about a VM. If that has the UUID which the list lacked,
// the inventory takes it at once.
func (b *Backend) SetDetails(ref core.Ref, result Result[core.VM], now time.Time) {
	b.ResolveUUID(ref, result, now)
	b.Details[ref] = result
}

// ResolveUUID takes in the result of reading a VM's UUID, and ends its wait for a first read
// even if that failed. The inventory must have the VM.
func (b *Backend) ResolveUUID(ref core.Ref, result Result[core.VM], now time.Time) {
	switch listed := *b.VMs.Get(ref); {
	case listed.UUIDUnread && result.Err == nil && !result.Value.UUIDQueued:
		b.PutVM(result.Value, now)
	case listed.UUIDQueued:
		listed.UUIDQueued = false
		b.PutVM(listed, now)
	}
}

// StillValid reports whether a fact that was fetched about this version of a VM may be stored now.
func (b *Backend) StillValid(kind ReadKind, fetchedFor *core.VM) bool {
	if fetchedFor == nil {
		return false
	}
	current := b.VMs.Get(fetchedFor.Ref)
	if current == fetchedFor {
		return true
	}
	// A guest keeps its hostname through other changes to its VM, for as long as it runs.
	return kind == GuestHostname && current != nil && b.CanAskGuest(current) && current.UUID == fetchedFor.UUID
}
