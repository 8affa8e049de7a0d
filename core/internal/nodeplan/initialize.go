package nodeplan

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// planInitialization works out a new Node's metadata, or why the Node must wait.
func (p *planner) planInitialization() {
	found, ok := p.identify()
	if !ok {
		return
	}
	reported, noSource := p.reportedAddresses(found.Candidate)
	addresses, problem := p.pickAddresses(found.Candidate, reported)
	if problem != nil {
		p.wait(problem)
		return
	}
	desired := desiredMetadataOf(found.Candidate)
	maps.Copy(desired.labels, found.Backend.Nodes.Labels.Initial)
	warnings := slices.Concat(desired.skipped, found.VM.Warnings)
	if wait, late := missingFacts(found.Candidate, reported, addresses, noSource); late != nil {
		left := found.Backend.Nodes.Addresses.Wait
		if p.node.Claim == found.Key() {
			left -= p.now.Sub(p.node.ClaimedAt)
		}
		if wait != nil && left > 0 {
			p.retry(false)
			p.requeueAfter(left)
			p.wait(wait)
			return
		}
		warnings = append(warnings, *late)
	}

	recorded := p.newRecord(found.Candidate, found.Rule)
	if target := p.view.Locate(p.node); target.Record != nil && target.Key() == found.Key() {
		recorded = target.Record
	}
	p.bind(desired, found.Candidate, recorded, true)
	p.Init.Addresses, p.Warnings = addresses, warnings
	p.setAddresses(addresses)
	// The life cycle waits until the Node is initialised, as both would write its taints.
	p.Action = Initialize
	p.AddTaints, p.RemoveTaints = nil, nil
	p.Marks, p.Power = nil, nil
}

// planAdoption plans for a Node that has no providerID, and that is not ours to initialise. It is matched like a
// new Node, across all backends, but is adopted only if its VM's backend has nodes.adopt.
func (p *planner) planAdoption() {
	adopts := slices.ContainsFunc(p.view.Backends, func(b *snapshot.Backend) bool { return b.Nodes.Adopt })
	if !p.snapshot.Controllers.Node {
		p.ignore("The cloud-node controller is off.")
		return
	}
	if adopts {
		found, ok := p.identify()
		if !ok {
			return
		}
		if found.Backend.Nodes.Adopt {
			recorded := p.newRecord(found.Candidate, found.Rule)
			recorded.Adopted = !p.expectsCCM()
			desired := desiredMetadataOf(found.Candidate)
			p.bind(desired, found.Candidate, recorded, found.Backend.Nodes.FollowMigration)
			p.Action, p.Warnings = Adopt, desired.skipped
			return
		}
	}
	p.ignore("")
	p.Candidate = match.Candidate{}
	p.Rule, p.State = "", ""
	p.explainNotAdopted()
}

// explainNotAdopted says why a Node has neither a providerID nor the uninitialized taint.
func (p *planner) explainNotAdopted() {
	const untainted = "its kubelet expects a CCM, but the uninitialized taint was removed before hyperccm " +
		"had initialised the Node. Set nodes.adopt, or put the taint back: kubectl taint node %s %s=true:NoSchedule"
	const taint = cloudapi.TaintExternalCloudProvider
	switch {
	case p.hasNodeIP():
		p.Problem = reason.New(reason.NotInitialized, "It has no providerID, as "+untainted, p.node.Name, taint)
	case p.expectsCCM():
		p.Problem = reason.New(reason.NoAddress, "It has no IP address, as "+untainted, p.node.Name, taint)
	default:
		p.Condition = Condition{Omit: true}
		p.Problem = reason.New(reason.NotExternal, "It has neither a providerID nor the uninitialized taint, "+
			"so its kubelet was started without --cloud-provider=external. "+
			"Set nodes.adopt; or add that flag, delete the Node and restart the kubelet.")
	}
}

// bind plans the one write that gives a Node its providerID, labels and record.
func (p *planner) bind(desired desiredMetadata, found match.Candidate, recorded *record.Record, moveTopology bool) {
	desired.annotations[record.Annotation] = recorded.Over(p.node.Annotations[record.Annotation])
	p.Init = &Initialization{
		ProviderID: found.VM.ProviderID, InstanceType: desired.instanceType, Zone: desired.zone, Region: desired.region,
		Labels: desired.labels, Annotations: desired.annotations, Record: recorded,
	}
	p.Metadata = desired.missingFrom(p.node.Node, moveTopology)
	if p.node.ProviderID == "" {
		p.Metadata.ProviderID = found.VM.ProviderID
	}
	p.Problem = nil
	p.RefusesDeletion = false
	p.Settled = true
	// Clearing the condition now would conflict with the write that binds the Node.
	p.Condition = Condition{Undecided: true}
}

// missingFacts says what a new Node still lacks: as the reason to wait for it, and as the warning
// for when that wait is over. The first is nil if waiting would not help.
func missingFacts(
	found match.Candidate, reported []core.Address, addresses []v1.NodeAddress, noSource error,
) (wait, late *core.Problem) {
	limit := found.Backend.Nodes.Addresses.Wait
	switch {
	case found.VM.Awaiting != "":
		return reason.New(reason.Incomplete, "Waiting up to %s for %s.", limit, found.VM.Awaiting),
			reason.New(reason.Incomplete, "Initialised without %s. It is added once it can be read.", found.VM.Awaiting)
	case len(address.IPs(addresses)) > 0:
		return nil, nil
	case noSource != nil:
		return nil, reason.New(reason.NoAddress,
			"Initialised with no IP address, as the guest of VM %s cannot be asked: %v. "+
				"Or give the kubelet --node-ip.", found, noSource)
	}
	why := explainNoAddress(found, reported)
	wait = reason.New(reason.WaitingForAddress, "Waiting up to %s for an IP address, as %s", limit, why)
	late = reason.New(reason.NoAddress, "Initialised with no IP address, as %s", why)
	return wait, late
}
