package azure

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

// locationOf returns the configured region, or else that of the VMs.
func locationOf(config plan.Config, members []core.Member) string {
	for _, member := range members {
		if config.Location == "" && member.VM != nil {
			return member.VM.Region
		}
	}
	return config.Location
}

func regionName(location string) string {
	return strings.ToLower(strings.ReplaceAll(location, " ", ""))
}

// readZones returns the availability zones of a region. The list is empty, and not nil, if it has none.
func readZones(ctx context.Context, r *rest, subscription, location string) ([]string, error) {
	var provider struct {
		ResourceTypes []struct {
			ResourceType string
			ZoneMappings []struct {
				Location string
				Zones    []string
			}
		}
	}
	id := "/subscriptions/" + subscription + "/providers/Microsoft.Compute"
	err := r.decode(ctx, r.url(id), &provider)
	if err == nil && provider.ResourceTypes == nil {
		err = errNotARM
	}
	if err != nil {
		return nil, withResource(id, err)
	}
	zones := sets.New[string]()
	for _, kind := range provider.ResourceTypes {
		isForVMs := strings.EqualFold(kind.ResourceType, "virtualMachines")
		for _, mapping := range kind.ZoneMappings {
			if isForVMs && regionName(mapping.Location) == regionName(location) {
				zones.Insert(mapping.Zones...)
			}
		}
	}
	return sets.List(zones), nil
}
