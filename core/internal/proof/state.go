package proof

import (
	"cmp"
	"fmt"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Every passing state ends. After these limits, a VM that is not running counts as stopped.
const (
	// IdleLimit is for a VM that something is about to start.
	IdleLimit = 5 * time.Minute
	// BootLimit is for a VM that starts with its host. A host may wait five
	// minutes before it begins, and then starts its VMs one after another.
	BootLimit = 10 * time.Minute
)

// Reading is one read of a Node's VM, with what is remembered of that VM.
type Reading struct {
	Backend *snapshot.Backend
	VM      *core.VM
	// Lasted is for how long the reads have shown the same.
	Lasted time.Duration
	// LastHost is where the VM was last seen running, if that is known.
	LastHost string
	// Lost says that a controller declared the VM's run on that host over, without the host's word.
	Lost bool
}

// State returns what the reading proves. Unless that is Running or Stopped, it may also
// return the problem to tell the operator.
func (r Reading) State(now time.Time) (core.State, *core.Problem) {
	vm := r.VM
	host, visible := r.Backend.Host(vm.Ref.Scope, vm.Host)
	switch {
	case vm.State == core.Running:
		return core.Running, nil
	case vm.State == core.Suspended:
		return core.Suspended, Suspended(vm)
	case host.State == core.HostFenced: // Nothing runs there, whatever was last known of the VM.
	case visible && !host.State.Answers():
		return core.Unknown, r.unreachable(host.Host)
	case vm.State == core.Unknown && vm.Unwitnessed:
		return core.Unknown, r.unwitnessed()
	case vm.State == core.Unknown:
		return core.Unknown, reason.New(reason.VMStateUnknown,
			"The platform does not say what VM %q is doing, so the Node is left as it is.", vm.Ref.ID)
	case vm.State == core.Changing && !vm.Idle:
		return core.Changing, nil
	}
	if doubt := r.mayRunElsewhere(); doubt != nil {
		return core.Unknown, doubt
	}
	if pending := r.mayStart(host, now); pending != nil {
		return core.Changing, pending
	}
	return core.Stopped, nil
}

// Suspended is the problem of a Node whose VM keeps its memory.
func Suspended(vm *core.VM) *core.Problem {
	return reason.New(reason.VMSuspended, "VM %q is paused, saved or hibernated. It keeps its memory and its disks, "+
		"so the Node is not called shut down. Resume the VM, or power it off.", vm.Ref.ID)
}

// mayRunElsewhere says why a VM that is not running where it was read may still run on
// another host, or returns nil.
func (r Reading) mayRunElsewhere() *core.Problem {
	scope := r.VM.Ref.Scope
	last, visible := r.Backend.Host(scope, cmp.Or(r.LastHost, r.VM.Host))
	silent := snapshot.SilentHost(r.VM)
	switch {
	case visible && !last.State.Answers() && last.State != core.HostFenced:
		return r.unreachable(last.Host)
	case silent != "" && !snapshot.EndedOn(r.VM, r.LastHost):
		host, _ := r.Backend.Host(scope, silent)
		return r.unreachable(core.Host{Name: silent, Cause: host.Cause})
	case (r.VM.Unwitnessed || r.Lost) && !visible:
		return r.unwitnessed()
	}
	return nil
}

// mayStart says why a VM that is off is likely to run again soon, or returns nil.
func (r Reading) mayStart(host snapshot.Host, now time.Time) *core.Problem {
	const until = " The Node is called shut down only if the VM is still off after %s."
	booting := host.State.Answers() && now.Sub(host.Since) < BootLimit
	switch {
	case r.VM.State == core.Changing && r.Lasted < IdleLimit:
		return reason.New(reason.VMStopped, "VM %q is off, but the platform may be about to start it."+until,
			r.VM.Ref.ID, IdleLimit)
	case r.VM.StartsWithHost && booting && !r.Backend.RanSinceBoot(r.VM, host):
		return reason.New(reason.VMStopped, "VM %q is off, but starts with its host %q, which may be booting."+until,
			r.VM.Ref.ID, host.Name, BootLimit)
	}
	return nil
}

func (r Reading) unreachable(host core.Host) *core.Problem {
	return reason.New(reason.PlatformUnreadable,
		"The Node is left as it is, as VM %q may be running on the host %.100q, which cannot be reached: %s",
		r.VM.Ref.ID, host.Name, cmp.Or(host.Cause, "it does not answer"))
}

func (r Reading) unwitnessed() *core.Problem {
	host := "that host"
	if name := cmp.Or(r.LastHost, r.VM.Host); name != "" {
		host = fmt.Sprintf("the host %.100q", name)
	}
	return reason.New(reason.VMStateUnknown,
		"The platform took VM %q for ended, but its host has not confirmed that, so the Node is left as it is. "+
			"Check %s, and that the credentials may read hosts.", r.VM.Ref.ID, host)
}
