package estate

import (
	"fmt"
	"sync"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

// Libvirt is a set of real daemons with in-memory domains, which make up their own addresses and have no hostnames.
type Libvirt struct {
	// Daemons holds the hosts, and Proxies the way to each.
	Daemons []*libvirtd.Daemon
	Proxies []*libvirtd.Proxy

	t harness.T
	// hypervisor is the start of each URI.
	hypervisor string
	// machines holds each Machine by its name.
	machines sync.Map
}

// NewLibvirt starts as many hosts as every platform has.
func NewLibvirt(t harness.T) *Libvirt { return NewLibvirtHosts(t, Hosts) }

// NewLibvirtHosts starts any number of hosts.
func NewLibvirtHosts(t harness.T, hosts int) *Libvirt {
	start := func() (*libvirtd.Daemon, error) { return libvirtd.StartInMemory(nil, 0) }
	return newLibvirt(t, hosts, "test+unix:///default", start)
}

// NewLibvirtWithQEMU starts hosts that run real guests. A test makes and moves those through Daemons.
func NewLibvirtWithQEMU(t harness.T, hosts int) *Libvirt {
	return newLibvirt(t, hosts, "qemu+unix:///session", libvirtd.StartQEMU)
}

func newLibvirt(t harness.T, hosts int, hypervisor string, start func() (*libvirtd.Daemon, error)) *Libvirt {
	l := &Libvirt{t: t, hypervisor: hypervisor}
	for range hosts {
		daemon, err := start()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, daemon.Close()) })
		proxy, err := libvirtd.NewProxy(daemon)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, proxy.Close()) })
		l.Daemons, l.Proxies = append(l.Daemons, daemon), append(l.Proxies, proxy)
	}
	return l
}

// URI returns the address at which hyperccm reaches a host.
func (l *Libvirt) URI(host int) string {
	return l.hypervisor + "?socket=" + l.Proxies[host].Socket
}

func (l *Libvirt) CloudConfig() string { return l.CloudConfigOfFirst(len(l.Daemons)) }

// CloudConfigOfFirst returns a cloud-config that names only the first so many hosts.
func (l *Libvirt) CloudConfigOfFirst(hosts int) string {
	text := "provider: libvirt\nregion: lab\nhosts:\n"
	for i := range hosts {
		text += fmt.Sprintf("- name: %s\n  uri: %s\n", l.HostName(i), l.URI(i))
	}
	return text
}

func (l *Libvirt) Create(m Machine) string {
	domain, err := l.Daemons[m.Host].Define(m.Name, m.UUID, libvirtd.DefaultNIC)
	require.NoError(l.t, err)
	require.NoError(l.t, l.Daemons[m.Host].API.DomainCreate(domain))
	l.machines.Store(m.Name, m)
	return "libvirt://" + m.UUID
}

func (l *Libvirt) find(name string) (Machine, *libvirtd.Daemon, golibvirt.Domain) {
	stored, _ := l.machines.Load(name)
	m := stored.(Machine)
	domain, err := l.Daemons[m.Host].API.DomainLookupByName(name)
	require.NoError(l.t, err)
	return m, l.Daemons[m.Host], domain
}

func (l *Libvirt) Stop(name string) {
	_, daemon, domain := l.find(name)
	require.NoError(l.t, daemon.API.DomainDestroy(domain))
}

func (l *Libvirt) Start(name string) {
	_, daemon, domain := l.find(name)
	require.NoError(l.t, daemon.API.DomainCreate(domain))
}

func (l *Libvirt) Delete(name string) {
	_, daemon, domain := l.find(name)
	require.NoError(l.t, daemon.Remove(domain))
}

// Migrate has the domain on both hosts for a moment, as a real migration does.
func (l *Libvirt) Migrate(name string, host int) {
	if m, source, domain := l.find(name); m.Host != host {
		m.Host = host
		l.Create(m)
		require.NoError(l.t, source.Remove(domain))
	}
}

// Break takes every host down, whatever the fault is, as libvirt does not speak HTTP.
func (l *Libvirt) Break(fault Fault) {
	for _, proxy := range l.Proxies {
		if fault == nil {
			proxy.Break(libvirtd.NoFault)
		} else {
			proxy.Break(libvirtd.Down)
		}
	}
}

func (l *Libvirt) HostName(host int) string { return fmt.Sprint("kvm", host+1) }

func (l *Libvirt) Calls() (calls int) {
	for _, proxy := range l.Proxies {
		calls += proxy.Calls()
	}
	return calls
}
