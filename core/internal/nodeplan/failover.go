package nodeplan

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// vacateLimit is how long anything waits for a Node's Pods and volumes to leave.
// A Pod that tolerates the taint never does, and keeps its volumes.
const vacateLimit = 2 * time.Minute

// planVacating has the Pods and volumes of a Node that we have taken out of service watched, until they have left.
func (p *planner) planVacating(backend *snapshot.Backend) {
	i := slices.IndexFunc(p.node.Spec.Taints, isOurOutOfService)
	if i < 0 || backend == nil || !backend.Nodes.OutOfService || !p.snapshot.Controllers.Failover {
		return
	}
	added := p.node.Spec.Taints[i].TimeAdded
	if added == nil || !p.snapshot.Failovers.Vacated[p.node.Name].IsZero() {
		return
	}
	// Another leader's clock may be far ahead of ours.
	if age := p.now.Sub(added.Time).Abs(); age < vacateLimit {
		p.Vacating = true
		p.requeueAfter(vacateLimit - age)
	}
}

// takesOutOfServiceFirst plans for a Node whose VM is proven gone, and reports whether its deletion must wait.
// The taint goes with the Node, and without it Kubernetes waits six minutes before it detaches a volume.
func (p *planner) takesOutOfServiceFirst(target match.Target, last snapshot.Probe) bool {
	isWorthIt := len(p.node.Status.VolumesAttached) > 0 || !p.node.Silent(p.now)
	switch {
	case !target.Backend.Nodes.OutOfService || !p.snapshot.Controllers.Failover:
	// The kubelet may have moved to a copy, or to the machine that has its VM's ID now.
	case p.refuseShutdown(target) != nil, last.VM != nil:
	case isWorthIt && !p.node.HasTaint(v1.TaintNodeOutOfService):
		p.Action = Taint
		p.AddTaints = append(p.AddTaints, TaintChange{OutOfServiceTaint, p.Evidence})
		return true
	case p.Vacating:
		p.MayEvict = true
		return true
	}
	return !p.node.Silent(p.now)
}

// planLapseOfWord takes back an operator's word that the Node's host is dead, once anything shows that it is not.
func (p *planner) planLapseOfWord(target match.Target) {
	if _, given := p.node.Annotations[record.DeadHostsAnnotation]; !given {
		return
	}
	word := p.node.DeadHosts
	answers := func(name string) bool {
		host, visible := target.Backend.Host(target.Ref.Scope, name)
		return visible && host.State.Answers()
	}
	mark := Mark{Key: record.DeadHostsAnnotation}
	var why string
	switch still := slices.DeleteFunc(slices.Clone(word.Hosts), answers); {
	case p.heard() || !word.Heartbeat.Equal(p.node.Heartbeat()):
		why = "the Node's kubelet has reported since"
	case !slices.Contains(still, target.LastHost()):
		why = "the host of the Node's VM answers"
	case len(still) < len(word.Hosts):
		why = "one of the hosts answers"
		mark.Value = record.DeadHosts{Hosts: still, Heartbeat: word.Heartbeat}.String()
	default:
		return
	}
	mark.Event = *reason.New(reason.DeadHostLapsed, "The word that %.200q is dead has lapsed, as %s.",
		reason.List(word.Hosts, ", "), why)
	p.Marks = append(p.Marks, mark)
}

// isDeclaredDead reports whether the Node's VM can only be on hosts that an operator has declared dead.
func (p *planner) isDeclaredDead(target match.Target, probe snapshot.Probe) bool {
	backend, scope := target.Backend, target.Ref.Scope
	isDead := func(name string) bool {
		host, visible := backend.Host(scope, name)
		return visible && !host.State.Answers() && slices.Contains(p.node.DeadHosts.Hosts, name)
	}
	hasLapsed := slices.ContainsFunc(p.Marks, func(mark Mark) bool { return mark.Key == record.DeadHostsAnnotation })
	if hasLapsed || !isDead(target.LastHost()) || probe.Gone() {
		return false
	}
	vm := probe.VM
	if vm == nil {
		// Where hosts know nothing of each other, a VM that only a dead host has cannot be read at all.
		// Only a watch shows that every other host answers now.
		mayHaveIt := func(host snapshot.Host) bool { return !host.State.Answers() && !isDead(host.Name) }
		listed := target.VM()
		return backend.Watched && backend.ListsHosts && !slices.ContainsFunc(backend.Hosts(scope), mayHaveIt) &&
			(listed == nil || listed.State == core.Unknown || listed.State == core.Stopped)
	}
	mayRun := func(one core.Copy) bool { return one.State != core.Stopped && !isDead(one.Host) }
	isThere := isDead(cmp.Or(vm.Host, target.LastHost())) || vm.State == core.Stopped && vm.Copies != nil
	return target.Judge(vm) == match.Holds && isThere && !slices.ContainsFunc(vm.Copies, mayRun)
}

// inMaintenance is the problem of a Node whose host is being emptied, or nil.
func inMaintenance(found match.Candidate) *core.Problem {
	host, _ := found.Backend.Host(found.VM.Ref.Scope, found.VM.Host)
	// A host that is not listed is read only now and then, so its state may be old.
	if host.State != core.HostInMaintenance || !found.Backend.ListsHosts {
		return nil
	}
	return reason.New(reason.HostInMaintenance,
		"The host %.100q of VM %s is in maintenance. If the VM cannot migrate, drain this Node.", host.Name, found)
}
