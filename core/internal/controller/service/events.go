package service

import (
	"context"
	"errors"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
)

// The reasons of Events on Services. All but the last three are the framework's.
const (
	reasonEnsuring = "EnsuringLoadBalancer"
	reasonEnsured  = "EnsuredLoadBalancer"
	reasonDeleting = "DeletingLoadBalancer"
	reasonDeleted  = "DeletedLoadBalancer"
	reasonFailed   = "SyncLoadBalancerFailed"
	reasonNoNodes  = "UnAvailableLoadBalancer"
	reasonPending  = "LoadBalancerPending"
	reasonWarning  = "LoadBalancerWarning"
)

// ReasonUnserved is that of a Service which has no address, and which no backend serves.
const ReasonUnserved = "NoLoadBalancerProvider"

// reporter gives the Events on Services. Unlike the framework, it gives none for a sync that
// had no cause, so a restart is silent about the Services that are fine.
type reporter struct {
	recorder record.EventRecorder
	problems *kube.Deduplicator

	mu       sync.Mutex
	progress map[types.UID]progress
}

// progress is how far the work on one Service has come.
type progress struct {
	// version is the last one that was worked on, with our own writes.
	version *v1.Service
	// unfinished says that an EnsuredLoadBalancer Event is still to come.
	unfinished bool
	// deleting says that the DeletingLoadBalancer Event has been given.
	deleting bool
}

func newReporter(recorder record.EventRecorder) *reporter {
	return &reporter{recorder: recorder, problems: kube.NewDeduplicator(recorder), progress: map[types.UID]progress{}}
}

// advance changes a Service's progress, and returns it as it was.
func (r *reporter) advance(service *v1.Service, step func(*progress)) (before progress) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before = r.progress[service.UID]
	after := before
	step(&after)
	r.progress[service.UID] = after
	return before
}

// ensuring is called before each sync of a Service that wants a load balancer.
func (r *reporter) ensuring(service *v1.Service, isNew bool) {
	var hasCause bool
	r.advance(service, func(p *progress) {
		hasCause = p.version == nil && isNew || p.version != nil && !asksTheSame(p.version, service)
		*p = progress{version: service, unfinished: p.unfinished || hasCause}
	})
	if hasCause {
		r.recorder.Event(service, v1.EventTypeNormal, reasonEnsuring, "Ensuring load balancer")
	}
}

// wrote keeps our own write from counting as an edit.
func (r *reporter) wrote(service *v1.Service) {
	r.advance(service, func(p *progress) {
		if !p.deleting {
			p.version = service
		}
	})
}

// ensured is called after each sync that had no error.
func (r *reporter) ensured(ctx context.Context, service *v1.Service, balance core.Balance) {
	problems, pending := problemsOf(core.Outcome{Balance: balance}), balance.Pending != ""
	recovered := len(problems) == 0 && r.problems.Has(service.UID)
	r.report(ctx, service, problems)
	before := r.advance(service, func(p *progress) { p.unfinished = pending })
	if !pending && (before.unfinished || recovered) {
		r.recorder.Event(service, v1.EventTypeNormal, reasonEnsured, "Ensured load balancer")
	}
}

// failed gives a Warning for the error that a sync ended with, if a person needs to know of it. It returns the error.
func (r *reporter) failed(ctx context.Context, service *v1.Service, err error) error {
	passes := errors.Is(err, core.ErrOvertaken) || errors.Is(err, errNextRound) || errors.Is(err, errServiceGone)
	if err != nil && !passes {
		r.advance(service, func(p *progress) { p.unfinished = true })
		r.report(ctx, service, problemsOf(core.Outcome{Err: err}))
	}
	return err
}

func (r *reporter) deleting(service *v1.Service) {
	if before := r.advance(service, func(p *progress) { *p = progress{deleting: true} }); !before.deleting {
		r.recorder.Event(service, v1.EventTypeNormal, reasonDeleting, "Deleting load balancer")
	}
}

func (r *reporter) deleted(service *v1.Service) {
	r.problems.Forget(service.UID)
	metrics.ServiceProblems.Remove(service.UID)
	r.recorder.Event(service, v1.EventTypeNormal, reasonDeleted, "Deleted load balancer")
}

// forget drops a Service that no longer exists.
func (r *reporter) forget(uid types.UID) {
	r.problems.Forget(uid)
	metrics.ServiceProblems.Remove(uid)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.progress, uid)
}

// report gives an Event and a log line for each problem that the last sync did not have.
func (r *reporter) report(ctx context.Context, service *v1.Service, problems []kube.Event) {
	countProblems(service.UID, problems)
	for _, event := range r.problems.Set(service, problems...) {
		klog.FromContext(ctx).Info("Load balancer",
			"service", klog.KObj(service), "reason", event.Reason, "message", event.Message)
	}
}

// countProblems counts a Service once, under the last of its Warnings, which is the gravest.
func countProblems(uid types.UID, problems []kube.Event) {
	for _, event := range slices.Backward(problems) {
		if event.Type == v1.EventTypeWarning {
			metrics.ServiceProblems.Set(uid, event.Reason)
			return
		}
	}
	metrics.ServiceProblems.Remove(uid)
}

// problemsOf returns an Event for each thing that is not as it should be.
func problemsOf(outcome core.Outcome) (events []kube.Event) {
	if outcome.Err != nil {
		return []kube.Event{{Type: v1.EventTypeWarning, Reason: reasonFailed, Message: outcome.Err.Error()}}
	}
	if outcome.Warning != "" {
		events = append(events, kube.Event{Type: v1.EventTypeWarning, Reason: reasonWarning, Message: outcome.Warning})
	}
	if outcome.NoNodes {
		const message = "There are no available nodes for LoadBalancer. " +
			"Check for the label " + v1.LabelNodeExcludeBalancers + "."
		events = append(events, kube.Event{Type: v1.EventTypeWarning, Reason: reasonNoNodes, Message: message})
	}
	if outcome.Pending != "" {
		pending := kube.Event{Type: v1.EventTypeNormal, Reason: reasonPending, Message: outcome.Pending}
		if outcome.Refused {
			pending.Type = v1.EventTypeWarning
		}
		events = append(events, pending)
	}
	return events
}
