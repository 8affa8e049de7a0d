package match

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// checkServer doubts a target whose VM was recorded on a server to which the cloud-config no longer
// leads. The same scope may exist elsewhere, with other VMs of the same names and IDs, or with none.
func (t Target) checkServer() Target {
	if t.Record.Server == "" || t.Backend.LeadsTo(t.Ref.Scope, t.Record.Server) {
		return t
	}
	switch vm, status := t.Backend.VMs.Get(t.Ref), t.Backend.Status(t.Ref.Scope); {
	case vm != nil && t.recognises(vm), slices.ContainsFunc(t.view.Nodes.MovedFrom(t.Record.Server), t.vouches):
		return t
	case t.unread(), vm != nil && vm.UUIDQueued:
		return Target{Owned: true}
	case status.Err != nil: // The new address may be mistyped, which the error shows best.
		return doubt(Unreadable(t.Backend, t.Ref.Scope, status.Err))
	}
	return doubt(reason.New(reason.WrongScope,
		"This Node's VM was last seen on a server to which backend %q no longer leads, and no VM from there has been "+
			"seen in %s since, so hyperccm leaves the Node alone. Correct the address in the cloud-config; "+
			"if the VM really moved, remove the Node's %s annotation.",
		t.Backend.Name, t.Backend.Place(t.Ref.Scope), record.Annotation))
}

// vouches reports whether another Node's VM, from the same scope, was recognised where the cloud-config now leads.
func (t Target) vouches(other *snapshot.Node) bool {
	sameScope := other.Record.Backend == t.Record.Backend && other.Record.Scope == t.Record.Scope
	return sameScope && t.Backend.LeadsTo(t.Ref.Scope, other.Record.Server)
}

// recognises reports whether a VM is the recorded one, by evidence that another VM of the same name would not have.
func (t Target) recognises(vm *core.VM) bool {
	// A definition that was left on another host says nothing of the host that the VM ran on.
	leftover := vm.Server != "" && vm.Host != t.Record.Host && vm.State != core.Running
	switch {
	case leftover, smbios.Differ(t.Record.UUID, vm.UUID):
		return false
	case smbios.Same(t.Record.UUID, vm.UUID) && !vm.UUIDFromName, t.Backend.Traits.RestoresByName:
		return true
	}
	return t.node.Ready && slices.ContainsFunc(vm.Addresses, func(offered core.Address) bool {
		published := v1.NodeAddress{Type: v1.NodeInternalIP, Address: offered.IP.String()}
		return slices.Contains(t.node.Status.Addresses, published)
	})
}

// SeenHere reports whether the target's VM was recorded on the platform that is being read.
// A record from an earlier release names no server.
func (t Target) SeenHere() bool {
	return t.Record != nil && (t.Record.Server != "" || t.Backend.LeadsTo(t.Ref.Scope, ""))
}

// LastHost returns the host on which the target's VM was last seen running, or "".
// An earlier release kept that only in the Node's label.
func (t Target) LastHost() string {
	switch {
	case !t.Backend.ListsHosts && !t.Backend.GetsHosts:
		return ""
	case t.Record != nil && t.Record.Host != "":
		return t.Record.Host
	}
	return t.node.Labels[snapshot.HostLabel]
}

// CountNeighbours counts the Nodes that are bound into a scope, and their VMs in its last list.
// That is done once for each list, however many Nodes wait for it.
func (v View) CountNeighbours(backend *snapshot.Backend, scope core.Scope) (count snapshot.Neighbours) {
	listed := backend.Status(scope).LastList.VMs
	for node := range v.Nodes.All() {
		if node.Claim.Backend != backend.Name || node.Claim.Ref.Scope != scope {
			continue
		}
		// If the config points at the wrong cluster, unrelated VMs there may have the IDs that we are looking for.
		vm := listed.Get(node.Claim.Ref)
		visible := vm != nil && v.claimHolds(node, Candidate{backend, vm})
		if visible {
			count.Visible++
		}
		if node.Ready {
			count.Ready++
		}
		if visible && node.Ready {
			count.ReadyVisible++
		}
	}
	return count
}
