package kube

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// forbiddenRetry is the time between tries of a write that RBAC forbids.
const forbiddenRetry = 5 * time.Minute

// NodeQueue is a work queue of Node names.
type NodeQueue struct {
	workqueue.TypedRateLimitingInterface[string]
}

// Reconcile does the work for one Node.
type Reconcile func(ctx context.Context, name string) error

// NewNodeQueue returns a queue that appears in the metrics under that name.
func NewNodeQueue(name string) NodeQueue {
	return NodeQueue{workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, time.Minute),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: name})}
}

// Run reconciles each queued Node, and retries failures, until ctx ends.
func (q NodeQueue) Run(ctx context.Context, workers int, reconcile Reconcile) {
	context.AfterFunc(ctx, q.ShutDown)
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for {
				name, closed := q.Get()
				if closed {
					return
				}
				q.retry(ctx, name, reconcile(ctx, name))
				q.Done(name)
			}
		})
	}
	group.Wait()
}

// Step replaces Run in a simulation, which must repeat exactly. It passes the work for each
// queued Node to start, in the order of their names, and reports whether there was any.
func (q NodeQueue) Step(ctx context.Context, start func(work func()), reconcile Reconcile) bool {
	if ctx.Err() != nil {
		q.ShutDown()
		return false
	}
	names := make([]string, q.Len())
	for i := range names {
		names[i], _ = q.Get()
	}
	slices.Sort(names)
	for _, name := range names {
		start(func() {
			q.retry(ctx, name, reconcile(ctx, name))
			q.Done(name)
		})
	}
	return len(names) > 0
}

func (q NodeQueue) retry(ctx context.Context, name string, err error) {
	switch {
	case err == nil, apierrors.IsNotFound(err):
		q.Forget(name)
	case errors.Is(err, ErrForbidden):
		q.AddAfter(name, forbiddenRetry)
	default:
		if !apierrors.IsConflict(err) && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot update the Node; will retry", "node", name)
		}
		q.AddRateLimited(name)
	}
}
