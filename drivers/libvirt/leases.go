package libvirt

import (
	"math"
	"slices"

	golibvirt "github.com/digitalocean/go-libvirt"

	"github.com/hyperccm/hyperccm/drivers/internal/agent"
)

type lease = golibvirt.NetworkDhcpLease

// readLeases returns, for each NIC of a domain, the newest lease of each IP family.
func readLeases(api daemon, definition definition) (leases []lease, _ error) {
	for _, n := range definition.NICs {
		if !n.mayHaveLease() {
			continue
		}
		network, err := api.NetworkLookupByName(n.Source.Network)
		if err != nil {
			return nil, err
		}
		found, _, err := api.NetworkGetDhcpLeases(network, golibvirt.OptString{n.MAC.Address}, 1, 0)
		if err != nil {
			return nil, err
		}
		leases = append(leases, newest(found)...)
	}
	return leases, nil
}

// newest picks among the leases of one MAC. A guest that changes its DHCP client ID, as
// when it is installed anew, gets a second lease, and the first stays until it expires.
func newest(leases []lease) (picked []lease) {
	expiry := func(l lease) int64 {
		if l.Expirytime == 0 {
			return math.MaxInt64
		}
		return l.Expirytime
	}
	for _, l := range leases {
		// Leases come oldest first, which decides among those that never expire.
		if i := slices.IndexFunc(picked, func(other lease) bool { return other.Type == l.Type }); i < 0 {
			picked = append(picked, l)
		} else if expiry(l) >= expiry(picked[i]) {
			picked[i] = l
		}
	}
	return picked
}

func devicesOf(leases []lease) (devices []agent.Device) {
	for _, l := range leases {
		ip := agent.IP{Address: l.Ipaddr, PrefixLength: int(l.Prefix)}
		devices = append(devices, agent.Device{MAC: optional(l.Mac), IPs: []agent.IP{ip}})
	}
	return devices
}
