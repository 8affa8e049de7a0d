package estate

import (
	"crypto/rand"
	"fmt"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/vspheresim"
)

// VSphere is a vCenter, the entry "lab".
type VSphere struct{ *vspheresim.VCenter }

// NewVSphere starts one.
func NewVSphere(t harness.T) *VSphere {
	v := &VSphere{vspheresim.Start("")}
	t.Cleanup(v.Close)
	return v
}

func (v *VSphere) CloudConfig() string {
	return "vcenter:\n" + v.Entry("lab") +
		fmt.Sprintf("    user: %s\n    password: %s\n", vspheresim.User, v.Password())
}

// Entry is one of `vcenter`, with no credentials.
func (v *VSphere) Entry(name string) string {
	return fmt.Sprintf("  %s:\n    server: %s\n    port: %d\n    thumbprint: %s\n    ipFamily: [ipv4]\n",
		name, v.Address().Addr(), v.Address().Port(), v.Thumbprint())
}

func (v *VSphere) Create(m Machine) string {
	machine := vspheresim.Machine{
		Name: m.Name, UUID: m.UUID, Host: m.Host,
		Guest: vspheresim.Guest{Hostname: m.GuestHostname, NICs: onOneNIC(m.IPs)},
	}
	if m.Hostname != "" {
		machine.Metadata = "local-hostname: " + m.Hostname
	}
	providerID := v.VCenter.Create(machine)
	if len(m.Tags) > 0 {
		v.SetTags(m.Name, m.Tags...)
	}
	return providerID
}

func onOneNIC(ips []string) []vspheresim.NIC {
	return []vspheresim.NIC{{Network: "VM Network", IPs: ips}}
}

func (v *VSphere) Stop(name string)       { v.SetPower(name, types.VirtualMachinePowerStatePoweredOff) }
func (v *VSphere) Start(name string)      { v.SetPower(name, types.VirtualMachinePowerStatePoweredOn) }
func (v *VSphere) Delete(name string)     { v.Destroy(name) }
func (v *VSphere) Rename(name, to string) { v.Set(name, "name", to) }

// SetTags takes the name of a VM or of a place. Each tag is category=name.
func (v *VSphere) SetTags(name string, tags ...string) {
	var attached []vspheresim.Tag
	for category, tag := range tagMap(tags) {
		attached = append(attached, vspheresim.Tag{Category: category, Name: tag})
	}
	v.VCenter.SetTags(name, attached...)
}

func (v *VSphere) SetIPs(name string, ips ...string) {
	v.EditGuest(name, func(guest *vspheresim.Guest) { guest.NICs = onOneNIC(ips) })
}

func (v *VSphere) Revoke() {
	v.SetPassword(rand.Text())
	v.EndSessions()
}

func (v *VSphere) HostName(host int) string { return vspheresim.HostName(host) }
func (v *VSphere) Calls() int               { return v.VCenter.Calls("") }
