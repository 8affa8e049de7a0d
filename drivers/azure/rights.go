package azure

import (
	"context"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights lists the NICs and public IPs of the VM's group, whose failure a
// list of VMs survives.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	nics, publicIPs := core.Right{Name: "read NICs", Loses: "addresses"}, core.Right{Name: "read public IPs", Loses: "ExternalIPs"}
	arm, group, err := d.reach(ctx, vm.Ref.Scope)
	if err != nil {
		return []core.Right{{Name: nics.Name, Err: err}}
	}
	if _, err := groupNetwork(arm).nics.list(ctx, group); err != nil {
		nics.Err = explain(err)
	}
	if _, err := groupNetwork(arm).publicIPs.list(ctx, group); err != nil {
		publicIPs.Err = explain(err)
	}
	return []core.Right{nics, publicIPs}
}
