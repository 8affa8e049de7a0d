package service

import (
	"cmp"
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// mostSyncs bounds how many syncs of a Service a dry run follows. Some changes take two: one
// that writes to the Service, and one that then writes to the platform.
const mostSyncs = 3

// Report is what a start would do for one Service.
type Report struct {
	Service *v1.Service
	Backend string
	// Leaving says that the Service would give up its load balancer.
	Leaving bool
	// MovesTo names the backend that would then serve it, if any.
	MovesTo string
	Outcome core.Outcome
	// Changes are those to the platform, and last those to the Service.
	Changes []core.Change

	// after is the Service as it would then be.
	after *v1.Service
}

// Problems returns the Events that the Service would get about what is wrong.
func (r Report) Problems() []kube.Event { return problemsOf(r.Outcome) }

// Addresses returns those that the Service has now.
func (r Report) Addresses() (addresses []string) {
	for _, ingress := range r.Service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	return addresses
}

// Renumbers reports whether a Service that still wants a load balancer would lose an address that it has now.
func (r Report) Renumbers() bool {
	isKept := r.Outcome.Err != nil && !r.Outcome.Withheld
	return !isKept && (!r.Leaving || r.MovesTo != "") && !sets.New(r.Outcome.Addresses...).HasAll(r.Addresses()...)
}

// DryRun returns what Run would do for each of the backend's Services, oldest first, and to what they
// share. It is called in place of Run, once the informers have synced and the platform has been read.
func (c *Controller) DryRun(ctx context.Context) (reports []*Report, shared []core.Change) {
	c.Cluster.Owner.UID = awaitClusterUID(ctx, c.Cluster.Client)
	// To start the adapter of a SharedBalancer would start its rounds, which write.
	if c.SharedBalancer == nil {
		c.Balancer.Start(ctx, c.Cluster)
	}
	for _, service := range c.oldestFirst() {
		if report := c.classify(ctx, service); report != nil {
			reports = append(reports, report)
		}
	}
	served := slices.DeleteFunc(slices.Clone(reports), func(r *Report) bool { return r.Outcome.Err != nil })
	for sync, settled := 0, len(served) == 0; sync < mostSyncs && !settled; sync++ {
		shared, settled = c.previewSync(ctx, served)
	}
	for _, report := range reports {
		if report.Leaving && report.Outcome.Err == nil {
			report.after = c.released(report.after)
		}
		if fields := core.ChangedFields(report.Service, report.after); len(fields) > 0 {
			change := core.Change{Object: objectOf(report.Service), Verb: core.Update, Fields: fields}
			report.Changes = append(report.Changes, change)
		}
	}
	return reports, shared
}

// classify follows reconcile up to the first call that would change the platform.
// It returns nil for a Service that is not this controller's.
func (c *Controller) classify(ctx context.Context, service *v1.Service) *Report {
	report := &Report{Service: service, Backend: c.Backend, after: service}
	if c.isUnproven(service) {
		if found, _ := c.hasObject(ctx, service); found {
			report.after = proven(service)
		}
	}
	switch c.pathOf(report.after) {
	case servePath:
		if report.Outcome.Err = c.checkChoice(report.after); report.Outcome.Err == nil {
			report.after = c.claimed(report.after)
		}
	case releasePath:
		report.Leaving = true
		if c.isBalanced(service) {
			report.MovesTo = c.chosen(report.after).Backend
		}
	default:
		return nil
	}
	if c.previewer == nil && report.Outcome.Err == nil {
		report.Outcome.Err = errors.New("its driver cannot make a dry run")
	}
	return report
}

// previewSync takes the reports through one sync, and says whether another would change nothing.
// The platform stays as it was, so the changes of the last sync include those of the ones before.
func (c *Controller) previewSync(ctx context.Context, reports []*Report) (shared []core.Change, settled bool) {
	var demand core.Demand
	demand.Members, _ = c.Cluster.Members()
	for _, report := range reports {
		if report.Leaving {
			demand.Leaving = append(demand.Leaving, report.after)
		} else {
			demand.Services = append(demand.Services, report.after)
		}
	}
	preview := c.preview(ctx, demand)
	changes := map[types.UID][]core.Change{}
	for _, planned := range preview.Changes {
		changes[planned.Service] = append(changes[planned.Service], planned)
	}
	settled = true
	for _, report := range reports {
		report.Outcome, report.Changes = preview.Outcomes[report.Service.UID], changes[report.Service.UID]
		if !report.Leaving && report.Outcome.Err == nil {
			next := c.balanced(report.after, report.Outcome.Balance)
			settled = settled && equality.Semantic.DeepEqual(next.ObjectMeta, report.after.ObjectMeta)
			report.after = next
		} else if report.Outcome.Withheld {
			report.after = c.withheld(report.after)
		}
	}
	return changes[""], settled
}
