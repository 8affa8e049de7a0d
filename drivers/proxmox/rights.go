package proxmox

import (
	"context"
	"errors"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights makes each call for real. Rights are checked before anything else,
// so a guest with no agent will do.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	r := d.regions[vm.Ref.Scope]
	audit := core.Right{Name: "Sys.Audit", Loses: "HA groups, and the check for quorum"}
	if _, audit.Err = readHAGroups(ctx, r.api); r.zoneIsHAGroup {
		audit.Loses = ""
	}
	guests := core.Right{Name: "ask guest agents", Loses: "addresses of Nodes without --node-ip, and matching by guest hostname"}
	if _, err := d.GuestHostname(ctx, vm); errors.Is(err, core.ErrDenied) {
		guests.Err = err
	}
	return []core.Right{audit, guests}
}
