package nodeplan

import (
	"cmp"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// failingScopeWait is how long a deletion waits for a list of another scope that could not be read before.
const failingScopeWait = 10 * time.Second

// planDeletion is for a Node whose last probe showed its VM gone. It is decided twice: on the
// inventories, and again on new lists, because a watch can stall unnoticed.
func (p *planner) planDeletion(target match.Target, history lifecycle.History) {
	p.State = "Gone"
	switch status := target.Backend.Status(target.Ref.Scope); {
	case !p.snapshot.Controllers.Lifecycle:
		return
	case status.Err != nil: // With no current list, nothing is known of a successor.
		p.refuseUnreadable(target, status.Err)
		return
	case target.Gap() != nil:
		p.refuseDeletion(target.Gap())
		return
	case target.NotAVM() != nil:
		p.refuseDeletion(target.NotAVM())
		return
	case target.VM() != nil:
		p.relist(target, history.Last.Began)
		return
	}

	facts := p.deletionCase(target, history)
	if !history.Confirmed(target.Backend.Nodes.ConfirmAfter) {
		p.keep(target.Mismatch(history.Last.VM))
		p.Condition.Undecided = p.Problem == nil
		return
	}
	facts.Neighbours = p.neighbours(target, target.Backend.VMs)
	if refusal := lifecycle.RefuseDeletion(facts); refusal != nil {
		p.refuseDeletion(refusal)
		return
	}

	look := p.lastLook(target, history)
	kept, refusal := p.weighLastLook(target, facts, look)
	switch {
	case kept:
		// What only a list shows is looked at again after each probe, and no more often.
		p.refuseDeletion(refusal)
		if history.Last.Began.After(history.LastLookEnded) {
			p.Reads.LastLook = look.wanted
		}
	case !look.complete || !history.LastLookIsFresh(p.now):
		p.Reads.LastLook, p.Condition.Undecided = look.wanted, true
	case p.probeIsFresh(history):
		p.Action = Delete
	}
}

func (p *planner) refuseUnreadable(target match.Target, err error) {
	p.refuseDeletion(reason.New(reason.PlatformUnreadable,
		"The Node is kept, as VM %q in %s cannot be read: %v", target.Ref.ID, target.Backend.Place(target.Ref.Scope), err))
}

// deletionCase also has each VM read again whose UUID is unread, as any of them may be the successor.
func (p *planner) deletionCase(target match.Target, history lifecycle.History) lifecycle.Case {
	pending, suspects, queued := target.UnreadVMs(history.Since)
	for _, vm := range slices.Concat(pending, suspects) {
		kind, _ := vm.UUIDRead()
		interval := max(RetryInterval(p.now.Sub(history.Since)), vm.Backend.Traits.CallPause)
		p.fetch(kind, vm, p.noOlderThan(interval, history.Since))
	}
	keep, annotated := p.node.Annotations[lifecycle.KeepAnnotation]
	return lifecycle.Case{
		Settings:          target.Backend.Nodes,
		VM:                target.Ref.ID,
		Place:             target.Backend.Place(target.Ref.Scope),
		Reporting:         p.node.Reports(p.now),
		Kept:              annotated && keep != "false",
		RestoreCandidates: match.Names(append(target.RestoreCandidates(), suspects...)),
		ReadingUUIDs:      queued || pending != nil,
		Recorded:          target.Record != nil,
		Age:               p.now.Sub(p.node.CreationTimestamp.Time),
	}
}

// neighbours counts the other Nodes that are bound into the target's scope, and their VMs in an index.
func (p *planner) neighbours(target match.Target, index *snapshot.Index) (count lifecycle.Neighbours) {
	for other := range p.snapshot.Nodes.All() {
		if other.Name == p.node.Name || other.Claim.Backend != target.Backend.Name || other.Claim.Ref.Scope != target.Ref.Scope {
			continue
		}
		// In the wrong place, other machines may have the same IDs.
		vm := index.Get(other.Claim.Ref)
		visible := vm != nil && p.view.ClaimHolds(other, match.Candidate{Backend: target.Backend, VM: vm})
		if visible {
			count.Visible++
		}
		if other.Ready {
			count.Ready++
		}
		if visible && other.Ready {
			count.ReadyVisible++
		}
	}
	return count
}

// lastLook is the state of the lists that a deletion waits for. There is one of every
// scope of every backend, as the VM may have been restored in any.
type lastLook struct {
	wanted []List
	// complete is set if each list that is worth waiting for has ended.
	complete bool
	// watched holds the good lists that the inventories have not taken in, and own the one of the target's scope.
	watched []match.Listing
	own     *snapshot.Index
	failure *core.Problem
}

func (p *planner) lastLook(target match.Target, history lifecycle.History) lastLook {
	look := lastLook{complete: true}
	since := p.noOlderThan(lifecycle.MaxAge, history.Since)
	for _, backend := range p.view.Backends {
		for _, scope := range backend.Scopes() {
			status, own := backend.Status(scope), backend == target.Backend && scope == target.Ref.Scope
			request, list := List{Backend: backend.Name, Scope: scope, Since: since}, status.LastList
			if p.now.Sub(list.Ended) < lifecycle.MaxAge/2 && !list.Began.Before(history.Since) {
				request.Since = list.Began
			}
			firstRead := status.Unread() && backend == target.Backend && match.Concerns(backend, scope, p.node)
			if status.Err != nil && !firstRead {
				request.Timeout = failingScopeWait
			} else if !history.CountsAsLastLook(list) {
				look.complete = false
			}
			look.wanted = append(look.wanted, request)

			// A scope that is down holds up only its own Nodes, but one failed list does not show that it is.
			down := !own && !status.Watching && list.Began.Sub(status.FailingSince) >= target.Backend.Nodes.ConfirmAfter
			switch {
			case list.Began.Before(history.Since):
			case list.Err != nil && !down:
				look.failure = cmp.Or(look.failure, reason.New(reason.PlatformUnreadable,
					"The Node is kept, as its VM may be in %s of backend %q, which cannot be read: %v", backend.Place(scope), backend.Name, list.Err))
			case list.Err == nil && backend.Watched:
				look.watched = append(look.watched, match.Listing{Backend: backend, VMs: list.VMs})
				if own {
					look.own = list.VMs
				}
			}
		}
	}
	return look
}

// weighLastLook reports whether the lists keep a Node that the inventories would let go, and why.
func (p *planner) weighLastLook(target match.Target, facts lifecycle.Case, look lastLook) (kept bool, refusal *core.Problem) {
	if look.own != nil {
		if vm := look.own.Get(target.Ref); vm != nil && target.Judge(vm) == match.Holds {
			return true, nil
		}
		facts.Neighbours = p.neighbours(target, look.own)
	}
	facts.RestoreCandidates = match.Names(target.RestoreCandidates(look.watched...))
	refusal = cmp.Or(look.failure, lifecycle.RefuseDeletion(facts))
	return refusal != nil, refusal
}
