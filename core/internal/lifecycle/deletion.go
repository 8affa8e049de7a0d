package lifecycle

import (
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// KeepAnnotation on a Node, with any value but "false", turns its deletion off.
const KeepAnnotation = "hyperccm.io/keep"

// Case is everything that bears on the deletion of a Node whose VM two probes have shown gone.
type Case struct {
	Settings core.NodeSettings
	// VM and Place name the VM and its scope in messages.
	VM, Place string

	// Reporting says that the Node's kubelet is alive.
	Reporting bool
	// Kept says that the Node has the KeepAnnotation.
	Kept bool
	// RestoreCandidates names the VMs that may have been restored in its place.
	RestoreCandidates []string
	// ReadingUUIDs says that the UUIDs of other VMs have yet to be read.
	ReadingUUIDs bool
	// Recorded says that the VM was recorded in the scope that was read.
	Recorded bool
	// Age is the time since the Node was created.
	Age time.Duration
	// Neighbours is what can be seen of the scope's other Nodes.
	Neighbours Neighbours
}

// Neighbours counts the other Nodes of a scope.
type Neighbours struct {
	// Visible is how many have a VM that can be seen.
	Visible int
	// Ready is how many are Ready, and ReadyVisible how many are both.
	Ready, ReadyVisible int
}

// RefuseDeletion says why the Node is kept although its VM is gone. It returns nil if the Node may go.
func RefuseDeletion(c Case) *core.Problem {
	const byHand = "If it is really gone, delete the Node by hand."
	refuse := func(why, explanation string) *core.Problem {
		return reason.New(why, "VM %q is not in %s, but the Node is kept: %s", c.VM, c.Place, explanation)
	}
	switch {
	case c.Reporting:
		return refuse(reason.VMNotFound, "its kubelet still reports. Check that the cloud-config names the place where the VM is now.")
	case !c.Settings.Delete:
		return refuse(reason.DeletionDisabled, "nodes.delete is false. "+byHand)
	case c.Kept:
		return refuse(reason.DeletionDisabled, "it has the annotation "+KeepAnnotation+". Remove that to let it go.")
	case len(c.RestoreCandidates) > 0:
		return refuse(reason.PossibleRestore, "it may have been restored as "+reason.List(c.RestoreCandidates, " or ")+". "+byHand)
	case !c.Recorded && c.Age <= c.Settings.DeletionGrace:
		return refuse(reason.NeverSeen, "its VM has never been seen, and it is younger than nodes.deletionGrace ("+
			c.Settings.DeletionGrace.String()+"). The VM may yet appear.")
	case !c.Recorded && c.Neighbours.Visible == 0:
		return refuse(reason.NeverSeen, "neither its VM nor that of any other Node has been seen there. "+
			"Check that the cloud-config names the right place. "+byHand)
	case 2*c.Neighbours.ReadyVisible < c.Neighbours.Ready:
		return refuse(reason.ViewContradicted, "the VMs of most Ready Nodes are missing there too. "+
			"Check that the cloud-config names the right place, and that its credentials see every VM. "+byHand)
	case c.ReadingUUIDs:
		return refuse(reason.ReadingPlatform, "the UUIDs of other VMs are still being read, and one of them may be its restore.")
	}
	return nil
}
