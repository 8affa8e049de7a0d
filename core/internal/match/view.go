// Package match decides which VM a Node is. Its functions go from facts to a
// decision with its reason; they call no platform and write nothing.
//
// Platforms reuse IDs and names, and clones and restores share UUIDs, so none of
// the three identifies a machine alone. docs/nodes.md states the principles.
package match

import (
	"fmt"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// View is a snapshot at one moment, limited to the backends that are searched.
type View struct {
	Backends []*snapshot.Backend
	Nodes    *snapshot.Bindings
	Now      time.Time
}

// NewView returns a view of the backends that work on Nodes.
func NewView(s *snapshot.Snapshot, now time.Time) View {
	return View{Backends: s.NodeBackends, Nodes: s.Nodes, Now: now}
}

// NewSnapshot returns an empty snapshot whose Nodes claim the VMs that Locate finds.
func NewSnapshot(backends ...core.Backend) *snapshot.Snapshot {
	return snapshot.New(backends, func(s *snapshot.Snapshot, node *snapshot.Node) snapshot.Key {
		// A damaged record must not free the VM that the providerID names.
		if node.RecordErr != nil {
			node = node.WithRecord(nil)
		}
		return View{Backends: s.Backends, Nodes: s.Nodes, Now: node.FirstSeen}.Locate(node).Key()
	})
}

// Only returns the view with just the backends that pass the test.
func (v View) Only(keep func(*snapshot.Backend) bool) View {
	v.Backends = slices.DeleteFunc(slices.Clone(v.Backends), func(b *snapshot.Backend) bool { return !keep(b) })
	return v
}

// lookup returns the VM of a key, or nil if it is not seen.
func (v View) lookup(key snapshot.Key) *core.VM {
	for _, backend := range v.Backends {
		if backend.Name == key.Backend {
			return backend.VMs.Get(key.Ref)
		}
	}
	return nil
}

// Candidate is a VM and the backend that has it.
type Candidate struct {
	Backend *snapshot.Backend
	VM      *core.VM
}

// Key identifies the candidate.
func (c Candidate) Key() snapshot.Key { return snapshot.Key{Backend: c.Backend.Name, Ref: c.VM.Ref} }

// Read asks for a fact about the candidate, unless that was read at since or later.
func (c Candidate) Read(kind snapshot.ReadKind, since time.Time) snapshot.Read {
	return snapshot.Read{Kind: kind, Key: c.Key(), Since: since}
}

// HostIsDown reports whether the candidate cannot be read now, and has only its last known facts.
func (c Candidate) HostIsDown() bool { return c.Backend.HostIsDown(c.VM) }

func (c Candidate) String() string {
	text := fmt.Sprintf("%q (%s)", c.VM.Name, c.VM.Ref)
	if c.VM.Name == c.VM.Ref.ID {
		text = fmt.Sprintf("%q", c.VM.Ref)
	}
	if c.Backend.OneOfSeveral {
		text += " of backend " + c.Backend.Name
	}
	return text
}

// Names returns each candidate as messages name it.
func Names(candidates []Candidate) (names []string) {
	for _, c := range candidates {
		names = append(names, c.String())
	}
	return names
}

func describe(candidates []Candidate) string { return reason.List(Names(candidates), ", ") }

func contains(candidates []Candidate, c Candidate) bool {
	return slices.ContainsFunc(candidates, func(other Candidate) bool {
		return other.Backend == c.Backend && other.VM.Ref == c.VM.Ref
	})
}
