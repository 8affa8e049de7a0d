package provider

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
)

// sweepPause bounds the work that a burst of VM changes makes for Nodes with no VM.
const sweepPause = 20 * time.Millisecond

// agenda is the follower's queue of Node names.
type agenda struct {
	workqueue.TypedRateLimitingInterface[string]
	woken chan struct{}

	mu sync.Mutex
	// unsettled Nodes have no VM in sight, so any change may concern them.
	unsettled sets.Set[string]
}

func newAgenda() *agenda {
	return &agenda{
		TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, time.Minute),
			workqueue.TypedRateLimitingQueueConfig[string]{Name: "hyperccm_follower"}),
		woken:     make(chan struct{}, 1),
		unsettled: sets.New[string](),
	}
}

// wake queues every unsettled Node soon. It does not block.
func (a *agenda) wake() {
	select {
	case a.woken <- struct{}{}:
	default:
	}
}

func (a *agenda) setUnsettled(name string, unsettled bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if unsettled {
		a.unsettled.Insert(name)
	} else {
		a.unsettled.Delete(name)
	}
}

// sweep serves wake until ctx ends, and then closes the queue.
func (a *agenda) sweep(ctx context.Context) {
	defer a.ShutDown()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.woken:
		}
		a.mu.Lock()
		names := a.unsettled.UnsortedList()
		a.mu.Unlock()
		for _, name := range names {
			a.Add(name)
		}
		time.Sleep(sweepPause)
	}
}
