package service

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/internal/state"
)

// vmsPause gathers a burst of VM changes into one look.
const vmsPause = 100 * time.Millisecond

// changes holds what has happened to VMs and Nodes since the last look.
type changes struct {
	woken chan struct{}

	mu    sync.Mutex
	nodes sets.Set[string]
	all   bool
}

func (c *changes) add(change state.Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes.Insert(change.Members...)
	c.all = c.all || change.AllMembers
	select {
	case c.woken <- struct{}{}:
	default:
	}
}

func (c *changes) take() (nodes sets.Set[string], all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	nodes, all = c.nodes, c.all
	c.nodes, c.all = sets.New[string](), false
	return nodes, all
}

// Changed takes a change to the VMs or the Nodes. It does not block.
func (c *Controller) Changed(change state.Change) {
	// A SharedBalancer is told of the VMs of Nodes alone, so no other can matter to it.
	if change.HasMembers() || change.VMs == c.Backend && c.SharedBalancer == nil {
		c.changes.add(change)
	}
}

// followVMs tells the balancer of changes to the VMs, and queues the Services that they concern, until ctx ends.
func (c *Controller) followVMs(ctx context.Context) {
	for pause := vmsPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.changes.woken:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if err := c.enqueueConcerned(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot follow a change to the VMs; will retry", "backend", c.Backend)
			pause = min(max(2*pause, firstRetry), longestRetry)
			c.changes.add(state.Change{})
		} else {
			pause = vmsPause
		}
	}
}

// enqueueConcerned queues the Services that the changes so far can concern.
func (c *Controller) enqueueConcerned(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	nodes, allNodes := c.changes.take()
	ensureAll, err := c.Balancer.VMsChanged(ctx)
	var concerned []*v1.Service
	if ensureAll || allNodes && c.Balancer.UsesEndpoints() {
		concerned = c.served()
	} else if c.Balancer.UsesEndpoints() {
		concerned = c.servicesOn(nodes)
	}
	for _, service := range concerned {
		c.enqueueUnlessFailing(service)
	}
	return err
}
