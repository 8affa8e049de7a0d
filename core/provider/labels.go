package provider

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// offeredLabels are the labels that a VM has for its Node.
type offeredLabels struct {
	instanceType, zone, region string
	others                     map[string]string
}

// validLabels leaves out what is no valid label, as the API server would refuse
// the whole update for it, and says so.
func validLabels(vm *core.VM) (offeredLabels, []core.Problem) {
	var skipped []core.Problem
	check := func(key, value string) (string, bool) {
		if len(content.IsLabelKey(key)) == 0 && len(content.IsLabelValue(value)) == 0 {
			return value, true
		}
		skipped = append(skipped, *reason.New(reason.InvalidLabel,
			"The label %.100q=%.100q is left out. Rename it on the platform: a label holds at most 63 letters, digits, dots, dashes and underscores.",
			key, value))
		return "", false
	}
	offered := offeredLabels{others: map[string]string{}}
	offered.instanceType, _ = check(v1.LabelInstanceTypeStable, vm.InstanceType)
	offered.zone, _ = check(v1.LabelTopologyZone, vm.Zone)
	offered.region, _ = check(v1.LabelTopologyRegion, vm.Region)
	for _, key := range slices.Sorted(maps.Keys(vm.Labels)) {
		if value, ok := check(key, vm.Labels[key]); ok {
			offered.others[key] = value
		}
	}
	return offered, skipped
}

// changes returns the labels to write to an initialised Node. A standard label
// that the Node lacks is filled in; one that it has is moved only on request,
// because volumes and Pods are pinned by it.
func (o offeredLabels) changes(node *v1.Node, followMigration bool) map[string]string {
	wanted := maps.Clone(o.others)
	// The framework copies the beta label over the GA one, so both go together.
	standard := func(ga, beta, value string, move bool) {
		current, has := node.Labels[ga]
		if value != "" && (!has || move && current != value) {
			wanted[ga], wanted[beta] = value, value
		}
	}
	standard(v1.LabelInstanceTypeStable, v1.LabelInstanceType, o.instanceType, false)
	standard(v1.LabelTopologyZone, v1.LabelFailureDomainBetaZone, o.zone, followMigration)
	standard(v1.LabelTopologyRegion, v1.LabelFailureDomainBetaRegion, o.region, followMigration)
	return missingFrom(node.Labels, wanted)
}

// missingFrom removes from wanted what present already has.
func missingFrom(present, wanted map[string]string) map[string]string {
	maps.DeleteFunc(wanted, func(key, value string) bool {
		current, has := present[key]
		return has && current == value
	})
	return wanted
}
