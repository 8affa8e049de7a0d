package proxmox

import (
	"context"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights makes the call for real.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	r := d.regions[vm.Ref.Scope]
	audit := core.Right{Name: "Sys.Audit", Loses: "HA groups, and the check for quorum"}
	_, audit.Err = readHAGroups(ctx, r.api)
	if r.zoneIsHAGroup {
		audit.Loses = ""
	}
	return []core.Right{audit}
}
