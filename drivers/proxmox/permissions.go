package proxmox

import (
	"context"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights finds out whether the credentials hold Sys.Audit, by reading the HA groups.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	r := d.regions[vm.Ref.Scope]
	audit := core.Right{Name: "Sys.Audit", Loses: "HA groups, and the check for quorum"}
	_, audit.Err = readHAGroups(ctx, r.api)
	if r.zoneIsHAGroup {
		audit.Loses = ""
	}
	return []core.Right{audit}
}
