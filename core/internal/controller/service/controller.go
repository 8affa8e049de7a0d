// Package service is the Service controller. Unlike the framework's, it notices
// changes on the platform, repairs them, and writes nothing when nothing changed.
package service

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/rounds"
)

const (
	// The indexes of the shared informers, each followed by a backend's name.
	byObject, byService, byNode = "hyperccm/object/", "hyperccm/service/", "hyperccm/node/"
	syncTimeout                 = 30 * time.Second
	// A write that lost to another is tried again almost at once. A refusal or an outage is not worth that.
	firstConflictRetry, firstRetry, longestRetry = 20 * time.Millisecond, time.Second, 2 * time.Minute
)

// Controller keeps LoadBalancer Services and their objects in step.
type Controller struct {
	Options
	queue    workqueue.TypedRateLimitingInterface[types.NamespacedName]
	lister   corelisters.ServiceLister
	services cache.TypedSharedIndexInformer[*v1.Service]
	slices   cache.TypedSharedIndexInformer[*discoveryv1.EndpointSlice]
	events   *reporter
	writes   core.WriteHistory
	// previewer and announcer are the balancer, or nil if it is no such thing.
	previewer core.Previewer
	announcer core.Announcer
	// backoff applies after any failure but a conflict, which the queue's own rate limiter is for.
	backoff *backoff
	changes changes
	// detours holds the names of the Nodes whose Pods are reached through other Nodes.
	detours sync.Map
}

// NewController must be called before the informers start.
func NewController(options Options) (*Controller, error) {
	informer := options.Informers.Core().V1().Services()
	c := &Controller{
		Options: options, lister: informer.Lister(), services: informer.TypedInformer(), events: newReporter(options.Recorder), writes: core.NewWriteHistory(),
		backoff: newBackoff(),
		changes: changes{woken: make(chan struct{}, 1), nodes: sets.New[string]()},
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](firstConflictRetry, longestRetry),
			workqueue.TypedRateLimitingQueueConfig[types.NamespacedName]{Name: "hyperccm_services"}),
	}
	c.previewer, _ = c.Balancer.(core.Previewer)
	c.announcer, _ = c.Balancer.(core.Announcer)
	if c.SharedBalancer != nil {
		c.previewer, _ = c.SharedBalancer.(core.Previewer)
		c.Balancer = &batchReconciler{SharedBalancer: c.SharedBalancer, controller: c, rounds: rounds.New()}
	}
	c.Cluster.Changed = c.objectChanged
	c.Cluster.Services, c.Cluster.Service = c.served, c.byKey
	c.Cluster.Endpoints = c.endpoints

	indexErr := c.services.AddTypedIndexers(cache.TypedIndexers[*v1.Service]{byObject + c.Backend: func(service *v1.Service) ([]string, error) {
		return []string{c.Balancer.ObjectName(c.Cluster.Name, service)}, nil
	}})
	_, handlerErr := c.services.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Service]{
		AddFunc: c.enqueue,
		UpdateFunc: func(before, service *v1.Service) {
			if asksTheSame(before, service) && before.DeletionTimestamp.Equal(service.DeletionTimestamp) {
				c.enqueueUnlessFailing(service)
			} else {
				c.enqueue(service)
			}
		},
		DeleteFunc: func(service cache.DeletedObject[*v1.Service]) {
			if service.OptionalObj != nil {
				c.events.forget(service.OptionalObj.UID)
				c.writes.Forget(objectOf(service.OptionalObj))
			}
		},
	})
	if c.Balancer.UsesEndpoints() {
		return c, errors.Join(indexErr, handlerErr, c.watchSlices())
	}
	return c, errors.Join(indexErr, handlerErr)
}

func (c *Controller) enqueue(service *v1.Service) {
	if c.wantsBalancer(service) || c.needsCleanup(service) || c.isMisdirected(service) || c.isUnproven(service) {
		c.queue.Add(keyOf(service))
	}
}

// enqueueUnlessFailing leaves a Service that is waiting to be tried again to its back-off.
func (c *Controller) enqueueUnlessFailing(service *v1.Service) {
	if !c.backoff.postpone(keyOf(service)) {
		c.enqueue(service)
	}
}

func keyOf(service *v1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
}

// asksTheSame reports whether two versions of a Service ask the same of a load balancer.
func asksTheSame(a, b *v1.Service) bool {
	return a.UID == b.UID && maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

func (c *Controller) objectChanged(name string) {
	found, _ := c.services.GetIndexer().ByIndex(byObject+c.Backend, name) // The index exists.
	for _, item := range found {
		c.enqueue(item.(*v1.Service))
	}
}

// served returns the Services that want a load balancer from this backend.
func (c *Controller) served() (found []*v1.Service) {
	all, _ := c.lister.List(labels.Everything()) // A cache cannot fail.
	for _, service := range all {
		if c.wantsBalancer(service) {
			found = append(found, service)
		}
	}
	return found
}

func (c *Controller) byKey(key string) *v1.Service {
	namespace, name, _ := strings.Cut(key, "/")
	service, _ := c.lister.Services(namespace).Get(name) // It is nil if there is none.
	return service
}

func (c *Controller) oldestFirst() []*v1.Service {
	all, _ := c.lister.List(labels.Everything()) // A cache cannot fail.
	slices.SortFunc(all, core.CompareAge)
	return all
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	if !cache.WaitFor(ctx, "", c.services.HasSyncedChecker()) || !c.readOwner(ctx) {
		return
	}
	c.Balancer.Start(ctx, c.Cluster)
	var group sync.WaitGroup
	group.Go(func() { c.followVMs(ctx) })
	for range max(workers, 1) {
		group.Go(func() {
			for c.processNext(ctx) {
			}
		})
	}
	group.Wait()
}

func (c *Controller) processNext(ctx context.Context) bool {
	key, closed := c.queue.Get()
	if closed {
		return false
	}
	defer c.queue.Done(key)
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()

	c.backoff.begin(key)
	err := c.reconcile(ctx, key)
	switch {
	case err == nil, apierrors.IsNotFound(err), errors.Is(err, errNextRound):
		c.queue.Forget(key)
		if c.backoff.succeeded(key) {
			c.queue.Add(key)
		}
		return true
	case apierrors.IsConflict(err), errors.Is(err, core.ErrOvertaken):
		c.queue.AddRateLimited(key)
	default:
		c.queue.AddAfter(key, c.backoff.failed(key))
	}
	klog.FromContext(ctx).V(2).Info("Will try the Service again", "service", key, "err", err)
	return true
}
