package libvirtd

import (
	"errors"
	"fmt"
	"net/netip"

	golibvirt "github.com/digitalocean/go-libvirt"
)

// InMemory is the daemon's own test hypervisor, whose domains need no QEMU.
const InMemory = golibvirt.TestDefault

// StartInMemory is Start for that hypervisor, on loopback. It removes the sample domain that comes with it.
func StartInMemory(pki *PKI, port uint16) (*Daemon, error) {
	d, err := Start(InMemory, pki, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port))
	if err != nil {
		return nil, err
	}
	sample, err := d.API.DomainLookupByName("test")
	if err == nil {
		err = d.Remove(sample)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// DefaultNIC is on the network that the hypervisor comes with, where it makes up an address in 192.168.122.0/24.
const DefaultNIC = "<interface type='network'><source network='default'/><target dev='eth0'/></interface>"

// Define defines an in-memory domain, whose devices are given as XML.
func (d *Daemon) Define(name, uuid, devices string) (golibvirt.Domain, error) {
	const domain = `<domain type='test'><name>%s</name><uuid>%s</uuid><vcpu>4</vcpu><memory unit='GiB'>8</memory>
		<os><type>hvm</type></os><devices>%s</devices></domain>`
	return d.API.DomainDefineXML(fmt.Sprintf(domain, name, uuid, devices))
}

// Remove powers a domain off if it is on, and undefines it.
func (d *Daemon) Remove(domain golibvirt.Domain) error {
	active, err := d.API.DomainIsActive(domain)
	if active != 0 {
		err = d.API.DomainDestroy(domain)
	}
	if err != nil {
		return err
	}
	return d.API.DomainUndefineFlags(domain, golibvirt.DomainUndefineManagedSave)
}
