// Package lifecycle is the controller that deletes Nodes, and adds and removes the
// shutdown and out-of-service taints. It serves InstanceExists and InstanceShutdown.
//
// It decides nothing itself. It makes the live reads that a plan wants, and writes
// only what the plan still says after the last call that can block.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/internal/kube"
	rules "github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

const (
	workers = 16
	// writeTimeout is short, so that a write which is held up on its way does not land on old evidence.
	writeTimeout = 3 * time.Second
)

var taints = map[string]v1.Taint{
	cloudapi.TaintNodeShutdown: {Key: cloudapi.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule},
	v1.TaintNodeOutOfService:   {Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute},
}

// Controller is safe for concurrent use.
type Controller struct {
	store  *state.Store
	client *kube.NodeClient
	prober *Prober
	queue  kube.NodeQueue

	mu sync.Mutex
	// approved holds, by name, the version of each Node that the framework has just been told to delete or taint.
	approved map[string]*v1.Node
}

// NewController returns a controller that has not been started.
func NewController(store *state.Store, client *kube.NodeClient) *Controller {
	return &Controller{store: store, client: client, prober: NewProber(store), queue: kube.NewNodeQueue("hyperccm_lifecycle"), approved: map[string]*v1.Node{}}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, workers, c.reconcile) }

// History returns the probes of a Node's VM, for its plan.
func (c *Controller) History(uid types.UID) rules.History { return c.prober.History(uid) }

// Apply takes over the part of a plan that is this controller's. It does not block.
func (c *Controller) Apply(node *v1.Node, decision nodeplan.Decision) {
	if !decision.Reads.Probing {
		c.prober.Reset(node.UID)
	}
	if decision.Reads.Probe || decision.RemoveTaints != nil || addsOutOfServiceAlone(decision) {
		c.queue.Add(node.Name)
	}
}

// Forget drops a Node that has been deleted.
func (c *Controller) Forget(name string, uid types.UID) {
	c.prober.Forget(uid)
	c.takeApproval(name)
}

// addsOutOfServiceAlone is true for a Node that has the shutdown taint already. Otherwise the
// framework's request for that taint adds both.
func addsOutOfServiceAlone(decision nodeplan.Decision) bool {
	return slices.Equal(decision.AddTaints, []string{v1.TaintNodeOutOfService})
}

// reconcile does what the framework never asks for: probes on time, and taints that follow the VM.
func (c *Controller) reconcile(ctx context.Context, name string) error {
	node := c.store.Node(name)
	if node == nil {
		return nil
	}
	switch decision := c.plan(ctx, node.Node, c.prober.Plan); {
	case decision.RemoveTaints != nil:
		return c.client.PatchTaints(ctx, node.Node, nil, decision.RemoveTaints)
	case addsOutOfServiceAlone(decision):
		live, _, err := c.confirm(ctx, node.Node, nodeplan.Taint)
		if live == nil {
			return err
		}
		return c.write(ctx, live, nodeplan.Taint)
	}
	return nil
}

// plan has the Node planned again by the node controller too, if a read may have changed what it should say.
func (c *Controller) plan(ctx context.Context, node *v1.Node, plan func(context.Context, *v1.Node) (nodeplan.Decision, bool)) nodeplan.Decision {
	decision, read := plan(ctx, node)
	if read {
		c.store.Requeue(node.Name)
	}
	return decision
}

// InstanceExists says false, which has the framework call Delete, only if the plan for the live Node says so.
func (c *Controller) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	approved, decision, err := c.approve(ctx, node, nodeplan.Delete)
	if approved {
		klog.FromContext(ctx).Info("VM is proven gone; its Node may be deleted", "node", node.Name, "vm", decision.Reads.Target.Ref.String())
	} else if decision.RefusesDeletion && decision.Problem.Reason == reason.PlatformUnreadable {
		// It is a new error, as no sentinel from a driver may reach the framework.
		err = errors.New(decision.Problem.Message)
	}
	return !approved, err
}

// InstanceShutdown says true, which has the framework call AddShutdownTaint, only if the plan for the live Node says so.
func (c *Controller) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	// The reads for this pass were made by InstanceExists, just before.
	if decision, _ := c.store.Plan(node, c.History(node.UID)); !slices.Contains(decision.AddTaints, cloudapi.TaintNodeShutdown) {
		return false, nil
	}
	approved, _, err := c.approve(ctx, node, nodeplan.Taint)
	return approved, err
}

// Delete deletes the Node that InstanceExists has just said false of, if that is still the plan.
func (c *Controller) Delete(ctx context.Context, name string) error {
	return c.writeApproved(ctx, name, nodeplan.Delete)
}

// AddShutdownTaint taints the Node that InstanceShutdown has just said true of, if that is still the plan.
func (c *Controller) AddShutdownTaint(ctx context.Context, name string) error {
	return c.writeApproved(ctx, name, nodeplan.Taint)
}

func (c *Controller) approve(ctx context.Context, node *v1.Node, action nodeplan.Action) (bool, nodeplan.Decision, error) {
	live, decision, err := c.confirm(ctx, node, action)
	if live != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.approved[node.Name] = live
	}
	return live != nil, decision, err
}

func (c *Controller) takeApproval(name string) *v1.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	node := c.approved[name]
	delete(c.approved, name)
	return node
}

// confirm returns the live Node if the action is the plan both for the cached Node and for that one, and else nil.
// Reading it also shows that the API server answers, so that the write is unlikely to wait on its way.
func (c *Controller) confirm(ctx context.Context, node *v1.Node, action nodeplan.Action) (*v1.Node, nodeplan.Decision, error) {
	if node.Spec.ProviderID == "" { // Such a Node is never deleted or tainted, and its plan can be costly.
		return nil, nodeplan.Decision{}, nil
	}
	decision := c.plan(ctx, node, c.prober.PlanWrite)
	if decision.Action != action {
		return nil, decision, nil
	}
	live, err := c.client.Get(ctx, node.Name)
	if err != nil {
		return nil, decision, fmt.Errorf("reading the Node once more: %w", err)
	}
	if live.UID != node.UID {
		return nil, decision, nil
	}
	decision = c.plan(ctx, live, c.prober.PlanWrite)
	if decision.Action != action {
		return nil, decision, nil
	}
	return live, decision, nil
}

func (c *Controller) writeApproved(ctx context.Context, name string, action nodeplan.Action) error {
	live := c.takeApproval(name)
	if live == nil {
		return fmt.Errorf("node %s has changed since it was decided on", name)
	}
	return c.write(ctx, live, action)
}

// write plans one last time, so that no call which can block lies between the evidence and the write.
func (c *Controller) write(ctx context.Context, live *v1.Node, action nodeplan.Action) error {
	decision := c.plan(ctx, live, c.prober.PlanWrite)
	if decision.Action != action {
		return fmt.Errorf("the VM of node %s has changed since the Node was decided on", live.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if action == nodeplan.Delete {
		return c.client.Delete(ctx, live)
	}
	var add []v1.Taint
	for _, key := range decision.AddTaints {
		add = append(add, taints[key])
	}
	return c.client.PatchTaints(ctx, live, add, nil)
}
