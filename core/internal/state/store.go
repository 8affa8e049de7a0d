// Package state owns what the process knows: an inventory of each backend's VMs and hosts, the
// Nodes, and their bindings. Its scheduler is the only caller of a driver's Node methods.
//
// One lock guards the snapshot, so that nothing changes during a decision. No call to a
// platform or to a subscriber is made while it is held.
package state

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Store is safe for concurrent use.
type Store struct {
	inventories map[string]*inventory
	reads       *scheduler
	nodesSynced chan struct{}

	mu          sync.RWMutex
	snapshot    *snapshot.Snapshot
	subscribers []func(Change)
}

// New returns a store that has read nothing yet.
func New(backends ...core.Backend) *Store {
	s := &Store{
		snapshot:    match.NewSnapshot(backends...),
		inventories: map[string]*inventory{},
		nodesSynced: make(chan struct{}),
	}
	s.reads = &scheduler{
		pace: s.pace, perform: s.perform, notify: s.notify, woken: make(chan struct{}, 1), lanes: map[laneKey]*lane{},
	}
	for _, backend := range s.snapshot.Backends {
		inv := newInventory(s, backend)
		s.inventories[backend.Name] = inv
		// An alert on a counter's increase would miss the first failover if its series began only with that.
		metrics.Failovers.WithLabelValues(backend.Name).Add(0)
		metrics.PowerCalls.WithLabelValues(backend.Name, "off", "ok").Add(0)
		for _, scope := range backend.Scopes() {
			if backend.Watched {
				inv.scheduleList(scope, watchCheckInterval)
			} else {
				inv.scheduleList(scope, 0)
			}
		}
	}
	return s
}

// Run keeps the inventories current, and makes the reads that are asked for, until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for _, inv := range s.inventories {
		if watcher, ok := inv.backend.Driver.(core.Watcher); ok {
			group.Go(func() { inv.watch(klog.NewContext(ctx, inv.log), watcher) })
		}
	}
	// A list counts only for the Nodes that were known when it began.
	select {
	case <-ctx.Done():
		return
	case <-s.nodesSynced:
	}
	group.Go(func() { s.reads.run(ctx) })
	started := time.Now()
	wait.UntilWithContext(ctx, func(context.Context) {
		s.mu.RLock()
		defer s.mu.RUnlock()
		for _, inv := range s.inventories {
			inv.reportAge(started)
		}
	}, time.Second)
}

// SetNodesSynced says that every Node has been observed. It is called once. No
// decision is made before, as any VM may belong to a Node that is still to come.
func (s *Store) SetNodesSynced() {
	close(s.nodesSynced)
	s.notify(Change{AllMembers: true})
}

func (s *Store) hasNodes() bool {
	select {
	case <-s.nodesSynced:
		return true
	default:
		return false
	}
}

// EnableControllers notes which Node controllers run. It is called before the Nodes are synced.
func (s *Store) EnableControllers(controllers snapshot.Controllers) {
	s.write(func() {
		enabled := &s.snapshot.Controllers
		enabled.Node = enabled.Node || controllers.Node
		enabled.Failover = enabled.Failover || controllers.Failover
		enabled.Lifecycle = enabled.Lifecycle || controllers.Lifecycle
	})
}

// Subscribe has a function called after each change. The function must not block.
func (s *Store) Subscribe(changed func(Change)) {
	s.write(func() { s.subscribers = append(s.subscribers, changed) })
}

func (s *Store) notify(change Change) {
	s.mu.RLock()
	subscribers := s.subscribers
	s.mu.RUnlock()
	for _, changed := range subscribers {
		changed(change)
	}
}

// Read calls a function with the snapshot, which does not change meanwhile. The function
// may keep the VMs and Nodes that it finds, which never change, and must not call the store.
func (s *Store) Read(read func(*snapshot.Snapshot)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	read(s.snapshot)
}

func (s *Store) write(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// Node returns the Node of that name, or nil.
func (s *Store) Node(name string) *snapshot.Node {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.snapshot.Nodes.Get(name)
}

// Plan decides about one version of a Node, and changes nothing. It reports false for
// a Node that is not known, or that has been replaced by another of its name.
func (s *Store) Plan(object *v1.Node) (nodeplan.Decision, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	node, now := s.snapshot.Nodes.Get(object.Name), time.Now()
	if node == nil || node.UID != object.UID || !s.hasNodes() {
		return nodeplan.Decision{}, false
	}
	return nodeplan.Plan(node.WithObject(object, now), s.snapshot, now), true
}

// PlanAndBind decides about the latest version of a Node, which it returns, and has the Node claim
// the VM of that decision. Both happen in one step, so that no two Nodes take the same VM.
// The Node is nil if it is not known, or has been replaced.
func (s *Store) PlanAndBind(object *v1.Node) (node *snapshot.Node, decision nodeplan.Decision) {
	plan := func() (bound bool) {
		node = s.snapshot.Nodes.Get(object.Name)
		if node == nil || node.UID != object.UID || !s.hasNodes() {
			node = nil
			return true
		}
		decision = nodeplan.Plan(node, s.snapshot, time.Now())
		bound = s.snapshot.Nodes.IsBound(node, decision.Matched, decision.Record)
		return bound && s.snapshot.Probing(node.Name) == decision.Probing
	}
	// Most plans bind nothing new, and those need not keep other readers out.
	var bound bool
	s.Read(func(*snapshot.Snapshot) { bound = plan() })
	if bound {
		return node, decision
	}
	var change Change
	s.write(func() {
		if plan() {
			return
		}
		s.snapshot.SetProbing(node.Name, decision.Probing)
		if !s.snapshot.Nodes.IsBound(node, decision.Matched, decision.Record) {
			s.snapshot.Nodes.Bind(node, decision.Matched, decision.Record, time.Now())
			change = s.nodeChanged(node, s.snapshot.Nodes.Get(node.Name))
		}
	})
	s.notify(change)
	return node, decision
}
