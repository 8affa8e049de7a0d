package match

import (
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

func notAVM(backend *snapshot.Backend, thing core.NonVM) *core.Problem {
	return reason.New(reason.VMNotFound,
		"%q (ID %s) in %s is %s, and hyperccm serves only VMs. "+
			"Select this Node with nodes.unmanaged, which removes its uninitialized taint.",
		thing.Name, thing.Ref.ID, backend.Place(thing.Ref.Scope), thing.Kind)
}

// NotAVM returns the problem of a Node whose providerID names something that is no VM, or nil. A Node with a
// record was once a VM, so in that case its ID has merely been given out again.
func (t Target) NotAVM() *core.Problem {
	if thing, found := t.Backend.NonVM(t.Ref.Scope, t.Ref.ID); found && thing.Ref == t.Ref && t.Record == nil {
		return notAVM(t.Backend, thing)
	}
	return nil
}

// nonVMNamed returns the problem of a Node that is named like something which is no VM, or nil.
func (s *search) nonVMNamed(names ...string) *core.Problem {
	for _, backend := range s.Backends {
		for _, scope := range backend.Scopes() {
			for _, name := range names {
				if thing, found := backend.NonVM(scope, name); found {
					return notAVM(backend, thing)
				}
			}
		}
	}
	return nil
}
