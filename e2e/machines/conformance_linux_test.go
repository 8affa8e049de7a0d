package machines

import (
	"fmt"
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/drivers/libvirt"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func TestTheLibvirtDriverConforms(t *testing.T) {
	needMachines(t)
	h := startHost(t, nil)
	// The second host has no domains. It goes on answering when the first is cut off.
	empty, err := libvirtd.StartInMemory(nil, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, empty.Close()) })
	drivertest.Run(t, func(t *testing.T) drivertest.Platform {
		proxy, emptyProxy := newProxy(t, h.Daemon), newProxy(t, empty)
		const hosts = "hosts: [{name: kvm1, uri: 'qemu+unix:///session?socket=%s'}, " +
			"{name: kvm2, uri: 'test+unix:///default?socket=%s'}]"
		file, err := config.Parse("cloud.yaml", fmt.Appendf(nil, hosts, proxy.Socket, emptyProxy.Socket))
		require.NoError(t, err)
		backend, err := libvirt.Open(file, provider.Instrument(libvirt.Name))
		require.NoError(t, err)
		return platform{host: h, t: t, proxy: proxy, emptyProxy: emptyProxy, driver: backend.Driver}
	})
}

func newProxy(t *testing.T, daemon *libvirtd.Daemon) *libvirtd.Proxy {
	proxy, err := libvirtd.NewProxy(daemon)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, proxy.Close()) })
	return proxy
}

var (
	_ drivertest.HostPlatform = platform{}
	_ drivertest.Suspender    = platform{}
)

type platform struct {
	host
	t                 *testing.T
	proxy, emptyProxy *libvirtd.Proxy
	driver            core.Driver
}

func (p platform) Driver() core.Driver { return p.driver }

func (p platform) Create(m drivertest.Machine) string {
	domain := p.boot(p.t, guest{name: m.Name, uuid: m.UUID, hostname: m.GuestHostname, address: m.IP.String()})
	p.t.Cleanup(func() {
		if err := p.Remove(domain); !golibvirt.IsNotFound(err) {
			assert.NoError(p.t, err)
		}
	})
	if m.GuestHostname != "" {
		p.awaitAgent(p.t, domain)
	}
	return "libvirt://" + m.UUID
}

func (p platform) domain(name string) golibvirt.Domain {
	domain, err := p.API.DomainLookupByName(name)
	require.NoError(p.t, err)
	return domain
}

func (p platform) Stop(name string)   { require.NoError(p.t, p.API.DomainDestroy(p.domain(name))) }
func (p platform) Start(name string)  { require.NoError(p.t, p.API.DomainCreate(p.domain(name))) }
func (p platform) Delete(name string) { require.NoError(p.t, p.Remove(p.domain(name))) }

func (p platform) Suspend(name string) { require.NoError(p.t, p.API.DomainSuspend(p.domain(name))) }

func (p platform) CutOff(string) (end func()) {
	p.proxy.Break(libvirtd.Silent)
	return func() { p.proxy.Break(libvirtd.NoFault) }
}

func (p platform) Faults() (faults []drivertest.Fault) {
	kinds := map[string]libvirtd.Fault{
		"down": libvirtd.Down, "silent": libvirtd.Silent, "not libvirt": libvirtd.NotLibvirt,
	}
	for name, fault := range kinds {
		faults = append(faults, drivertest.Fault{Name: name, Begin: func() func() {
			p.breakAll(fault)
			return func() { p.breakAll(libvirtd.NoFault) }
		}})
	}
	return faults
}

func (p platform) breakAll(fault libvirtd.Fault) {
	p.proxy.Break(fault)
	p.emptyProxy.Break(fault)
}
