// Package rounds paces work that looks at everything at once.
package rounds

import (
	"context"
	"time"
)

const (
	// gather is how long a round waits for further changes, which then share its writes.
	gather = time.Second
	// timeout ends a round. It is long, as a round waits for the platform's slow operations.
	timeout = 15 * time.Minute
)

// Rounds runs one round at a time.
type Rounds struct{ woken chan struct{} }

// New returns Rounds that run the first round without being woken.
func New() Rounds {
	r := Rounds{woken: make(chan struct{}, 1)}
	r.Wake()
	return r
}

// Wake asks for a round that begins after now. It does not block.
func (r Rounds) Wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// Run runs a round when woken, and at least once in the interval, until ctx ends.
// A round that reports unfinished work is repeated sooner, with a back-off.
func (r Rounds) Run(ctx context.Context, interval time.Duration, round func(context.Context) (finished bool)) {
	for next, retry := interval, gather; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.woken:
		case <-time.After(next):
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(gather):
		}
		select {
		case <-r.woken: // This round serves whoever asked so far.
		default:
		}

		roundCtx, cancel := context.WithTimeout(ctx, timeout)
		if round(roundCtx) {
			next, retry = interval, gather
		} else {
			next, retry = min(retry, interval), min(2*retry, interval)
		}
		cancel()
	}
}
