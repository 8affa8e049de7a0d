package state

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const getTimeout = 10 * time.Second

// Request starts the lists and fetches that a plan wants in the background. It does not wait.
func (s *Store) Request(reads nodeplan.Reads) {
	if len(reads.Lists)+len(reads.Fetches)+len(reads.Surveys) == 0 {
		return
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, list := range reads.Lists {
		if l := s.inventories[list.Backend].listers[list.Scope]; l != nil {
			l.request(list.Since)
		}
	}
	for _, fetch := range reads.Fetches {
		s.inventories[fetch.Backend].fetchers[fetch.Kind].request(fetch.VM.Ref, fetch.Since)
	}
	for _, survey := range reads.Surveys {
		s.inventories[survey.Backend.Name].surveyor.request(survey)
	}
}

// AwaitLists waits until each list has ended or timed out. Their outcomes are in the snapshot.
func (s *Store) AwaitLists(ctx context.Context, lists []nodeplan.List) {
	var group sync.WaitGroup
	defer group.Wait()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, list := range lists {
		if l := s.inventories[list.Backend].listers[list.Scope]; l != nil {
			group.Go(func() {
				// A list may have to wait for the one before it, and for the pause between them.
				ctx, cancel := context.WithTimeout(ctx, cmp.Or(list.Timeout, 3*listTimeout))
				defer cancel()
				l.await(ctx, list.Since)
			})
		}
	}
}

// Probe reads one VM from its platform. If that takes a whole list, one that began at since or later will do.
func (s *Store) Probe(ctx context.Context, key snapshot.Key, since time.Time) lifecycle.Probe {
	began := time.Now()
	vm, err := s.inventories[key.Backend].get(ctx, key.Ref, since)
	probe := lifecycle.Probe{Err: err, Began: began, Ended: time.Now()}
	if err == nil {
		probe.VM = &vm
	}
	return probe
}

func (inv *inventory) get(ctx context.Context, ref core.Ref, since time.Time) (core.VM, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	if sharer, ok := inv.backend.Driver.(core.ListSharer); ok {
		return sharer.GetSince(ctx, ref, since)
	}
	return inv.backend.Driver.Get(ctx, ref)
}

// Busy reports whether a first read of a scope, a survey or a fetch is still under way.
func (s *Store) Busy() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, inv := range s.inventories {
		if inv.unread() || inv.surveyor.busy() {
			return true
		}
		for _, fetcher := range inv.fetchers {
			if fetcher.busy() {
				return true
			}
		}
	}
	return false
}

// unread reports whether the first read of a scope is still under way. The lock is held.
func (inv *inventory) unread() bool {
	for _, scope := range inv.backend.Scopes() {
		if inv.backend.Status(scope).Unread() {
			return true
		}
	}
	return false
}
