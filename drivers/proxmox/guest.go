package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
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
	devices, err := askGuest[limit.List[guestDevice]](ctx, d, vm, "network-get-interfaces")
	if err != nil {
		return nil, err
	}
	// The MACs matter only if the guest has several devices besides loopback.
	// They are read each time, as a NIC may have been plugged in.
	var macs sets.Set[string]
	if len(slices.DeleteFunc(slices.Clone(devices), func(device guestDevice) bool { return device.Name == "lo" })) > 1 {
		if macs, err = d.regions[vm.Ref.Scope].api.macs(ctx, vm.Host, vm.Ref.ID); err != nil {
			return nil, err
		}
	}

	var addresses []core.Address
	for _, device := range devices {
		foreign := macs.Len() > 0 && !macs.Has(strings.ToLower(string(device.MAC)))
		for _, address := range device.Addresses {
			if ip, err := netip.ParseAddr(string(address.IP)); err == nil && !ip.IsLinkLocalUnicast() {
				addresses = append(addresses, core.Address{
					IP: ip, PrefixLength: address.Prefix.number(), Device: string(device.Name),
					Primary: device.Name != "lo", ForeignMAC: foreign,
				})
			}
		}
	}
	return addresses, nil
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
