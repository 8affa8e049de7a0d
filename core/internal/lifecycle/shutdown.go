package lifecycle

import (
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// ShutdownCase is everything that bears on the shutdown taint of one Node.
type ShutdownCase struct {
	// VM names the VM in messages.
	VM string
	// Owned says that the providerID is ours.
	Owned        bool
	Readings     Readings
	ConfirmAfter time.Duration
	// OtherUUID says that the Node's firmware names another machine.
	OtherUUID bool
	// Twins names the VMs with the same UUID on which the Node may be running.
	Twins []string
}

// IsShutDown is as wary as Decide, because machine-controller deletes the VM of
// a Node that has the shutdown taint.
func IsShutDown(c ShutdownCase) (bool, *core.Problem) {
	if !c.Owned || !c.Readings.Confirm(Stopped, c.ConfirmAfter) {
		return false, nil
	}
	if c.OtherUUID {
		return false, reason.New(reason.UUIDMismatch,
			"VM %s is stopped, but its UUID is not this Node's, so the Node is not called shut down. "+
				"Check that the cloud-config names the right place. If the VM was re-created, start it or delete the Node.", c.VM)
	}
	if len(c.Twins) > 0 {
		return false, reason.New(reason.PossibleRestore,
			"VM %s is stopped, but the Node may be running on %s, which has the same UUID, so it is not called shut down. "+
				"Delete the VM that is not in use, or give it its own UUID.", c.VM, reason.List(c.Twins, " or "))
	}
	return true, nil
}
