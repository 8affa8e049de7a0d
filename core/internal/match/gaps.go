package match

import (
	"cmp"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Current reports whether every scope has been read, and none is failing.
func (v View) Current() bool {
	for _, backend := range v.Backends {
		for _, scope := range backend.Scopes() {
			if backend.Status(scope).Err != nil {
				return false
			}
		}
	}
	return true
}

// SeesEveryUUID reports whether a VM that is not found by its UUID is surely not there.
func (v View) SeesEveryUUID() bool {
	hasUnread := func(b *snapshot.Backend) bool { return len(b.VMs.UUIDUnread()) > 0 }
	return v.Current() && !slices.ContainsFunc(v.Backends, hasUnread)
}

// Concerns reports whether a failure to read a scope holds the Node up. A scope that the
// cloud-config does not name holds up only the Nodes that name it.
func Concerns(backend *snapshot.Backend, scope core.Scope, node *snapshot.Node) bool {
	return backend.Configured(scope) || backend.NamedScope(node) == scope
}

// FailsForOthers reports whether a scope cannot be read, but holds up only other Nodes than this one.
func FailsForOthers(backend *snapshot.Backend, scope core.Scope, node *snapshot.Node) bool {
	return backend.Status(scope).Err != nil && !Concerns(backend, scope, node)
}

// Gaps finds, among the scopes that concern a Node, one that has not been read since the
// Node was first seen, and one that cannot be read.
func (v View) Gaps(node *snapshot.Node) (reading, unreadable *core.Problem) {
	for _, backend := range v.Backends {
		for _, scope := range backend.Scopes() {
			if !Concerns(backend, scope, node) {
				continue
			}
			problem := gap(backend, scope, node.FirstSeen)
			if problem != nil && problem.Reason == reason.ReadingPlatform {
				reading = cmp.Or(reading, problem)
			} else {
				unreadable = cmp.Or(unreadable, problem)
			}
		}
	}
	return reading, unreadable
}

// gap says why a scope is not known as it stood at t, or returns nil.
func gap(backend *snapshot.Backend, scope core.Scope, t time.Time) *core.Problem {
	switch status := backend.Status(scope); {
	case !backend.Covers(scope):
		return reason.New(reason.WrongScope,
			"The providerID points into %s, which is not in the cloud-config. Add it there.", backend.Place(scope))
	case status.CurrentAt(t):
		return nil
	case status.Err == nil || status.Unread():
		return stillReading(backend, scope)
	default:
		return Unreadable(backend, scope, status.Err)
	}
}

// Gap says why the inventory is not current on the target's scope, or returns nil.
func (t Target) Gap() *core.Problem { return gap(t.Backend, t.Ref.Scope, time.Time{}) }

// VMGap says why the inventory is not current on the target's VM, or returns nil.
func (t Target) VMGap() *core.Problem { return gapAt(t.Backend, t.Ref, time.Time{}) }

// gapAt says why one VM is not known as it stood at t, or returns nil. A list or a watch
// that fails in part may still keep that VM current.
func gapAt(backend *snapshot.Backend, ref core.Ref, t time.Time) *core.Problem {
	status, vm := backend.Status(ref.Scope), backend.VMs.Get(ref)
	listed := status.Partial[ref] && !status.LastList.Began.Before(t)
	watched := status.PartlyWatching && vm != nil && !backend.HostIsDown(vm)
	if listed || watched {
		return nil
	}
	return gap(backend, ref.Scope, t)
}

func stillReading(backend *snapshot.Backend, scope core.Scope) *core.Problem {
	return reason.New(reason.ReadingPlatform, "Still reading %s of backend %q.", backend.Place(scope), backend.Name)
}

// UUIDsQueued reports whether a VM that may be running, and may have the Node's UUID, still
// waits for the first read of its own UUID.
func (v View) UUIDsQueued(node *snapshot.Node) bool {
	return slices.ContainsFunc(v.Backends, func(b *snapshot.Backend) bool {
		return b.WeighsUUID(node) && b.VMs.Counts().RunningQueued > 0
	})
}

// StillReadingUUIDs is the problem of a Node that waits for the first reads of UUIDs. It
// gives no count, as each change of the message would cost a write.
func StillReadingUUIDs() *core.Problem {
	return reason.New(reason.ReadingPlatform, "The UUIDs of the VMs are still being read. "+
		"A Node need not wait for that if it has its VM's name, or the label %s.", snapshot.InstanceIDLabel)
}

// Unreadable is the problem of a Node that depends on a scope which cannot be read.
func Unreadable(backend *snapshot.Backend, scope core.Scope, err error) *core.Problem {
	return reason.New(reason.PlatformUnreadable,
		"Cannot read %s of backend %q: %v", backend.Place(scope), backend.Name, err)
}
