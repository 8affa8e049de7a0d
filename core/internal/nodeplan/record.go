package nodeplan

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// maxClones bounds the size of a record, and how often it is written again as clones are made.
const maxClones = 8

// newRecord ties the Node to a VM, and notes the clones that stand beside that VM now.
func (p *planner) newRecord(found match.Candidate, rule core.Rule) *record.Record {
	onThisVM := (p.node.Uninitialized || p.node.Reports(p.now)) && found.VM.State != core.Stopped
	return p.withClones(record.New(found.Backend.Name, found.VM, rule), found, func(match.Candidate) bool { return onThisVM })
}

// currentRecord returns the record that a Node with a providerID should have.
func (p *planner) currentRecord(target match.Target, found match.Candidate) *record.Record {
	old, vm := target.Record, found.VM
	if old == nil {
		recorded := p.newRecord(found, core.ByProviderID)
		recorded.Adopted, p.NewBinding = p.isAdopted(found), true
		return recorded
	}
	// The kubelet has been restarted with --cloud-provider=external, and no longer writes its own addresses.
	if old.Adopted && p.hasNodeIP() {
		handedOver := *old
		handedOver.Adopted = false
		old = &handedOver
	}
	// The VM was made again under the same ID, and the kubelet has registered from it.
	vouched := smbios.Same(p.node.SystemUUID, vm.UUID) || found.Backend.UUIDsDiffer(p.node, vm)
	if vouched && !smbios.Same(old.UUID, vm.UUID) {
		recorded := p.newRecord(found, core.Rule(old.Rule))
		recorded.Adopted = old.Adopted
		return recorded
	}
	return p.withClones(old, found, func(clone match.Candidate) bool { return p.seenBeside(found, clone) })
}

// isAdopted is for a Node that came with its providerID. If no CCM has served it, a Cluster
// API provider gave it that, and it is adopted. A CCM would have set the labels that the VM offers.
func (p *planner) isAdopted(found match.Candidate) bool {
	vm, labels := found.VM, p.node.Labels
	unlabelled := labels[v1.LabelInstanceTypeStable]+labels[v1.LabelTopologyZone]+labels[v1.LabelTopologyRegion] == ""
	return found.Backend.Nodes.Adopt && !p.node.Uninitialized && !p.hasNodeIP() && unlabelled && vm.InstanceType+vm.Zone+vm.Region != ""
}

// withClones returns the record with the VM's clones that it has already, and those that pass the test.
// It does not modify the record.
func (p *planner) withClones(old *record.Record, own match.Candidate, isClone func(match.Candidate) bool) *record.Record {
	if old.ManyClones || !smbios.Same(old.UUID, own.VM.UUID) {
		return old
	}
	var names []string
	if !p.view.Current() { // A clone that cannot be seen now may still be there.
		names = slices.Clone(old.Clones)
	}
	clones := p.view.Clones(own)
	for _, clone := range clones {
		name := clone.Key().String()
		if len(clones) <= maxClones && (slices.Contains(old.Clones, name) || isClone(clone)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	recorded := *old
	recorded.Clones = slices.Compact(names)
	if max(len(clones), len(recorded.Clones)) > maxClones {
		recorded.Clones, recorded.ManyClones = nil, true
	}
	if !recorded.ManyClones && slices.Equal(recorded.Clones, old.Clones) {
		return old
	}
	return &recorded
}

// seenBeside reports whether the Node was still on its own VM after the clone appeared. That takes a
// live read, as a list or a watch may still show a VM whose restore is there already. A VM that
// appears while the Node is silent is not noted, because that is just what a restore looks like.
func (p *planner) seenBeside(own, clone match.Candidate) bool {
	if !p.node.Reports(p.now) || own.VM.State == core.Stopped {
		return false
	}
	appeared, result := clone.Backend.VMs.UUIDSeenAt(clone.VM.Ref), own.Backend.LiveVMs[own.VM.Ref]
	if result.Began.After(appeared) && result.Err == nil && result.Value.State == core.Running && smbios.Same(result.Value.UUID, own.VM.UUID) {
		return true
	}
	interval := max(RetryInterval(p.now.Sub(appeared)), own.Backend.Traits.CallPause)
	p.fetch(snapshot.LiveVM, own, p.noOlderThan(interval, appeared.Add(1)))
	p.requeueAfter(interval)
	return false
}

// followSuccessor moves the Node's record to the VM that was restored in place of its own, if there is one.
func (p *planner) followSuccessor(target match.Target) match.Target {
	if !target.Owned || target.Backend == nil || target.VM() != nil || target.Gap() != nil {
		return target
	}
	successor := target.Successor()
	if successor == nil {
		return target
	}
	// A list may merely hide the VM, and then its clone is no successor.
	history := p.probe(target, confirmInterval(target))
	outdated := p.now.Sub(history.Last.Ended) > confirmInterval(target)+lifecycle.MaxAge
	if outdated {
		p.Condition.Undecided = true
	}
	if last := history.Last; outdated || last.Failed() || last.VM != nil && target.Judge(last.VM) == match.Holds {
		return target
	}
	p.Record, p.NewBinding = p.newRecord(match.Candidate{Backend: target.Backend, VM: successor}, core.BySuccession), true
	p.Record.Adopted = target.Record != nil && target.Record.Adopted
	p.node, p.Reads.Probing, p.Reads.Probe = p.node.WithRecord(p.Record), false, false
	return p.view.Locate(p.node)
}
