package state

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// coverScopes has the scope that a Node names listed from now on, on platforms that allow it. The lock is held.
func (s *Store) coverScopes(node *snapshot.Node) {
	for _, backend := range s.snapshot.NodeBackends {
		if !backend.Traits.OpenScopes {
			continue
		}
		scope := backend.NamedScope(node)
		if scope != "" && match.NewView(s.snapshot, time.Now()).Keeps(backend, scope, node) && backend.AddScope(scope) {
			s.inventories[backend.Name].addLister(scope)
		}
	}
}

func (inv *inventory) addLister(scope core.Scope) {
	var pollInterval time.Duration
	if !inv.backend.Watched {
		pollInterval = max(inv.backend.Nodes.PollInterval, listPause)
	}
	inv.listers[scope] = newLister(pollInterval, inv.backend.Traits.CallPause, func(ctx context.Context, began time.Time) { inv.list(ctx, scope, began) })
	select {
	case inv.listerAdded <- struct{}{}:
	default:
	}
}

// runListers runs a lister for each scope, for as long as that is covered.
func (inv *inventory) runListers(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-inv.listerAdded:
		}
		inv.store.write(func() {
			for scope, l := range inv.listers {
				if l.stop != nil {
					continue
				}
				scopeCtx, stop := context.WithCancel(ctx)
				l.stop = stop
				group.Go(func() {
					defer stop()
					l.run(scopeCtx)
					if ctx.Err() == nil {
						inv.dropScope(scope)
					}
				})
			}
		})
	}
}

// releaseScopes stops listing the scopes that neither the cloud-config nor any Node names.
func (inv *inventory) releaseScopes(context.Context) {
	if !inv.backend.Traits.OpenScopes {
		return
	}
	inv.store.Read(func(s *snapshot.Snapshot) {
		needed := sets.New[core.Scope]()
		for node := range s.Nodes.All() {
			needed.Insert(inv.backend.NamedScope(node))
			if node.Record != nil && node.Record.Backend == inv.backend.Name {
				needed.Insert(node.Record.Ref().Scope)
			}
		}
		for scope, l := range inv.listers {
			if l.stop != nil && !inv.backend.Configured(scope) && !needed.Has(scope) {
				l.stop()
			}
		}
	})
}

func (inv *inventory) dropScope(scope core.Scope) {
	inv.store.write(func() {
		delete(inv.listers, scope)
		inv.backend.DropScope(scope)
		metrics.InventoryAge.DeleteLabelValues(inv.backend.Name, string(scope))
		// A Node may have come to name the scope while its lister was stopping.
		for node := range inv.store.snapshot.Nodes.All() {
			inv.store.coverScopes(node)
		}
	})
	inv.store.notify(Change{Unsettled: true, AllMembers: true})
}
