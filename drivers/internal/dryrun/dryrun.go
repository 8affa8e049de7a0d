// Package dryrun lets a balancer run its usual code without writing. The code that sends a
// write looks for a Journal in its context, and if there is one, notes the write there instead.
package dryrun

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hyperccm/hyperccm/core"
)

// Journal holds the writes that were not sent. It is safe for concurrent use.
type Journal struct {
	mu      sync.Mutex
	changes []core.Change
}

type journalKey struct{}

// Begin returns a context in which nothing is written, and its journal.
func Begin(ctx context.Context) (context.Context, *Journal) {
	journal := &Journal{}
	return context.WithValue(ctx, journalKey{}, journal), journal
}

// Active reports whether this is a dry run.
func Active(ctx context.Context) bool { return ctx.Value(journalKey{}) != nil }

// Note adds a change to the journal of a dry run, and reports whether this is one.
func Note(ctx context.Context, change core.Change) bool {
	journal, dry := ctx.Value(journalKey{}).(*Journal)
	if dry {
		journal.mu.Lock()
		defer journal.mu.Unlock()
		journal.changes = append(journal.changes, change)
	}
	return dry
}

// Changes returns what has been noted, in order.
func (j *Journal) Changes() []core.Change {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.changes)
}

// Preview makes a dry run of a Balancer, for one Service after another.
func Preview(ctx context.Context, balancer core.Balancer, demand core.Demand) core.Preview {
	preview := core.Preview{Outcomes: map[types.UID]core.Outcome{}}
	for i, service := range slices.Concat(demand.Services, demand.Leaving) {
		ctx, journal := Begin(ctx)
		var outcome core.Outcome
		if i < len(demand.Services) {
			outcome.Balance, outcome.Err = balancer.Ensure(ctx, service)
			if narrower, narrows := balancer.(core.Narrower); narrows && outcome.Err != nil {
				outcome.Withheld, _ = narrower.Narrow(ctx, service) // The first error is the one to show.
			}
		} else {
			outcome.Err = balancer.Remove(ctx, service)
		}
		preview.Outcomes[service.UID] = outcome
		for _, change := range journal.Changes() {
			change.Service = service.UID
			preview.Changes = append(preview.Changes, change)
		}
	}
	return preview
}
