package machines

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

// tlsAddress covers the whole namespace: a guest's calls arrive at 127.0.0.1, and those of `hyperccm check` at hostIP.
var tlsAddress = netip.MustParseAddrPort("0.0.0.0:16514")

// host is a libvirtd that runs QEMU, with the image for its guests.
type host struct {
	*libvirtd.Daemon
	image image
}

func startHost(t *testing.T, pki *libvirtd.PKI) host {
	daemon, err := libvirtd.Start(golibvirt.QEMUSession, pki, tlsAddress)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, daemon.Close()) })
	h := host{Daemon: daemon, image: buildImage(t, daemon.Home)}
	require.NoError(t, daemon.Own(daemon.Home))
	return h
}

// guest describes a domain. With no hostname it has no disk, and never boots.
type guest struct {
	name, uuid, hostname, address string
	// apiPort makes it a Node of the API server on that port.
	apiPort string
	// files maps paths on a Node's disk to the files of this machine that replace them.
	files map[string]string
}

// The guest has no IPv6, as QEMU's router would give it an address at some moment of the test.
const (
	domainXML = `<domain type='qemu'>
  <name>%s</name><uuid>%s</uuid><memory unit='MiB'>%d</memory><features><acpi/></features>
  <os><type arch='x86_64' machine='pc'>hvm</type>%s</os>
  <devices><controller type='usb' model='none'/><memballoon model='none'/>%s</devices>
</domain>`
	bootXML = `<kernel>%s</kernel><initrd>%s</initrd>` +
		`<cmdline>console=ttyS0 quiet mitigations=off ipv6.disable=1 name=%s address=%s api_port=%s</cmdline>`
	devicesXML = `<disk type='file'><driver name='qemu' type='raw' cache='unsafe'/>` +
		`<source file='%s'/><target dev='vda' bus='virtio'/>%s</disk>
  <interface type='user'><model type='virtio'/><rom enabled='no'/></interface>
  <serial type='file'><source path='%s' append='on'/></serial>
  <channel type='unix'><source mode='bind' path='%s'/><target type='virtio' name='org.qemu.guest_agent.0'/></channel>`
)

// boot defines a domain and starts it. The guest's console is shown if the test fails.
func (h host) boot(t *testing.T, g guest) golibvirt.Domain {
	console, agent := filepath.Join(h.Home, g.name+".console"), filepath.Join(h.Home, g.name+".agent")
	mebibytes := 32
	var boot, devices string
	if g.hostname != "" {
		disk, access := h.image.disk, "<readonly/>"
		if mebibytes = 256; g.apiPort != "" {
			mebibytes = 2048
			disk, access = filepath.Join(h.Home, g.name+".disk"), ""
			run(t, "cp", "--preserve", "--sparse=always", h.image.disk, disk)
			for inside, source := range g.files {
				commands := fmt.Sprintf("cd %s\nrm %s\nwrite %s %[2]s\n",
					filepath.Dir(inside), filepath.Base(inside), source)
				run(t, "debugfs", "-w", "-f", harness.WriteFile(t, "commands", commands), disk)
			}
		}
		boot = fmt.Sprintf(bootXML, h.image.kernel, h.image.initrd, g.hostname, g.address, g.apiPort)
		devices = fmt.Sprintf(devicesXML, disk, access, console, agent)
	}
	domain, err := h.API.DomainDefineXML(fmt.Sprintf(domainXML, g.name, g.uuid, mebibytes, boot, devices))
	require.NoError(t, err)
	t.Cleanup(func() {
		if text, _ := os.ReadFile(console); t.Failed() {
			t.Logf("the console of %s:\n%s", g.name, text)
		}
	})
	require.NoError(t, h.API.DomainCreate(domain))
	return domain
}

func (h host) awaitAgent(t *testing.T, domain golibvirt.Domain) {
	harness.EventuallyWithin(t, patience, func() error {
		_, err := h.API.DomainGetHostname(domain, golibvirt.DomainGetHostnameAgent)
		return err
	})
}
