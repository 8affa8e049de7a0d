package nodeplan

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/proof"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// planDeletion plans for a Node whose last probe showed its VM gone. The deletion is decided twice: on
// the inventories, and again on new lists, because a watch can stall unnoticed.
func (p *planner) planDeletion(target match.Target, history snapshot.History) {
	p.State = "Gone"
	switch status := target.Backend.Status(target.Ref.Scope); {
	case !p.snapshot.Controllers.Lifecycle || p.node.DeletionTimestamp != nil:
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
	case target.VM() != nil: // The inventory is behind. A new list corrects it, or shows that its watch has stalled.
		p.Reads = append(p.Reads, target.Backend.List(target.Ref.Scope, history.Last.Began))
		return
	}

	facts := p.deletionCase(target, history)
	if !history.Confirmed(target.Backend.Nodes.ConfirmAfter) {
		p.keep(target.Mismatch(history.Last.VM))
		p.Condition.Undecided = p.Problem == nil
		return
	}
	if refusal := proof.RefuseDeletion(facts); refusal != nil {
		p.refuseDeletion(refusal)
		return
	}
	p.decideOnLastLook(target, history, facts)
}

func (p *planner) decideOnLastLook(target match.Target, history snapshot.History, facts proof.Case) {
	look := p.lastLook(target, snapshot.Latest(history.Since, p.node.ReadyChangedAt))
	if !look.complete && look.failure == nil {
		p.Condition.Undecided = true
		return
	}
	own := target.Backend.Status(target.Ref.Scope).LastList
	if look.failure == nil {
		facts.Neighbours = &own.Neighbours
		facts.RestoreCandidates = match.Names(target.RestoreCandidates(look.watched...))
	}
	refusal := cmp.Or(look.failure, proof.RefuseDeletion(facts))
	if refusal != nil || isListed(target, own) {
		p.refuseDeletion(refusal)
		p.lookAgain(look, p.probeInterval(target))
		return
	}

	found := "gone"
	if history.Last.VM != nil {
		found = "replaced by another machine"
	}
	p.Stale = look.stale
	p.Evidence = evidence(target, history, found) + ", and new lists show no VM that may be its restore"
	if !p.takesOutOfServiceFirst(target, history.Last) {
		p.Action = Delete
	}
	// Clearing the condition now would conflict with the deletion.
	p.Condition.Undecided = true
	// The list of a watched platform is as live as a probe, and all the Nodes that go together share it.
	if !target.Backend.Watched {
		p.refreshProbe(target, history)
	}
}

func isListed(target match.Target, list snapshot.List) bool {
	vm := list.VMs.Get(target.Ref)
	return vm != nil && target.Judge(vm) == match.Holds
}

func (p *planner) refuseUnreadable(target match.Target, err error) {
	p.refuseDeletion(reason.New(reason.PlatformUnreadable, "The Node is kept, as VM %q in %s cannot be read: %v",
		target.Ref.ID, target.Backend.Place(target.Ref.Scope), err))
}

// deletionCase gathers the facts that bear on a deletion. It also has each VM read again
// whose UUID is unread, as any of them may be the successor.
func (p *planner) deletionCase(target match.Target, history snapshot.History) proof.Case {
	pending, suspects, queued := target.UnreadVMs(history.Since)
	for _, vm := range slices.Concat(pending, suspects) {
		kind, _ := vm.UUIDRead()
		interval := max(RetryInterval(p.now.Sub(history.Since)), vm.Backend.Traits.CallPause)
		p.read(kind, vm, p.noOlderThan(interval, history.Since))
	}
	candidates := target.RestoreCandidates()
	for _, candidate := range candidates {
		p.checkWatch(candidate.Backend, candidate.VM.Ref.Scope, p.now.Sub(history.Since))
	}
	keep, annotated := p.node.Annotations[proof.KeepAnnotation]
	facts := proof.Case{
		Settings:          target.Backend.Nodes,
		VM:                target.Ref.ID,
		Place:             target.Backend.Place(target.Ref.Scope),
		Reporting:         !p.silent(target),
		Kept:              annotated && keep != "false",
		RestoreCandidates: match.Names(append(candidates, suspects...)),
		ReadingUUIDs:      queued || pending != nil,
		Recorded:          target.Record != nil,
		SeenHere:          target.SeenHere(),
		Unregistered:      errors.Is(history.Last.Err, core.ErrUnregistered),
		Missing:           history.Length(),
		Age:               p.now.Sub(p.node.CreationTimestamp.Time),
	}
	if host, _ := target.Backend.Host(target.Ref.Scope, target.LastHost()); host.Unlisted {
		facts.UnlistedHost = host.Name
	}
	return facts
}
