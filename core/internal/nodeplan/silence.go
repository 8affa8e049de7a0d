package nodeplan

import (
	"time"

	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// The Ready condition shows that a kubelet is silent only after most of a minute.
// Where Nodes are failed over, its Lease is watched too, which shows that after two renewals.

func (p *planner) lease() (snapshot.Lease, bool) { return p.snapshot.Leases.Get(p.node.Name) }

// heard reports whether the kubelet is known to be alive.
func (p *planner) heard() bool {
	lease, watched := p.lease()
	if !watched {
		return p.node.Heard(p.now)
	}
	return lease.IsCurrent(p.now) || p.now.Sub(p.node.HeardAt) < lease.Lapse()
}

// quietSince returns from when on the kubelet has been seen to send nothing. It is now if its Lease is not watched.
func (p *planner) quietSince() time.Time {
	lease, watched := p.lease()
	if !watched {
		return p.now
	}
	return snapshot.Latest(p.snapshot.Leases.QuietSince(lease, p.now), p.node.HeardAt, p.node.FirstSeen)
}

// lapsesAt returns when the Node's Lease has lapsed, or will. It is zero if that does not count.
func (p *planner) lapsesAt(target match.Target) time.Time {
	if lease, watched := p.lease(); watched && target.Backend.Nodes.OutOfService {
		return p.quietSince().Add(lease.Lapse())
	}
	return time.Time{}
}

func (p *planner) hasLapsed(target match.Target) bool {
	at := p.lapsesAt(target)
	return !at.IsZero() && !p.now.Before(at)
}

// silent reports whether the kubelet is known to have stopped reporting.
// A new leader may not know yet, and then neither this nor heard is true.
func (p *planner) silent(target match.Target) bool {
	return p.hasLapsed(target) || p.node.Silent(p.now) && !p.heard()
}

// troubleAt returns the last moment at which the Node's VM was likely to have changed.
func (p *planner) troubleAt(target match.Target) time.Time {
	at := snapshot.Latest(p.node.ReadyChangedAt, p.snapshot.Failovers.PowerCalls[p.node.Name].Ended)
	if p.hasLapsed(target) {
		return snapshot.Latest(at, p.lapsesAt(target))
	}
	return at
}

// mayBeDead reports whether a Node that is still Ready has its VM probed all the same.
// If the inventory shows that VM off or gone, the proof is then complete by the time that its Lease lapses.
func (p *planner) mayBeDead(target match.Target) bool {
	if p.isBeingFenced(target) || len(p.node.DeadHosts.Hosts) > 0 {
		return true
	}
	if p.lapsesAt(target).IsZero() {
		return false
	}
	vm := target.Backend.VMs.Get(target.Ref)
	seemsOff := target.VMGap() == nil && (vm == nil || isOff(vm))
	return seemsOff || p.hasLapsed(target) || p.isTainted(target) && !p.heard()
}
