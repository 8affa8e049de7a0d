// Package nodeplan makes every decision about a Node, in one function. The controllers
// apply what Plan returns, and `hyperccm nodes` prints it.
//
// It has no I/O, lock or clock: a fact that is missing is asked for in Decision.Reads.
package nodeplan

import (
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// A problem that ends within briefWait is not worth the writes of a condition and an Event. The first read of
// a large platform takes longer, so a Node that waits for a read gets briefRead.
const (
	briefWait = time.Second
	briefRead = 15 * time.Second
)

// planner holds the inputs of one call of Plan, and the Decision so far.
type planner struct {
	Decision
	node     *snapshot.Node
	snapshot *snapshot.Snapshot
	view     match.View
	now      time.Time
}

// Plan decides what is to be done with a Node.
func Plan(node *snapshot.Node, s *snapshot.Snapshot, now time.Time) Decision {
	p := &planner{Decision: Decision{Action: None}, node: node, snapshot: s, view: match.NewView(s, now), now: now}
	switch {
	case len(s.NodeBackends) == 0:
		p.ignore("The cloud-config turns instances off.")
	case s.Unmanaged(node):
		p.planUnmanaged()
	case node.Uninitialized && s.Controllers.Node:
		target := p.followSuccessor(p.view.Locate(node))
		p.planLifecycle(target)
		p.planInitialization()
	case node.ProviderID == "":
		p.planAdoption()
	default:
		target := p.followSuccessor(p.view.Locate(node))
		p.planLifecycle(target)
		p.planUpdate(target)
		if invalid := p.view.InvalidProviderID(node); invalid != nil && p.Problem == nil {
			p.Note = ""
			p.Problem, p.Condition = invalid, Condition{}
		}
	}
	return p.Decision
}

func (p *planner) ignore(note string) {
	p.Action = Ignore
	p.Note = note
	p.Settled = true
}

func (p *planner) planUnmanaged() {
	p.ignore("It is unmanaged.")
	p.releaseIfHeard(nil)
	p.removeTaint(wrongVMTaint, "it is unmanaged")
	// The framework refuses to remove the taint from a Node that has no providerID.
	if p.node.Uninitialized && p.snapshot.Controllers.Node {
		p.Action, p.Release = Update, true
	}
}

// wait notes why a Node cannot be bound yet. That problem replaces any that its life cycle has found.
func (p *planner) wait(problem *core.Problem) {
	if p.Action != Delete && p.Action != Taint {
		p.Action = Wait
	}
	p.Problem = problem
	p.Condition = Condition{Waiting: true, Delay: briefWait}
	if problem.Reason == reason.ReadingPlatform {
		p.Condition.Delay = briefRead
	}
}

func (p *planner) requeueAfter(delay time.Duration) {
	if delay > 0 && (p.RequeueAfter == 0 || delay < p.RequeueAfter) {
		p.RequeueAfter = delay
	}
}

func (p *planner) read(kind snapshot.ReadKind, vm match.Candidate, since time.Time) {
	p.Reads = append(p.Reads, vm.Read(kind, since))
}

// RetryInterval returns how old a fact may be for a Node that has been waiting for
// something. It is short at first, and grows as the wait goes on.
func RetryInterval(waited time.Duration) time.Duration {
	return min(max(waited/4, 2*time.Second), 2*time.Minute)
}

// noOlderThan returns the time that was age ago, or the limit if that is later.
func (p *planner) noOlderThan(age time.Duration, limit time.Time) time.Time {
	return snapshot.Latest(p.now.Add(-age), limit)
}

// retry asks for fresher lists on behalf of a waiting Node.
func (p *planner) retry(alsoWatched bool) {
	interval := RetryInterval(p.now.Sub(p.node.FirstSeen))
	since := p.noOlderThan(interval, p.node.FirstSeen)
	for _, backend := range p.view.Backends {
		for _, scope := range backend.Scopes() {
			if (!backend.Watched || alsoWatched) && !match.FailsForOthers(backend, scope, p.node) {
				p.Reads = append(p.Reads, backend.List(scope, since))
			}
		}
	}
	p.requeueAfter(interval / 2)
}

// checkWatch asks for a list of a watched scope on behalf of a Node that has waited for some time, as the
// watch may have missed what it waits for. Such lists are costly, so they become rarer as the wait goes on.
func (p *planner) checkWatch(backend *snapshot.Backend, scope core.Scope, waited time.Duration) {
	const leastPause = 30 * time.Second
	if backend.Watched && waited > 2*snapshot.WatchLag {
		p.Reads = append(p.Reads, backend.List(scope, p.now.Add(-max(waited/2, leastPause))))
	}
}

// relist asks for a list of the target's scope, if that is polled.
func (p *planner) relist(target match.Target, since time.Time) {
	if !target.Backend.Watched {
		p.Reads = append(p.Reads, target.Backend.List(target.Ref.Scope, since))
	}
}

// retryVM asks for a fresher read of one VM on behalf of a waiting Node, no faster than its platform bears.
func (p *planner) retryVM(kind snapshot.ReadKind, vm match.Candidate) {
	interval := max(RetryInterval(p.now.Sub(p.node.FirstSeen)), vm.Backend.Traits.CallPause)
	p.read(kind, vm, p.noOlderThan(interval, p.node.FirstSeen))
}
