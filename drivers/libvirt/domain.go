package libvirt

import (
	"cmp"
	"fmt"
	"slices"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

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
}

// activity is a domain's state and the reason for it, in the terms of core.VM and core.Copy.
type activity struct {
	state                        core.State
	booted, idle, crashed, spare bool
}

func readDomain(api *golibvirt.Libvirt, id golibvirt.UUID) (domain, error) {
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
		instanceType:  instanceTypeOf(definition),
		hasGuestFacts: hasAgentChannel(definition) || hasLeases(definition),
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

// readDefinition returns the domain as it runs, or would. It always has Devices.
func readDefinition(api *golibvirt.Libvirt, handle golibvirt.Domain) (*libvirtxml.Domain, error) {
	text, err := api.DomainGetXMLDesc(handle, 0)
	if err != nil {
		return nil, err
	}
	var definition libvirtxml.Domain
	if definition.Unmarshal(text) != nil {
		return nil, refusal(fmt.Sprintf("the XML of the domain %s cannot be read; look at it with virsh dumpxml",
			uuidText(handle.UUID)))
	}
	definition.Devices = cmp.Or(definition.Devices, &libvirtxml.DomainDeviceList{})
	return &definition, nil
}

// instanceTypeOf returns a name in the same form as on Proxmox VE. The daemon gives memory in KiB.
func instanceTypeOf(definition *libvirtxml.Domain) string {
	if definition.VCPU == nil || definition.Memory == nil {
		return ""
	}
	cpus := cmp.Or(definition.VCPU.Current, definition.VCPU.Value)
	return fmt.Sprintf("%dVCPU-%dGB", cpus, definition.Memory.Value>>20)
}

func hasAgentChannel(definition *libvirtxml.Domain) bool {
	return slices.ContainsFunc(definition.Devices.Channels, func(channel libvirtxml.DomainChannel) bool {
		target := channel.Target
		return target != nil && target.VirtIO != nil && target.VirtIO.Name == "org.qemu.guest_agent.0"
	})
}

func hasLeases(definition *libvirtxml.Domain) bool {
	return slices.ContainsFunc(definition.Devices.Interfaces, func(nic libvirtxml.DomainInterface) bool {
		return nic.Source != nil && nic.Source.Network != nil
	})
}
