package nodeplan

import (
	"fmt"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	// powerRetry is the time between two calls to power one VM. A platform may take half of that to act on one.
	powerRetry = 40 * time.Second
	// lateStop is how long after a call to power it off a VM may yet stop.
	lateStop = 2 * time.Minute
	// silenceDelay keeps a quick restart of a kubelet out of the condition.
	silenceDelay = 30 * time.Second
	// fenceableAge is how old the driver's word may be that a VM can be fenced. PowerOff checks that again.
	fenceableAge = 30 * time.Second
)

func (p *planner) isBeingFenced(target match.Target) bool {
	return p.node.Fence.Active() && p.node.Fence.VM == target.Key().String() &&
		target.Backend.Fences && p.snapshot.Controllers.Failover
}

// mayFence reports whether the Node's VM is probed for the sake of a fence.
func (p *planner) mayFence(target match.Target) bool {
	fences := target.Backend.Nodes.Fencing.On && p.snapshot.Controllers.Lifecycle && p.snapshot.Controllers.Failover
	return p.isBeingFenced(target) || fences && p.hasLapsed(target)
}

// explainSilent says why the Pods of a silent Node whose VM runs stay where they are.
func (p *planner) explainSilent(target match.Target) {
	backend := target.Backend
	if !backend.Nodes.OutOfService || !p.silent(target) || p.Problem != nil {
		return
	}
	fix := "Power it off, or set nodes.fence to have that done."
	if _, watched := p.lease(); !backend.Fences {
		fix = "Power it off if it hangs. This platform has no nodes.fence."
	} else if backend.Nodes.Fencing.On && !watched {
		fix = "It is not fenced, as its Lease is not seen; `hyperccm check` tests the permission for that."
	} else if backend.Nodes.Fencing.On {
		fix = fmt.Sprintf("It is fenced once that has lasted for nodes.fenceAfter (%s).", backend.Nodes.Fencing.After)
	}
	p.Problem = reason.New(reason.KubeletSilent,
		"The kubelet is silent, but VM %q runs and may still write to its volumes, so its Pods are not moved. %s",
		target.Ref.ID, fix)
	// A write to every Node would be the last thing that a cluster in trouble needs.
	p.Condition = Condition{Delay: silenceDelay, Omit: p.now.Sub(backend.WidespreadAt) < 2*snapshot.PulseInterval}
}

// planRunning plans for a Node whose last probe showed its VM running.
func (p *planner) planRunning(target match.Target, history snapshot.History) {
	switch fence := p.node.Fence; {
	case !p.isBeingFenced(target):
		p.planFence(target, history)
	case fence.Step != record.PoweringOff:
		p.markFence(record.Done, reason.FenceEnded, "VM %q runs again.", target.Ref.ID)
	default:
		p.planPowerOff(target, history)
	}
}

// planFence begins a fence, unless it is not due or a brake holds it.
func (p *planner) planFence(target match.Target, history snapshot.History) {
	policy := target.Backend.Nodes.Fencing
	if left := policy.After - p.now.Sub(p.quietSince()); !p.mayFence(target) || left > 0 {
		if p.mayFence(target) {
			p.requeueAfter(left)
		}
		p.explainSilent(target)
		return
	}
	if !p.passesBrakes(target, history) {
		return
	}
	why := fmt.Sprintf("its kubelet has been silent for nodes.fenceAfter (%s), while other Nodes report", policy.After)
	if policy.DryRun {
		p.Warnings = append(p.Warnings, *reason.New(reason.WouldFence,
			"Without nodes.fenceDryRun, VM %q would be powered off, as %s.", target.Ref.ID, why))
		return
	}
	p.Action = Fence
	p.refreshProbe(target, history)
	p.Condition.Undecided = true
	fence := record.Fence{VM: target.Key().String(), Began: p.now.UTC().Truncate(time.Second)}
	p.Marks = append(p.Marks, Mark{
		Key: record.FenceAnnotation, Value: fence.At(record.PoweringOff), BeginsFence: true,
		Event: *reason.New(reason.Fencing, "Powering VM %q off, as %s.", target.Ref.ID, why),
	})
}

