// Package state owns what the process knows: an inventory of each backend's VMs, the
// Nodes, and their bindings. It is the only caller of a driver's Node methods.
//
// One lock guards the snapshot, so that nothing changes during a decision. No call to a
// platform or to a subscriber is made while it is held.
package state

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Store is safe for concurrent use.
type Store struct {
	inventories map[string]*inventory
	nodesSynced chan struct{}

	mu          sync.RWMutex
	snapshot    *snapshot.Snapshot
	subscribers []func(Change)
}

// New returns a store that has read nothing yet.
func New(backends ...core.Backend) *Store {
	s := &Store{snapshot: match.NewSnapshot(backends...), inventories: map[string]*inventory{}, nodesSynced: make(chan struct{})}
	for _, backend := range s.snapshot.Backends {
		s.inventories[backend.Name] = newInventory(s, backend)
	}
	return s
}

// Run keeps the inventories current until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var group sync.WaitGroup
	for _, inv := range s.inventories {
		group.Go(func() { inv.run(ctx) })
	}
	group.Wait()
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
		enabled.Node, enabled.Lifecycle = enabled.Node || controllers.Node, enabled.Lifecycle || controllers.Lifecycle
	})
}

// Subscribe has a function called after each change. The function must not block.
func (s *Store) Subscribe(changed func(Change)) {
	s.write(func() { s.subscribers = append(s.subscribers, changed) })
}

// Requeue tells the subscribers that a Node's plan may have changed for a reason outside the store.
func (s *Store) Requeue(name string) { s.notify(Change{Nodes: []string{name}}) }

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
func (s *Store) Plan(object *v1.Node, history lifecycle.History) (nodeplan.Decision, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	node, now := s.snapshot.Nodes.Get(object.Name), time.Now()
	if node == nil || node.UID != object.UID || !s.hasNodes() {
		return nodeplan.Decision{}, false
	}
	return nodeplan.Plan(node.WithObject(object, now), history, s.snapshot, now), true
}

// PlanAndBind decides about the latest version of a Node, which it returns, and has the Node claim
// the VM of that decision. Both happen in one step, so that no two Nodes take the same VM.
// The Node is nil if it is not known, or has been replaced.
func (s *Store) PlanAndBind(object *v1.Node, history lifecycle.History) (node *snapshot.Node, decision nodeplan.Decision) {
	plan := func() (bound bool) {
		node = s.snapshot.Nodes.Get(object.Name)
		if node == nil || node.UID != object.UID || !s.hasNodes() {
			node = nil
			return true
		}
		decision = nodeplan.Plan(node, history, s.snapshot, time.Now())
		return s.snapshot.Nodes.IsBound(node, decision.Matched, decision.Record)
	}
	// Most plans bind nothing new, and those need not keep other readers out.
	var bound bool
	s.Read(func(*snapshot.Snapshot) { bound = plan() })
	if bound {
		return node, decision
	}
	var change Change
	s.write(func() {
		if !plan() {
			s.snapshot.Nodes.Bind(node, decision.Matched, decision.Record, time.Now())
			change = s.nodeChanged(node, s.snapshot.Nodes.Get(node.Name))
		}
	})
	s.notify(change)
	return node, decision
}
