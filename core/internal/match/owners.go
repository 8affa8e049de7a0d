package match

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// owners returns a target in each backend that could own a Node's providerID.
func (v View) owners(node *snapshot.Node) (owners []Target) {
	for _, backend := range v.Backends {
		ref, ok := backend.Driver.Parse(node.ProviderID)
		if !ok || ref.Scope != "" && !v.Keeps(backend, ref.Scope, node) {
			continue
		}
		owner := Target{Owned: true, Backend: backend, Ref: ref, view: v, node: node}
		if ref == (core.Ref{}) {
			clue := backend.Clue(node)
			owner.Ref, owner.uuid = clue.Ref, clue.UUID
		}
		owners = append(owners, owner)
	}
	return owners
}

// InvalidProviderID is the problem of a Node whose providerID has the scheme of one
// of our drivers, but a form that none of them reads. For any other Node it is nil.
func (v View) InvalidProviderID(node *snapshot.Node) *core.Problem {
	scheme, _, _ := strings.Cut(node.ProviderID, "://")
	var forms []string
	for _, backend := range v.Backends {
		if _, reads := backend.Driver.Parse(node.ProviderID); reads {
			return nil
		}
		for _, form := range backend.Traits.ProviderIDs {
			if strings.HasPrefix(form, scheme+"://") {
				forms = append(forms, form)
			}
		}
	}
	if forms == nil {
		return nil
	}
	return reason.New(reason.InvalidProviderID,
		"The providerID %.200q is not of the form %s, so this Node is never tainted or deleted with its VM. "+
			"A providerID cannot be changed: delete the Node, and have it register with that form or with none.",
		node.ProviderID, reason.List(forms, " or "))
}

// Keeps reports whether a backend is responsible for a scope that a Node names. If several backends read
// that scope from the Node, those that are configured with it are. Otherwise it is the first backend whose
// credentials reach the scope or, failing that, the first of them all.
func (v View) Keeps(backend *snapshot.Backend, scope core.Scope, node *snapshot.Node) bool {
	if len(v.Backends) == 1 || backend.Configured(scope) {
		return true
	}
	var first, reaching *snapshot.Backend
	for _, other := range v.Backends {
		if other.Provider != backend.Provider || other.NamedScope(node) != scope {
			continue
		}
		if other.Configured(scope) {
			return false
		}
		first = cmp.Or(first, other)
		if other.Traits.OpenScopes && strings.HasPrefix(string(scope), other.Traits.ScopePrefix) {
			reaching = cmp.Or(reaching, other)
		}
	}
	return cmp.Or(reaching, first) == backend
}

// unread reports whether the first read of the target's scope is still under way.
func (t Target) unread() bool {
	return t.Backend.Status(t.Ref.Scope).Unread()
}

// locateAmong picks the owner of a Node with no record, from several whose
// providerIDs look alike.
func locateAmong(node *snapshot.Node, owners []Target) Target {
	var found, proven []Target
	var unreadable *core.Problem
	for _, t := range owners {
		if status := t.Backend.Status(t.Ref.Scope); status.Err != nil {
			unreadable = cmp.Or(unreadable, Unreadable(t.Backend, t.Ref.Scope, status.Err))
		}
		if vm := t.VM(); vm != nil {
			found = append(found, t)
			// An ID that does not come back with a restored VM is never another's either.
			if smbios.Same(node.SystemUUID, vm.UUID) && !vm.UUIDFromName || t.Backend.Traits.RestoresByName {
				proven = append(proven, t)
			}
		}
	}
	switch {
	case len(proven) == 1:
		return proven[0]
	case slices.ContainsFunc(owners, Target.unread):
		return Target{Owned: true}
	case unreadable != nil:
		return doubt(unreadable)
	case len(found) == 1:
		return found[0]
	}
	return doubt(reason.New(reason.VMAmbiguous,
		"The providerID %q fits several backends, and %d of them have such a VM, so the Node is left alone. "+
			"To choose one, label the Node %s=<backend>.",
		node.ProviderID, len(found), core.BackendKey))
}

// rehomed handles a record that names none of the given backends, as happens when a cloud-config gains
// `backends` or one is renamed. It returns the Node with its record moved to the one backend that has the
// recorded VM. It is undecided while that VM may be in a backend that cannot be read.
func rehomed(node *snapshot.Node, backends []*snapshot.Backend) (_ *snapshot.Node, undecided bool) {
	recorded := node.Record
	if recorded == nil {
		return node, false
	}
	if slices.ContainsFunc(backends, func(b *snapshot.Backend) bool { return b.Name == recorded.Backend }) {
		return node, false
	}
	var homes []string
	var blind, proven bool
	for _, backend := range backends {
		status := backend.Status(recorded.Ref().Scope)
		blind = blind || status.Err != nil
		vm := backend.VMs.Get(recorded.Ref())
		if vm == nil {
			continue
		}
		// A cloud-config without `backends` names its backend after the provider, so that name needs
		// less proof. Any other name may have stood for another cluster.
		same := smbios.Same(vm.UUID, recorded.UUID) && !vm.UUIDFromName
		if same || recorded.Backend == backend.Provider && strings.EqualFold(vm.UUID, recorded.UUID) {
			homes = append(homes, backend.Name)
			proven = same
		}
	}
	undecided = blind && !proven
	if len(homes) != 1 || undecided {
		return node, undecided
	}
	moved := *recorded
	moved.Backend = homes[0]
	return node.WithRecord(&moved), false
}

// pinned returns the view with only the backend that the Node's label names, if it has one.
func (v View) pinned(node *snapshot.Node) View {
	if name := node.Labels[core.BackendKey]; name != "" {
		return v.Only(func(b *snapshot.Backend) bool { return b.Name == name })
	}
	return v
}
