package machines

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// lease tells libvirt of a lease just as its dnsmasq does.
func (s system) lease(ip, clientID, hostname string, expiry int64) {
	s.run("env", "VIR_BRIDGE_NAME=virbr7", "DNSMASQ_INTERFACE=virbr7", "DNSMASQ_CLIENT_ID="+clientID,
		fmt.Sprint("DNSMASQ_LEASE_EXPIRES=", expiry),
		"/usr/lib/libvirt/libvirt_leaseshelper", "add", webMAC, ip, hostname)
}

const farFuture = 1 << 33

func TestTheReadOnlySocketGivesTheNewestLeaseAndItsHostname(t *testing.T) {
	s := startSystem(t, nil)
	s.createNetwork()
	s.createDomain()
	driver := openDriver(t, "qemu:///system?socket="+s.path(sharedSocket+"-ro"))
	web, err := getWeb(t, driver)
	require.NoError(t, err)
	require.True(t, web.GuestAgent)

	var addresses []core.Address
	harness.EventuallyWithin(t, patience, func() (err error) {
		if addresses, err = driver.GuestAddresses(t.Context(), web); err == nil && addresses == nil {
			return errors.New("the firmware has no lease yet")
		}
		return err
	})
	require.Len(t, addresses, 1)
	assert.True(t, netip.MustParsePrefix("10.0.2.0/24").Contains(addresses[0].IP))

	// The installed system has another client ID than the firmware.
	s.lease("10.0.2.7", "ff:01", "worker-1", farFuture)
	addresses, err = driver.GuestAddresses(t.Context(), web)
	require.NoError(t, err)
	assert.Equal(t, []core.Address{{
		IP: netip.MustParseAddr("10.0.2.7"), PrefixLength: 24, Network: "lan", Attachment: "virbr7", Primary: true,
	}}, addresses)
	hostname, err := driver.GuestHostname(t.Context(), web)
	require.NoError(t, err)
	assert.Equal(t, "worker-1", hostname)
}

func TestAnAgentsAddressesAreOnTheNetworksThatLibvirtNames(t *testing.T) {
	s := startSystem(t, nil)
	s.createNetwork()
	s.run("ip", "link", "add", "br0", "type", "bridge")
	s.create("net-create", "<network><name>office</name><forward mode='bridge'/><bridge name='br0'/></network>")
	// The path of the agent's socket has room for about 100 bytes, which TMPDIR may use up.
	folder, err := os.MkdirTemp("/tmp", "guest-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(folder)) })
	image := buildImage(t, folder)
	boot := fmt.Sprintf(bootXML, image.kernel, image.initrd, "worker-1", "192.0.2.5", "")
	console, agent := filepath.Join(folder, "console"), filepath.Join(folder, "agent")
	devices := nicOn("office", "52:54:00:00:00:02") + nicOn("lan", webMAC) +
		fmt.Sprintf(devicesXML, image.disk, "<readonly/>", console, agent)
	s.create("create", fmt.Sprintf(domainXML, "web", webUUID, 256, boot, devices))
	s.lease("10.0.2.7", "ff:01", "worker-1", farFuture)

	driver := openDriver(t, "qemu:///system?socket="+s.path(sharedSocket))
	web, err := getWeb(t, driver)
	require.NoError(t, err)
	want := core.Address{
		IP: netip.MustParseAddr("192.0.2.5"), PrefixLength: 24,
		Network: "office", Attachment: "br0", Device: "eth0", Primary: true,
	}
	harness.EventuallyWithin(t, patience, func() error {
		addresses, err := driver.GuestAddresses(t.Context(), web)
		if err == nil && !slices.Contains(addresses, want) {
			return fmt.Errorf("the addresses are %+v", addresses)
		}
		return err
	})

	// The lease lacks the static address, so it does not stand in for an agent that has answered.
	s.virsh("suspend", "web")
	_, err = driver.GuestAddresses(t.Context(), web)
	assert.ErrorContains(t, err, "domain is not running")
}
