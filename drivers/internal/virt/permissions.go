package virt

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights makes each call for real. The API server checks permissions before it looks
// for the object, so any answer but a refusal shows that we have the right.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	tryWatch := func(open func(context.Context, metav1.ListOptions) (watch.Interface, error)) error {
		stream, err := open(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + vm.Name})
		if err != nil {
			return explainRead(err)
		}
		stream.Stop()
		return nil
	}
	permissions := []core.Right{
		{Name: "watch " + vmResource, Err: tryWatch(d.vms.watch)},
		{Name: "watch " + vmiResource, Err: tryWatch(d.vmis.watch)},
	}
	// Harvester's role is not meant to have this right, so its lack is nothing to warn of.
	if !d.variant.ZoneOnVMI {
		hosts := core.Right{Name: "read hosts", Loses: "taints after a VMI has failed"}
		if d.zones {
			hosts.Loses = "zones, regions, and " + hosts.Loses
		}
		_, hosts.Err = d.hosts.get(ctx, "any")
		permissions = append(permissions, hosts)
	}
	return permissions
}
