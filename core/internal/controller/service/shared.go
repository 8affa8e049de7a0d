package service

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/rounds"
)

// roundError is an error that needs no retry from the queue, because the next round queues the Service again.
type roundError struct{ error }

func (e roundError) Unwrap() error { return e.error }

// errNextRound says that no round has dealt with this version of the Service yet.
var errNextRound error = roundError{errors.New("waiting for the next round")}

// sharedAdapter makes a core.Balancer of a core.SharedBalancer, so that serve and release need not tell them apart.
// Rounds do the work for all Services at once. Ensure and Remove return what the last round made of one.
type sharedAdapter struct {
	core.SharedBalancer
	controller *Controller
	rounds     rounds.Rounds
	// last holds the results of the last round. It is nil while a round runs.
	last atomic.Pointer[map[types.UID]roundResult]

	// reachable says that the platform answered when it was last asked.
	reachable atomic.Bool
	// admitting makes new Services wait for the answer that the first of them gets.
	admitting sync.Mutex
}

// roundResult is the outcome of a round for one version of a Service.
type roundResult struct {
	core.Outcome
	service *v1.Service
	leaving bool
}

func (s *sharedAdapter) Start(ctx context.Context, _ core.Cluster) {
	go s.rounds.Run(ctx, max(s.controller.Interval, time.Second), s.round)
}

func (s *sharedAdapter) ObjectName(_ string, service *v1.Service) string {
	return string(service.UID)
}

func (s *sharedAdapter) UsesEndpoints() bool { return false }

func (s *sharedAdapter) VMsChanged(context.Context) (bool, error) {
	s.rounds.Wake()
	return false, nil
}

func (s *sharedAdapter) Ensure(_ context.Context, service *v1.Service) (core.Balance, error) {
	return s.outcome(service, false)
}

func (s *sharedAdapter) Remove(_ context.Context, service *v1.Service) error {
	_, err := s.outcome(service, true)
	return err
}

// Narrow leaves the work to the rounds. A round narrows the Services that fail in it, and those that are held.
func (s *sharedAdapter) Narrow(_ context.Context, service *v1.Service) (withhold bool, _ error) {
	if s.controller.isHeld(service) {
		s.rounds.Wake()
	}
	return false, nil
}

// admit asks only whether the Service could be removed again, as a whole dry run costs as much as a round.
func (s *sharedAdapter) admit(ctx context.Context, service *v1.Service) error {
	s.admitting.Lock()
	defer s.admitting.Unlock()
	if s.reachable.Load() {
		return nil
	}
	_, err := s.controller.hasObject(ctx, service)
	s.reachable.Store(err == nil)
	return err
}

// outcome returns the last round's result, if that was for what the Service asks now. Otherwise it asks for a round.
func (s *sharedAdapter) outcome(service *v1.Service, leaving bool) (core.Balance, error) {
	var result roundResult
	if last := s.last.Load(); last != nil {
		result = (*last)[service.UID]
	}
	if result.service == nil || result.leaving != leaving || !asksTheSame(result.service, service) {
		s.rounds.Wake()
		return core.Balance{}, errNextRound
	}
	if result.Err != nil {
		return core.Balance{}, roundError{result.Err}
	}
	return result.Balance, nil
}

// round gives the driver every Service of the backend, and then queues each to have its result written.
func (s *sharedAdapter) round(ctx context.Context) (finished bool) {
	c := s.controller
	members, known := c.Cluster.Members()
	if !known {
		return false
	}
	// An earlier outcome is not valid while a round may be undoing it.
	s.last.Store(nil)

	demand := core.Demand{ClusterName: c.Cluster.Name, Owner: c.Cluster.Owner, Members: members}
	for _, service := range c.oldestFirst() {
		switch {
		case c.pathOf(service) == releasePath:
			demand.Leaving = append(demand.Leaving, service)
		case c.wantsBalancer(service) && servicehelpers.HasLBFinalizer(service):
			demand.Services = append(demand.Services, service)
		case c.isHeld(service):
			demand.Held = append(demand.Held, service)
		}
	}
	outcomes := s.Balance(ctx, demand)
	if errors.Is(ctx.Err(), context.Canceled) {
		return false
	}

	last := map[types.UID]roundResult{}
	noNodes := !slices.ContainsFunc(members, func(member core.Member) bool { return !member.Excluded })
	finished = true
	for i, service := range slices.Concat(demand.Services, demand.Leaving) {
		outcome, answered := outcomes[service.UID]
		if answered {
			outcome.NoNodes = outcome.NoNodes || noNodes
			last[service.UID] = roundResult{service: service, leaving: i >= len(demand.Services), Outcome: outcome}
		}
		if outcome.Pending != "" {
			s.rounds.Wake()
		}
		finished = finished && answered && outcome.Err == nil
	}
	s.last.Store(&last)
	s.reachable.Store(len(last) > 0 && finished)
	for _, done := range last {
		c.enqueue(done.service)
	}
	return finished
}
