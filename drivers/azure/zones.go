package azure

import (
	"context"
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

// locationOf falls back on the region of the VMs.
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

// readZones returns an empty list, and not nil, for a region that has none.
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
	body, err := r.fetch(ctx, r.url(id))
	if err == nil && (json.Unmarshal(body, &provider) != nil || provider.ResourceTypes == nil) {
		err = errNotARM
	}
	if err != nil {
		return nil, withResource(id, err)
	}
	zones := sets.New[string]()
	for _, kind := range provider.ResourceTypes {
		for _, mapping := range kind.ZoneMappings {
			if strings.EqualFold(kind.ResourceType, "virtualMachines") && regionName(mapping.Location) == regionName(location) {
				zones.Insert(mapping.Zones...)
			}
		}
	}
	return sets.List(zones), nil
}
