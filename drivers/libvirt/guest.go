package libvirt

import (
	"context"
	"errors"

	golibvirt "github.com/digitalocean/go-libvirt"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/agent"
)

func (d *driver) GuestHostname(ctx context.Context, vm core.VM) (string, error) {
	return callAbout(ctx, d, vm, askingGuest, func(api daemon, handle golibvirt.Domain) (string, error) {
		hostname, agentErr := api.DomainGetHostname(handle, golibvirt.DomainGetHostnameAgent)
		if agentErr == nil {
			return hostname, nil
		}
		// The daemon can take a hostname from the leases itself, but not for a read-only connection.
		definition, err := readDefinition(api, handle)
		if err != nil {
			return "", err
		}
		leases, err := readLeases(api, definition)
		if err != nil {
			return "", agentErr
		}
		for _, lease := range leases {
			if len(lease.Hostname) > 0 {
				return lease.Hostname[0], nil
			}
		}
		// A lease may yet come, and after a refusal the core would hardly ask again.
		if definition.mayHaveLeases() && isDenied(agentErr) {
			return "", nil
		}
		return "", agentErr
	})
}

func (d *driver) GuestAddresses(ctx context.Context, vm core.VM) ([]core.Address, error) {
	return callAbout(ctx, d, vm, askingGuest, func(api daemon, handle golibvirt.Domain) ([]core.Address, error) {
		// The definition is read each time, as a NIC may have been plugged in since.
		definition, err := readDefinition(api, handle)
		if err != nil {
			return nil, err
		}
		devices, agentErr := readDevices(api, handle)
		if agentErr == nil {
			d.answered.Store(handle.UUID, definition.Run)
			return definition.hardware().Addresses(devices), nil
		}
		// Leases lack the static addresses, so they must not stand in for an agent that is only silent for a while.
		lastAnswered, _ := d.answered.Load(handle.UUID)
		if definition.Run == "" || lastAnswered == definition.Run || !definition.mayHaveLeases() {
			return nil, agentErr
		}
		leases, err := readLeases(api, definition)
		if err != nil {
			return nil, agentErr
		}
		return definition.hardware().Addresses(devicesOf(leases)), nil
	})
}

func readDevices(api daemon, handle golibvirt.Domain) (devices []agent.Device, _ error) {
	reported, err := api.DomainInterfaceAddresses(handle, uint32(golibvirt.DomainInterfaceAddressesSrcAgent), 0)
	for _, one := range reported {
		device := agent.Device{Name: one.Name, MAC: optional(one.Hwaddr)}
		for _, ip := range one.Addrs {
			device.IPs = append(device.IPs, agent.IP{Address: ip.Addr, PrefixLength: int(ip.Prefix)})
		}
		devices = append(devices, device)
	}
	return devices, err
}

func optional(text golibvirt.OptString) string {
	if len(text) == 0 {
		return ""
	}
	return text[0]
}

// callAbout makes calls about a VM on the host that has it.
func callAbout[T any](ctx context.Context, d *driver, vm core.VM, kind kind,
	ask func(daemon, golibvirt.Domain) (T, error),
) (none T, _ error) {
	id, err := idOf(vm.Ref)
	if err != nil {
		return none, err
	}
	d.mu.Lock()
	h := d.hostAt(vm.Server)
	// The core names the host on which a domain is to start, as several may have its definition.
	if kind == powering {
		h = d.hostNamed(vm.Host)
	}
	d.mu.Unlock()
	if h == nil {
		return none, errors.New("the domain's host is no longer in the cloud-config")
	}
	c, err := h.connect(ctx)
	if err != nil {
		return none, onHost(vm.Host, explain(err))
	}
	answer, err := call(ctx, c, subject{kind, id}, func(api daemon) (T, error) {
		return ask(api, golibvirt.Domain{UUID: id})
	})
	if err != nil {
		return none, onHost(vm.Host, explain(err))
	}
	return answer, nil
}
