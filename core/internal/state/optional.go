package state

import (
	"context"
	"sync"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// optionalWait bounds how long the first Nodes wait for a list that only one feature needs.
const optionalWait = 5 * time.Second

// runOptional runs an informer whose permission may be missing. It gives
// the first objects a moment to be handled, but never holds up Nodes for long.
func runOptional(
	ctx context.Context, informer cache.SharedInformer, handled cache.DoneChecker, permission *kube.Permission,
) {
	forbidden := make(chan struct{})
	giveUp := sync.OnceFunc(func() { close(forbidden) })
	onError := func(ctx context.Context, r *cache.Reflector, err error) {
		if permission.Denied(err) {
			giveUp()
		} else {
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	}
	// This fails only on an informer that has been started.
	utilruntime.Must(informer.SetWatchErrorHandlerWithContext(onError))
	go informer.RunWithContext(ctx)
	select {
	case <-handled.Done():
	case <-forbidden:
	case <-time.After(optionalWait):
	case <-ctx.Done():
	}
}
