package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
)

// ErrNotRead is the status of a scope whose first read is still under way.
var ErrNotRead = errors.New("not read yet")

// Backend is what is known of one platform.
type Backend struct {
	core.Backend
	Traits core.Traits
	// OneOfSeveral is set if messages must name the backend.
	OneOfSeveral bool
	// These say which of the optional interfaces the driver implements.
	Watched, HasGuestHostnames, HasGuestAddresses, HasDetails bool

	// VMs is fed by a watch or by polling.
	VMs *Index
	// These hold the latest result of each kind of Fetch.
	GuestAddresses map[core.Ref]Result[[]core.Address]
	Details        map[core.Ref]Result[core.VM]
	LiveVMs        map[core.Ref]Result[core.VM]
	// Surveys holds the latest survey of each set of guests that has ended.
	Surveys map[GuestSet]Survey

	// nonVMs holds those of each scope by their ID, and by their name in lower case.
	nonVMs map[core.Scope]map[string]core.NonVM

	guestHostnames  map[core.Ref]Result[string]
	byGuestHostname multimap[string, core.Ref]

	configured []core.Scope
	// scopes is sorted. It also has the scopes that only Nodes name.
	scopes []core.Scope
	status map[core.Scope]Status
}

// Status says how far the inventory can be trusted about one scope.
type Status struct {
	// Err says why the scope is not current. Its VMs are then the last known
	// ones, and a miss means "do not know".
	Err error
	// Watching is set while a watch keeps the scope current, and PartlyWatching while it does so for all hosts that are online.
	Watching, PartlyWatching bool
	// ReadAt is when the last good list began, or when the watch was lost.
	ReadAt time.Time
	// Partial holds the VMs that the last list gave although it failed.
	Partial map[core.Ref]bool
	// LastList is the zero List until one has ended.
	LastList List
	// FailingSince is when the first of the lists began that have all failed since.
	FailingSince time.Time
}

// List is the outcome of one list of a scope.
type List struct {
	Began, Ended time.Time
	Err          error
	// VMs is the backend's own Index where that is polled. A watch may be ahead of a
	// list, so there the list is kept apart.
	VMs *Index
}

// CurrentAt reports whether the scope is known as it stood at t or later.
func (s Status) CurrentAt(t time.Time) bool {
	return s.Err == nil && (s.Watching || !s.ReadAt.Before(t))
}

// Unread reports whether the first read of the scope is still under way.
func (s Status) Unread() bool { return errors.Is(s.Err, ErrNotRead) }

// FetchKind is a fact about one VM that is too costly for a list.
type FetchKind string

// The kinds of fetch. Their values appear in the log.
const (
	GuestHostname  FetchKind = "guest hostname"
	GuestAddresses FetchKind = "guest addresses"
	// Details is the VM with the facts that its driver's lists leave out.
	Details FetchKind = "details"
	// LiveVM is the VM as it is read past every cache.
	LiveVM FetchKind = "state"
)

// Fetch asks for one fact about a VM, unless it was read at Since or later.
type Fetch struct {
	Kind    FetchKind
	Backend string
	VM      *core.VM
	Since   time.Time
}

// Result is the outcome of a Fetch.
type Result[T any] struct {
	// Value is the last good one, if Err is set. Dropping a hostname could turn
	// two VMs that share it into a match.
	Value T
	Err   error
	// Began is zero if the fact has not been fetched.
	Began time.Time
}

// Denied reports whether the platform refused to answer.
func (r Result[T]) Denied() bool { return errors.Is(r.Err, core.ErrDenied) }

func newBackend(settings core.Backend, oneOfSeveral bool) *Backend {
	b := &Backend{
		Backend: settings, Traits: settings.Driver.Traits(), OneOfSeveral: oneOfSeveral, VMs: NewIndex(),
		guestHostnames: map[core.Ref]Result[string]{}, byGuestHostname: multimap[string, core.Ref]{},
		Surveys: map[GuestSet]Survey{}, GuestAddresses: map[core.Ref]Result[[]core.Address]{},
		Details: map[core.Ref]Result[core.VM]{}, LiveVMs: map[core.Ref]Result[core.VM]{},
		nonVMs: map[core.Scope]map[string]core.NonVM{}, configured: settings.Driver.Scopes(), status: map[core.Scope]Status{},
	}
	_, b.Watched = b.Driver.(core.Watcher)
	_, b.HasGuestHostnames = b.Driver.(core.GuestNamer)
	_, b.HasGuestAddresses = b.Driver.(core.GuestAddresser)
	_, b.HasDetails = b.Driver.(core.Completer)
	for _, scope := range b.configured {
		b.AddScope(scope)
	}
	return b
}

// Scopes returns the scopes that are being read, sorted. The caller must not modify it.
func (b *Backend) Scopes() []core.Scope { return b.scopes }

// Configured reports whether the cloud-config names the scope.
func (b *Backend) Configured(scope core.Scope) bool { return slices.Contains(b.configured, scope) }

// Covers reports whether the scope is being read at all.
func (b *Backend) Covers(scope core.Scope) bool {
	_, covered := b.status[scope]
	return covered
}

// Status returns the zero Status for a scope that is not covered.
func (b *Backend) Status(scope core.Scope) Status { return b.status[scope] }

// Uses reports whether a matching rule is on.
func (b *Backend) Uses(rule core.Rule) bool { return slices.Contains(b.Nodes.MatchBy, rule) }

// Clue returns what the driver reads from a Node beyond a plain providerID.
func (b *Backend) Clue(node *Node) core.Clue {
	if locator, ok := b.Driver.(core.Locator); ok {
		return locator.Locate(node.ProviderID, node.Labels, node.Annotations)
	}
	return core.Clue{}
}

// NamedScope returns the scope that a Node's providerID or labels name, or "".
func (b *Backend) NamedScope(node *Node) core.Scope {
	if ref, ours := b.Driver.Parse(node.ProviderID); ours {
		return ref.Scope
	}
	return b.Clue(node).Ref.Scope
}

// Place names a scope in the platform's words.
func (b *Backend) Place(scope core.Scope) string {
	return fmt.Sprintf("%s %q", b.Traits.ScopeKind, scope)
}

// WeighsUUID reports whether the Node's UUID counts as evidence on this backend.
func (b *Backend) WeighsUUID(node *Node) bool { return node.HasFirmwareUUID && b.Uses(core.ByUUID) }

// UUIDsDiffer reports whether the firmware says that the Node is another machine than the VM.
func (b *Backend) UUIDsDiffer(node *Node, vm *core.VM) bool {
	return b.WeighsUUID(node) && smbios.Differ(node.SystemUUID, vm.UUID)
}
