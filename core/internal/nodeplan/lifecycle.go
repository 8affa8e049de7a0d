package nodeplan

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// nodeMonitorGrace is how long a Node stays Ready after its VM has gone, with the defaults of
// kube-controller-manager. Every Node that is scaled down passes through that state.
const nodeMonitorGrace = 55 * time.Second

// planLifecycle decides whether a Node is deleted, tainted or freed of its taints, and else why it is kept.
func (p *planner) planLifecycle(target match.Target) {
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

	if p.node.Reports(p.now) {
		p.removeTaints(target)
	}
	follows := target.Backend.Nodes.OutOfService && p.node.HasTaint(cloudapi.TaintNodeShutdown)
	switch {
	case target.Backend.Status(target.Ref.Scope).Unread(): // The first list is about to answer for all Nodes at once.
		p.keep(target.Gap())
		p.Condition.Undecided = true
	case p.node.Ready:
		p.explainReady(target)
	case p.snapshot.Controllers.Lifecycle || follows:
		p.planNotReady(target)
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

// explainUnlocated is for a providerID whose VM can be told only once more has been read.
func (p *planner) explainUnlocated(target match.Target) {
	reading, unreadable := p.view.Gaps(p.node)
	if target.UUIDsQueued {
		reading = match.StillReadingUUIDs()
	}
	p.keep(cmp.Or(unreadable, reading))
	p.Condition.Undecided = true
}

// explainReady goes by the inventory alone. Nothing is done to a Ready Node, so it is worth no read.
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
		p.keep(reason.New(reason.VMNotFound, "It is Ready, but VM %q is not in %s.%s Check that the cloud-config names the right place.",
			target.Ref.ID, target.Backend.Place(target.Ref.Scope), match.HiddenHint(target.Backend)))
		p.Condition.Delay = nodeMonitorGrace
	case vm.State == core.Stopped:
		p.keep(lifecycle.RefuseShutdown(p.shutdownCase(target)))
		p.Condition.Delay = nodeMonitorGrace
	}
}

func (p *planner) planNotReady(target match.Target) {
	listed := core.Unknown
	if vm := target.VM(); vm != nil && target.VMGap() == nil {
		listed = vm.State
	}
	tainted := p.node.HasTaint(cloudapi.TaintNodeShutdown) && p.RemoveTaints == nil
	listedAlive := listed == core.Changing || listed == core.Running && !tainted
	listedShutDown := listed == core.Stopped && tainted && p.missingTaints(target) == nil
	if listedShutDown || listedAlive && !p.pollMayLag(target) {
		return
	}

	history := p.probe(target, p.probeInterval(target))
	last := history.Last
	switch {
	case history.IsZero():
		p.Condition.Undecided = true
	case last.Failed() && listed == core.Running:
		p.removeTaints(target)
	case last.Failed() && listed == core.Changing:
	case last.Failed():
		p.refuseUnreadable(target, last.Err)
	case last.Gone():
		p.planDeletion(target, history)
	default:
		p.planForVM(target, history)
	}
}

// planForVM is for a Node whose last probe found a VM under the target's ID.
func (p *planner) planForVM(target match.Target, history lifecycle.History) {
	vm := history.Last.VM
	switch verdict := target.Judge(vm); {
	case verdict == match.Replaced, verdict == match.Disproved && target.TakenOver(vm) && !p.node.Reports(p.now):
		p.planDeletion(target, history)
	case verdict == match.Disproved:
		p.keep(target.Mismatch(vm))
	case vm.State == core.Stopped:
		p.State = string(vm.State)
		p.planShutdown(target, history)
	case vm.State == core.Running:
		p.State = string(vm.State)
		p.removeTaints(target)
	}
}

func (p *planner) planShutdown(target match.Target, history lifecycle.History) {
	missing := p.missingTaints(target)
	if missing == nil && p.RemoveTaints == nil {
		return
	}
	switch refusal := lifecycle.RefuseShutdown(p.shutdownCase(target)); {
	case !history.Confirmed(target.Backend.Nodes.ConfirmAfter):
		p.Condition.Undecided = true
	case refusal != nil:
		p.keep(refusal)
	case p.probeIsFresh(history):
		p.Action, p.AddTaints = Taint, missing
	}
}

func (p *planner) shutdownCase(target match.Target) lifecycle.ShutdownCase {
	return lifecycle.ShutdownCase{
		VM: target.Ref.ID, Reporting: p.node.Reports(p.now), RunningClones: match.Names(target.RunningClones()), ReadingUUIDs: target.MayHaveQueuedClones(),
	}
}

// missingTaints returns the taints that the Node would get if it were shut down.
func (p *planner) missingTaints(target match.Target) (keys []string) {
	if p.snapshot.Controllers.Lifecycle && !p.node.HasTaint(cloudapi.TaintNodeShutdown) {
		keys = append(keys, cloudapi.TaintNodeShutdown)
	}
	if target.Backend.Nodes.OutOfService && !p.node.HasTaint(v1.TaintNodeOutOfService) {
		keys = append(keys, v1.TaintNodeOutOfService)
	}
	return keys
}

// removeTaints is for a Node that is known to be alive. An out-of-service taint without the
// shutdown taint is an operator's, who may know better, so that one stays until the Node is Ready.
func (p *planner) removeTaints(target match.Target) {
	shutDown := p.node.HasTaint(cloudapi.TaintNodeShutdown)
	p.RemoveTaints = nil
	if shutDown && p.snapshot.Controllers.Lifecycle {
		p.RemoveTaints = append(p.RemoveTaints, cloudapi.TaintNodeShutdown)
	}
	if target.Backend.Nodes.OutOfService && p.node.HasTaint(v1.TaintNodeOutOfService) && (shutDown || p.node.Ready) {
		p.RemoveTaints = append(p.RemoveTaints, v1.TaintNodeOutOfService)
	}
}
