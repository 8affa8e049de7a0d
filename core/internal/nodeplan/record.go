package nodeplan

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// newRecord ties the Node to a VM, and notes where that is and which clones stand beside it.
func (p *planner) newRecord(found match.Candidate, rule core.Rule) *record.Record {
	recorded := record.New(found.Backend.Name, found.VM, rule)
	notePlace(recorded, found)
	p.noteClones(recorded, found)
	// A VM that is there before the Node has ever run is no copy of that Node.
	if p.node.Uninitialized && rule != core.BySuccession {
		recorded.Elders, recorded.Clones = recorded.Clones, nil
	}
	return recorded
}

// currentRecord returns the record that a Node with a providerID should have.
func (p *planner) currentRecord(target match.Target, found match.Candidate) *record.Record {
	old, vm := target.Record, found.VM
	if old == nil {
		recorded := p.newRecord(found, core.ByProviderID)
		recorded.Adopted = p.isAdopted(found)
		p.NewBinding = true
		return recorded
	}
	recorded := *old
	// The VM was made again under the same ID, and the kubelet has registered from it.
	vouched := smbios.Same(p.node.SystemUUID, vm.UUID) || found.Backend.UUIDsDiffer(p.node, vm)
	if vouched && !smbios.Same(old.UUID, vm.UUID) {
		recorded = *record.New(found.Backend.Name, vm, core.Rule(old.Rule))
	}
	// A kubelet that has been restarted with --cloud-provider=external no longer writes its own addresses.
	recorded.Adopted = old.Adopted && !p.expectsCCM()
	recorded.Booting = p.isBooting(old.Booting, found)
	notePlace(&recorded, found)
	p.noteClones(&recorded, found)
	if recorded.Equal(old) {
		return old
	}
	return &recorded
}

// isAdopted reports whether a Node that came with its providerID counts as adopted. It does if no CCM has served
// it, which shows in the labels that it lacks. Its providerID then came from a Cluster API provider.
func (p *planner) isAdopted(found match.Candidate) bool {
	vm, labels := found.VM, p.node.Labels
	unlabelled := labels[v1.LabelInstanceTypeStable]+labels[v1.LabelTopologyZone]+labels[v1.LabelTopologyRegion] == ""
	external := p.node.Uninitialized || p.expectsCCM()
	return found.Backend.Nodes.Adopt && !external && unlabelled && vm.InstanceType+vm.Zone+vm.Region != ""
}

// notePlace keeps what a new leader could not read again: where the VM last ran, and whether it was lost there.
func notePlace(recorded *record.Record, found match.Candidate) {
	backend, vm := found.Backend, found.VM
	runsThere := vm.State == core.Running && vm.Host != ""
	serverLeft := recorded.Server != "" && !backend.LeadsTo(vm.Ref.Scope, recorded.Server)
	// Where each host is a server, a VM on another host does not show that the two servers are one.
	if serverLeft && (vm.Server == "" || vm.Host == recorded.Host) {
		recorded.FormerServer = recorded.Server
	}
	if recorded.Server == "" || serverLeft || runsThere && vm.Server != "" {
		recorded.Server = backend.ServerOf(vm)
	}
	if (backend.ListsHosts || backend.GetsHosts) && (runsThere || vm.Unwitnessed) {
		recorded.Host = cmp.Or(vm.Host, recorded.Host)
	}
	recorded.Lost = vm.Unwitnessed || recorded.Lost && vm.State != core.Running
}

// noteClones adds the VMs with the same UUID that stand beside the Node's own, and drops those that are gone.
// A VM that appears while the Node is silent is not noted, because that is just what a restore looks like.
func (p *planner) noteClones(recorded *record.Record, own match.Candidate) {
	if !smbios.Same(recorded.UUID, own.VM.UUID) {
		return
	}
	var names []string
	many := p.view.IsTemplate(own.VM.UUID)
	if !many {
		for _, clone := range p.view.Clones(own) {
			names = append(names, clone.Key().String())
		}
	}
	// A clone that cannot be seen now may still be there.
	isGone := func(name string) bool { return !slices.Contains(names, name) && p.view.SeesEveryUUID() }
	elders := slices.DeleteFunc(slices.Clone(recorded.Elders), isGone)
	clones := slices.DeleteFunc(slices.Clone(recorded.Clones), isGone)
	if (p.node.Uninitialized || p.node.Reports(p.now)) && own.VM.State != core.Stopped {
		for _, name := range names {
			if !slices.Contains(elders, name) && !slices.Contains(clones, name) {
				clones = append(clones, name)
			}
		}
	}
	slices.Sort(clones)

	stillMany := recorded.ManyClones && (names != nil || !p.view.SeesEveryUUID())
	recorded.ManyClones = many || stillMany || len(elders)+len(clones) > snapshot.MaxClones
	recorded.Elders, recorded.Clones = nil, nil
	if !recorded.ManyClones {
		// Appending to nil keeps an empty list nil, as it is when the record is read back.
		recorded.Elders = append(recorded.Elders, elders...)
		recorded.Clones = append(recorded.Clones, clones...)
	}
}
