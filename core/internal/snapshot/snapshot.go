// Package snapshot holds the facts that a decision about a Node relies on: the VMs and hosts
// of each backend, the history of reads, the Nodes, and which Node claims which VM.
//
// It has no lock, clock or I/O. Package state owns the one Snapshot of a process, and
// keeps it from changing while a decision is being made.
package snapshot

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/hyperccm/hyperccm/core"
)

// Snapshot is everything that is known at one moment.
type Snapshot struct {
	// Backends holds every backend, and NodeBackends those that have not turned work on Nodes off.
	Backends, NodeBackends []*Backend
	Nodes                  *Bindings
	// ServiceIPs are all that Services have or ask for, and AnnouncedIPs those that guests are told to announce.
	ServiceIPs, AnnouncedIPs ServiceIPs
	Controllers              Controllers
	Leases                   Leases
	Failovers                Failovers

	// probing holds, by a Node's name, the VM whose History its plan relies on.
	probing map[string]Key
}

// Controllers says which Node controllers run in this process.
type Controllers struct {
	// Node initialises Nodes. Without it, their addresses and labels are another controller's to write.
	Node bool
	// Lifecycle deletes Nodes, and gives them the shutdown taint.
	Lifecycle bool
	// Failover says that the life-cycle controller can also see Pods and volumes, and power VMs.
	Failover bool
}

// New returns a Snapshot in which nothing has been read yet. The function locate
// returns the VM that a Node's providerID and record point at, or the zero Key.
func New(backends []core.Backend, locate func(*Snapshot, *Node) Key) *Snapshot {
	s := &Snapshot{ServiceIPs: newServiceIPs(), AnnouncedIPs: newServiceIPs(), probing: map[string]Key{}}
	s.Leases.byName = map[string]Lease{}
	s.Failovers = Failovers{Vacated: map[string]time.Time{}, PowerCalls: map[string]PowerCall{}}
	s.Nodes = newBindings(func(node *Node) Key { return locate(s, node) }, s.hintsOf)
	for _, settings := range backends {
		backend := newBackend(settings, len(backends) > 1)
		s.Backends = append(s.Backends, backend)
		if !backend.IgnoreNodes {
			s.NodeBackends = append(s.NodeBackends, backend)
		}
	}
	return s
}

// Backend returns the backend of that name, or nil.
func (s *Snapshot) Backend(name string) *Backend {
	for _, backend := range s.Backends {
		if backend.Name == name {
			return backend
		}
	}
	return nil
}

// Unmanaged reports whether any backend's nodes.unmanaged selects the Node.
func (s *Snapshot) Unmanaged(node *Node) bool {
	selects := func(selector core.Selector) bool { return selector.Matches(labels.Set(node.Labels)) }
	return slices.ContainsFunc(s.Backends, func(b *Backend) bool {
		return slices.ContainsFunc(b.Nodes.Unmanaged, selects)
	})
}

// Key identifies a VM across backends. The zero Key is no VM.
type Key struct {
	Backend string
	Ref     core.Ref
}

// IsZero reports whether the Key names no VM.
func (k Key) IsZero() bool { return k == Key{} }

func (k Key) String() string { return k.Backend + "/" + k.Ref.String() }