// passesBrakes reports whether the VM may be powered off now. If not, the plan says why.
func (p *planner) passesBrakes(target match.Target, history snapshot.History) bool {
	held := p.fenceBrake(target, history)
	// Once a fence has begun, PowerOff itself says what stands in its way.
	if held == "" && p.isBeingFenced(target) {
		return true
	}
	if held == "" {
		result := target.Backend.Fenceable[target.Ref]
		vm := match.Candidate{Backend: target.Backend, VM: history.Last.VM}
		p.read(snapshot.Fenceable, vm, p.now.Add(-fenceableAge))
		switch {
		case result.Err != nil:
			held = result.Err.Error()
		case p.now.Sub(result.Began) > 2*fenceableAge:
			p.Condition.Undecided = true
			return false
		default:
			return true
		}
	}
	p.keep(reason.New(reason.FenceHeld, "The kubelet is silent, but VM %q is not fenced: %s.", target.Ref.ID, held))
	// The others may be just about to renew their Leases.
	p.Condition = Condition{Delay: 2 * snapshot.PulseInterval}
	// No change to this Node or its VM says when a brake lets go.
	p.requeueAfter(RetryInterval(p.now.Sub(p.quietSince()) / 4))
	return false
}

// planPowerOff plans for a fence that has begun, and whose VM still runs.
func (p *planner) planPowerOff(target match.Target, history snapshot.History) {
	policy := target.Backend.Nodes.Fencing
	if policy.On && !policy.DryRun && !p.isExempt() && !p.heard() {
		// The annotation is a kubelet's to write too, so everything is weighed again.
		if left := policy.After - p.now.Sub(p.quietSince()); left > 0 || !p.hasLapsed(target) {
			p.requeueAfter(max(left, time.Second))
			p.Condition.Undecided = true
		} else if p.passesBrakes(target, history) {
			p.planPower(target, history, false)
		}
		return
	}
	// A call of ours, or of an earlier leader, may yet take effect. The VM must then be started again.
	lastCall := snapshot.Latest(p.snapshot.Failovers.PowerCalls[p.node.Name].Ended, p.node.FirstSeen)
	if left := lateStop - history.Last.Began.Sub(lastCall); left > 0 {
		p.requeueAfter(left)
		return
	}
	p.markFence(record.Done, reason.FenceEnded, "The fence is called off, and VM %q runs on.", target.Ref.ID)
}

// continueFence plans for a fence whose VM is proven off.
func (p *planner) continueFence(target match.Target, history snapshot.History) {
	switch step := p.node.Fence.Step; {
	case p.isExempt():
		p.markFence(record.Done, reason.FenceEnded, "VM %q is left off, as the Node has the annotation %s.",
			target.Ref.ID, record.NoFenceAnnotation)
	case step == record.PoweringOff:
		p.markFence(record.FailingOver, reason.Fencing, "VM %q is off. It is started again once its volumes have left.",
			target.Ref.ID)
	case step == record.PoweringOn:
		p.planPower(target, history, true)
	case !p.Vacating:
		p.markFence(record.PoweringOn, reason.Fencing, "Starting VM %q again.", target.Ref.ID)
	}
}

func (p *planner) markFence(step record.Step, why, format string, args ...any) {
	if p.Action == None {
		p.Action = Fence
	}
	p.Marks = append(p.Marks, Mark{
		Key: record.FenceAnnotation, Value: p.node.Fence.At(step), Event: *reason.New(why, format, args...),
	})
}

func (p *planner) planPower(target match.Target, history snapshot.History, on bool) {
	p.Action = Fence
	last := p.snapshot.Failovers.PowerCalls[p.node.Name]
	if last.On == on && last.Err != nil {
		const format = "VM %q cannot be powered %s, which is tried again: %v"
		p.Problem = reason.New(reason.FenceFailed, format, target.Ref.ID, OnOrOff(on), last.Err)
	}
	if left := powerRetry - p.now.Sub(last.Ended); last.On == on && left > 0 {
		p.requeueAfter(left)
		return
	}
	vm := *history.Last.VM
	// Another host may have an old definition of the VM.
	if slices.ContainsFunc(vm.Copies, func(one core.Copy) bool { return one.Host == target.LastHost() }) && on {
		vm.Host = target.LastHost()
	}
	p.Power = &Power{VM: vm, On: on}
	p.refreshProbe(target, history)
}

// OnOrOff returns the word for a call to power a VM.
func OnOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// isBooting reports whether the VM has been off or suspended since its kubelet was last heard.
func (p *planner) isBooting(was bool, found match.Candidate) bool {
	lease, _ := p.lease()
	heardSince := lease.Renewed && lease.SeenAt.After(found.Backend.StartedAt(found.VM.Ref))
	halted := isOff(found.VM) || found.VM.State == core.Suspended
	return found.Backend.Nodes.Fencing.On && (halted || was && !heardSince)
}
