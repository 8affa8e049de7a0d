package kube

import (
	"context"
	"errors"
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

// NewNodeQueue returns a queue that appears in the metrics under that name.
func NewNodeQueue(name string) NodeQueue {
	return NodeQueue{workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, time.Minute),
		workqueue.TypedRateLimitingQueueConfig[string]{Name: name})}
}

// Run reconciles each queued Node, and retries failures, until ctx ends.
func (q NodeQueue) Run(ctx context.Context, workers int, reconcile func(ctx context.Context, name string) error) {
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
