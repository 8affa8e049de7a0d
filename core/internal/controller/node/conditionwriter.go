package node

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

const conditionWorkers = 4

// conditionWriter writes the VMProblem condition. It has workers of its own, so that a Node
// which can be initialised never waits behind the conditions of those that cannot.
type conditionWriter struct {
	client *kube.NodeClient
	queue  kube.NodeQueue

	mu sync.Mutex
	// wanted holds the latest write for each Node. It stays once it is made, as the cache may not show it yet.
	wanted map[string]conditionWrite
	// replaced holds the last write that was made to each Node.
	replaced map[string]replacement
}

// replacement is a condition that was found, and the one that was written in its place.
type replacement struct{ found, written core.Problem }

// conditionWrite is a problem for one version of a Node. The zero Problem removes the condition.
type conditionWrite struct {
	node    *v1.Node
	problem core.Problem
}

func newConditionWriter(client *kube.NodeClient) *conditionWriter {
	return &conditionWriter{
		client: client, queue: kube.NewNodeQueue("hyperccm_conditions"),
		wanted: map[string]conditionWrite{}, replaced: map[string]replacement{},
	}
}

func (w *conditionWriter) run(ctx context.Context) { w.queue.Run(ctx, conditionWorkers, w.write) }

// set queues a write, and does not wait for it. Asking for the same again makes
// no second write, and leaves the back-off of a failing one as it is.
func (w *conditionWriter) set(node *v1.Node, problem core.Problem) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if write := (conditionWrite{node, problem}); w.wanted[node.Name] != write {
		w.wanted[node.Name] = write
		w.queue.Add(node.Name)
	}
}

// cancel drops a write that may not have been made yet.
func (w *conditionWriter) cancel(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.wanted, name)
}

func (w *conditionWriter) forget(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.wanted, name)
	delete(w.replaced, name)
}

func (w *conditionWriter) write(ctx context.Context, name string) error {
	w.mu.Lock()
	write, wanted := w.wanted[name]
	last, hasReplaced := w.replaced[name]
	w.mu.Unlock()
	if !wanted {
		return nil
	}
	_, found := nodeutil.GetNodeCondition(&write.node.Status, ProblemCondition)
	next := replacement{written: write.problem}
	if found != nil {
		next.found = core.Problem{Reason: found.Reason, Message: found.Message}
	}
	// If a problem that we replaced is back, another hyperccm writes this condition too.
	// Replacing it again would start an endless exchange of writes.
	if found != nil && hasReplaced && next == last {
		return nil
	}
	if err := w.send(ctx, write, found); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replaced[name] = next
	return nil
}

func (w *conditionWriter) send(ctx context.Context, write conditionWrite, found *v1.NodeCondition) error {
	if write.problem == (core.Problem{}) {
		return w.client.RemoveCondition(ctx, write.node, ProblemCondition)
	}
	now := metav1.Now()
	desired := v1.NodeCondition{
		Type: ProblemCondition, Status: v1.ConditionTrue, Reason: write.problem.Reason, Message: write.problem.Message,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if found != nil {
		desired.LastTransitionTime = found.LastTransitionTime
	}
	return w.client.SetCondition(ctx, write.node, desired)
}
