package agent

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichDevicesAreTheVMsNICs(t *testing.T) {
	const virtio, card, function = "bc:24:11:0a:0b:0c", "3c:ec:ef:00:00:01", "7a:00:00:00:00:02"
	var devices []Device
	for _, device := range [][2]string{
		{"lo", "00:00:00:00:00:00"}, {"ens18", virtio}, {"vlan7", virtio}, {"lan", card},
		{"enp1s0v0", function}, {"bond0", function}, {"br-1f2e3d4c5b6a", "02:42:0a:00:00:01"},
		{"virbr0", "52:54:00:00:00:01"}, {"lxdbr0", "00:16:3e:00:00:01"}, {"tailscale0", ""},
	} {
		devices = append(devices, Device{Name: device[0], MAC: device[1], IPs: []IP{{Address: "192.0.2.1"}}})
	}
	nics := []NIC{{MAC: "BC:24:11:0A:0B:0C"}}
	for name, c := range map[string]struct {
		hardware Hardware
		want     []string
	}{
		"one virtual NIC": {Hardware{NICs: nics}, []string{"ens18", "vlan7"}},
		"a device of the host": {
			Hardware{NICs: nics, Passthrough: true}, []string{"ens18", "vlan7", "lan", "enp1s0v0", "bond0"},
		},
	} {
		var own []string
		for _, address := range c.hardware.Addresses(devices) {
			if !address.ForeignMAC {
				own = append(own, address.Device)
			}
		}
		assert.Equal(t, c.want, own, name)
	}
	for _, address := range (Hardware{}).Addresses(devices) {
		assert.False(t, address.ForeignMAC, "with no NIC known, nothing is known of %s", address.Device)
	}
}
