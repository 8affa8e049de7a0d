package node

import (
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// planLifetime bounds how long a plan is used, because the evidence in it ages even if nothing changes.
const planLifetime = time.Second

// keptPlans holds the plan that admitted a new Node, so that the framework's two calls need no plan of their own.
// A plan is dropped as soon as anything changes that it may rest on.
type keptPlans struct {
	mu     sync.Mutex
	byName map[string]*keptPlan
}

type keptPlan struct {
	uid    types.UID
	madeAt time.Time
	// decision is nil while the plan is being made.
	decision *nodeplan.Decision
}

// begin is called before a plan is made, so that a change which comes meanwhile drops it too.
// The function that it returns takes the plan, and keeps it if it is to initialise the Node.
func (k *keptPlans) begin(node *v1.Node) func(nodeplan.Decision) {
	plan := &keptPlan{uid: node.UID, madeAt: time.Now()}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.byName[node.Name] = plan
	return func(decision nodeplan.Decision) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if decision.Action == nodeplan.Initialize {
			plan.decision = new(decision)
		} else {
			delete(k.byName, node.Name)
		}
	}
}

// get returns the Node's plan, or nil if there is none that still holds.
func (k *keptPlans) get(node *v1.Node) *nodeplan.Decision {
	k.mu.Lock()
	defer k.mu.Unlock()
	plan := k.byName[node.Name]
	if plan == nil || plan.uid != node.UID || time.Since(plan.madeAt) >= planLifetime {
		return nil
	}
	return plan.decision
}

func (k *keptPlans) dropChanged(change state.Change) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if change.Unsettled {
		clear(k.byName)
	}
	for _, name := range slices.Concat(change.Nodes, change.Candidates) {
		delete(k.byName, name)
	}
}
