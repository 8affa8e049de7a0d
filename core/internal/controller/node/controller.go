// Package node is the controller that applies each Node's plan. It serves InstanceMetadata.
//
// The framework initialises a Node once, and then refreshes only its addresses, every five
// minutes. This controller lets a new Node reach the framework the moment that its VM is
// known, keeps the Node current when the VM changes, and says on the Node why anything waits.
package node

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	noderecord "github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

const workers = 16

// Options are what the controller works with.
type Options struct {
	Store *state.Store
	// Nodes makes the update that initialises a Node, and Client every other write.
	Nodes    corev1client.NodeInterface
	Client   *kube.NodeClient
	Recorder record.EventRecorder
	// Admit has the framework initialise a Node.
	Admit func(*v1.Node)
	// HandOver gives each plan to the life-cycle controller, which deletes Nodes, taints them and fails them over.
	HandOver func(name string, plan *nodeplan.Decision)
}

// Controller is safe for concurrent use.
type Controller struct {
	Options
	queue              *queue
	plans              *keptPlans
	inits              *initializations
	conditions         *conditionWriter
	problems, warnings *kube.Deduplicator

	mu sync.Mutex
	// reported holds, by name, what has been said of each Node. Only the worker that has the Node uses its value.
	reported map[string]*reported
}

// NewController subscribes to the store, so that no change is missed before Run.
func NewController(options Options) *Controller {
	c := &Controller{
		Options:    options,
		queue:      newQueue(),
		plans:      &keptPlans{byName: map[string]*keptPlan{}},
		inits:      &initializations{nodes: map[types.UID]initialization{}},
		conditions: newConditionWriter(options.Client),
		problems:   kube.NewDeduplicator(options.Recorder),
		warnings:   kube.NewDeduplicator(options.Recorder),
		reported:   map[string]*reported{},
	}
	c.Store.Subscribe(c.plans.dropChanged)
	c.Store.Subscribe(c.queue.addChanged)
	return c
}

// Run works until ctx ends. The store must have every Node.
func (c *Controller) Run(ctx context.Context) {
	go c.queue.requeueUnsettled(ctx)
	go c.conditions.run(ctx)
	c.queue.Run(ctx, workers, c.reconcile)
}

// Step does the work that is queued now, in place of Run. See kube.NodeQueue.Step.
func (c *Controller) Step(ctx context.Context, start func(work func())) (worked bool) {
	select {
	case <-c.queue.changed:
		c.queue.addUnsettled()
	default:
	}
	worked = c.queue.Step(ctx, start, c.reconcile)
	return c.conditions.queue.Step(ctx, start, c.conditions.write) || worked
}

func (c *Controller) reconcile(ctx context.Context, name string) error {
	// The Node counts as unsettled until its plan says otherwise, so that a change meanwhile queues it again.
	c.queue.setSettled(name, false)
	settled := true
	defer func() { c.queue.setSettled(name, settled) }()

	node := c.Store.Node(name)
	said := c.reportedOf(name, node)
	if node == nil {
		return nil
	}
	node, decision := c.plan(ctx, node.Node)
	if node == nil {
		return nil // The Node has just been replaced, which queues it again.
	}
	settled = decision.Settled
	if decision.RequeueAfter > 0 {
		c.queue.AddAfter(name, decision.RequeueAfter)
	}
	err := c.apply(ctx, said, node, &decision)
	c.report(ctx, said, node, decision)
	return err
}

// plan decides about a Node, and starts the reads that the plan wants.
// It returns a nil Node if the store does not have this one.
func (c *Controller) plan(ctx context.Context, object *v1.Node) (*snapshot.Node, nodeplan.Decision) {
	keep := c.plans.begin(object)
	node, decision := c.Store.PlanAndBind(object)
	keep(decision)
	c.Store.Request(object.Name, decision.Reads...)
	if decision.NewBinding {
		logBinding(ctx, object, decision.Record)
	}
	return node, decision
}

func (c *Controller) apply(ctx context.Context, said *reported, node *snapshot.Node, plan *nodeplan.Decision) error {
	c.HandOver(node.Name, plan)
	switch {
	case plan.Release:
		return c.Client.RemoveTaints(ctx, node.Node, []string{cloudapi.TaintExternalCloudProvider})
	case plan.Action == nodeplan.Initialize:
		c.admit(node, plan)
		return nil
	case plan.Action == nodeplan.Adopt:
		err := c.Client.SetMetadata(ctx, node.Node, plan.Metadata)
		if err == nil {
			logBinding(ctx, node.Node, plan.Init.Record)
		}
		return err
	case node.Uninitialized:
		c.inits.withdraw(node.UID)
	case plan.VM != nil:
		c.warnings.Set(node.Node, kube.Warnings(plan.Warnings...)...)
	}

	return c.update(ctx, said, node, plan)
}

// reportedOf returns what has been said of a Node, which is nil if it has been deleted.
// Whatever is remembered of an earlier Node of that name is forgotten first.
func (c *Controller) reportedOf(name string, node *snapshot.Node) *reported {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.reported[name]; old != nil && (node == nil || node.UID != old.uid) {
		delete(c.reported, name)
		old.setWaiting(false)
		metrics.NodeProblems.Remove(old.uid)
		metrics.KeptNodes.Remove(old.uid)
		c.inits.forget(old.uid)
		c.conditions.forget(name)
		c.problems.Forget(old.uid)
		c.warnings.Forget(old.uid)
	}
	if node != nil && c.reported[name] == nil {
		c.reported[name] = &reported{uid: node.UID}
	}
	return c.reported[name]
}

func logBinding(ctx context.Context, node *v1.Node, recorded *noderecord.Record) {
	metrics.Matches.WithLabelValues(recorded.Backend, recorded.Rule).Inc()
	klog.FromContext(ctx).Info("Bound Node to VM", "node", node.Name, "backend", recorded.Backend,
		"vm", recorded.Ref().String(), "rule", recorded.Rule)
}
