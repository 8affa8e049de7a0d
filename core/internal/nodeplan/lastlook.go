package nodeplan

import (
	"cmp"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	// patience is how long a list of another driver's scope is waited for.
	patience = 15 * time.Second
	// maxListAllowance bounds how much longer than maxAge a costly list stays fresh.
	maxListAllowance = 10 * time.Second
)

// lastLook is the state of the lists that must show where a VM has gone.
// There is one of every scope of every backend, as the VM may have been restored in any.
type lastLook struct {
	// complete is set if each list that is worth waiting for has ended.
	complete bool
	// ended holds a Read that repeats each list that has ended, and stale each that is too old to act on.
	ended, stale []snapshot.Read
	// watched holds the good lists that the inventories have not taken in.
	watched []match.Listing
	failure *core.Problem
}

// lastLook weighs the lists that began at since or later, and asks for those that are missing.
func (p *planner) lastLook(target match.Target, since time.Time) lastLook {
	look := lastLook{complete: true}
	for _, backend := range p.view.Backends {
		for _, scope := range backend.Scopes() {
			status := backend.Status(scope)
			list, again := status.LastList, backend.List(scope, p.noOlderThan(maxAge, since))
			missing := list.Began.Before(since)
			if missing {
				p.Reads = append(p.Reads, again)
			}
			if !p.mustRead(target, backend, scope) && p.isDown(target, status, missing) {
				continue
			}
			if missing {
				look.complete = false
				continue
			}
			look.ended = append(look.ended, again)
			if p.isStale(backend, list, target.Backend.History(target.Ref).Last) {
				look.stale = append(look.stale, again)
			}
			if list.Err != nil {
				look.failure = cmp.Or(look.failure, mayBeIn(backend, scope, list.Err))
			} else if backend.Watched {
				look.watched = append(look.watched, match.Listing{Backend: backend, VMs: list.VMs})
			}
		}
	}
	return look
}

// mustRead reports whether the VM could simply have been moved to a scope. While such a scope cannot be
// read, the Node is kept. Any other scope holds up a deletion only briefly.
func (p *planner) mustRead(target match.Target, backend *snapshot.Backend, scope core.Scope) bool {
	own := backend == target.Backend && scope == target.Ref.Scope
	return own || backend.Provider == target.Backend.Provider && match.Concerns(backend, scope, p.node)
}

// isDown reports whether a scope has hung or failed for too long to wait for it. One failed list does not show that.
func (p *planner) isDown(target match.Target, status snapshot.Status, missing bool) bool {
	list := status.LastList
	if !status.ListingSince.IsZero() && p.now.Sub(status.ListingSince) >= patience {
		return true
	}
	if missing || !status.ListingSince.IsZero() {
		p.requeueAfter(patience / 5)
	}
	return !missing && list.Err != nil && list.Ended.Sub(status.FailingSince) >= target.Backend.Nodes.ConfirmAfter
}

// isStale reports whether a list is too old to act on. It allows for the time that a list and a
// probe take, or a slow platform would never have all of them fresh at once. That also lets the
// Nodes that are deleted together share a costly list.
func (p *planner) isStale(backend *snapshot.Backend, list snapshot.List, probe snapshot.Probe) bool {
	allowance := min(3*list.Ended.Sub(list.Began), maxListAllowance) + probe.Ended.Sub(probe.Began)
	if len(p.view.Backends) > 1 || len(backend.Scopes()) > 1 {
		allowance += backend.Traits.CallPause
	}
	return p.now.Sub(list.Ended) >= maxAge+allowance
}

// lookAgain repeats the lists at an interval, for a Node that is kept only because of what they showed.
func (p *planner) lookAgain(look lastLook, interval time.Duration) {
	for _, list := range look.ended {
		list.Since = p.now.Add(-interval)
		p.Reads = append(p.Reads, list)
	}
}

func mayBeIn(backend *snapshot.Backend, scope core.Scope, err error) *core.Problem {
	return reason.New(reason.PlatformUnreadable,
		"The Node is kept, as its VM may be in %s of backend %q, which cannot be read: %v",
		backend.Place(scope), backend.Name, err)
}
