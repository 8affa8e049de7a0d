package snapshot

import (
	"errors"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// ReadKind is one kind of question to a platform.
type ReadKind string

// The kinds of read. Their values appear in the log.
const (
	// ScopeList is the list of a whole scope. Its Ref has no ID.
	ScopeList ReadKind = "list"
	// VMProbe reads a Node's VM and its hosts past every cache, and adds to the VM's History.
	VMProbe ReadKind = "probe"
	// LiveVM reads a VM of the inventory past every cache.
	LiveVM ReadKind = "state"
	// Details is the VM with the facts that its driver's lists leave out.
	Details ReadKind = "details"
	// FirstUUID is the first read of a UUID that a list left out. No plan needs to ask for it.
	FirstUUID      ReadKind = "UUID"
	GuestHostname  ReadKind = "guest hostname"
	GuestAddresses ReadKind = "guest addresses"
	// Fenceable asks a core.Fencer whether it could fence the VM.
	Fenceable ReadKind = "whether it can be fenced"
	// GuestSurvey asks each free guest of a set for its hostname. Its Ref has the GuestSet as its ID.
	GuestSurvey ReadKind = "survey"
)

// Read asks for a fact, unless a read of it began at Since or later.
type Read struct {
	Kind ReadKind
	Key
	Since time.Time
	// LastHost is where a probed VM was last seen running, if that is known.
	LastHost string
	// WithHosts has a probe read the hosts even of a VM that is said to be running.
	WithHosts bool
}

// List asks for a list of one of the backend's scopes.
func (b *Backend) List(scope core.Scope, since time.Time) Read {
	return Read{Kind: ScopeList, Key: Key{Backend: b.Name, Ref: core.Ref{Scope: scope}}, Since: since}
}

// Latest returns the latest of one or more times.
func Latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// Result is the outcome of a Read about one VM.
type Result[T any] struct {
	// Value is the last good one if Err is set. If a failure dropped a hostname, one of two VMs
	// that share it would look like the only match.
	Value T
	Err   error
	// Began is zero if the fact has not been read.
	Began time.Time
}

// DeniedBackoff is how long a VM is not asked about after the platform refused.
const DeniedBackoff = time.Minute

// Denied reports whether the platform refused to answer.
func (r Result[T]) Denied() bool { return errors.Is(r.Err, core.ErrDenied) }

func (r Result[T]) answers(read Read, now time.Time) bool {
	return !r.Began.Before(read.Since) || r.Denied() && now.Sub(r.Began) < DeniedBackoff
}

// Answers reports whether the snapshot already has what a read asks for.
func (b *Backend) Answers(read Read, now time.Time) bool {
	switch read.Kind {
	case ScopeList:
		return !b.Covers(read.Ref.Scope) || !b.status[read.Ref.Scope].LastList.Began.Before(read.Since)
	case VMProbe:
		return b.History(read.Ref).Last.Began.After(read.Since)
	case LiveVM:
		return b.LiveVMs[read.Ref].answers(read, now)
	case Details:
		return b.Details[read.Ref].answers(read, now)
	case Fenceable:
		return b.Fenceable[read.Ref].answers(read, now)
	case GuestHostname:
		return b.guestHostnames[read.Ref].answers(read, now)
	case GuestAddresses:
		return b.GuestAddresses[read.Ref].answers(read, now)
	default:
		return false
	}
}
