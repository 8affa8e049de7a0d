package node

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// requeuePause bounds the work that a burst of changes makes for the Nodes that are not settled.
const requeuePause = 20 * time.Millisecond

// queue holds the Nodes that are to be planned. It also remembers those whose plans are not settled,
// such as Nodes with no VM in sight, because a change to any VM may concern them.
type queue struct {
	kube.NodeQueue
	changed chan struct{}

	mu        sync.Mutex
	unsettled sets.Set[string]
}

func newQueue() *queue {
	return &queue{
		NodeQueue: kube.NewNodeQueue("hyperccm_nodes"),
		changed:   make(chan struct{}, 1),
		unsettled: sets.New[string](),
	}
}

func (q *queue) addChanged(change state.Change) {
	for _, name := range change.Nodes {
		q.Add(name)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, name := range change.Candidates {
		if q.unsettled.Has(name) {
			q.Add(name)
		}
	}
	if change.Unsettled {
		select {
		case q.changed <- struct{}{}:
		default:
		}
	}
}

func (q *queue) setSettled(name string, settled bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if settled {
		q.unsettled.Delete(name)
	} else {
		q.unsettled.Insert(name)
	}
}

// requeueUnsettled runs until ctx ends.
func (q *queue) requeueUnsettled(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.changed:
		}
		q.addUnsettled()
		time.Sleep(requeuePause)
	}
}

func (q *queue) addUnsettled() {
	q.mu.Lock()
	names := q.unsettled.UnsortedList()
	q.mu.Unlock()
	for _, name := range names {
		q.Add(name)
	}
}
