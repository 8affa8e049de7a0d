package proof

import (
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// ShutdownCase is everything that bears on the taints of a Node whose VM two probes have shown stopped.
type ShutdownCase struct {
	// VM names the VM in messages.
	VM string
	// Reporting says that the Node's kubelet is not known to be silent.
	Reporting bool
	// RunningClones names the VMs with the same UUID on which the Node may be running.
	RunningClones []string
	// ReadingUUIDs says that the UUIDs of other running VMs have yet to be read.
	ReadingUUIDs bool
}

// RefuseShutdown says why the Node is not called shut down, or returns nil. It is as wary as
// RefuseDeletion, because the out-of-service taint hands the Node's volumes to another.
func RefuseShutdown(c ShutdownCase) *core.Problem {
	switch {
	case len(c.RunningClones) > 0:
		return reason.New(reason.PossibleRestore,
			"VM %q is stopped, but the Node may be running on %s, which has the same UUID, "+
				"so it is not called shut down. Delete the VM that is not in use, or give it its own UUID.",
			c.VM, reason.List(c.RunningClones, " or "))
	case c.Reporting:
		return reason.New(reason.VMStopped,
			"VM %q is stopped, but the Node's kubelet still reports, so it is not called shut down. "+
				"If that goes on, the Node runs on another VM: "+
				"check that the cloud-config names the place where it is now.", c.VM)
	case c.ReadingUUIDs:
		return reason.New(reason.ReadingPlatform,
			"VM %q is stopped, but the UUIDs of other VMs are still being read, "+
				"and the Node may be running on one of them.", c.VM)
	}
	return nil
}
