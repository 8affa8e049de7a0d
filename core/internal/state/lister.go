package state

import (
	"context"
	"sync"
	"time"
)

// listPause is the least time between two lists of one scope, on any platform.
const listPause = time.Second

// lister runs the lists of one scope, one at a time, for all who want one.
type lister struct {
	pollEvery time.Duration // Zero lists on demand only.
	pause     time.Duration
	// stop is nil until the lister runs. The lock of the store guards it.
	stop   context.CancelFunc
	list   func(ctx context.Context, start time.Time)
	wanted chan struct{}

	mu sync.Mutex
	// begun is when the latest list began; it may still be running.
	begun time.Time
	// ended is when the latest list that has ended began.
	ended time.Time
	// done is closed when the next list ends.
	done chan struct{}
}

func newLister(pollEvery, pause time.Duration, list func(context.Context, time.Time)) *lister {
	return &lister{pollEvery: pollEvery, pause: max(pause, listPause), list: list, wanted: make(chan struct{}, 1), done: make(chan struct{})}
}

func (l *lister) run(ctx context.Context) {
	var poll <-chan time.Time
	if l.pollEvery > 0 {
		poll = time.After(0)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll:
		case <-l.wanted:
		}
		l.listOnce(ctx)
		if l.pollEvery > 0 {
			poll = time.After(l.pollEvery)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(l.pause):
		}
	}
}

func (l *lister) listOnce(ctx context.Context) {
	l.mu.Lock()
	start := time.Now()
	l.begun = start
	select {
	case <-l.wanted: // This list serves whoever asked so far.
	default:
	}
	l.mu.Unlock()

	l.list(ctx, start)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.ended = start
	close(l.done)
	l.done = make(chan struct{})
}

// request asks for a list unless one began at t or later.
func (l *lister) request(t time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.begun.Before(t) {
		select {
		case l.wanted <- struct{}{}:
		default:
		}
	}
}

// await waits until a list that began at t or later has ended, or ctx has.
func (l *lister) await(ctx context.Context, t time.Time) {
	for {
		l.mu.Lock()
		ended, done := l.ended, l.done
		l.mu.Unlock()
		if !ended.Before(t) {
			return
		}
		l.request(t)
		select {
		case <-ctx.Done():
			return
		case <-done:
		}
	}
}
