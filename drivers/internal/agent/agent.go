// Package agent reads what a QEMU guest agent says of the guest's network devices.
package agent

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

// Device is one network device of a guest.
type Device struct {
	Name, MAC string
	IPs       []IP
}

// IP is one address of a Device, as the guest wrote it.
type IP struct {
	Address      string
	PrefixLength int
}

// NIC is one of the NICs that the platform gives to a VM.
type NIC struct {
	MAC string
	// Network and Bridge are the platform's names for what it is plugged into, if there are any.
	Network, Bridge string
}

// Hardware is what the platform has given to a VM.
type Hardware struct {
	NICs []NIC
	// Passthrough says that the VM also has one of the host's devices, which may be a NIC with a MAC of its own.
	Passthrough bool
}

// Addresses returns the addresses of the devices, and marks those that are on none of the VM's NICs.
func (h Hardware) Addresses(devices []Device) (addresses []core.Address) {
	nics := map[string]NIC{}
	for _, device := range devices {
		if h.Passthrough && device.looksPhysical() {
			nics[strings.ToLower(device.MAC)] = NIC{}
		}
	}
	for _, nic := range h.NICs {
		nics[strings.ToLower(nic.MAC)] = nic
	}
	for _, device := range devices {
		nic, isNIC := nics[strings.ToLower(device.MAC)]
		for _, given := range device.IPs {
			if ip, err := netip.ParseAddr(given.Address); err == nil && !ip.IsLinkLocalUnicast() {
				addresses = append(addresses, core.Address{
					IP: ip, PrefixLength: given.PrefixLength, Network: nic.Network, Attachment: nic.Bridge,
					Device: device.Name, Primary: device.Name != "lo", ForeignMAC: len(nics) > 0 && !isNIC,
				})
			}
		}
	}
	return addresses
}

var (
	// physicalNames start the names that Linux gives to Ethernet, InfiniBand, wireless and mobile hardware.
	physicalNames = []string{"en", "eth", "ib", "wl", "ww"}
	// containerVendors start the MACs that LXD and Incus give to their bridges.
	containerVendors = []string{"00:16:3e", "10:66:6a"}
)

// looksPhysical reports whether a device has the name of hardware, or a MAC that a vendor has assigned.
// The bridges and tunnels that a guest makes have neither, as their MACs are made up.
func (d Device) looksPhysical() bool {
	const madeUp = 0b10
	starts := func(text string, prefixes []string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
	}
	mac, err := net.ParseMAC(d.MAC)
	if err != nil || slices.Max(mac) == 0 {
		return false
	}
	return starts(d.Name, physicalNames) || mac[0]&madeUp == 0 && !starts(mac.String(), containerVendors)
}
