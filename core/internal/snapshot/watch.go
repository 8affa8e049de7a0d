package snapshot

import (
	"errors"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// WatchLag is how far a sound watch may be behind a list.
const WatchLag = 5 * time.Second

// difference is a VM on which a list and the watch disagree.
type difference struct {
	// watched is the inventory's version, which may be nil.
	watched *core.VM
	since   time.Time
}

// SetWatchStatus notes that a watch now keeps the scope current (nil), or why it does not. Once a restarted
// watch is current, the VMs that it has not put again are removed, and returned.
func (b *Backend) SetWatchStatus(scope core.Scope, err error, now time.Time) (removed []*core.VM) {
	status := b.status[scope]
	if status.Watching {
		status.ReadAt = now
	}
	status.Err = err
	status.Watching = err == nil
	status.PartlyWatching = errors.As(err, &core.PartialError{})
	b.status[scope] = status
	for ref := range b.unconfirmed {
		if err == nil && ref.Scope == scope {
			removed = append(removed, b.VMs.Get(ref))
			b.RemoveVM(ref)
		}
	}
	return removed
}

// ResetWatch notes that the watch starts anew. A VM that the new watch does not put again will be dropped.
func (b *Backend) ResetWatch(now time.Time) {
	for _, scope := range b.scopes {
		b.SetWatchStatus(scope, ErrNotRead, now)
		status := b.status[scope]
		status.differences = nil
		b.status[scope] = status
	}
	for vm := range b.VMs.All() {
		b.unconfirmed[vm.Ref] = true
	}
}

// WatchDiffers reports whether the last list disagreed with the watch. If that has lasted
// for longer than a watch may lag, the watch has missed a change.
func (s Status) WatchDiffers() (differs, missed bool) {
	for _, difference := range s.differences {
		missed = missed || s.LastList.Began.Sub(difference.since) >= WatchLag
	}
	return len(s.differences) > 0, missed
}

// checkWatch keeps a list apart from the inventory, and notes where the two disagree.
func (b *Backend) checkWatch(scope core.Scope, status *Status, vms []core.VM, now time.Time) {
	list, before := NewIndex(), status.differences
	status.LastList.VMs, status.differences = list, map[core.Ref]difference{}
	note := func(ref core.Ref) {
		found, known := before[ref]
		if watched := b.VMs.Get(ref); !known || found.watched != watched {
			found = difference{watched: watched, since: now}
		}
		if status.Watching || status.PartlyWatching {
			status.differences[ref] = found
		}
	}
	for _, vm := range vms {
		listed, watched := b.believed(vm), b.VMs.Get(vm.Ref)
		if watched != nil && sameForNodes(watched, &listed) {
			list.add(watched)
			continue
		}
		list.Put(listed)
		note(vm.Ref)
	}
	for vm := range b.VMs.All() {
		if status.LastList.Err == nil && vm.Ref.Scope == scope && list.Get(vm.Ref) == nil {
			note(vm.Ref)
		}
	}
}

// sameForNodes compares the facts that a list and a watch learn in the same way.
func sameForNodes(a, b *core.VM) bool {
	sameMachine := a.UUID == b.UUID && a.Name == b.Name && a.Hostname == b.Hostname
	return sameMachine && a.State == b.State && a.Host == b.Host && slices.Equal(a.Addresses, b.Addresses)
}
