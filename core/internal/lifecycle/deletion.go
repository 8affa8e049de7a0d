package lifecycle

import (
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// KeepAnnotation on a Node, with any value but "false", turns its deletion off.
const KeepAnnotation = "hyperccm.io/keep"

// Case is everything that bears on the deletion of one Node.
type Case struct {
	Settings core.NodeSettings
	// VM and Place name the VM and its scope in messages.
	VM, Place string

	// Owned says that the providerID is ours.
	Owned bool
	// Kept says that the Node has the KeepAnnotation.
	Kept bool
	// Readings are the live reads of the VM.
	Readings Readings
	// Listed says that the platform's list still has the VM.
	Listed bool
	// Heirs names the VMs that may have been restored in its place.
	Heirs []string
	// Recorded says that the VM was recorded in the scope that was read.
	Recorded bool
	// Age is the time since the Node was created.
	Age time.Duration
	// Neighbours is what can be seen of the scope's other Nodes.
	Neighbours Neighbours
	// SameNode says that the Node has the UID for which the reads were made.
	SameNode bool
	Ready    bool
}

// Neighbours counts the other Nodes of a scope.
type Neighbours struct {
	// Visible is how many have a VM that can be seen.
	Visible int
	// Ready is how many are Ready, and ReadyVisible how many are both.
	Ready, ReadyVisible int
}

// Verdict is the decision on a Case. The zero value keeps the Node.
type Verdict struct {
	Delete bool
	// Refusal is set when the VM seems gone and the Node is kept all the same.
	Refusal *core.Problem
}

// Decide allows a deletion only if all six conditions hold.
func Decide(c Case) Verdict {
	if !c.Owned || !c.SameNode || c.Ready || c.Listed || !c.Readings.Confirm(Gone, c.Settings.ConfirmAfter) {
		return Verdict{}
	}
	const byHand = "If it is really gone, delete the Node by hand."
	refuse := func(why, format string, args ...any) Verdict {
		problem := reason.New(why, format, args...)
		problem.Message = "VM " + c.VM + " is not in " + c.Place + ", but the Node is kept: " + problem.Message
		return Verdict{Refusal: problem}
	}
	switch {
	case !c.Settings.Delete:
		return refuse(reason.DeletionDisabled, "nodes.delete is false. %s", byHand)
	case c.Kept:
		return refuse(reason.DeletionDisabled, "it has the annotation %s. Remove that to let it go.", KeepAnnotation)
	case len(c.Heirs) > 0:
		return refuse(reason.PossibleRestore, "it may have been restored as %s. %s", reason.List(c.Heirs, " or "), byHand)
	case !c.Recorded && c.Age <= c.Settings.DeletionGrace:
		return refuse(reason.NeverSeen, "its VM has never been seen, and it is younger than nodes.deletionGrace (%s). "+
			"The VM may yet appear.", c.Settings.DeletionGrace)
	case !c.Recorded && c.Neighbours.Visible == 0:
		return refuse(reason.NeverSeen, "neither its VM nor that of any other Node has been seen there. "+
			"Check that the cloud-config names the right place. %s", byHand)
	case 2*c.Neighbours.ReadyVisible < c.Neighbours.Ready:
		return refuse(reason.ViewContradicted, "the VMs of most Ready Nodes are missing there too. "+
			"Check that the cloud-config names the right place, and that its credentials see every VM. %s", byHand)
	}
	return Verdict{Delete: true}
}
