package node

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// ProblemCondition is True on a Node for as long as it has a problem, and absent otherwise.
const ProblemCondition v1.NodeConditionType = "VMProblem"

// reported is what the metrics, the condition and the last update have said of one Node.
type reported struct {
	uid types.UID
	// The Node has had a problem with this reason since that time.
	reason string
	since  time.Time
	// refusal is the reason that was last counted as a refused deletion.
	refusal string
	waiting bool
	// updated is the last update of the Node, until the next plan that differs from it.
	updated *update
}

func (r *reported) setWaiting(waiting bool) {
	switch {
	case waiting && !r.waiting:
		metrics.Waiting.Inc()
	case !waiting && r.waiting:
		metrics.Waiting.Dec()
	}
	r.waiting = waiting
}

// countRefusal counts a refusal once, however long it lasts.
func (r *reported) countRefusal(decision nodeplan.Decision) {
	before := r.refusal
	r.refusal = ""
	if !decision.RefusesDeletion {
		metrics.KeptNodes.Remove(r.uid)
		return
	}
	r.refusal = decision.Problem.Reason
	backend := decision.BackendName()
	metrics.KeptNodes.Set(r.uid, backend, r.refusal)
	if r.refusal != before {
		metrics.RefusedDeletions.WithLabelValues(backend, r.refusal).Inc()
	}
}

// report makes a Node's condition show its problem, or none, and gives each new problem one Warning.
func (c *Controller) report(ctx context.Context, said *reported, node *snapshot.Node, decision nodeplan.Decision) {
	said.setWaiting(node.Uninitialized && decision.Condition.Waiting)
	if _, condition := nodeutil.GetNodeCondition(&node.Status, ProblemCondition); condition != nil {
		metrics.NodeProblems.Set(node.UID, condition.Reason)
	} else {
		metrics.NodeProblems.Remove(node.UID)
	}
	if problem, write := c.conditionFor(ctx, said, node, decision); write {
		c.conditions.set(node.Node, problem)
	} else {
		c.conditions.cancel(node.Name)
	}
}

// conditionFor returns the problem that the condition is to show, and whether that takes a write.
// The zero Problem stands for no condition.
func (c *Controller) conditionFor(
	ctx context.Context, said *reported, node *snapshot.Node, decision nodeplan.Decision,
) (_ core.Problem, write bool) {
	if decision.Condition.Undecided {
		return core.Problem{}, false
	}
	said.countRefusal(decision)

	problem := decision.Problem
	_, condition := nodeutil.GetNodeCondition(&node.Status, ProblemCondition)
	if problem == nil || decision.Condition.Omit {
		said.reason = ""
		c.problems.Forget(node.UID)
		return core.Problem{}, condition != nil
	}

	if said.reason != problem.Reason {
		said.reason, said.since = problem.Reason, time.Now()
	}
	if condition != nil && condition.Reason == problem.Reason && condition.Message == problem.Message {
		return *problem, false
	}
	if left := decision.Condition.Delay - time.Since(said.since); left > 0 {
		c.queue.AddAfter(node.Name, left)
		// A Node that still waits goes on saying so, but any other reason is over.
		return core.Problem{}, condition != nil && condition.Reason != problem.Reason && !decision.Condition.Waiting
	}
	if c.problems.Set(node.Node, kube.Warnings(*problem)...) != nil {
		klog.FromContext(ctx).Info("Node has a problem",
			"node", node.Name, "reason", problem.Reason, "message", problem.Message)
	}
	return *problem, true
}
