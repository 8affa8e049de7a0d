package libvirt

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
)

// A call that hangs holds one of the daemon's workers, and closing the connection does not free it. The daemon has 20,
// five more for urgent calls, and serves five calls at a time for one connection.
const (
	// callsAtOnce leaves the fifth to the ping.
	callsAtOnce      = 4
	guestCallsAtOnce = 2

	callTimeout = 10 * time.Second
	// guestTimeout allows for an agent's handshake, and for a wait behind another client's question.
	guestTimeout = 30 * time.Second
	// powerTimeout is longer than the 40 s after which the daemon gives up on ending a QEMU.
	powerTimeout = time.Minute
)

// kind says what a call needs of the daemon.
type kind int

const (
	pinging kind = iota
	subscribing
	listing
	reading
	askingGuest
	// askingPower finds out whether a domain could be powered, and powering does it.
	askingPower
	powering
)

// subject is what a call is about. Only one call about a subject is sent at a time,
// so a domain that hangs cannot use up the calls of the others.
type subject struct {
	kind   kind
	domain golibvirt.UUID
}

func (s subject) timeout() time.Duration {
	switch s.kind {
	case askingGuest:
		return guestTimeout
	case powering:
		return powerTimeout
	default:
		return callTimeout
	}
}

// budget bounds the calls that a daemon has not answered. A call counts until it is answered, however long that takes.
type budget struct {
	mu sync.Mutex
	// due holds, for each call that is unanswered, when its time is up.
	due map[subject]time.Time
	// freed is closed and replaced whenever a call is answered.
	freed chan struct{}
	// pingedAt is when a ping was last answered.
	pingedAt time.Time
}

func newBudget() *budget { return &budget{due: map[subject]time.Time{}, freed: make(chan struct{})} }

// take waits for the turn of a call. It fails at once if all the calls that are in the way are overdue.
func (b *budget) take(ctx context.Context, about subject) error {
	for ctx.Err() == nil {
		b.mu.Lock()
		inTheWay, freed := b.inTheWay(about), b.freed
		if inTheWay == nil {
			b.due[about] = time.Now().Add(about.timeout())
		}
		b.mu.Unlock()
		if inTheWay == nil {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-freed:
		case <-time.After(time.Until(slices.MaxFunc(inTheWay, time.Time.Compare))):
			return overdue(about)
		}
	}
	return ctx.Err()
}

// inTheWay returns the due times of the calls of which one must end before this one is sent. The caller holds the lock.
func (b *budget) inTheWay(about subject) []time.Time {
	if due, pending := b.due[about]; pending {
		return []time.Time{due}
	}
	var all, guests []time.Time
	for other, due := range b.due {
		if other.kind != pinging {
			all = append(all, due)
		}
		if other.kind == askingGuest {
			guests = append(guests, due)
		}
	}
	switch {
	case about.kind == askingGuest && len(guests) >= guestCallsAtOnce:
		return guests
	case about.kind != pinging && len(all) >= callsAtOnce:
		return all
	}
	return nil
}

func (b *budget) release(about subject) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.due, about)
	if about.kind == pinging {
		b.pingedAt = time.Now()
	}
	close(b.freed)
	b.freed = make(chan struct{})
}

// hangs reports whether a call is overdue although the daemon has answered a ping since.
// That call then holds a worker.
func (b *budget) hangs() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(b.due)), b.pingedAt.After)
}

// isMute reports whether the ping is overdue.
func (b *budget) isMute() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	due, pending := b.due[subject{kind: pinging}]
	return pending && time.Now().After(due)
}

func overdue(about subject) error {
	switch about.kind {
	case pinging:
		return context.DeadlineExceeded
	case askingGuest:
		return errGuestHangs
	default:
		return errHangs
	}
}
