package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/agent"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// A question to a guest holds one of its host's three API workers, so repeated ones are spaced out.
const (
	guestPauseWhereAlwaysAsked = 500 * time.Millisecond
	guestPauseAsFallback       = 10 * time.Second
)

var errGuestRefused = errors.New("the guest agent refuses the command; allow it in the agent's configuration")

func (d *driver) GuestHostname(ctx context.Context, vm core.VM) (string, error) {
	answer, err := askGuest[struct {
		Hostname text `json:"host-name"`
	}](ctx, d, vm, "get-host-name")
	return string(answer.Hostname), err
}

type guestDevice struct {
	Name      text `json:"name"`
	MAC       text `json:"hardware-address"`
	Addresses limit.List[struct {
		IP     text `json:"ip-address"`
		Prefix text `json:"prefix"`
	}] `json:"ip-addresses"`
}

func (d *driver) GuestAddresses(ctx context.Context, vm core.VM) ([]core.Address, error) {
	reported, err := askGuest[limit.List[guestDevice]](ctx, d, vm, "network-get-interfaces")
	if err != nil {
		return nil, err
	}
	var devices []agent.Device
	for _, one := range reported {
		device := agent.Device{Name: string(one.Name), MAC: string(one.MAC)}
		for _, ip := range one.Addresses {
			device.IPs = append(device.IPs, agent.IP{Address: string(ip.IP), PrefixLength: ip.Prefix.number()})
		}
		devices = append(devices, device)
	}
	// The NICs matter only if the guest has several devices besides loopback.
	// They are read each time, as one may have been plugged in.
	var hardware agent.Hardware
	if len(slices.DeleteFunc(reported, func(device guestDevice) bool { return device.Name == "lo" })) > 1 {
		if hardware, err = d.regions[vm.Ref.Scope].api.hardware(ctx, vm.Host, vm.Ref.ID); err != nil {
			return nil, err
		}
	}
	return hardware.Addresses(devices), nil
}

func askGuest[T any](ctx context.Context, d *driver, vm core.VM, command string) (result T, err error) {
	r, err := d.region(vm.Ref.Scope)
	if err != nil {
		return result, err
	}
	if err := r.host(vm.Host).absence(vm.Host); err != nil {
		return result, err
	}
	answer, err := get[struct{ Result json.RawMessage }](ctx, r.api, call{
		path: vmPath(vm.Host, vm.Ref.ID, "/agent/"+command), host: vm.Host, guest: true, metric: "getInstanceInfo",
		needs: "VM.GuestAgent.Audit (Proxmox VE 9) or VM.Monitor (8) on the VM",
	})
	if err != nil {
		return result, err
	}
	// A refusal comes with status 200.
	var refusal struct{ Error json.RawMessage }
	if json.Unmarshal(answer.Result, &refusal) == nil && refusal.Error != nil {
		return result, errGuestRefused
	}
	var none T
	if err := json.Unmarshal(answer.Result, &result); limit.Exceeded(err) {
		return none, err
	} else if err != nil {
		return none, errors.New("the guest agent's answer cannot be read")
	}
	return result, nil
}
