package nodeplan

import (
	"cmp"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
)

// planUpdate keeps a Node that has a providerID current with its VM.
func (p *planner) planUpdate(target match.Target) {
	if target.Backend == nil {
		if !target.Owned && target.Doubt == nil {
			p.ignore("Its providerID is another provider's. " +
				"If it is no VM, select it with nodes.unmanaged, or it stays tainted when it next registers.")
			// Another hyperccm may serve its platform, and the condition is then that one's.
			p.Condition.Undecided = p.node.Record != nil
		}
		return
	}
	p.Backend = target.Backend
	switch found := (match.Candidate{Backend: target.Backend, VM: target.VM()}); {
	case found.VM != nil && target.Unverified(found.VM):
		p.awaitUUID(found)
	case found.VM != nil:
		p.copyFacts(target, found)
	case target.Record == nil:
		p.retry(false) // A VM that was never seen may be newer than the last list.
	}
	if p.Action == None && (!p.Metadata.IsZero() || p.Addresses != nil || p.ChangesLifecycle()) {
		p.Action = Update
	}
}

// awaitUUID keeps the facts of a VM from the Node until it is known that the VM's ID has not gone to another.
func (p *planner) awaitUUID(found match.Candidate) {
	_, result := found.UUIDRead()
	if !found.HostIsDown() {
		p.request(match.Wanted{UUIDs: []match.Candidate{found}, Queue: found.VM.UUIDQueued})
	}
	switch {
	case p.Problem != nil || p.Action != None:
	case found.HostIsDown() || result.Err != nil:
		p.keep(reason.New(reason.PlatformUnreadable,
			"The UUID of VM %s cannot be read, so the Node is left as it is. Check that its host %q is up.",
			found, found.VM.Host))
		p.Condition.Delay = nodeMonitorGrace
	default:
		p.keep(stillReading(found))
		p.Condition.Undecided = true
	}
}

func (p *planner) copyFacts(target match.Target, found match.Candidate) {
	p.Record = p.currentRecord(target, found)
	p.setVM(found, p.Record.Rule)
	// The providerID's own VM may come back and take the place of a successor.
	p.Settled = !target.Stale()
	p.refreshNewVM(target, found)

	p.Metadata.Annotations = map[string]string{}
	var addressProblem *core.Problem
	if p.snapshot.Controllers.Node {
		desired := desiredMetadataOf(whereItRan(target, found))
		p.Metadata = desired.missingFrom(p.node.Node, found.Backend.Nodes.FollowMigration)
		p.Warnings = append(p.Warnings, desired.skipped...)
	}
	if p.snapshot.Controllers.Node && !p.Record.Adopted {
		addressProblem = p.updateAddresses(target, found)
	}
	if !p.Record.Equal(p.node.StoredRecord) {
		p.Metadata.Annotations[record.Annotation] = p.Record.Over(p.node.Annotations[record.Annotation])
	}

	// Both hosts of a migration may seem to run the VM for a moment.
	if twice := runsTwice(found); twice != nil {
		p.Problem, p.Condition = twice, Condition{Delay: briefRead}
	}
	lesser := cmp.Or(duplicate(target, found), staleProviderID(target, p.node.ProviderID), addressProblem,
		inMaintenance(found))
	if lesser != nil && (p.Problem == nil || p.Condition.Omit) {
		p.Problem, p.Condition = lesser, Condition{Undecided: p.Condition.Undecided}
		if lesser.Reason == reason.DuplicateNode || lesser.Reason == reason.NoAddress {
			p.Condition.Delay = briefWait
		}
	}
}

// whereItRan leaves out the host and the zone of a VM that is found on another
// host without running there. That may be no more than an old definition.
func whereItRan(target match.Target, found match.Candidate) match.Candidate {
	if last := target.LastHost(); last != "" && last != found.VM.Host && found.VM.State != core.Running {
		vm := *found.VM
		vm.Host, vm.Zone = "", ""
		found.VM = &vm
	}
	return found
}

// refreshNewVM asks for a new list for a Node that registered with its providerID, as the
// last poll may be from when its VM was still being made.
func (p *planner) refreshNewVM(target match.Target, found match.Candidate) {
	if p.NewBinding {
		p.relist(target, p.node.FirstSeen)
	}
	lacksAddresses := len(found.VM.Addresses) == 0 && !found.Backend.HasGuestAddresses && found.VM.State != core.Stopped
	if age := p.now.Sub(p.node.CreationTimestamp.Time); lacksAddresses && age < found.Backend.Nodes.PollInterval {
		p.relist(target, p.noOlderThan(RetryInterval(age), p.node.FirstSeen))
		p.requeueAfter(RetryInterval(age))
	}
}

func duplicate(target match.Target, found match.Candidate) *core.Problem {
	others := target.Duplicates(found.VM)
	if others == nil {
		return nil
	}
	return reason.New(reason.DuplicateNode,
		"The Node %s is bound to VM %s too, and no UUID tells which Node is the VM's, so all are kept. "+
			"Delete the Node that is not in use.",
		reason.List(others, " and "), found)
}

func staleProviderID(target match.Target, providerID string) *core.Problem {
	if !target.Stale() {
		return nil
	}
	return reason.New(reason.StaleProviderID,
		"The VM of providerID %q is gone, and VM %q was restored in its place. "+
			"CSI drivers rely on the providerID, which cannot be changed. "+
			"To renew it, drain and delete this Node, then restart its kubelet.",
		providerID, target.Record.Name)
}
