// Package proof decides what the drivers' facts prove: whether a VM is off, and whether its Node may be
// deleted or called shut down. Its functions go from facts to a decision with its reason, and doubt
// always keeps the Node as it is. docs/nodes.md states the rules.
package proof

import (
	"fmt"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// KeepAnnotation on a Node, with any value but "false", turns its deletion off.
const KeepAnnotation = "hyperccm.io/keep"

// RegisterLimit is how long an unregistered VM has to come back. Registering it again is work by hand.
const RegisterLimit = 5 * time.Minute

// Case is everything that bears on the deletion of a Node whose VM two probes have shown gone.
type Case struct {
	Settings core.NodeSettings
	// VM and Place name the VM and its scope in messages.
	VM, Place string

	// Reporting says that the Node's kubelet is not known to be silent.
	Reporting bool
	// Kept says that the Node has the KeepAnnotation.
	Kept bool
	// RestoreCandidates names the VMs that may have been restored in its place.
	RestoreCandidates []string
	// ReadingUUIDs says that the UUIDs of other VMs have yet to be read.
	ReadingUUIDs bool
	// Recorded says that the VM was recorded in the scope that was read, and SeenHere also on its server.
	Recorded, SeenHere bool
	// UnlistedHost names the host on which the VM last ran, if the platform's hosts lack it.
	UnlistedHost string
	// Unregistered says that the VM left the inventory without being destroyed, and Missing for how long it is gone.
	Unregistered bool
	Missing      time.Duration
	// Age is the time since the Node was created.
	Age time.Duration
	// Neighbours is what the new list before a deletion showed of the scope's other Nodes. It is nil until then.
	Neighbours *snapshot.Neighbours
}

// RefuseDeletion says why the Node is kept although its VM is gone. It returns nil if the Node may go.
func RefuseDeletion(c Case) *core.Problem {
	const byHand = "If it is really gone, delete the Node by hand."
	refuse := func(why, explanation string) *core.Problem {
		return reason.New(why, "VM %q is not in %s, but the Node is kept: %s", c.VM, c.Place, explanation)
	}
	switch {
	case c.Reporting:
		return refuse(reason.VMNotFound, "its kubelet still reports. "+
			"Check that the cloud-config names the place where the VM is now.")
	case !c.Settings.Delete:
		return refuse(reason.DeletionDisabled, "nodes.delete is false. "+byHand)
	case c.Kept:
		return refuse(reason.DeletionDisabled, "it has the annotation "+KeepAnnotation+". Remove that to let it go.")
	case c.UnlistedHost != "":
		return refuse(reason.WrongScope, fmt.Sprintf("it last ran on the host %.100q, which is not among the hosts "+
			"that the cloud-config leads to, and may still run there. %s", c.UnlistedHost, byHand))
	case len(c.RestoreCandidates) > 0:
		return refuse(reason.PossibleRestore,
			"it may have been restored as "+reason.List(c.RestoreCandidates, " or ")+". "+byHand)
	case c.Unregistered && c.Missing < RegisterLimit:
		return refuse(reason.PossibleRestore, "it may only have been unregistered. "+
			"The Node is deleted if the VM is not registered again within "+RegisterLimit.String()+".")
	case !c.Recorded && c.Age <= c.Settings.DeletionGrace:
		return refuse(reason.NeverSeen, "its VM has never been seen, and it is younger than nodes.deletionGrace ("+
			c.Settings.DeletionGrace.String()+"). The VM may yet appear.")
	case c.Neighbours != nil && !c.SeenHere && c.Neighbours.Visible == 0:
		return refuse(reason.NeverSeen, "neither its VM nor that of any other Node has been seen there. "+
			"Check that the cloud-config names the right place. "+byHand)
	case c.Neighbours != nil && 2*c.Neighbours.ReadyVisible < c.Neighbours.Ready:
		return refuse(reason.ViewContradicted, "the VMs of most Ready Nodes are missing there too. "+
			"Check that the cloud-config names the right place, and that its credentials see every VM. "+byHand)
	case c.ReadingUUIDs:
		return refuse(reason.ReadingPlatform, "the UUIDs of other VMs are still being read, "+
			"and one of them may be its restore.")
	}
	return nil
}
