package azure

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

var _ core.Previewer = (*balancer)(nil)

// Preview runs a round on a balancer of its own, which remembers nothing and disturbs no other.
func (b *balancer) Preview(ctx context.Context, demand core.Demand) core.Preview {
	ctx, journal := dryrun.Begin(ctx)
	fresh := newBalancer(b.connection, b.config, b.machinesAtOnce)
	preview := core.Preview{Outcomes: fresh.Balance(ctx, demand)}
	services := slices.Concat(demand.Services, demand.Leaving)
	for _, planned := range journal.Changes() {
		preview.Changes = append(preview.Changes, splitByService(planned, services)...)
	}
	return preview
}

// splitByService gives each Service the resources and the children that are named after it. The rest is shared.
func splitByService(whole core.Change, services []*v1.Service) (parts []core.Change) {
	ownerOf := func(name string) types.UID {
		for _, service := range services {
			if strings.Contains(strings.ToLower(name), cloudprovider.DefaultLoadBalancerName(service)) {
				return service.UID
			}
		}
		return ""
	}
	whole.Service = ownerOf(whole.Object)
	if whole.Service != "" || len(whole.Fields) == 0 {
		return []core.Change{whole}
	}
	for _, field := range whole.Fields {
		owner := ownerOf(field.Path)
		i := slices.IndexFunc(parts, func(part core.Change) bool { return part.Service == owner })
		if i < 0 {
			i, parts = len(parts), append(parts, core.Change{Service: owner, Object: whole.Object, Verb: whole.Verb})
		}
		parts[i].Fields = append(parts[i].Fields, field)
	}
	return parts
}

func describeChange[P any](present, wanted plan.Resource[P], remove bool) core.Change {
	planned := core.Change{Object: describeID(present.ID), Verb: core.Update}
	switch {
	case remove:
		// The fields of a deletion show splitByService whose children go with the resource.
		planned.Verb, wanted = core.Delete, plan.Resource[P]{ID: present.ID, Name: present.Name, ETag: present.ETag}
	case !present.Exists():
		planned.Verb = core.Create
	}
	planned.Fields = core.ChangedFields(present, wanted)
	return planned
}

// describeID returns a resource's kind, group and name.
func describeID(id string) string {
	kind, name, _ := strings.Cut(belowProvider(id), "/")
	return kind + " " + plan.GroupOf(id) + "/" + name
}
