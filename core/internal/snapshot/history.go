package snapshot

import (
	"errors"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// Probe is one read of a Node's VM past every cache.
type Probe struct {
	// VM is nil if Err is set, which may be core.ErrGone.
	VM           *core.VM
	Err          error
	Began, Ended time.Time
}

// Gone reports whether the platform said that no VM has the ID.
func (p Probe) Gone() bool { return errors.Is(p.Err, core.ErrGone) }

// Failed reports whether the probe showed nothing.
func (p Probe) Failed() bool { return p.Err != nil && !p.Gone() }

// agrees reports whether two probes showed the same, as far as deletions and taints are concerned.
func (p Probe) agrees(other Probe) bool {
	if p.VM == nil || other.VM == nil {
		return p.Gone() && other.Gone() || p.Failed() && other.Failed()
	}
	return p.VM.UUID == other.VM.UUID && p.VM.State == other.VM.State && p.VM.Idle == other.VM.Idle
}

// History is an unbroken run of probes of one VM that agree. The zero value has none.
type History struct {
	Last Probe
	// Since is when the first probe of the run ended. Counting from its end keeps a slow answer
	// from being taken for time in which the VM did not change.
	Since time.Time
}

// With returns the history after one more probe. One that disagrees starts it anew.
func (h History) With(probe Probe) History {
	if !probe.agrees(h.Last) {
		return History{Last: probe, Since: probe.Ended}
	}
	return History{Last: probe, Since: h.Since}
}

// IsZero reports whether no probe has been made.
func (h History) IsZero() bool { return h.Since.IsZero() }

// Length returns for how long the probes have agreed.
func (h History) Length() time.Duration { return max(h.Last.Began.Sub(h.Since), 0) }

// NextProbe returns when the probe after the last is due.
func (h History) NextProbe(interval time.Duration) time.Time {
	return h.Since.Add(h.Length() + interval)
}

// Confirmed reports whether two probes, confirmAfter apart, agreed.
func (h History) Confirmed(confirmAfter time.Duration) bool {
	return !h.Last.Failed() && h.Spans(confirmAfter)
}

// Spans is Confirmed, but also for probes that have all failed.
func (h History) Spans(length time.Duration) bool { return h.Length() > 0 && h.Length() >= length }

// probed is a VM that some Nodes want probed. Its history is dropped once no Node wants
// that, as the VM may do anything while nobody looks.
type probed struct {
	history History
	nodes   int
}

// History returns the probes of a VM.
func (b *Backend) History(ref core.Ref) History { return b.probed[ref].history }

// Probed counts the VMs that are being probed.
func (b *Backend) Probed() int { return len(b.probed) }

// AddProbe takes in a probe, unless no Node wants it any more.
func (b *Backend) AddProbe(ref core.Ref, probe Probe) {
	if probe.VM != nil && b.VMs.Get(ref) != nil {
		b.noteRun(probe.VM, probe.Began)
	}
	if vm, wanted := b.probed[ref]; wanted {
		vm.history = vm.history.With(probe)
		b.probed[ref] = vm
	}
}

// Probing returns the VM whose history a Node's plan relies on, or the zero Key.
func (s *Snapshot) Probing(node string) Key { return s.probing[node] }

// SetProbing notes the VM whose history a Node's plan relies on. The zero Key says that there is none.
func (s *Snapshot) SetProbing(node string, vm Key) {
	s.countProbing(vm, 1)
	s.countProbing(s.probing[node], -1)
	if vm.IsZero() {
		delete(s.probing, node)
	} else {
		s.probing[node] = vm
	}
}

func (s *Snapshot) countProbing(key Key, step int) {
	if key.IsZero() {
		return
	}
	backend := s.Backend(key.Backend)
	vm := backend.probed[key.Ref]
	vm.nodes += step
	if vm.nodes > 0 {
		backend.probed[key.Ref] = vm
	} else {
		delete(backend.probed, key.Ref)
	}
}
