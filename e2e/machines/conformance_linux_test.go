package machines

import (
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/drivers/libvirt"
	"github.com/hyperccm/hyperccm/internal/libvirtd"
)

func TestTheLibvirtDriverConforms(t *testing.T) {
	needMachines(t)
	h := startHost(t, nil)
	drivertest.Run(t, func(t *testing.T) drivertest.Platform {
		proxy, err := libvirtd.NewProxy(h.Daemon)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, proxy.Close()) })
		file, err := config.Parse("cloud.yaml", []byte("hosts: [{name: kvm1, uri: 'qemu+unix:///session?socket="+proxy.Socket+"'}]"))
		require.NoError(t, err)
		backend, err := libvirt.Open(file, provider.Instrument(libvirt.Name))
		require.NoError(t, err)
		return platform{host: h, t: t, proxy: proxy, driver: backend.Driver}
	})
}

type platform struct {
	host
	t      *testing.T
	proxy  *libvirtd.Proxy
	driver core.Driver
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

func (p platform) Faults() (faults []drivertest.Fault) {
	for name, fault := range map[string]libvirtd.Fault{"down": libvirtd.Down, "silent": libvirtd.Silent, "not libvirt": libvirtd.NotLibvirt} {
		faults = append(faults, drivertest.Fault{Name: name, Begin: func() func() {
			p.proxy.Break(fault)
			return func() { p.proxy.Break(libvirtd.NoFault) }
		}})
	}
	return faults
}
