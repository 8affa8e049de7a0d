package state

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// inventory keeps one backend of the snapshot current, by watch or by poll.
type inventory struct {
	store   *Store
	backend *snapshot.Backend
	log     klog.Logger

	// The lock of the store guards the rest.
	stopWatch        context.CancelFunc
	watchRestartedAt time.Time
	// checkedTwice holds the watched scopes whose next list is a second look at a difference.
	checkedTwice map[core.Scope]bool
	// surveying holds the sets of guests that are being asked.
	surveying    map[snapshot.GuestSet]bool
	warnedDenied map[snapshot.ReadKind]bool
}

func newInventory(store *Store, backend *snapshot.Backend) *inventory {
	return &inventory{
		store: store, backend: backend, log: klog.Background().WithValues("backend", backend.Name),
		checkedTwice: map[core.Scope]bool{}, surveying: map[snapshot.GuestSet]bool{},
		warnedDenied: map[snapshot.ReadKind]bool{},
	}
}

// unread reports whether the first read of a scope is still under way. The lock is held.
func (inv *inventory) unread() bool {
	for _, scope := range inv.backend.Scopes() {
		if inv.backend.Status(scope).Unread() {
			return true
		}
	}
	return false
}

// updateScope makes a change to a scope, and returns whom it concerns.
func (inv *inventory) updateScope(scope core.Scope, update func() (changed []*core.VM)) Change {
	inv.store.mu.Lock()
	defer inv.store.mu.Unlock()
	s, change := inv.store.snapshot, Change{Unsettled: true}
	before := inv.backend.Status(scope).Err
	changed := update()
	// The UUIDs of VMs that may be running are read first, as no other can be a new Node's.
	for _, stopped := range []bool{false, true} {
		for _, vm := range changed {
			if (vm.State == core.Stopped) == stopped {
				change.addVM(s, inv.backend, vm)
				inv.queueUUID(vm)
			}
		}
	}
	after := inv.backend.Status(scope).Err
	inv.logOutage(scope, before, after)
	firstRead := errors.Is(before, snapshot.ErrNotRead)
	if (before == nil) == (after == nil) && !firstRead {
		return change
	}

	change.AllMembers, change.VMs = true, inv.backend.Name
	s.Nodes.Relocate(time.Now())
	inv.store.reportBindings()
	// No condition is decided before the first read, and a Node that is not Ready says if its VM cannot be read.
	if firstRead {
		change.addClaimants(s.Nodes.All(), inv.backend, scope)
	} else {
		change.addClaimants(s.Nodes.NotReady(), inv.backend, scope)
	}
	return change
}

// logOutage logs an outage once, and its end. The lock is held.
func (inv *inventory) logOutage(scope core.Scope, before, after error) {
	switch {
	case after != nil && (before == nil || before.Error() != after.Error()):
		inv.log.Error(after, "Cannot read the platform; no Node is deleted meanwhile", "scope", scope)
	case after == nil && before != nil:
		var count int
		for vm := range inv.backend.VMs.All() {
			if vm.Ref.Scope == scope {
				count++
			}
		}
		inv.log.Info("Read the platform", "scope", scope, "vms", count)
		if count == 0 {
			klog.Warningf("Backend %q sees no VM in %s: check that name, and the permissions of its credentials",
				inv.backend.Name, inv.backend.Place(scope))
		}
	}
}

// updateVM makes a change to one VM, or to what was read about it, and returns whom that concerns.
func (inv *inventory) updateVM(ref core.Ref, update func() (changed bool)) (change Change) {
	inv.store.mu.Lock()
	defer inv.store.mu.Unlock()
	s, vms := inv.store.snapshot, inv.backend.VMs
	before := vms.Counts()
	// The old version is looked up first, as the update may drop what was read about it.
	if old := vms.Get(ref); old != nil {
		change.addVM(s, inv.backend, old)
	}
	if !update() {
		return Change{}
	}
	if vm := vms.Get(ref); vm != nil {
		change.addVM(s, inv.backend, vm)
		inv.queueUUID(vm)
	}
	drained := func(before, after int) bool { return before > 0 && after == 0 }
	after := vms.Counts()
	if drained(before.UUIDQueued, after.UUIDQueued) || drained(before.RunningQueued, after.RunningQueued) {
		s.Nodes.Relocate(time.Now())
		change.Unsettled = true
	}
	return change
}

// queueUUID has a VM's UUID read if that has not been tried yet. The lock is held.
func (inv *inventory) queueUUID(vm *core.VM) {
	if vm.UUIDQueued && inv.backend.HasDetails {
		key := snapshot.Key{Backend: inv.backend.Name, Ref: vm.Ref}
		inv.store.reads.repeat(snapshot.Read{Kind: snapshot.FirstUUID, Key: key}, time.Time{})
	}
}

// refreshHosts takes in what the last call to a polled platform showed of its hosts.
func (inv *inventory) refreshHosts(scope core.Scope) Change {
	if lister, ok := inv.backend.Driver.(core.HostLister); ok && !inv.backend.Watched {
		return inv.setHosts(scope, lister.Hosts(scope))
	}
	return Change{}
}

// setHosts also notes the servers, which change with the hosts where each host is one.
func (inv *inventory) setHosts(scope core.Scope, hosts []core.Host) (change Change) {
	var servers []string
	if lister, ok := inv.backend.Driver.(core.ServerLister); ok {
		servers = lister.Servers(scope)
	}
	inv.store.mu.Lock()
	defer inv.store.mu.Unlock()
	nodes := inv.store.snapshot.Nodes
	var maintenanceChanged bool
	for _, host := range hosts {
		// The outage of a host that does not answer is logged with its scope.
		before, _ := inv.backend.Host(scope, host.Name)
		if host.State.Answers() && host.Cause != "" && host.Cause != before.Cause {
			inv.log.Error(errors.New(host.Cause), "A host has a problem", "scope", scope, "host", host.Name)
		}
		wasInMaintenance := before.State == core.HostInMaintenance
		maintenanceChanged = maintenanceChanged || wasInMaintenance != (host.State == core.HostInMaintenance)
	}
	before := inv.backend.Hosts(scope)
	hostsChanged := inv.backend.SetHosts(scope, hosts, time.Now())
	if hostsChanged {
		inv.reportHosts(scope, before)
	}
	if inv.backend.SetServers(scope, servers) || maintenanceChanged {
		change.addClaimants(nodes.All(), inv.backend, scope)
		change.Unsettled = true
	} else if hostsChanged {
		change.addClaimants(nodes.NotReady(), inv.backend, scope)
	}
	return change
}

// reportHosts replaces the metrics of the hosts as they were before. The lock is held.
func (inv *inventory) reportHosts(scope core.Scope, before []snapshot.Host) {
	for _, host := range before {
		metrics.Hosts.DeleteLabelValues(inv.backend.Name, string(scope), host.Name, string(host.State))
	}
	for _, host := range inv.backend.Hosts(scope) {
		metrics.Hosts.WithLabelValues(inv.backend.Name, string(scope), host.Name, string(host.State)).Set(1)
	}
}

// reportAge is called with the lock held.
func (inv *inventory) reportAge(started time.Time) {
	for _, scope := range inv.backend.Scopes() {
		status := inv.backend.Status(scope)
		age := time.Since(status.ReadAt)
		if status.Watching {
			age = 0
		} else if status.ReadAt.IsZero() {
			age = time.Since(started)
		}
		metrics.InventoryAge.WithLabelValues(inv.backend.Name, string(scope)).Set(age.Seconds())
	}
}
