package inventory

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
)

// Cover makes the inventory list a scope from now on.
func (inv *Inventory) Cover(scope core.Scope) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if _, covered := inv.Index.Status(scope); covered {
		return
	}
	inv.Index.SetStatus(scope, Status{Err: ErrNotRead})
	inv.listers[scope] = newLister(inv.pollEvery, inv.driver.Traits().CallPause, func(ctx context.Context, start time.Time) (*Index, error) {
		return inv.list(ctx, scope, start)
	})
	inv.unstarted = append(inv.unstarted, scope)
	select {
	case inv.added <- struct{}{}:
	default:
	}
}

// Release stops listing the scopes that are neither configured nor needed.
func (inv *Inventory) Release(needed func(core.Scope) bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	for scope, l := range inv.listers {
		if l.stop != nil && !slices.Contains(inv.driver.Scopes(), scope) && !needed(scope) {
			l.stop()
		}
	}
}

// runListers runs a lister for each scope, for as long as that is covered.
func (inv *Inventory) runListers(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-inv.added:
		}
		inv.mu.Lock()
		for _, scope := range inv.unstarted {
			l := inv.listers[scope]
			scopeCtx, stop := context.WithCancel(ctx)
			l.stop = stop
			group.Go(func() {
				defer stop()
				if l.run(scopeCtx); ctx.Err() == nil {
					inv.drop(scope)
				}
			})
		}
		inv.unstarted = nil
		inv.mu.Unlock()
	}
}

func (inv *Inventory) drop(scope core.Scope) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	delete(inv.listers, scope)
	inv.Index.Drop(scope)
	metrics.InventoryAge.DeleteLabelValues(inv.name, string(scope))
	inv.listener.View()
}
