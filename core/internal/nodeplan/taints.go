package nodeplan

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/proof"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

var (
	shutdownTaint = v1.Taint{Key: cloudapi.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule}
	// OutOfServiceTaint has a value, which Kubernetes ignores, to tell ours from an operator's.
	OutOfServiceTaint = v1.Taint{Key: v1.TaintNodeOutOfService, Value: "hyperccm", Effect: v1.TaintEffectNoExecute}
	// wrongVMTaint keeps new Pods off a Node whose volumes a CSI driver would attach to another machine.
	wrongVMTaint = v1.Taint{Key: "hyperccm.io/wrong-vm", Effect: v1.TaintEffectNoSchedule}
)

// planShutdown plans the taints of a Node whose VM is proven off, by its last probe or by an operator's word.
func (p *planner) planShutdown(target match.Target, history snapshot.History, why string) {
	vm := cmp.Or(history.Last.VM, &core.VM{})
	missing, confirmAfter := p.missingTaints(target, vm), target.Backend.Nodes.ConfirmAfter
	// If a controller declared the VM ended, only its host can confirm that. A read of the host
	// may be HostLag old, so the probes must span at least that long.
	if vm.Unwitnessed || target.Record != nil && target.Record.Lost {
		confirmAfter = max(confirmAfter, core.HostLag)
	}
	switch refusal := p.refuseShutdown(target); {
	case missing == nil && p.RemoveTaints == nil && !p.Vacating && !p.isBeingFenced(target):
		p.explainSpared(target, vm)
	case !history.Spans(confirmAfter):
		p.Condition.Undecided = true
	case refusal != nil:
		p.keep(refusal)
	default:
		if missing != nil || p.RemoveTaints != nil {
			p.Action = Taint
		}
		p.refreshProbe(target, history)
		for _, taint := range missing {
			p.AddTaints = append(p.AddTaints, TaintChange{taint, why})
		}
		p.MayEvict = p.Vacating
		if p.isBeingFenced(target) && vm.State == core.Stopped {
			p.continueFence(target, history)
		}
	}
}

func shutdownEvidence(target match.Target, history snapshot.History) string {
	vm, found := history.Last.VM, "off"
	if host, _ := target.Backend.Host(vm.Ref.Scope, vm.Host); host.State == core.HostFenced {
		found = fmt.Sprintf("on the fenced host %.100q", vm.Host)
	} else if vm.Host != "" {
		found = fmt.Sprintf("off on the host %.100q", vm.Host)
	}
	return evidence(target, history, found)
}

func (p *planner) refuseShutdown(target match.Target) *core.Problem {
	return proof.RefuseShutdown(proof.ShutdownCase{
		VM:            target.Ref.ID,
		Reporting:     !p.silent(target),
		RunningClones: match.Names(target.RunningClones()),
		ReadingUUIDs:  target.MayHaveQueuedClones(),
	})
}

// wouldBeDestroyed reports whether the shutdown taint would cost a VM that has not failed for good.
func (p *planner) wouldBeDestroyed(target match.Target, vm *core.VM) bool {
	_, managed := p.node.Labels[target.Backend.Traits.DestroyerLabel]
	return managed && !vm.Failed
}

// explainSpared says why a Node whose VM is off gets no shutdown taint, if the taint would get that VM destroyed.
func (p *planner) explainSpared(target match.Target, vm *core.VM) {
	if p.wouldBeDestroyed(target, vm) && !p.node.HasTaint(shutdownTaint.Key) {
		p.keep(reason.New(reason.VMStopped, "VM %q is stopped. The Node gets no shutdown taint, "+
			"as its machine manager would then destroy the VM. Start the VM, or delete its Machine.", target.Ref.ID))
	}
}

// missingTaints returns the taints that the Node would get if its VM were proven off.
func (p *planner) missingTaints(target match.Target, vm *core.VM) (taints []v1.Taint) {
	// A VM that we have fenced is about to be started, and no machine manager is to replace it.
	spared := p.wouldBeDestroyed(target, vm) || p.isBeingFenced(target)
	if p.snapshot.Controllers.Lifecycle && !p.node.HasTaint(shutdownTaint.Key) && !spared {
		taints = append(taints, shutdownTaint)
	}
	if target.Backend.Nodes.OutOfService && !p.node.HasTaint(OutOfServiceTaint.Key) {
		taints = append(taints, OutOfServiceTaint)
	}
	return taints
}

// isTainted reports whether the Node has a taint that makes us follow the state of its VM. With our life-cycle
// controller off, another one sets the shutdown taint, and we only add the out-of-service taint.
func (p *planner) isTainted(target match.Target) bool {
	follows := p.snapshot.Controllers.Lifecycle || target.Backend.Nodes.OutOfService
	return follows && p.node.HasTaint(shutdownTaint.Key) || p.hasOurOutOfService()
}

func (p *planner) hasOurOutOfService() bool {
	return slices.ContainsFunc(p.node.Spec.Taints, isOurOutOfService)
}

func isOurOutOfService(taint v1.Taint) bool {
	return taint.MatchTaint(&OutOfServiceTaint) && taint.Value == OutOfServiceTaint.Value
}

// releaseIfHeard removes the taints of a Node whose kubelet is known to be alive. That needs
// no platform, so the backend may be nil.
func (p *planner) releaseIfHeard(backend *snapshot.Backend) {
	if p.heard() {
		p.releaseTaints(backend, "its kubelet reports")
	}
}

// releaseTaints removes the taints of a Node that is known to be alive. Our own out-of-service
// taint goes even if nodes.outOfService has been turned off since.
func (p *planner) releaseTaints(backend *snapshot.Backend, why string) {
	// A shutdown taint with no date is from release 0.2, whose out-of-service taint looks like an operator's.
	undated := slices.ContainsFunc(p.node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Key == shutdownTaint.Key && taint.TimeAdded == nil
	})
	// An operator may know better than the platform, so their out-of-service taint stays until the Node is Ready.
	managed := backend != nil && backend.Nodes.OutOfService && (undated || p.node.Ready && p.heard())
	if p.snapshot.Controllers.Lifecycle {
		p.removeTaint(shutdownTaint, why)
	}
	// Without the taint, Kubernetes would wait for an unmount that a new boot knows nothing of.
	if (managed || p.hasOurOutOfService()) && !p.Vacating {
		p.removeTaint(OutOfServiceTaint, why)
	}
}

func (p *planner) removeTaint(taint v1.Taint, why string) {
	planned := slices.ContainsFunc(p.RemoveTaints, func(change TaintChange) bool { return change.Key == taint.Key })
	if p.node.HasTaint(taint.Key) && !planned {
		p.RemoveTaints = append(p.RemoveTaints, TaintChange{taint, why})
	}
}

func (p *planner) planWrongVMTaint(target match.Target) {
	switch stranger, known := target.Stranger(); {
	case stranger != nil && !p.node.HasTaint(wrongVMTaint.Key):
		p.AddTaints = append(p.AddTaints, TaintChange{wrongVMTaint, fmt.Sprintf(
			"its providerID now names VM %s, which is another machine, "+
				"and to which a CSI driver would attach its volumes",
			match.Candidate{Backend: target.Backend, VM: stranger})})
	case stranger == nil && known:
		p.removeTaint(wrongVMTaint, "its providerID no longer names another machine")
	}
}
