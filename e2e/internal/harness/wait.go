package harness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"
)

// A test waits for a witness: something observable which proves that hyperccm has had its chance to act.
// This is the only file of the module that waits for a clock, which the linter holds.

const (
	// patience is generous, as several control planes share two cores in CI.
	patience = time.Minute
	// usualTick is the pause between two tries of a condition that is cheap to check.
	usualTick = 20 * time.Millisecond
)

// Elapse lets a period pass, unless ctx ends first. It is for time that is itself measured or simulated,
// such as the length of a fault or a stand-in's latency. It must never stand in for a witness.
func Elapse(ctx context.Context, period time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(period):
	}
}

// Poll says how long and how often a condition is tried.
type Poll struct{ Limit, Tick time.Duration }

// Eventually waits until try returns nil, and fails the test with its last error once the limit has passed.
func (p Poll) Eventually(t T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(p.Limit)
	for {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) || t.Context().Err() != nil {
			require.NoError(t, err, "gave up waiting")
		}
		Elapse(t.Context(), p.Tick)
	}
}

// Eventually waits until try returns nil.
func Eventually(t T, try func() error) {
	t.Helper()
	EventuallyWithin(t, patience, try)
}

// EventuallyWithin is Eventually with another limit.
func EventuallyWithin(t T, limit time.Duration, try func() error) {
	t.Helper()
	Poll{Limit: limit, Tick: usualTick}.Eventually(t, try)
}

// Until waits for a condition, which the text describes.
func Until(t T, text string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !holds() {
			return errors.New("it is not yet true that " + text)
		}
		return nil
	})
}

// AwaitGrowth waits until a count has grown by so much from what it is now.
func AwaitGrowth(t T, by int, what string, count func() int) {
	t.Helper()
	goal := count() + by
	Eventually(t, func() error {
		if now := count(); now < goal {
			return fmt.Errorf("there have been %d %s, want %d", now, what, goal)
		}
		return nil
	})
}

// consistently checks that try returns nil throughout the period.
func consistently(t T, period time.Duration, try func() error) {
	t.Helper()
	const tick = 50 * time.Millisecond
	for end := time.Now().Add(period); time.Now().Before(end); Elapse(t.Context(), tick) {
		require.NoError(t, try())
	}
}

// isClosedInTime reports whether the channel is closed before our patience ends.
func isClosedInTime(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	case <-time.After(patience):
		return false
	}
}
