package libvirt

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"

	golibvirt "github.com/digitalocean/go-libvirt"

	"github.com/hyperccm/hyperccm/drivers/internal/agent"
)

const errBadXML plainError = "its XML cannot be parsed; look at it with virsh dumpxml"

// definition is the part of a domain's XML that we read. Whatever else the XML holds cannot make it unreadable.
type definition struct {
	// Run is the domain's ID, which is new at each start. It is empty while the domain is off.
	Run    string `xml:"id,attr"`
	Name   string `xml:"name"`
	UUID   string `xml:"uuid"`
	HWUUID string `xml:"hwuuid"`
	// The daemon always gives memory in KiB.
	Memory uint64 `xml:"memory"`
	VCPU   struct {
		Current int `xml:"current,attr"`
		Most    int `xml:",chardata"`
	} `xml:"vcpu"`
	NICs     []nic      `xml:"devices>interface"`
	Hostdevs []struct{} `xml:"devices>hostdev"`
	Channels []channel  `xml:"devices>channel>target"`
}

type nic struct {
	Type string `xml:"type,attr"`
	MAC  struct {
		Address string `xml:"address,attr"`
	} `xml:"mac"`
	// A NIC on a libvirt network that forwards to a bridge has the type "bridge", and names both.
	Source struct {
		Network string `xml:"network,attr"`
		Bridge  string `xml:"bridge,attr"`
	} `xml:"source"`
}

type channel struct {
	Name string `xml:"name,attr"`
}

// readDefinition returns the domain as it runs, or would.
func readDefinition(api daemon, handle golibvirt.Domain) (d definition, _ error) {
	text, err := api.DomainGetXMLDesc(handle, 0)
	if err != nil {
		return d, err
	}
	// The daemon passes on a description in whatever encoding it was written.
	if xml.Unmarshal([]byte(strings.ToValidUTF8(text, "?")), &d) != nil {
		return d, errBadXML
	}
	return d, nil
}

// instanceType has the same form as on Proxmox VE, except that it tells the sizes below 1 GiB apart.
func (d definition) instanceType() string {
	cpus := cmp.Or(d.VCPU.Current, d.VCPU.Most)
	if mebibytes := d.Memory >> 10; mebibytes < 1024 {
		return fmt.Sprintf("%dVCPU-%dMB", cpus, mebibytes)
	}
	return fmt.Sprintf("%dVCPU-%dGB", cpus, d.Memory>>20)
}

func (d definition) hasAgent() bool {
	return slices.Contains(d.Channels, channel{"org.qemu.guest_agent.0"})
}

// mayHaveLease reports whether the NIC is on a network that libvirt runs itself.
func (n nic) mayHaveLease() bool { return n.Type == "network" }

func (d definition) mayHaveLeases() bool { return slices.ContainsFunc(d.NICs, nic.mayHaveLease) }

func (d definition) hardware() agent.Hardware {
	hardware := agent.Hardware{Passthrough: len(d.Hostdevs) > 0}
	for _, n := range d.NICs {
		network := cmp.Or(n.Source.Network, n.Source.Bridge)
		hardware.NICs = append(hardware.NICs, agent.NIC{MAC: n.MAC.Address, Network: network, Bridge: n.Source.Bridge})
	}
	return hardware
}
