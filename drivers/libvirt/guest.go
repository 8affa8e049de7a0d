package libvirt

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	golibvirt "github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/hyperccm/hyperccm/core"
)

func (d *driver) GuestHostname(ctx context.Context, vm core.VM) (string, error) {
	return askGuest(ctx, d, vm, func(api *golibvirt.Libvirt, handle golibvirt.Domain) (string, error) {
		hostname, err := api.DomainGetHostname(handle, golibvirt.DomainGetHostnameAgent)
		if err == nil {
			return hostname, nil
		}
		if leased, leaseErr := api.DomainGetHostname(handle, golibvirt.DomainGetHostnameLease); leaseErr == nil {
			return leased, nil
		}
		return "", err
	})
}

func (d *driver) GuestAddresses(ctx context.Context, vm core.VM) ([]core.Address, error) {
	return askGuest(ctx, d, vm, func(api *golibvirt.Libvirt, handle golibvirt.Domain) ([]core.Address, error) {
		// The definition is read each time, as a NIC may have been plugged in since.
		definition, err := readDefinition(api, handle)
		if err != nil {
			return nil, err
		}
		devices, err := api.DomainInterfaceAddresses(handle, uint32(golibvirt.DomainInterfaceAddressesSrcAgent), 0)
		run := definition.ID
		if run == nil {
			return nil, err
		}
		if err == nil {
			d.answered.Store(handle.UUID, *run)
			return addressesOf(devices, definition), nil
		}
		// Leases lack the static addresses, so they must not stand in for an agent that is only silent for a while.
		if last, _ := d.answered.Load(handle.UUID); last == *run {
			return nil, err
		}
		leases, leaseErr := api.DomainInterfaceAddresses(handle, uint32(golibvirt.DomainInterfaceAddressesSrcLease), 0)
		if leaseErr == nil && (len(leases) > 0 || hasLeases(definition)) {
			return addressesOf(leases, definition), nil
		}
		return nil, err
	})
}

func askGuest[T any](ctx context.Context, d *driver, vm core.VM,
	ask func(*golibvirt.Libvirt, golibvirt.Domain) (T, error),
) (none T, _ error) {
	id, err := idOf(vm.Ref)
	if err != nil {
		return none, err
	}
	d.mu.Lock()
	h := d.hostAt(vm.Server)
	d.mu.Unlock()
	if h == nil {
		return none, errors.New("the domain's host is no longer in the cloud-config")
	}
	c, err := h.guests.open(ctx)
	if err != nil {
		return none, onHost(vm.Host, explain(err))
	}
	answer, err := call(ctx, c, func(api *golibvirt.Libvirt) (T, error) { return ask(api, golibvirt.Domain{UUID: id}) })
	if err != nil {
		return none, onHost(vm.Host, explain(err))
	}
	return answer, nil
}

func addressesOf(devices []golibvirt.DomainInterface, definition *libvirtxml.Domain) (addresses []core.Address) {
	networkByMAC := map[string]string{}
	for _, nic := range definition.Devices.Interfaces {
		if nic.MAC != nil {
			networkByMAC[strings.ToLower(nic.MAC.Address)] = networkOf(nic)
		}
	}
	// A passed-through device may be a NIC whose MAC the definition does not give.
	allKnown := len(networkByMAC) > 0 && len(definition.Devices.Hostdevs) == 0
	for _, device := range devices {
		network, isNIC := networkByMAC[strings.ToLower(strings.Join(device.Hwaddr, ""))]
		for _, address := range device.Addrs {
			if ip, err := netip.ParseAddr(address.Addr); err == nil && !ip.IsLinkLocalUnicast() {
				addresses = append(addresses, core.Address{
					IP: ip, PrefixLength: int(address.Prefix), Network: network, Device: device.Name,
					Primary: device.Name != "lo", ForeignMAC: allKnown && !isNIC,
				})
			}
		}
	}
	return addresses
}

// networkOf returns the libvirt network or the host's bridge that a NIC is on, or "".
func networkOf(nic libvirtxml.DomainInterface) string {
	switch {
	case nic.Source == nil:
	case nic.Source.Network != nil:
		return nic.Source.Network.Network
	case nic.Source.Bridge != nil:
		return nic.Source.Bridge.Bridge
	}
	return ""
}
