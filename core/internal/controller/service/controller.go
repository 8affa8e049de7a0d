// Package service is the Service controller. Unlike the framework's, it notices
// changes on the platform, repairs them, and writes nothing when nothing changed.
//
// Start with reconcile.go. It has the two paths of a Service, serve and release, and the one function that writes.
package service

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/rounds"
)

// The indexes of the shared informers. Each backend has its own, so its name follows.
const (
	byObject  = "hyperccm/object/"
	byService = "hyperccm/service/"
	byNode    = "hyperccm/node/"
)

// Controller keeps LoadBalancer Services and their objects in step.
type Controller struct {
	Options
	queue    *queue
	services cache.TypedSharedIndexInformer[*v1.Service]
	slices   cache.TypedSharedIndexInformer[*discoveryv1.EndpointSlice]
	events   *reporter
	writes   core.WriteHistory
	// admit fails for a new Service that is not to get the finalizer.
	admit func(context.Context, *v1.Service) error
	// previewer and announcer are the driver's balancer, or nil if it is no such thing.
	previewer core.Previewer
	announcer core.Announcer
	changes   changes
	// detours holds the names of the Nodes whose Pods are reached through other Nodes.
	detours sync.Map
}

// NewController must be called before the informers start.
func NewController(options Options) (*Controller, error) {
	c := &Controller{
		Options:  options,
		queue:    newQueue(),
		services: options.Informers.Core().V1().Services().TypedInformer(),
		events:   newReporter(options.Recorder),
		writes:   core.NewWriteHistory(),
		changes:  changes{woken: make(chan struct{}, 1), nodes: sets.New[string]()},
	}
	if c.SharedBalancer != nil {
		shared := &sharedAdapter{SharedBalancer: c.SharedBalancer, controller: c, rounds: rounds.New()}
		c.Balancer, c.admit = shared, shared.admit
		c.previewer, _ = c.SharedBalancer.(core.Previewer)
	} else {
		c.admit = c.checkServable
		c.previewer, _ = c.Balancer.(core.Previewer)
		c.announcer, _ = c.Balancer.(core.Announcer)
	}
	c.Cluster.Changed = c.objectChanged
	c.Cluster.Services = c.served
	c.Cluster.Service = c.byKey
	c.Cluster.Endpoints = c.endpoints

	if c.Balancer.UsesEndpoints() {
		return c, errors.Join(c.watchServices(), c.watchSlices())
	}
	return c, c.watchServices()
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	context.AfterFunc(ctx, c.queue.ShutDown)
	if !cache.WaitFor(ctx, "", c.services.HasSyncedChecker()) {
		return
	}
	c.Cluster.Owner.UID = awaitClusterUID(ctx, c.Cluster.Client)
	if ctx.Err() != nil {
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

// awaitClusterUID returns the UID of the namespace kube-system, which marks the cluster's objects on the
// platform. It keeps trying through an outage. It returns "" if we may not read the namespace, or ctx ends.
func awaitClusterUID(ctx context.Context, client kubernetes.Interface) (uid string) {
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		namespace, err := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		switch {
		case err == nil:
			uid = string(namespace.UID)
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
			// The role of a platform's own CCM lacks this permission, and a swap must work under that role.
			klog.FromContext(ctx).Info("Load balancers are not marked as this cluster's; " +
				"grant hyperccm get on the namespace kube-system, and restart it")
		default:
			klog.FromContext(ctx).Error(err, "Cannot read the namespace kube-system; will retry")
			return false, nil
		}
		return true, nil
	})
	return uid
}

func keyOf(service *v1.Service) string { return service.Namespace + "/" + service.Name }

// byKey returns the Service that has this namespace/name, or nil.
func (c *Controller) byKey(key string) *v1.Service {
	item, _, _ := c.services.GetStore().GetByKey(key) // A cache cannot fail.
	service, _ := item.(*v1.Service)
	return service
}

func (c *Controller) all() (services []*v1.Service) {
	for _, item := range c.services.GetStore().List() {
		services = append(services, item.(*v1.Service))
	}
	return services
}

func (c *Controller) oldestFirst() []*v1.Service {
	return slices.SortedFunc(slices.Values(c.all()), core.CompareAge)
}

// served returns the Services that want a load balancer from this backend.
func (c *Controller) served() []*v1.Service {
	return slices.DeleteFunc(c.all(), func(service *v1.Service) bool { return !c.wantsBalancer(service) })
}
