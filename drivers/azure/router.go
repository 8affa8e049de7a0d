package azure

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

// router keeps the routes to pod CIDRs in one route table.
type router struct {
	*connection
	config plan.Config
	table  string
	// former holds the names of Nodes, for as long as a route has such a name. Old releases of
	// cloud-provider-azure named a route after its Node alone, so nothing else shows that it is ours.
	former sets.Set[string]
}

// Route makes at most one write, unless another writer comes between.
func (r *router) Route(ctx context.Context, cluster []netip.Prefix, members []core.Member) map[string]error {
	config := r.config
	config.Location = locationOf(config, members)
	for _, member := range members {
		r.former.Insert(member.Name)
	}

	var failures map[string]error
	table, err := r.read(ctx)
	if err == nil {
		err = table.update(ctx, func(present routeTable) (wanted routeTable, _ bool, _ error) {
			wanted, failures = config.Routes(present, cluster, members, r.former)
			return wanted, false, nil
		})
	}
	if err == nil {
		names := sets.New[string]()
		for _, route := range table.Properties.Routes {
			names.Insert(route.Name)
		}
		r.former = r.former.Intersection(names)
		return failures
	}

	// The failure counts against each Node whose routes are not seen to be in the table.
	failures = map[string]error{"": err}
	for _, member := range members {
		if table == nil || !plan.Routed(table.Properties, member) {
			failures[member.Name] = err
		}
	}
	return failures
}

func (r *router) read(ctx context.Context) (*document[plan.RouteTable], error) {
	arm, err := r.client(ctx)
	if err != nil {
		return nil, explain(err)
	}
	return read[plan.RouteTable](ctx, arm, r.table)
}
