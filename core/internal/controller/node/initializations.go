package node

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// initializations tracks the Nodes that have been admitted to the framework, whose workers run beside ours.
type initializations struct {
	mu    sync.Mutex
	nodes map[types.UID]initialization
}

type initialization struct {
	// admitted is set once the Node has been let through in this version.
	admitted bool
	version  string
	pending  *pendingInit
	// refusal is why the API server first refused the update, which is tried again at retryAt.
	refusal *core.Problem
	retryAt time.Time
}

// pendingInit is what InstanceMetadata last told the framework.
type pendingInit struct {
	at        time.Time
	vm        snapshot.Key
	addresses []v1.NodeAddress
}

// admit reports whether the Node is to be let through now. A second admission
// of the same version would initialise it twice.
func (i *initializations) admit(node *v1.Node) (now bool, refusal *core.Problem) {
	i.mu.Lock()
	defer i.mu.Unlock()
	state := i.nodes[node.UID]
	retry := !state.retryAt.IsZero() && !time.Now().Before(state.retryAt)
	now = !state.admitted || state.version != node.ResourceVersion || retry
	if now {
		state.admitted = true
		state.version = node.ResourceVersion
		state.retryAt = time.Time{}
		i.nodes[node.UID] = state
	}
	return now, state.refusal
}

// withdraw takes back the admission of a Node that must wait after all, so that it can be admitted again.
func (i *initializations) withdraw(uid types.UID) {
	i.update(uid, func(state *initialization) { state.admitted = false })
}

func (i *initializations) begin(uid types.UID, pending *pendingInit) {
	i.mu.Lock()
	defer i.mu.Unlock()
	state := i.nodes[uid]
	state.pending = pending
	i.nodes[uid] = state
}

// refuse notes that the API server refused the update. Only the first refusal is kept,
// because a message that changed with each try would rewrite the condition each time.
func (i *initializations) refuse(uid types.UID, refusal *core.Problem, retryAt time.Time) {
	i.update(uid, func(state *initialization) {
		if state.refusal == nil {
			state.refusal = refusal
		}
		state.retryAt = retryAt
	})
}

func (i *initializations) update(uid types.UID, change func(*initialization)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if state, ok := i.nodes[uid]; ok {
		change(&state)
		i.nodes[uid] = state
	}
}

func (i *initializations) pending(uid types.UID) *pendingInit {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.nodes[uid].pending
}

func (i *initializations) forget(uid types.UID) {
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.nodes, uid)
}
