// Package lifecycle is the cloud-node-lifecycle controller. It deletes Nodes, adds and removes
// hyperccm's taints, fails Nodes over, and serves InstanceExists and InstanceShutdown.
//
// It decides nothing itself. The node controller hands it each Node whose plan has
// such a write, and it makes that write only if the plan for the live Node still has it.
package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	cloudapi "k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

const (
	// writeTimeout is short, so that a write which is held up on its way does not land on old evidence.
	writeTimeout = 3 * time.Second
	// readWait is how long a worker waits for a platform. A slower answer wakes the Node when it comes.
	readWait = 3 * time.Second
	// maxTries bounds how often one turn has the evidence read again.
	maxTries = 3

	vacatingWorkers = 4
	// One fence runs at a time, but one that is stuck gives up its turn.
	powerWorkers = 2
)

// Controller is safe for concurrent use.
type Controller struct {
	// Each kind of work has its own queue, so that a platform which is slow to power a VM off holds up no taint.
	writes, vacating, power kube.NodeQueue

	store    *state.Store
	client   *kube.NodeClient
	failover *kube.FailoverClient
	recorder record.EventRecorder
	// beginning is held while a Node takes its turn to be fenced, so that only one can.
	beginning sync.Mutex
}

// NewController returns a controller that has not been started.
func NewController(
	store *state.Store, client *kube.NodeClient, failover *kube.FailoverClient, recorder record.EventRecorder,
) *Controller {
	return &Controller{
		writes:   kube.NewNodeQueue("hyperccm_lifecycle"),
		vacating: kube.NewNodeQueue("hyperccm_failover"),
		power:    kube.NewNodeQueue("hyperccm_fence"),
		store:    store, client: client, failover: failover, recorder: recorder,
	}
}

// Take queues a Node for whatever its plan has for this controller.
func (c *Controller) Take(name string, plan *nodeplan.Decision) {
	if plan.ChangesLifecycle() {
		c.writes.Add(name)
	}
	if plan.Vacating {
		c.vacating.Add(name)
	}
	if plan.Power != nil {
		c.power.Add(name)
	}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { c.vacating.Run(ctx, vacatingWorkers, c.vacate) })
	group.Go(func() { c.power.Run(ctx, powerWorkers, c.callPower) })
	c.writes.Run(ctx, workers, c.Reconcile)
}

// Step does the work that is queued now, in place of Run. See kube.NodeQueue.Step.
func (c *Controller) Step(ctx context.Context, start func(work func())) (worked bool) {
	worked = c.writes.Step(ctx, start, c.Reconcile)
	worked = c.vacating.Step(ctx, start, c.vacate) || worked
	return c.power.Step(ctx, start, c.callPower) || worked
}

// Reconcile makes the write that the plan has for a Node.
func (c *Controller) Reconcile(ctx context.Context, name string) error {
	return c.whenConfirmed(ctx, name, (*nodeplan.Decision).ChangesLifecycle, c.write)
}

// whenConfirmed acts on a Node's plan, if that still wants it when made on the live Node and on fresh evidence.
// It plans after the last call that can block, so that none lies between the evidence and the act.
// Reading the Node also shows that the API server answers, so that a write is unlikely to wait on its way.
func (c *Controller) whenConfirmed(
	ctx context.Context, name string, wants func(*nodeplan.Decision) bool,
	act func(context.Context, *v1.Node, nodeplan.Decision) error,
) error {
	node, err := c.client.Get(ctx, name)
	if err != nil {
		return fmt.Errorf("reading the Node once more: %w", err)
	}
	if err := c.readLease(ctx, name); err != nil {
		return fmt.Errorf("reading its Lease once more: %w", err)
	}
	for range maxTries {
		decision, _ := c.store.Plan(node)
		if !wants(&decision) {
			return nil
		}
		if len(decision.Stale) == 0 {
			return act(ctx, node, decision)
		}
		if !c.refresh(ctx, name, decision) {
			return nil
		}
	}
	return nil
}

// readLease brings a Lease that is being watched up to date, as the watch may be behind.
func (c *Controller) readLease(ctx context.Context, name string) error {
	var watched bool
	c.store.Read(func(s *snapshot.Snapshot) { _, watched = s.Leases.Get(name) })
	if !watched {
		return nil
	}
	lease, err := c.failover.Lease(ctx, name)
	if err == nil {
		c.store.ObserveLease(lease)
	} else if apierrors.IsNotFound(err) {
		c.store.ForgetLease(name)
		return nil
	}
	return err
}

