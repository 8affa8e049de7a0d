// Package lifecycle decides when a Node may be deleted or called shut down. Its
// functions go from facts to a decision with its reason, and doubt always keeps
// the Node as it is.
package lifecycle

import (
	"errors"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// MaxAge is the greatest age of a read that is acted on. It lets Nodes that are deleted
// together share one last list.
const MaxAge = 2 * time.Second

// Probe is one read of a Node's VM past every cache.
type Probe struct {
	// VM is nil if Err is set, which may be core.ErrGone.
	VM           *core.VM
	Err          error
	Began, Ended time.Time
}

// Gone reports whether the platform proved that no VM has the ID.
func (p Probe) Gone() bool { return errors.Is(p.Err, core.ErrGone) }

// Failed reports whether the probe showed nothing.
func (p Probe) Failed() bool { return p.Err != nil && !p.Gone() }

// agrees reports whether two probes showed the same, as far as deletions and taints are concerned.
func (p Probe) agrees(other Probe) bool {
	if p.VM == nil || other.VM == nil {
		return p.Gone() && other.Gone() || p.Failed() && other.Failed()
	}
	return p.VM.UUID == other.VM.UUID && (p.VM.State == core.Stopped) == (other.VM.State == core.Stopped)
}

// History is an unbroken run of probes of one VM that agree. The zero value has none.
type History struct {
	VM   snapshot.Key
	Last Probe
	// Since is when the first probe of the run ended, so that a slow answer cannot stand in for time passing.
	Since time.Time
	// LastLookBegan and LastLookEnded span the latest wait for the lists that precede a deletion.
	LastLookBegan, LastLookEnded time.Time
}

// With returns the history after one more probe. One that disagrees starts it anew, and a failure agrees only with another.
func (h History) With(vm snapshot.Key, probe Probe) History {
	if vm != h.VM || !probe.agrees(h.Last) {
		return History{VM: vm, Last: probe, Since: probe.Ended}
	}
	h.Last = probe
	return h
}

// IsZero reports whether no probe has been made.
func (h History) IsZero() bool { return h.Since.IsZero() }

// NextProbe returns when the probe after the last is due.
func (h History) NextProbe(interval time.Duration) time.Time {
	if h.Last.Began.After(h.Since) {
		return h.Last.Began.Add(interval)
	}
	return h.Since.Add(interval)
}

// Confirmed reports whether two probes, confirmAfter apart, agreed.
func (h History) Confirmed(confirmAfter time.Duration) bool {
	return !h.Last.Failed() && h.Last.Began.After(h.Since) && h.Last.Began.Sub(h.Since) >= confirmAfter
}

// ProbeIsFresh reports whether the last probe is recent enough to act on. An older one still explains why nothing is done.
func (h History) ProbeIsFresh(now time.Time) bool { return now.Sub(h.Last.Ended) < MaxAge }

// LastLookIsFresh reports whether the last lists are recent enough to act on. The time that the
// probe after them took is allowed for, or a slow platform would never have both fresh at once.
func (h History) LastLookIsFresh(now time.Time) bool {
	return now.Sub(h.LastLookEnded) < MaxAge+h.Last.Ended.Sub(h.Last.Began)
}

// CountsAsLastLook reports whether a list is recent enough for the latest wait. That goes by the list's
// end, so that the Nodes which are deleted together share one however long it takes.
func (h History) CountsAsLastLook(list snapshot.List) bool {
	return !list.Began.Before(h.Since) && h.LastLookBegan.Sub(list.Ended) <= MaxAge
}
