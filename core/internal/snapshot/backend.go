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
	Watched, HasGuestHostnames, HasGuestAddresses, HasDetails, ListsHosts, GetsHosts, Fences bool
	// WidespreadAt is when too many Nodes were last silent for this backend to fence one.
	WidespreadAt time.Time

	// VMs is fed by a watch or by polling.
	VMs *Index
	// These hold the latest result of each kind of Read.
	GuestAddresses map[core.Ref]Result[[]core.Address]
	Details        map[core.Ref]Result[core.VM]
	LiveVMs        map[core.Ref]Result[core.VM]
	Fenceable      map[core.Ref]Result[struct{}]
	// Surveys holds the latest survey of each set of guests that has ended.
	Surveys map[GuestSet]Survey

	probed map[core.Ref]probed
	hosts  map[core.Scope]map[string]Host
	// ranAt holds when each VM that starts with its host was last seen running.
	ranAt     map[core.Ref]time.Time
	startedAt map[core.Ref]time.Time
	// servers holds the digests of each scope's servers.
	servers map[core.Scope][]string
	// unconfirmed holds the VMs that a watch which has started anew has yet to put.
	unconfirmed map[core.Ref]bool

	// nonVMs holds, for each scope, the things that are no VMs, by their ID and their name in lower case.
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
	// Watching is set while a watch keeps the scope current.
	// PartlyWatching is set while it does so only for the hosts that are online.
	Watching, PartlyWatching bool
	// ReadAt is when the last good list began, or when the watch was lost.
	ReadAt time.Time
	// Partial holds the VMs that the last list gave although it failed.
	Partial map[core.Ref]bool
	// LastList is the zero List until one has ended.
	LastList List
	// FailingSince is when the current run of failed lists began. It is zero if the last list was good.
	FailingSince time.Time
	// ListingSince is when the list that is under way began. It is zero if there is none.
	ListingSince time.Time

	differences map[core.Ref]difference
}

// List is the outcome of one list of a scope.
type List struct {
	Began, Ended time.Time
	Err          error
	// VMs is the backend's own Index if the platform is polled. A watch may be ahead of a list,
	// so the list of a watched platform has an Index of its own.
	VMs *Index
	// Neighbours is counted only while some Node is not Ready.
	Neighbours Neighbours
}

// Neighbours counts the Nodes of a scope against one list of it.
type Neighbours struct {
	// Visible is how many have their VM in the list.
	Visible int
	// Ready is how many are Ready, and ReadyVisible how many are both.
	Ready, ReadyVisible int
}

// CurrentAt reports whether the scope is known as it stood at t or later.
func (s Status) CurrentAt(t time.Time) bool {
	return s.Err == nil && (s.Watching || !s.ReadAt.Before(t))
}

// Unread reports whether the first read of the scope is still under way.
func (s Status) Unread() bool { return errors.Is(s.Err, ErrNotRead) }

func newBackend(settings core.Backend, oneOfSeveral bool) *Backend {
	b := &Backend{
		Backend:         settings,
		Traits:          settings.Driver.Traits(),
		OneOfSeveral:    oneOfSeveral,
		VMs:             NewIndex(),
		GuestAddresses:  map[core.Ref]Result[[]core.Address]{},
		Details:         map[core.Ref]Result[core.VM]{},
		LiveVMs:         map[core.Ref]Result[core.VM]{},
		Fenceable:       map[core.Ref]Result[struct{}]{},
		startedAt:       map[core.Ref]time.Time{},
		Surveys:         map[GuestSet]Survey{},
		probed:          map[core.Ref]probed{},
		hosts:           map[core.Scope]map[string]Host{},
		ranAt:           map[core.Ref]time.Time{},
		servers:         map[core.Scope][]string{},
		unconfirmed:     map[core.Ref]bool{},
		nonVMs:          map[core.Scope]map[string]core.NonVM{},
		guestHostnames:  map[core.Ref]Result[string]{},
		byGuestHostname: multimap[string, core.Ref]{},
		configured:      settings.Driver.Scopes(),
		status:          map[core.Scope]Status{},
	}
	_, b.Watched = b.Driver.(core.Watcher)
	_, b.HasGuestHostnames = b.Driver.(core.GuestNamer)
	_, b.HasGuestAddresses = b.Driver.(core.GuestAddresser)
	_, b.HasDetails = b.Driver.(core.Completer)
	_, b.ListsHosts = b.Driver.(core.HostLister)
	_, b.GetsHosts = b.Driver.(core.HostGetter)
	_, b.Fences = b.Driver.(core.Fencer)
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

// Status returns how far a scope can be trusted. It is the zero Status for a scope that is not covered.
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

// HasUUID reports whether the firmware says that the Node is the VM, or a clone of it.
func (b *Backend) HasUUID(node *Node, vm *core.VM) bool {
	return b.WeighsUUID(node) && smbios.Same(node.SystemUUID, vm.UUID)
}