func (c *Controller) refresh(ctx context.Context, name string, decision nodeplan.Decision) bool {
	ctx, cancel := context.WithTimeout(ctx, readWait)
	defer cancel()
	return c.store.Await(ctx, name, decision.Stale...)
}

// write deletes the Node or changes its taints. The Event and the log line follow only if that succeeds.
func (c *Controller) write(ctx context.Context, node *v1.Node, decision nodeplan.Decision) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if decision.Action == nodeplan.Delete {
		return c.delete(ctx, node, decision.BackendName(), decision.Evidence)
	}
	return c.changeTaints(ctx, node, decision)
}

func (c *Controller) delete(ctx context.Context, node *v1.Node, backend, evidence string) error {
	err := c.client.Delete(ctx, node)
	switch {
	case err == nil:
		metrics.Deletions.WithLabelValues(backend).Inc()
		c.recorder.Eventf(node, v1.EventTypeNormal, reason.DeletingNode, "Deleted the Node, as %s.", evidence)
		klog.FromContext(ctx).Info("Deleted the Node", "node", node.Name, "evidence", evidence)
	// A Node that has changed or gone meanwhile is no failure.
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		c.recorder.Eventf(node, v1.EventTypeWarning, reason.DeletingNodeFailed,
			"Its VM is gone, but the Node cannot be deleted: %v", err)
	}
	return err
}

func (c *Controller) changeTaints(ctx context.Context, node *v1.Node, decision nodeplan.Decision) error {
	var add []v1.Taint
	var remove []string
	for _, change := range decision.AddTaints {
		change.TimeAdded = new(metav1.Now())
		add = append(add, change.Taint)
	}
	for _, change := range decision.RemoveTaints {
		remove = append(remove, change.Key)
	}
	if slices.ContainsFunc(decision.Marks, beginsFence) && !c.takeTurn(node) {
		return nil
	}
	isOutOfService := func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeOutOfService }
	failsOver := slices.ContainsFunc(add, isOutOfService)
	if failsOver {
		c.store.NoteFailover(func(f *snapshot.Failovers) { delete(f.Vacated, node.Name) })
	}
	if err := c.client.PatchTaints(ctx, node, add, remove, decision.Marks...); err != nil {
		return err
	}
	backend := decision.BackendName()
	log := klog.FromContext(ctx).WithValues("node", node.Name)
	if failsOver {
		metrics.Failovers.WithLabelValues(backend).Inc()
	}
	for _, mark := range decision.Marks {
		c.recorder.Event(node, v1.EventTypeNormal, mark.Event.Reason, mark.Event.Message)
		log.Info("Marked the Node", "annotation", mark.Key, "value", mark.Value, "why", mark.Event.Message)
	}
	for _, change := range decision.AddTaints {
		metrics.Taints.WithLabelValues(backend, change.Key, "added").Inc()
		c.recorder.Eventf(node, v1.EventTypeNormal, reason.TaintAdded,
			"Added the taint %s, as %s.", change.Key, change.Evidence)
		log.Info("Added a taint", "taint", change.Key, "evidence", change.Evidence)
	}
	for _, change := range decision.RemoveTaints {
		metrics.Taints.WithLabelValues(backend, change.Key, "removed").Inc()
		c.recorder.Eventf(node, v1.EventTypeNormal, reason.TaintRemoved,
			"Removed the taint %s, as %s.", change.Key, change.Evidence)
		log.Info("Removed a taint", "taint", change.Key, "evidence", change.Evidence)
	}
	return nil
}

// InstanceExists answers from the plan, and never blocks.
func (c *Controller) InstanceExists(node *v1.Node) bool {
	decision, _ := c.store.Plan(node)
	return decision.Action != nodeplan.Delete
}

// InstanceShutdown answers from the plan, and never blocks.
func (c *Controller) InstanceShutdown(node *v1.Node) bool {
	decision, _ := c.store.Plan(node)
	isShutdown := func(change nodeplan.TaintChange) bool { return change.Key == cloudapi.TaintNodeShutdown }
	if snapshot.HasTaint(node, cloudapi.TaintNodeShutdown) {
		return !slices.ContainsFunc(decision.RemoveTaints, isShutdown)
	}
	return slices.ContainsFunc(decision.AddTaints, isShutdown)
}
