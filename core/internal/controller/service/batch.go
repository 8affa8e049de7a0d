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

// errNextRound says that a round has yet to deal with the Service. That round queues it again.
var errNextRound = errors.New("waiting for the next round")

// roundError is a failure that the rounds try again, at their own pace.
type roundError struct{ error }

func (e roundError) Unwrap() error { return e.error }

// batchReconciler makes a core.SharedBalancer answer for one Service at a time. Rounds do
// the work; Ensure and Remove report what the last one made of a Service.
type batchReconciler struct {
	core.SharedBalancer
	controller *Controller
	rounds     rounds.Rounds
	last       atomic.Pointer[map[types.UID]served]

	// answers says that the platform did, when it was last asked. admitting has new Services share one question.
	answers   atomic.Bool
	admitting sync.Mutex
}

// served is the outcome for a Service as it then was.
type served struct {
	service *v1.Service
	leaving bool
	core.Outcome
}

func (s *batchReconciler) Start(ctx context.Context, _ core.Cluster) {
	go s.rounds.Run(ctx, max(s.controller.Interval, time.Second), s.round)
}

func (s *batchReconciler) ObjectName(_ string, service *v1.Service) string {
	return string(service.UID)
}
func (s *batchReconciler) UsesEndpoints() bool { return false }

func (s *batchReconciler) VMsChanged(context.Context) (bool, error) {
	s.rounds.Wake()
	return false, nil
}

func (s *batchReconciler) Ensure(_ context.Context, service *v1.Service) (core.Balance, error) {
	return s.outcome(service, false)
}

func (s *batchReconciler) Remove(_ context.Context, service *v1.Service) error {
	_, err := s.outcome(service, true)
	return err
}

// admit asks only whether the Service could be removed again, as a whole dry run costs as much as a round.
func (s *batchReconciler) admit(ctx context.Context, service *v1.Service) error {
	s.admitting.Lock()
	defer s.admitting.Unlock()
	if s.answers.Load() {
		return nil
	}
	_, err := s.controller.hasObject(ctx, service)
	s.answers.Store(err == nil)
	return err
}

func (s *batchReconciler) outcome(service *v1.Service, leaving bool) (core.Balance, error) {
	if last := s.last.Load(); last != nil {
		then, ok := (*last)[service.UID]
		if ok && then.leaving == leaving && asksTheSame(then.service, service) {
			if then.Err != nil {
				return core.Balance{}, roundError{then.Err}
			}
			return then.Balance, nil
		}
	}
	s.rounds.Wake()
	return core.Balance{}, errNextRound
}

func (s *batchReconciler) round(ctx context.Context) (finished bool) {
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
		case c.needsCleanup(service):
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

	last := map[types.UID]served{}
	noNodes := !slices.ContainsFunc(members, func(member core.Member) bool { return !member.Excluded })
	finished = true
	for i, service := range slices.Concat(demand.Services, demand.Leaving) {
		outcome, answered := outcomes[service.UID]
		if answered {
			outcome.NoNodes = outcome.NoNodes || noNodes
			last[service.UID] = served{service: service, leaving: i >= len(demand.Services), Outcome: outcome}
		}
		if outcome.Pending != "" {
			s.rounds.Wake()
		}
		finished = finished && answered && outcome.Err == nil
	}
	s.last.Store(&last)
	s.answers.Store(len(last) > 0 && finished)
	for _, done := range last {
		c.enqueue(done.service)
	}
	return finished
}
