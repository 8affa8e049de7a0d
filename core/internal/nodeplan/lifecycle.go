package nodeplan

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/proof"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// nodeMonitorGrace is how long a Node stays Ready after its VM has gone, with the defaults of
// kube-controller-manager. Every Node that is scaled down passes through that state.
const nodeMonitorGrace = 55 * time.Second

// planLifecycle decides whether a Node is deleted, tainted or freed of its taints, and else why it is kept.
func (p *planner) planLifecycle(target match.Target) {
	p.planVacating(target.Backend)
	p.releaseIfHeard(target.Backend)
	switch {
	case target.Doubt != nil:
		p.refuseDeletion(target.Doubt)
		return
	case target.Backend == nil:
		if target.Owned {
			p.explainUnlocated(target)
		}
		return
	case !target.Owned:
		p.keep(target.Mismatch(target.Backend.VMs.Get(target.Ref)))
		return
	}

	p.Backend = target.Backend
	p.planWrongVMTaint(target)
	follows := p.snapshot.Controllers.Lifecycle || p.isTainted(target)
	switch {
	// The first list is about to answer for all Nodes at once.
	case target.Backend.Status(target.Ref.Scope).Unread():
		p.keep(target.Gap())
		p.Condition.Undecided = true
	// Only a finalizer holds the Node, and deleting it again would change nothing.
	case p.node.DeletionTimestamp != nil && target.VM() == nil:
		p.Note, p.Settled = "It is being deleted.", true
	case p.node.Ready && (!follows || !p.mayBeDead(target)):
		p.explainReady(target)
	case follows:
		p.planLapseOfWord(target)
		p.planNotReady(target)
		// Every VM that is stopped or deleted has a Ready Node for a while.
		if p.node.Ready && !p.silent(target) {
			p.Condition.Delay = nodeMonitorGrace
		}
	default:
		p.keep(target.Mismatch(target.Backend.VMs.Get(target.Ref)))
	}
}

// keep leaves the Node as it is because of a problem. It does nothing for nil.
func (p *planner) keep(problem *core.Problem) {
	if problem != nil {
		p.Action, p.Problem = Keep, problem
	}
}

func (p *planner) refuseDeletion(problem *core.Problem) {
	p.keep(problem)
	p.RefusesDeletion = problem != nil && !p.node.Ready
}

// explainUnlocated says why a Node is kept whose providerID cannot be followed until more has been read.
func (p *planner) explainUnlocated(target match.Target) {
	reading, unreadable := p.view.Gaps(p.node)
	if target.UUIDsQueued {
		reading = match.StillReadingUUIDs()
	}
	p.keep(cmp.Or(unreadable, reading))
	p.Condition.Undecided = true
}

// explainReady says what is wrong with a Ready Node's VM, by the inventory alone. A Ready Node is
// neither deleted nor called shut down, so it is not worth a live read.
func (p *planner) explainReady(target match.Target) {
	vm := target.Backend.VMs.Get(target.Ref)
	if mismatch := target.Mismatch(vm); mismatch != nil {
		p.keep(mismatch)
		return
	}
	switch gap := target.VMGap(); {
	case gap != nil: // An outage would otherwise cost a write to every Node.
		p.keep(gap)
		p.Condition.Omit = true
	case target.NotAVM() != nil:
		p.keep(target.NotAVM())
	case target.VM() == nil:
		p.keep(reason.New(reason.VMNotFound,
			"It is Ready, but VM %q is not in %s.%s Check that the cloud-config names the right place.",
			target.Ref.ID, target.Backend.Place(target.Ref.Scope), match.HiddenHint(target.Backend)))
		p.Condition.Delay = nodeMonitorGrace
	case vm.State == core.Stopped:
		p.keep(p.refuseShutdown(target))
		p.Condition.Delay = nodeMonitorGrace
	}
}

// planNotReady has the VM probed, unless the inventory leaves no question.
func (p *planner) planNotReady(target match.Target) {
	p.requeueAfter(p.node.SilentFrom().Sub(p.now))
	if !p.heard() || target.VM() == nil || isOff(target.VM()) {
		p.requeueAfter(p.lapsesAt(target).Sub(p.now))
	}
	listed := &core.VM{}
	if vm := target.VM(); vm != nil && target.VMGap() == nil {
		listed = vm
	}
	if p.needsNoProbe(target, listed) {
		return
	}

	history := p.probe(target, p.probeInterval(target))
	switch last := history.Last; {
	case history.IsZero():
		p.Condition.Undecided = true
	case p.isDeclaredDead(target, last):
		p.planShutdown(target, history, fmt.Sprintf("its kubelet is silent, and an operator has declared dead "+
			"the host %.100q, on which VM %q last ran", target.LastHost(), target.Ref.ID))
	case last.Failed() && listed.State == core.Running:
		p.releaseTaints(target.Backend, "its VM is listed as running")
	case last.Failed() && listed.State == core.Changing:
	case last.Failed():
		p.refuseUnreadable(target, last.Err)
	case last.Gone():
		p.planDeletion(target, history)
	default:
		p.planForVM(target, history)
	}
}

// needsNoProbe reports whether the inventory shows that the Node has just the taints that it should.
func (p *planner) needsNoProbe(target match.Target, listed *core.VM) bool {
	switch {
	case listed.State == core.Unknown, p.Vacating, p.mayFence(target), len(p.node.DeadHosts.Hosts) > 0:
		return false
	case longestInterval(target) < target.Backend.Nodes.PollInterval:
		return false
	case isOff(listed):
		if !p.isTainted(target) || p.missingTaints(target, listed) != nil || p.RemoveTaints != nil {
			return false
		}
		p.explainSpared(target, listed)
	case p.pollMayLag(target):
		return false
	case listed.State == core.Running:
		if p.isTainted(target) && p.RemoveTaints == nil {
			return false
		}
		p.explainSilent(target)
	case listed.State == core.Suspended:
		p.keep(proof.Suspended(listed))
	}
	return true
}

// isOff reports whether the platform says that no guest runs or is kept in memory. That alone is no proof.
func isOff(vm *core.VM) bool { return vm.State == core.Stopped || vm.State == core.Changing && vm.Idle }

// planForVM plans for a Node whose last probe found a VM under the target's ID.
func (p *planner) planForVM(target match.Target, history snapshot.History) {
	vm := history.Last.VM
	reading := proof.Reading{
		Backend: target.Backend, VM: vm, Lasted: history.Length(),
		LastHost: target.LastHost(), Lost: target.Record != nil && target.Record.Lost,
	}
	state, doubt := reading.State(p.now)
	verdict := target.Judge(vm)
	takenOver := verdict == match.Disproved && target.TakenOver(vm) && p.node.Silent(p.now)
	switch {
	// The last known facts of a VM on a host that is down may be those of an earlier VM with this ID.
	case state == core.Unknown && (verdict == match.Holds || target.Backend.HostIsDown(vm)):
		p.refuseDeletion(doubt)
	case verdict == match.Replaced, takenOver:
		p.planDeletion(target, history)
	case verdict == match.Disproved:
		p.keep(target.Mismatch(vm))
	case state == core.Stopped:
		p.State = string(state)
		p.planShutdown(target, history, shutdownEvidence(target, history))
	case state == core.Running:
		p.State = string(state)
		p.releaseTaints(target.Backend, "its VM runs again")
		p.planRunning(target, history)
	default:
		p.State = string(state)
		p.keep(doubt)
	}
}
