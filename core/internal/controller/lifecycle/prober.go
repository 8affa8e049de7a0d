package lifecycle

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	rules "github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// maxReads bounds the reads for one decision: a probe, a last look and a final probe, and
// room for each to be made once more. What is left then waits for the next pass.
const maxReads = 6

// Prober makes the live reads that a plan waits for, and owns their history. It writes nothing.
type Prober struct {
	store *state.Store

	mu    sync.Mutex
	nodes map[types.UID]*probed
}

type probed struct {
	// reading is held during reads, so that callers who ask about one Node share them.
	reading sync.Mutex
	// The lock of the Prober guards the rest. A reset bumps the generation, to discard a read from before.
	history    rules.History
	generation int
}

// NewProber returns a Prober with no history.
func NewProber(store *state.Store) *Prober {
	return &Prober{store: store, nodes: map[types.UID]*probed{}}
}

// History returns the probes of a Node's VM since it was last seen alive.
func (p *Prober) History(uid types.UID) rules.History {
	p.mu.Lock()
	defer p.mu.Unlock()
	if node := p.nodes[uid]; node != nil {
		return node.history
	}
	return rules.History{}
}

// Reset drops a Node's history, once its plan no longer needs any.
func (p *Prober) Reset(uid types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if node := p.nodes[uid]; node != nil {
		node.history, node.generation = rules.History{}, node.generation+1
	}
}

// Forget drops a Node that has been deleted.
func (p *Prober) Forget(uid types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.nodes, uid)
}

// Plan makes a probe if one is due, and returns the plan after that. It reports whether it read anything.
func (p *Prober) Plan(ctx context.Context, node *v1.Node) (_ nodeplan.Decision, read bool) {
	return p.plan(ctx, node, false)
}

// PlanWrite is Plan for a caller that is about to delete or taint the Node. It also
// makes the reads that are worth making only just before that write.
func (p *Prober) PlanWrite(ctx context.Context, node *v1.Node) (_ nodeplan.Decision, read bool) {
	return p.plan(ctx, node, true)
}

func (p *Prober) plan(ctx context.Context, node *v1.Node, beforeWrite bool) (decision nodeplan.Decision, read bool) {
	decision, _ = p.store.Plan(node, p.History(node.UID))
	if !decision.Reads.Probing {
		return decision, false
	}
	own := p.probed(node.UID)
	own.reading.Lock()
	defer own.reading.Unlock()

	for reads := 0; ; reads++ {
		began := time.Now()
		var known bool
		decision, known = p.store.Plan(node, p.History(node.UID))
		if !known {
			p.Forget(node.UID)
		}
		switch wanted := decision.Reads; {
		case reads == maxReads || ctx.Err() != nil:
			return decision, reads > 0
		case wanted.Probe && reads == 0, beforeWrite && wanted.FinalProbe:
			p.update(own, func(history rules.History) rules.History {
				return history.With(wanted.Target, p.store.Probe(ctx, wanted.Target, wanted.ProbeSince))
			})
		case beforeWrite && wanted.LastLook != nil:
			p.update(own, func(history rules.History) rules.History {
				p.store.AwaitLists(ctx, wanted.LastLook)
				history.LastLookBegan, history.LastLookEnded = began, time.Now()
				return history
			})
		default:
			return decision, reads > 0
		}
	}
}

func (p *Prober) probed(uid types.UID) *probed {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.nodes[uid] == nil {
		p.nodes[uid] = &probed{}
	}
	return p.nodes[uid]
}

// update replaces a history with what a read makes of it, unless it was reset meanwhile.
func (p *Prober) update(node *probed, read func(rules.History) rules.History) {
	p.mu.Lock()
	history, generation := node.history, node.generation
	p.mu.Unlock()

	history = read(history)

	p.mu.Lock()
	defer p.mu.Unlock()
	if node.generation == generation {
		node.history = history
	}
}
