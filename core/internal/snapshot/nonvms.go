package snapshot

import (
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

// SetNonVMs replaces what a scope is known to have besides VMs, such as containers.
func (b *Backend) SetNonVMs(scope core.Scope, found []core.NonVM) {
	byKey := make(map[string]core.NonVM, 2*len(found))
	for _, thing := range found {
		byKey[strings.ToLower(thing.Name)] = thing
	}
	// As for VMs, an ID overrides a name.
	for _, thing := range found {
		byKey[strings.ToLower(thing.Ref.ID)] = thing
	}
	delete(byKey, "")
	b.nonVMs[scope] = byKey
}

// NonVM returns the thing in a scope that has this ID or name, but is no VM.
func (b *Backend) NonVM(scope core.Scope, idOrName string) (core.NonVM, bool) {
	thing, found := b.nonVMs[scope][strings.ToLower(idOrName)]
	return thing, found
}
