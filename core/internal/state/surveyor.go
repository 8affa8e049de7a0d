package state

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// surveyPause is the least time between two looks for guests to ask, each of which goes through all VMs.
const surveyPause = 500 * time.Millisecond

// surveyor asks the guests that no Node holds for their hostnames, once for all the Nodes that are unmatched.
type surveyor struct {
	inv   *inventory
	woken chan struct{}
	// retriedAt is when it was last tried whether a missing permission has been granted.
	retriedAt time.Time

	mu sync.Mutex
	// wanted holds, for each set, the latest time that was asked for, and the Node that asked last.
	wanted map[snapshot.GuestSet]nodeplan.Survey
}

func newSurveyor(inv *inventory) *surveyor {
	return &surveyor{inv: inv, woken: make(chan struct{}, 1), wanted: map[snapshot.GuestSet]nodeplan.Survey{}}
}

// request does not wait.
func (s *surveyor) request(survey nodeplan.Survey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if since := s.wanted[survey.Set].Since; since.After(survey.Since) {
		survey.Since = since
	}
	s.wanted[survey.Set] = survey
	s.wake()
}

func (s *surveyor) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *surveyor) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.woken:
		}
		s.mu.Lock()
		wanted := maps.Clone(s.wanted)
		s.mu.Unlock()
		for _, survey := range wanted {
			s.conduct(ctx, survey)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(surveyPause):
		}
	}
}

func (s *surveyor) conduct(ctx context.Context, wanted nodeplan.Survey) {
	store, backend := s.inv.store, s.inv.backend
	// A new guest is asked only while a Node is unmatched. Any other than the last to ask does so again when it is next planned.
	if node := store.Node(wanted.Node); (node == nil || !node.Claim.IsZero()) && s.isDone(wanted) {
		return
	}
	due, denied := s.sort(wanted)
	if len(denied) > 0 && time.Since(s.retriedAt) >= deniedBackoff {
		// One question shows whether the permission has been granted since.
		s.retriedAt = time.Now()
		s.ask(ctx, denied[:1])
		if _, stillDenied := s.sort(wanted); len(stillDenied) < len(denied) {
			due = append(due, denied...)
		}
	}
	if due == nil && s.isDone(wanted) {
		return
	}
	s.ask(ctx, due)

	_, denied = s.sort(wanted)
	store.write(func() {
		survey := snapshot.Survey{Since: wanted.Since}
		if len(denied) > 0 {
			survey.Denied = backend.GuestHostname(denied[0]).Err
			if backend.Surveys[wanted.Set].Denied == nil {
				s.retriedAt = time.Now()
			}
		}
		backend.Surveys[wanted.Set] = survey
	})
	store.notify(Change{Unsettled: true})
}

func (s *surveyor) isDone(wanted nodeplan.Survey) (done bool) {
	s.inv.store.Read(func(*snapshot.Snapshot) { done = !s.inv.backend.Surveys[wanted.Set].Since.Before(wanted.Since) })
	return done
}

// sort returns the free guests whose answers are too old, and those that the platform refused to ask.
func (s *surveyor) sort(wanted nodeplan.Survey) (due, denied []core.Ref) {
	s.inv.store.Read(func(current *snapshot.Snapshot) {
		for _, guest := range match.NewView(current, time.Now()).Free(wanted.Guests, nil) {
			switch result := guest.Backend.GuestHostname(guest.VM.Ref); {
			case result.Began.Before(wanted.Since):
				due = append(due, guest.VM.Ref)
			case result.Denied():
				denied = append(denied, guest.VM.Ref)
			}
		}
	})
	return due, denied
}

func (s *surveyor) ask(ctx context.Context, guests []core.Ref) {
	workqueue.ParallelizeUntil(ctx, fetchWorkers, len(guests), func(i int) {
		s.inv.fetchers[snapshot.GuestHostname].fetchNow(ctx, guests[i], time.Time{})
	})
}

// busy reports whether a survey that was asked for has yet to end. The store's lock is held.
func (s *surveyor) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for set, wanted := range s.wanted {
		if s.inv.backend.Surveys[set].Since.Before(wanted.Since) {
			return true
		}
	}
	return false
}
