// Package login spaces out the logins that fail, so that no account is locked and no address is banned.
package login

import (
	"sync"
	"time"
)

// Pauses says how long to wait after failures of one kind. Each pause is three times the last.
type Pauses struct{ First, Longest time.Duration }

// AfterRefusal returns the pauses for credentials that were refused. They grow to minutes.
func AfterRefusal(first time.Duration) Pauses { return Pauses{First: first, Longest: 5 * time.Minute} }

// Backoff remembers the failures since the last success. The zero value has none. It is safe for concurrent use.
type Backoff struct {
	mu      sync.Mutex
	failure error
	pause   time.Duration
	retryAt time.Time
}

// Err returns the last failure for as long as no login is to be tried, and otherwise nil.
func (b *Backoff) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Now().Before(b.retryAt) {
		return b.failure
	}
	return nil
}

// Fail notes a failure. Logins that were under way together count as one.
func (b *Backoff) Fail(err error, pauses Pauses) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Now().Before(b.retryAt) {
		return
	}
	// The pause never shrinks, as a server that has had enough of a wrong key fails the next login in another way.
	b.pause = max(min(3*b.pause, pauses.Longest), pauses.First, b.pause)
	b.failure = err
	b.retryAt = time.Now().Add(b.pause)
}

// Reset forgets the failures, after a success or when the credentials have changed.
func (b *Backoff) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pause = 0
	b.retryAt = time.Time{}
}
