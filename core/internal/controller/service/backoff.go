package service

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
)

// backoff paces the retries of Services whose last sync failed. It is safe for concurrent use.
type backoff struct {
	mu       sync.Mutex
	failures workqueue.TypedRateLimiter[types.NamespacedName]
	// postponed holds the failing Services that have changed since their last sync began.
	postponed sets.Set[types.NamespacedName]
}

func newBackoff() *backoff {
	return &backoff{
		failures:  workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](firstRetry, longestRetry),
		postponed: sets.New[types.NamespacedName](),
	}
}

// postpone reports whether a change to this Service must wait for its next retry.
func (b *backoff) postpone(key types.NamespacedName) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failures.NumRequeues(key) == 0 {
		return false
	}
	b.postponed.Insert(key)
	return true
}

// begin notes that a sync starts, which will see every change so far.
func (b *backoff) begin(key types.NamespacedName) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.postponed.Delete(key)
}

// failed returns how long to wait for the next retry.
func (b *backoff) failed(key types.NamespacedName) time.Duration { return b.failures.When(key) }

// succeeded ends the back-off. It reports whether a change was postponed while the sync ran.
// No retry follows a success, so the caller must queue that change again.
func (b *backoff) succeeded(key types.NamespacedName) (changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures.Forget(key)
	changed = b.postponed.Has(key)
	b.postponed.Delete(key)
	return changed
}
