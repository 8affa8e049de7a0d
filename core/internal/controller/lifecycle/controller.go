// Package lifecycle is the cloud-node-lifecycle controller. It deletes Nodes, adds and removes
// hyperccm's taints, and serves InstanceExists and InstanceShutdown.
//
// It decides nothing itself. The node controller hands it each Node whose plan has
// such a write, and it makes that write only if the plan for the live Node still has it.
package lifecycle

import (
	"context"
	"fmt"
	"slices"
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
)

// Controller is safe for concurrent use.
type Controller struct {
	// Queue takes the names of the Nodes whose plans change their life cycle.
	Queue kube.NodeQueue

	store    *state.Store
	client   *kube.NodeClient
	recorder record.EventRecorder
}

// NewController returns a controller that has not been started.
func NewController(store *state.Store, client *kube.NodeClient, recorder record.EventRecorder) *Controller {
	return &Controller{Queue: kube.NewNodeQueue("hyperccm_lifecycle"), store: store, client: client, recorder: recorder}
}

// Run works until ctx ends.
func (c *Controller) Run(ctx context.Context, workers int) { c.Queue.Run(ctx, workers, c.Reconcile) }

// Reconcile makes the write that the plan has for a Node.
// It plans after the last call that can block, so that none lies between the evidence and the write.
// Reading the Node also shows that the API server answers, so that the write is unlikely to wait on its way.
func (c *Controller) Reconcile(ctx context.Context, name string) error {
	node, err := c.client.Get(ctx, name)
	if err != nil {
		return fmt.Errorf("reading the Node once more: %w", err)
	}
	for range maxTries {
		decision, _ := c.store.Plan(node)
		if !decision.ChangesLifecycle() {
			return nil
		}
		if len(decision.Stale) == 0 {
			return c.write(ctx, node, decision)
		}
		if !c.refresh(ctx, name, decision) {
			return nil
		}
	}
	return nil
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
	if err := c.client.PatchTaints(ctx, node, add, remove); err != nil {
		return err
	}
	backend := decision.BackendName()
	log := klog.FromContext(ctx).WithValues("node", node.Name)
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
