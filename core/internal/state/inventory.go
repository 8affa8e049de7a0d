package state

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const listTimeout = 2 * time.Minute

// inventory keeps one backend of the snapshot current, by watch or by poll.
type inventory struct {
	store    *Store
	backend  *snapshot.Backend
	fetchers map[snapshot.FetchKind]fetcher
	surveyor *surveyor
	// uuids holds the VMs that wait for the first read of their UUID.
	uuids workqueue.TypedInterface[core.Ref]
	log   klog.Logger

	// listers has one for each scope that the backend covers. The lock of the store guards it.
	listers     map[core.Scope]*lister
	listerAdded chan struct{}
}

func newInventory(store *Store, backend *snapshot.Backend) *inventory {
	inv := &inventory{
		store: store, backend: backend, log: klog.Background().WithValues("backend", backend.Name),
		listers: map[core.Scope]*lister{}, listerAdded: make(chan struct{}, 1),
	}
	inv.fetchers, inv.surveyor, inv.uuids = newFetchers(inv), newSurveyor(inv), workqueue.NewTyped[core.Ref]()
	for _, scope := range backend.Scopes() {
		inv.addLister(scope)
	}
	return inv
}

// run reads each scope on its own, so that one which hangs holds up no other.
func (inv *inventory) run(ctx context.Context) {
	ctx = klog.NewContext(ctx, inv.log)
	var group sync.WaitGroup
	defer group.Wait()
	if watcher, ok := inv.backend.Driver.(core.Watcher); ok {
		group.Go(func() { watcher.Watch(ctx, sink{inv}) })
	}
	for _, fetcher := range inv.fetchers {
		group.Go(func() { fetcher.run(ctx) })
	}
	group.Go(func() { inv.surveyor.run(ctx) })
	group.Go(func() { work(ctx, inv.uuids, inv.readUUID) })
	// A list counts only for the Nodes that were known when it began.
	select {
	case <-ctx.Done():
		return
	case <-inv.store.nodesSynced:
	}
	group.Go(func() { inv.runListers(ctx) })
	group.Go(func() { wait.UntilWithContext(ctx, inv.releaseScopes, time.Minute) })
	started := time.Now()
	wait.UntilWithContext(ctx, func(context.Context) { inv.reportAge(started) }, time.Second)
}

func (inv *inventory) list(ctx context.Context, scope core.Scope, began time.Time) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	vms, err := inv.backend.Driver.List(ctx, scope)
	inv.updateScope(scope, func() []*core.VM {
		if lister, ok := inv.backend.Driver.(core.NonVMLister); ok && err == nil {
			inv.backend.SetNonVMs(scope, lister.NonVMs(scope))
		}
		return inv.backend.PutList(scope, vms, err, began, time.Now())
	})
}

// updateScope makes a change to a scope, and tells the subscribers. It logs an outage once, and its end.
func (inv *inventory) updateScope(scope core.Scope, update func() (changed []*core.VM)) {
	var before, after error
	var count int
	change := Change{Unsettled: true}
	inv.store.write(func() {
		before = inv.backend.Status(scope).Err
		changed := update()
		// The UUIDs of VMs that may be running are read first, as no other can be a new Node's.
		for _, stopped := range []bool{false, true} {
			for _, vm := range changed {
				if (vm.State == core.Stopped) == stopped {
					change.addVM(inv.store.snapshot, inv.backend, vm)
					inv.follow(vm)
				}
			}
		}
		after = inv.backend.Status(scope).Err
		firstRead := errors.Is(before, snapshot.ErrNotRead)
		if (before == nil) == (after == nil) && !firstRead {
			return
		}
		change.AllMembers, change.VMs = true, inv.backend.Name
		inv.store.snapshot.Nodes.Relocate(time.Now())
		inv.store.reportBindings()
		// No condition is decided before the first read, and a Node that is not Ready says if its VM cannot be read.
		for node := range inv.store.snapshot.Nodes.All() {
			if (firstRead || !node.Ready) && node.Claim.Backend == inv.backend.Name && node.Claim.Ref.Scope == scope {
				change.Nodes = append(change.Nodes, node.Name)
			}
		}
		for vm := range inv.backend.VMs.All() {
			if vm.Ref.Scope == scope {
				count++
			}
		}
	})
	switch {
	case after != nil && (before == nil || before.Error() != after.Error()):
		inv.log.Error(after, "Cannot read the platform; no Node is deleted meanwhile", "scope", scope)
	case after == nil && before != nil:
		inv.log.Info("Read the platform", "scope", scope, "vms", count)
		if count == 0 {
			klog.Warningf("Backend %q sees no VM in %s: check that name, and the permissions of its credentials", inv.backend.Name, inv.backend.Place(scope))
		}
	}
	inv.store.notify(change)
}

// updateVM makes a change to one VM, or to what was fetched about it, and tells the subscribers if there was any.
func (inv *inventory) updateVM(ref core.Ref, update func() (changed bool)) {
	var change Change
	inv.store.write(func() {
		s, vms := inv.store.snapshot, inv.backend.VMs
		counts := vms.Counts()
		// The old version is looked up first, as the update may drop what was fetched about it.
		if old := vms.Get(ref); old != nil {
			change.addVM(s, inv.backend, old)
		}
		if !update() {
			change = Change{}
			return
		}
		if vm := vms.Get(ref); vm != nil {
			change.addVM(s, inv.backend, vm)
			inv.follow(vm)
		}
		drained := func(before, after int) bool { return before > 0 && after == 0 }
		if drained(counts.UUIDQueued, vms.Counts().UUIDQueued) || drained(counts.RunningQueued, vms.Counts().RunningQueued) {
			s.Nodes.Relocate(time.Now())
			change.Unsettled = true
		}
	})
	if change.VMs != "" {
		inv.store.notify(change)
	}
}

// follow starts the background reads that a new version of a VM may need. The lock is held.
func (inv *inventory) follow(vm *core.VM) {
	if vm.UUIDQueued {
		inv.uuids.Add(vm.Ref)
	}
	if inv.backend.CanAskGuest(vm) && inv.backend.GuestHostname(vm.Ref).Began.IsZero() {
		inv.surveyor.wake()
	}
}

func (inv *inventory) reportAge(started time.Time) {
	inv.store.Read(func(*snapshot.Snapshot) {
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
	})
}

// sink feeds an inventory from a watch.
type sink struct{ *inventory }

func (s sink) Put(vm core.VM) {
	s.updateVM(vm.Ref, func() bool { return s.backend.PutVM(vm, time.Now()) })
}

func (s sink) Remove(ref core.Ref) {
	s.updateVM(ref, func() bool { return s.backend.RemoveVM(ref) })
}

func (s sink) Status(scope core.Scope, err error) {
	s.updateScope(scope, func() []*core.VM {
		s.backend.SetWatchStatus(scope, err, time.Now())
		return nil
	})
}

func (s sink) SetHosts(core.Scope, []core.Host) {}
