package nodeplan

import (
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// outlivedAfter is for how long a Node must stay Ready without its VM to show that its kubelet runs on another.
const outlivedAfter = nodeMonitorGrace + 20*time.Second

// followSuccessor moves the Node's record to the VM that was restored in place of its own, if there is one.
func (p *planner) followSuccessor(target match.Target) match.Target {
	if !target.Owned || target.Backend == nil || target.VM() != nil || target.Gap() != nil {
		return target
	}
	successor := target.Successor(false)
	if successor == nil && target.Successor(true) == nil {
		return target
	}
	// A list may merely hide the Node's own VM, so a probe must show it gone before another takes its place.
	history := p.probe(target, confirmInterval(target))
	outdated := p.now.Sub(history.Last.Ended) > confirmInterval(target)+maxAge
	if outdated {
		p.Condition.Undecided = true
	}
	if last := history.Last; outdated || last.Failed() || last.VM != nil && target.Judge(last.VM) == match.Holds {
		return target
	}
	if successor == nil {
		successor = p.cloneThatTookOver(target, history)
	}
	if successor == nil {
		return target
	}
	p.Record = p.newRecord(match.Candidate{Backend: target.Backend, VM: successor}, core.BySuccession)
	p.Record.Adopted = target.Record != nil && target.Record.Adopted
	p.NewBinding, p.Probing = true, snapshot.Key{}
	p.node = p.node.WithRecord(p.Record)
	return p.view.Locate(p.node)
}

// cloneThatTookOver returns the one clone that the Node can be on, once its kubelet has outlived its VM.
func (p *planner) cloneThatTookOver(target match.Target, history snapshot.History) *core.VM {
	heard := p.node.HeardAt
	if !heard.After(history.Since) {
		heard = history.Since.Add(outlivedAfter)
		if !p.node.Ready || p.now.Before(heard) {
			return nil
		}
	}
	// The kubelet may run on a VM that is newer than the inventories.
	look := p.lastLook(target, heard)
	if look.failure != nil {
		p.lookAgain(look, target.Backend.Nodes.PollInterval)
	}
	if !look.complete || look.failure != nil {
		return nil
	}
	return target.Successor(true, look.watched...)
}
