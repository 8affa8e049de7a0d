package azure

import (
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

// writesAtOnce bounds the writes to resources that are not shared.
const writesAtOnce = 8

// readPublicIPs lists each group in which a Service has public IPs, or wants them.
func (r *round) readPublicIPs(ctx context.Context) {
	failures := map[string]error{}
	list := func(group string) error {
		if _, listed := failures[group]; !listed {
			found, err := listOf[address](ctx, r.rest, r.CollectionID(group, "publicIPAddresses"))
			r.PublicIPs, failures[group] = append(r.PublicIPs, found...), err
		}
		return failures[group]
	}
	for _, s := range r.all {
		r.NoteGroups(s)
		r.hold(s, r.CheckGroup(s))
		for _, group := range sets.List(s.Groups) {
			r.hold(s, list(group))
		}
		// A group that only the annotation names, and that we may not read, holds nothing of ours.
		// So a denial there stops only a Service that wants an address in it.
		if r.AllowsGroup(s.Group) {
			if err := list(strings.ToLower(s.Group)); !s.Leaving && s.Side == plan.Public || !isDenied(err) {
				r.hold(s, err)
			}
		}
		for _, id := range r.Unlisted(s) {
			if ip, err := read[plan.PublicIP](ctx, r.rest, id); err != nil {
				r.hold(s, err)
			} else if ip.Exists() {
				r.PublicIPs = append(r.PublicIPs, ip.Resource)
			}
		}
	}
}

// claimPublicIPs makes or tags each address before a frontend uses it, so that it is
// neither lost sight of nor deleted under a Service.
func (r *round) claimPublicIPs(ctx context.Context) {
	users, services := map[string][]*plan.Service{}, r.services
	for _, s := range services {
		for _, id := range s.PublicIPs() {
			users[id] = append(users[id], s)
		}
	}
	r.changePublicIPs(ctx, users, func(present address, s *plan.Service) (address, bool, error) {
		wanted, err := r.Claim(present, s, services)
		return wanted, false, err
	})
}

// freeDNSLabels takes each Service's label off its earlier public IPs, as ARM gives a label to only one.
func (r *round) freeDNSLabels(ctx context.Context) {
	holders := map[string][]*plan.Service{}
	for _, s := range r.services {
		ids, err := r.FormerLabelHolders(s)
		r.hold(s, err)
		for _, id := range ids {
			holders[id] = append(holders[id], s)
		}
	}
	r.changePublicIPs(ctx, holders, func(present address, _ *plan.Service) (address, bool, error) {
		return plan.WithoutDNSLabel(present), false, nil
	})
}

func (r *round) releasePublicIPs(ctx context.Context) {
	holders := map[string][]*plan.Service{}
	for _, ip := range r.PublicIPs {
		for _, s := range r.services {
			if r.Holds(ip, s) {
				holders[ip.ID] = append(holders[ip.ID], s)
			}
		}
	}
	r.changePublicIPs(ctx, holders, func(present address, s *plan.Service) (address, bool, error) {
		wanted, unwanted := r.Release(present, s)
		return wanted, unwanted, nil
	})
}

// changePublicIPs changes several addresses at once, each for one Service after another.
func (r *round) changePublicIPs(
	ctx context.Context, services map[string][]*plan.Service,
	change func(address, *plan.Service) (address, bool, error),
) {
	var mu sync.Mutex
	listed, ids := slices.Clone(r.PublicIPs), sets.KeySet(services).UnsortedList()
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), writesAtOnce, len(ids), func(i int) {
		isIt := func(ip address) bool { return strings.EqualFold(ip.ID, ids[i]) }
		ip := address{ID: ids[i]}
		if at := slices.IndexFunc(listed, isIt); at >= 0 {
			ip = listed[at]
		}
		for _, s := range services[ids[i]] {
			// The listed address shows whether there is anything to do, which mostly saves a read.
			wanted, remove, err := change(ip, s)
			// A Failed address must be written again, or ARM refuses every change to its load balancer.
			isUnready := ip.Properties.Address == "" || ip.Properties.State == plan.Failed
			if err == nil && (remove || isUnready || !sameJSON(ip, wanted)) {
				var d *document[plan.PublicIP]
				d, err = read[plan.PublicIP](ctx, r.rest, ids[i])
				if err == nil {
					err = d.update(ctx, func(present address) (address, bool, error) { return change(present, s) })
				}
				if err == nil {
					ip = d.Resource
				}
			}
			mu.Lock()
			r.hold(s, err)
			mu.Unlock()
		}
		mu.Lock()
		defer mu.Unlock()
		r.PublicIPs = slices.DeleteFunc(r.PublicIPs, isIt)
		if ip.Exists() {
			r.PublicIPs = append(r.PublicIPs, ip)
		}
	})
}
