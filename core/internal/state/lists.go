package state

import (
	"context"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	listTimeout = 2 * time.Minute
	// listPause is the least time between two lists of one scope, on any platform.
	listPause = time.Second
	// watchCheckInterval is the time between the lists against which a watch is checked.
	watchCheckInterval = 10 * time.Minute
)

// list reads a scope, and schedules its next list.
func (inv *inventory) list(ctx context.Context, scope core.Scope) Change {
	var dropped bool
	began := time.Now()
	inv.store.write(func() {
		dropped = inv.dropIfUnused(scope)
		if !dropped {
			inv.backend.BeginList(scope, began)
		}
	})
	if dropped {
		return Change{Unsettled: true, AllMembers: true}
	}

	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	vms, err := inv.backend.Driver.List(ctx, scope)
	inv.store.notify(inv.refreshHosts(scope))
	return inv.updateScope(scope, func() []*core.VM {
		s, now := inv.store.snapshot, time.Now()
		if lister, ok := inv.backend.Driver.(core.NonVMLister); ok && err == nil {
			inv.backend.SetNonVMs(scope, lister.NonVMs(scope))
		}
		changed := inv.backend.PutList(scope, vms, err, began, now)
		if !s.Nodes.AllReady() {
			inv.backend.SetNeighbours(scope, match.NewView(s, now).CountNeighbours(inv.backend, scope))
		}
		inv.scheduleList(scope, inv.nextList(scope))
		return changed
	})
}

// nextList returns the time until a scope is listed although nobody asks. The lock is held.
func (inv *inventory) nextList(scope core.Scope) time.Duration {
	if !inv.backend.Watched {
		return inv.backend.Nodes.PollInterval
	}
	switch differs, missed := inv.backend.Status(scope).WatchDiffers(); {
	case missed:
		inv.restartWatch()
	case differs && !inv.checkedTwice[scope]:
		// The watch may only be behind. On a busy platform it always is, so there is one second look and no third.
		inv.checkedTwice[scope] = true
		return snapshot.WatchLag
	}
	delete(inv.checkedTwice, scope)
	return watchCheckInterval
}

func (inv *inventory) scheduleList(scope core.Scope, after time.Duration) {
	inv.store.reads.repeat(inv.backend.List(scope, time.Time{}), time.Now().Add(after))
}

// coverScopes has the scope that a Node names listed from now on, on platforms that allow it. The lock is held.
func (s *Store) coverScopes(node *snapshot.Node) {
	for _, backend := range s.snapshot.NodeBackends {
		if !backend.Traits.OpenScopes {
			continue
		}
		scope := backend.NamedScope(node)
		if scope != "" && match.NewView(s.snapshot, time.Now()).Keeps(backend, scope, node) && backend.AddScope(scope) {
			s.inventories[backend.Name].scheduleList(scope, 0)
		}
	}
}

// dropIfUnused forgets a scope that neither the cloud-config nor any Node names. The lock is held.
func (inv *inventory) dropIfUnused(scope core.Scope) bool {
	backend := inv.backend
	if backend.Configured(scope) {
		return false
	}
	for node := range inv.store.snapshot.Nodes.All() {
		recorded := node.Record != nil && node.Record.Backend == backend.Name && node.Record.Ref().Scope == scope
		if backend.Covers(scope) && (recorded || backend.NamedScope(node) == scope) {
			return false
		}
	}
	backend.DropScope(scope)
	metrics.InventoryAge.DeleteLabelValues(backend.Name, string(scope))
	return true
}
