package service

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

const (
	syncTimeout = 30 * time.Second
	// A write that lost to another is tried again almost at once. A refusal or an outage is not worth that.
	firstConflictRetry = 20 * time.Millisecond
	firstRetry         = time.Second
	longestRetry       = 2 * time.Minute
)

func (c *Controller) watchServices() error {
	_, err := c.services.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Service]{
		AddFunc: c.enqueue,
		UpdateFunc: func(before, service *v1.Service) {
			if asksTheSame(before, service) && before.DeletionTimestamp.Equal(service.DeletionTimestamp) {
				c.enqueueUnlessFailing(service)
			} else {
				c.enqueue(service) // The edit may be the fix, so it does not wait for a retry.
			}
		},
		DeleteFunc: func(service cache.DeletedObject[*v1.Service]) {
			if service.OptionalObj != nil {
				c.events.forget(service.OptionalObj.UID)
				c.writes.Forget(objectOf(service.OptionalObj))
			}
		},
	})
	return errors.Join(err, c.services.AddTypedIndexers(cache.TypedIndexers[*v1.Service]{
		byObject + c.Backend: func(service *v1.Service) ([]string, error) {
			return []string{c.Balancer.ObjectName(c.Cluster.Name, service)}, nil
		},
	}))
}

// asksTheSame reports whether two versions of a Service ask the same of a load balancer.
func asksTheSame(a, b *v1.Service) bool {
	return a.UID == b.UID && maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

// objectChanged queues the Service whose object on the platform has this name.
func (c *Controller) objectChanged(name string) {
	found, _ := c.services.GetIndexer().ByIndex(byObject+c.Backend, name) // The index exists.
	for _, item := range found {
		c.enqueue(item.(*v1.Service))
	}
}

func (c *Controller) enqueue(service *v1.Service) {
	if c.pathOf(service) != noPath || c.isUnproven(service) {
		c.queue.Add(keyOf(service))
	}
}

// enqueueUnlessFailing leaves a Service that is waiting to be tried again to its back-off.
func (c *Controller) enqueueUnlessFailing(service *v1.Service) {
	if !c.queue.postpone(keyOf(service)) {
		c.enqueue(service)
	}
}

// processNext syncs one Service, and decides when to try it again. It reports false once the queue is shut down.
func (c *Controller) processNext(ctx context.Context) bool {
	key, closed := c.queue.Get()
	if closed {
		return false
	}
	defer c.queue.Done(key)
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()

	c.queue.begin(key)
	err := errServiceGone
	if service := c.byKey(key); service != nil {
		err = c.reconcile(ctx, service)
	}
	_, isLeftToRounds := errors.AsType[roundError](err)
	switch {
	case err == nil, errors.Is(err, errServiceGone), isLeftToRounds:
		c.queue.succeeded(key)
		return true
	case errors.Is(err, core.ErrOvertaken):
		c.queue.AddRateLimited(key)
	default:
		c.queue.AddAfter(key, c.queue.failures.When(key))
	}
	klog.FromContext(ctx).V(2).Info("Will try the Service again", "service", key, "err", err)
	return true
}

// queue holds Services by their namespace/name. Its own rate limiter paces the retries after a conflict.
type queue struct {
	workqueue.TypedRateLimitingInterface[string]
	// failures paces the retries after any other error.
	failures workqueue.TypedRateLimiter[string]

	mu sync.Mutex
	// postponed holds the failing Services that have changed since their last sync began.
	postponed sets.Set[string]
}

func newQueue() *queue {
	conflicts := workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstConflictRetry, longestRetry)
	config := workqueue.TypedRateLimitingQueueConfig[string]{Name: "hyperccm_services"}
	return &queue{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(conflicts, config),

		failures:  workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, longestRetry),
		postponed: sets.New[string](),
	}
}

// postpone reports whether a change to this Service must wait for its next retry.
func (q *queue) postpone(key string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.failures.NumRequeues(key) == 0 {
		return false
	}
	q.postponed.Insert(key)
	return true
}

// begin notes that a sync starts, which will see every change so far.
func (q *queue) begin(key string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.postponed.Delete(key)
}

// succeeded ends the back-off. No retry follows a success, so a change that was postponed during the sync is queued.
func (q *queue) succeeded(key string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.Forget(key)
	q.failures.Forget(key)
	if q.postponed.Has(key) {
		q.postponed.Delete(key)
		q.Add(key)
	}
}
