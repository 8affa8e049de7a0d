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
		b.scopes, b.status[scope] = slices.Insert(b.scopes, at, scope), Status{Err: ErrNotRead}
	}
	return !covered
}

// DropScope forgets a scope and its VMs.
func (b *Backend) DropScope(scope core.Scope) {
	b.removeMissing(scope, nil)
	b.scopes = slices.DeleteFunc(b.scopes, func(other core.Scope) bool { return other == scope })
	delete(b.status, scope)
	delete(b.nonVMs, scope)
}

// PutVM adds or replaces a VM, and reports whether that changed anything.
func (b *Backend) PutVM(vm core.VM, now time.Time) bool {
	if old := b.VMs.Get(vm.Ref); old != nil && old.UUID != vm.UUID {
		b.forgetGuestHostname(vm.Ref)
	}
	changed := b.VMs.Put(vm, now)
	if changed {
		b.forgetResults(vm.Ref)
	}
	return changed
}

// RemoveVM drops a VM, and reports whether it was there.
func (b *Backend) RemoveVM(ref core.Ref) bool {
	removed := b.VMs.Remove(ref)
	b.forgetResults(ref)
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
}

// SetWatchStatus notes that a watch now keeps the scope current (nil), or why it does not.
func (b *Backend) SetWatchStatus(scope core.Scope, err error, now time.Time) {
	status := b.status[scope]
	if status.Watching {
		status.ReadAt = now
	}
	status.Err, status.Watching, status.PartlyWatching = err, err == nil, errors.As(err, &core.PartialError{})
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
	if b.Watched {
		status.LastList.VMs = NewIndex()
		for _, vm := range vms {
			status.LastList.VMs.Put(vm, now)
		}
		b.status[scope] = status
		return nil
	}

	if err != nil && !errors.As(err, &core.PartialError{}) {
		vms = nil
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

// SetDetails stores what was read about a VM. If that gave the UUID which the list lacked, the inventory takes it at once.
func (b *Backend) SetDetails(ref core.Ref, result Result[core.VM], now time.Time) {
	b.ResolveUUID(ref, result, now)
	b.Details[ref] = result
}

// ResolveUUID takes in a try to read the UUID of a VM that the inventory has.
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
func (b *Backend) StillValid(kind FetchKind, fetchedFor *core.VM) bool {
	if fetchedFor == nil {
		return false
	}
	current := b.VMs.Get(fetchedFor.Ref)
	return current == fetchedFor || kind == GuestHostname && current != nil && b.CanAskGuest(current) && current.UUID == fetchedFor.UUID
}
