package libvirt

import (
	"cmp"
	"fmt"
	"slices"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"
)

// presence is how a domain stands on one host. Of the hosts that have a domain, the one with the highest counts.
type presence int

const (
	// migratedAway is the definition that a migration leaves on its source.
	migratedAway presence = iota
	// neverStarted has not run since its daemon started. It is often a spare definition of a domain that runs elsewhere.
	neverStarted
	shutOff
	// comingBack is off, but keeps its memory or is started again by libvirt.
	comingBack
	// unreachable is the last that was known of a domain on a host which is down.
	unreachable
	// held is paused, suspended or shutting down.
	held
	running
)

// domain is what one host says of a domain.
type domain struct {
	host     *host
	id       golibvirt.UUID
	name     string
	presence presence
	// firmwareUUID is the one that the guest sees.
	firmwareUUID string
	instanceType string
	// hasGuestFacts says that there is a guest agent's channel, or a libvirt network with leases.
	hasGuestFacts bool
}

func readDomain(api *golibvirt.Libvirt, id golibvirt.UUID) (domain, error) {
	// The daemon finds a domain by its UUID alone.
	handle := golibvirt.Domain{UUID: id}
	definition, err := readDefinition(api, handle)
	if err != nil {
		return domain{}, err
	}
	d := domain{
		id: id, name: definition.Name, firmwareUUID: cmp.Or(definition.HWUUID, definition.UUID), instanceType: instanceTypeOf(definition),
		hasGuestFacts: hasAgentChannel(definition) || hasLeases(definition),
	}
	state, reason, err := api.DomainGetState(handle, 0)
	if err != nil {
		return domain{}, err
	}
	switch golibvirt.DomainState(state) {
	case golibvirt.DomainRunning, golibvirt.DomainBlocked:
		d.presence = running
	case golibvirt.DomainShutoff:
		d.presence, err = readShutOff(api, handle, definition, golibvirt.DomainShutoffReason(reason))
	default:
		d.presence = held
	}
	return d, err
}

func readShutOff(api *golibvirt.Libvirt, handle golibvirt.Domain, definition *libvirtxml.Domain, reason golibvirt.DomainShutoffReason) (presence, error) {
	saved, err := api.DomainHasManagedSaveImage(handle, 0)
	if err != nil {
		return 0, err
	}
	autostart, err := api.DomainGetAutostart(handle)
	if err != nil {
		return 0, err
	}
	return shutOffPresence(definition, reason, saved != 0, autostart != 0), nil
}

// shutOffPresence tells a domain that stays off from one that does not. After a host's reboot, the reason is unknown.
func shutOffPresence(definition *libvirtxml.Domain, reason golibvirt.DomainShutoffReason, saved, autostart bool) presence {
	restarts := func(action string) bool {
		return slices.Contains([]string{"restart", "rename-restart", "coredump-restart"}, action)
	}
	switch {
	case saved,
		reason == golibvirt.DomainShutoffUnknown && autostart,
		reason == golibvirt.DomainShutoffShutdown && restarts(definition.OnPoweroff),
		reason == golibvirt.DomainShutoffCrashed && restarts(definition.OnCrash):
		return comingBack
	case reason == golibvirt.DomainShutoffMigrated:
		return migratedAway
	case reason == golibvirt.DomainShutoffUnknown:
		return neverStarted
	}
	return shutOff
}

// readDefinition returns the domain as it runs, or would. It always has Devices.
func readDefinition(api *golibvirt.Libvirt, handle golibvirt.Domain) (*libvirtxml.Domain, error) {
	text, err := api.DomainGetXMLDesc(handle, 0)
	if err != nil {
		return nil, err
	}
	var definition libvirtxml.Domain
	if definition.Unmarshal(text) != nil {
		return nil, refusal(fmt.Sprintf("the XML of the domain %s cannot be read; look at it with virsh dumpxml", uuidText(handle.UUID)))
	}
	definition.Devices = cmp.Or(definition.Devices, &libvirtxml.DomainDeviceList{})
	return &definition, nil
}

// instanceTypeOf has the form that Proxmox VE's Nodes have. The daemon gives memory in KiB.
func instanceTypeOf(definition *libvirtxml.Domain) string {
	if definition.VCPU == nil || definition.Memory == nil {
		return ""
	}
	return fmt.Sprintf("%dVCPU-%dGB", cmp.Or(definition.VCPU.Current, definition.VCPU.Value), definition.Memory.Value>>20)
}

func hasAgentChannel(definition *libvirtxml.Domain) bool {
	return slices.ContainsFunc(definition.Devices.Channels, func(channel libvirtxml.DomainChannel) bool {
		return channel.Target != nil && channel.Target.VirtIO != nil && channel.Target.VirtIO.Name == "org.qemu.guest_agent.0"
	})
}

func hasLeases(definition *libvirtxml.Domain) bool {
	return slices.ContainsFunc(definition.Devices.Interfaces, func(nic libvirtxml.DomainInterface) bool {
		return nic.Source != nil && nic.Source.Network != nil
	})
}
