package harvester

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

// checkUnheld fails while a VM still has the address of one of a Service's objects. If the object were deleted
// then, Harvester would give that address to another Service. The Service is woken when the VM lets go.
func (b *balancer) checkUnheld(ctx context.Context, service *v1.Service, own []*objects.Object) error {
	// kube-vip lets go only once a deleted Service is gone. That waits for our finalizer, so we cannot wait for it.
	isGoing := service.DeletionTimestamp != nil && service.Spec.Type == v1.ServiceTypeLoadBalancer
	if isGoing || dryrun.Active(ctx) {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, object := range own {
		ip, err := netip.ParseAddr(addressOf(object))
		if err != nil || ip.IsUnspecified() {
			continue
		}
		if why := b.whoHolds(ip); why != "" {
			b.awaited[b.ObjectName(b.cluster.Name, service)] = ip
			return fmt.Errorf("the address %s is not freed yet, as %s", ip, why)
		}
	}
	return nil
}

// whoHolds says why an address may still be announced, or returns "".
func (b *balancer) whoHolds(ip netip.Addr) string {
	vms, current := b.cluster.VMs()
	holds := func(vm *core.VM) bool { return vm.State != core.Stopped && vm.HasAddress(ip) }
	if at := slices.IndexFunc(vms, holds); at >= 0 {
		return fmt.Sprintf("the VM %s still has it; restart kube-vip there if that goes on", vms[at].Name)
	} else if !current {
		return "the VMs have not been read, and one of them may still have it"
	}
	return ""
}

// wakeFreed wakes each Service that was waiting for an address which no VM holds any more.
func (b *balancer) wakeFreed() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, ip := range b.awaited {
		if b.whoHolds(ip) == "" {
			delete(b.awaited, name)
			b.cluster.Changed(name)
		}
	}
}
