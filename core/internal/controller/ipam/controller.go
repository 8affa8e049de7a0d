// Package ipam gives each Node its pod CIDRs. The Nodes themselves are the only record of
// which are taken, so that any other allocator can take over, and hand back.
package ipam

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/internal/kube"
)

const (
	workers = 8
	// reasonExhausted is the one that kube-controller-manager gives.
	reasonExhausted = "CIDRNotAvailable"
)

// Options are what the controller works with.
type Options struct {
	// Ranges holds one for each IP family, in the order of a Node's pod CIDRs.
	Ranges []Range
	// Reserved are the Services' ranges, which may lie inside the cluster's.
	Reserved []netip.Prefix
	Informer coreinformers.TypedNodeInformer
	Nodes    corev1client.NodeInterface
	Client   *kube.NodeClient
	Recorder record.EventRecorder
}

// Controller assigns pod CIDRs. It never changes those that a Node has.
type Controller struct {
	Options
	queue  kube.NodeQueue
	lister corelisters.NodeLister
	synced cache.DoneChecker
	events *kube.Deduplicator

	mu       sync.Mutex
	families []*blocks
	// held holds each Node's CIDRs, from just before they are written. A write that fails may have
	// landed all the same, so they stay that Node's until it is deleted or shows others.
	held map[types.UID][]netip.Prefix
	// waiting names the Nodes for which nothing was left.
	waiting sets.Set[string]
}

// NewController must be called before the informer starts.
func NewController(options Options) (*Controller, error) {
	c := &Controller{
		Options: options,
		queue:   kube.NewNodeQueue("hyperccm_pod_cidrs"),
		lister:  options.Informer.Lister(),
		events:  kube.NewDeduplicator(options.Recorder),
		held:    map[types.UID][]netip.Prefix{},
		waiting: sets.New[string](),
	}
	for _, r := range options.Ranges {
		family := newBlocks(r)
		for _, reserved := range options.Reserved {
			family.occupy(reserved)
		}
		c.families = append(c.families, family)
	}
	informer := options.Informer.TypedInformer()
	registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Node]{
		AddFunc: c.observe,
		UpdateFunc: func(before, node *v1.Node) {
			if before.UID != node.UID { // The watch has missed its deletion.
				c.forget(before)
			}
			c.observe(node)
		},
		DeleteFunc: func(node cache.DeletedObject[*v1.Node]) { c.forget(node.OptionalObj) },
	})
	if err != nil {
		return nil, err
	}
	c.synced = registration.HasSyncedChecker()
	return c, nil
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	defer c.queue.ShutDown()
	if cache.WaitFor(ctx, "", c.synced) && c.observeLive(ctx) == nil {
		c.queue.Run(ctx, workers, c.reconcile)
	}
}

// observeLive reads every Node from the API server, and keeps trying until ctx ends. An informer may
// start from a cache that lags, and so miss the last CIDRs that the previous leader assigned.
func (c *Controller) observeLive(ctx context.Context) error {
	nodes := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.Nodes.List(ctx, options)
	})
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := nodes.EachListItem(ctx, metav1.ListOptions{}, func(node runtime.Object) error {
			c.observe(node.(*v1.Node))
			return nil
		})
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot list the Nodes, so no pod CIDR is assigned yet; will retry")
		}
		return err == nil, nil
	})
}

// observe marks a Node's CIDRs as taken. A Node that has none is queued, unless it is waiting for a retry.
func (c *Controller) observe(node *v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(node.Spec.PodCIDRs) > 0 {
		c.hold(node.UID, slices.DeleteFunc(kube.PodCIDRs(node), c.isOutside))
	} else if c.queue.NumRequeues(node.Name) == 0 {
		c.queue.Add(node.Name)
	}
}

// isOutside reports whether a CIDR is not inside the cluster's ranges. That includes one that is wider than they
// are: if it counted, one kubelet could register with it and leave nothing for the other Nodes.
func (c *Controller) isOutside(cidr netip.Prefix) bool {
	return !slices.ContainsFunc(c.Ranges, func(r Range) bool { return kube.IsInside(cidr, r.Cluster) })
}

// forget frees the CIDRs of a deleted Node, and queues the Nodes that are waiting for one.
func (c *Controller) forget(node *v1.Node) {
	if node == nil {
		return
	}
	c.events.Forget(node.UID)
	// A new Node of this name must not be left to the old one's retry, which may already be ending.
	c.queue.Forget(node.Name)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hold(node.UID, nil)
	delete(c.held, node.UID)
	for name := range c.waiting {
		c.queue.Add(name)
	}
	c.waiting.Clear()
}

// hold replaces the CIDRs that count as taken by a Node. The caller must have the lock.
func (c *Controller) hold(uid types.UID, cidrs []netip.Prefix) {
	if slices.Equal(c.held[uid], cidrs) {
		return
	}
	for _, family := range c.families {
		for _, cidr := range c.held[uid] {
			if cidr.Overlaps(family.Cluster) {
				family.release(cidr)
			}
		}
		for _, cidr := range cidrs {
			family.occupy(cidr)
		}
	}
	c.held[uid] = cidrs
}

func (c *Controller) reconcile(ctx context.Context, name string) error {
	node, cidrs := c.reserve(name)
	if cidrs == nil {
		return nil
	}
	if err := c.Client.SetPodCIDRs(ctx, node, cidrs); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Assigned pod CIDRs", "node", name, "podCIDRs", cidrs)
	return nil
}

// reserve returns the CIDRs that a Node is to be given, or nil. It reads the Node with the lock
// held, so that nothing is reserved for one whose deletion has been handled.
func (c *Controller) reserve(name string) (*v1.Node, []netip.Prefix) {
	c.mu.Lock()
	defer c.mu.Unlock()
	node, err := c.lister.Get(name)
	if err != nil || len(node.Spec.PodCIDRs) > 0 {
		return nil, nil
	}
	if cidrs := c.held[node.UID]; len(cidrs) > 0 {
		return node, cidrs
	}
	var cidrs []netip.Prefix
	for _, family := range c.families {
		cidr, found := family.free()
		if !found {
			c.waiting.Insert(name)
			message := fmt.Sprintf("Every /%d of %s is taken, so the Node has no pod CIDR. "+
				"Delete Nodes that are gone, or widen --cluster-cidr.", family.MaskSize, family.Cluster)
			c.events.Set(node, kube.Event{Type: v1.EventTypeWarning, Reason: reasonExhausted, Message: message})
			return nil, nil
		}
		cidrs = append(cidrs, cidr)
	}
	c.hold(node.UID, cidrs)
	return node, cidrs
}
