package libvirt

import (
	"cmp"

	golibvirt "github.com/digitalocean/go-libvirt"

	"github.com/hyperccm/hyperccm/core"
)

// domains holds the domains of one host, by UUID.
type domains map[golibvirt.UUID]domain

// domain is what one host says of a domain.
type domain struct {
	activity
	name string
	// firmwareUUID is the one that the guest sees.
	firmwareUUID string
	instanceType string
	// hasGuestFacts says that there is a guest agent's channel, or a libvirt network with leases.
	hasGuestFacts bool
	// failure says why this one domain cannot be read. Its state is then unknown.
	failure error
}

// activity is a domain's state and the reason for it, in the terms of core.VM and core.Copy.
type activity struct {
	state                        core.State
	booted, idle, crashed, spare bool
}

func readDomain(api daemon, id golibvirt.UUID) (domain, error) {
	// The daemon finds a domain by its UUID alone.
	handle := golibvirt.Domain{UUID: id}
	definition, err := readDefinition(api, handle)
	if err != nil {
		return domain{}, err
	}
	state, reason, err := api.DomainGetState(handle, 0)
	if err != nil {
		return domain{}, err
	}
	d := domain{
		activity:      activityOf(golibvirt.DomainState(state), reason),
		name:          definition.Name,
		firmwareUUID:  cmp.Or(definition.HWUUID, definition.UUID),
		instanceType:  definition.instanceType(),
		hasGuestFacts: definition.hasAgent() || definition.mayHaveLeases(),
	}
	if d.state != core.Stopped {
		return d, nil
	}
	// After a restart the daemon no longer gives "saved" as the reason, so we ask for the saved image itself.
	saved, err := api.DomainHasManagedSaveImage(handle, 0)
	if saved != 0 {
		d.activity = activity{state: core.Suspended}
	}
	return d, err
}

func activityOf(state golibvirt.DomainState, reason int32) activity {
	switch state {
	case golibvirt.DomainRunning, golibvirt.DomainBlocked:
		return activity{state: core.Running, booted: true}
	case golibvirt.DomainShutdown:
		return activity{state: core.Changing, booted: true}
	case golibvirt.DomainPmsuspended, golibvirt.DomainCrashed: // A crashed guest is one that on_crash has preserved.
		return activity{state: core.Suspended, booted: true}
	case golibvirt.DomainPaused:
		return whenPaused(golibvirt.DomainPausedReason(reason))
	case golibvirt.DomainShutoff:
		return whenShutOff(golibvirt.DomainShutoffReason(reason))
	default:
		return activity{state: core.Unknown}
	}
}

func whenPaused(reason golibvirt.DomainPausedReason) activity {
	switch reason {
	case golibvirt.DomainPausedStartingUp:
		return activity{state: core.Changing}
	case golibvirt.DomainPausedMigration, golibvirt.DomainPausedPostcopy, golibvirt.DomainPausedShuttingDown:
		return activity{state: core.Changing, booted: true}
	default:
		return activity{state: core.Suspended, booted: true}
	}
}

// whenShutOff need not look at the domain's restart settings. on_crash and on_poweroff act inside a QEMU
// that is still running, and autostart is over before the daemon accepts a client.
func whenShutOff(reason golibvirt.DomainShutoffReason) activity {
	switch reason {
	case golibvirt.DomainShutoffSaved:
		return activity{state: core.Suspended}
	case golibvirt.DomainShutoffFromSnapshot: // The revert may be about to start it.
		return activity{state: core.Changing, idle: true}
	case golibvirt.DomainShutoffUnknown, golibvirt.DomainShutoffMigrated, golibvirt.DomainShutoffFailed:
		// A start may have failed just because the domain runs elsewhere, and has its disks locked.
		return activity{state: core.Stopped, spare: true}
	default:
		return activity{state: core.Stopped, crashed: reason == golibvirt.DomainShutoffCrashed}
	}
}
