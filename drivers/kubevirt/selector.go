package kubevirt

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// selectorMatch says whether our selector fits any VM.
type selectorMatch = int32

const (
	matchUnknown selectorMatch = iota
	matchesAVM
	matchesNoVM
)

func (b *balancer) selector() map[string]string {
	return map[string]string{virt.RoleLabel: "worker", virt.ClusterNameLabel: b.cluster.Name}
}

func (b *balancer) CheckClusterName(name string, vms []core.VM) core.Right {
	if b.Selectorless {
		return core.Right{Name: "not needed, as loadBalancer.selectorless is set"}
	}
	return virt.CheckClusterName(name, virt.ClusterNameLabel, vms)
}

// VMsChanged returns true only when the selector has begun or ceased to match any VM.
// The core itself wakes the Services whose EndpointSlices name a VM that has changed.
func (b *balancer) VMsChanged(context.Context) (bool, error) {
	now := b.measureMatch()
	return now != matchUnknown && b.lastMatch.Swap(now) != now, nil
}

func (b *balancer) measureMatch() selectorMatch {
	vms, current := b.cluster.VMs()
	switch {
	case !current:
		return matchUnknown
	case slices.ContainsFunc(vms, func(vm *core.VM) bool {
		return vm.Tags[virt.ClusterNameLabel] == b.cluster.Name && vm.Tags[virt.RoleLabel] == "worker"
	}):
		return matchesAVM
	}
	return matchesNoVM
}

func (b *balancer) currentMatch() selectorMatch {
	if last := b.lastMatch.Load(); last != matchUnknown {
		return last
	}
	return b.measureMatch()
}

// wantsSelector is false where EndpointSlices name the VMs instead, whether we write them or another controller does.
func (b *balancer) wantsSelector(tenant *v1.Service) bool {
	isLocal := tenant.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	usesOurSlices := b.EnableEPSController && isLocal
	return !b.Selectorless && !usesOurSlices
}

// shapeSelector replaces what an infra Service has only with a selector that is known to work. It never removes
// one, because Kubernetes would leave the old endpoints behind; ensureSlices does that in two steps.
func (b *balancer) shapeSelector(infra, tenant *v1.Service, isNew bool) {
	if b.wantsSelector(tenant) && (isNew || b.currentMatch() == matchesAVM) {
		infra.Spec.Selector = b.selector()
	}
}

// checkSelector returns a warning if the selector matches no VM or should be gone, and otherwise "".
func (b *balancer) checkSelector(infra, tenant *v1.Service) string {
	if !b.wantsSelector(tenant) {
		if infra.Spec.Selector == nil || b.EnableEPSController {
			return ""
		}
		return "The infra Service keeps its selector, although loadBalancer.selectorless is set, " +
			"because Kubernetes would leave its old endpoints behind. " +
			"Remove the selector there, with the Endpoints and EndpointSlices that Kubernetes made."
	}
	if b.currentMatch() != matchesNoVM {
		return ""
	}
	consequence := "so the infra Service keeps the selector that it has"
	if maps.Equal(infra.Spec.Selector, b.selector()) {
		consequence = "so no traffic arrives"
	}
	return fmt.Sprintf("No VM has the labels %s=%s and %s=worker, %s. Check --cluster-name, and the VMs' templates.",
		virt.ClusterNameLabel, b.cluster.Name, virt.RoleLabel, consequence)
}
