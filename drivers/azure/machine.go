package azure

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// machine is the part of a VM or a Uniform instance that hyperccm reads. ARM may leave out any of it.
// The SDK's models decode each level of an object again, which for 5,000 VMs takes seconds at every poll.
type machine struct {
	ID, Name, Location string
	Tags               map[string]string
	Zones              limit.List[string]
	// SKU is the size of a Uniform instance.
	SKU        struct{ Name string }
	Properties struct {
		VMID, ProvisioningState string
		// Host is a dedicated host. Azure names no other.
		Host reference
		// VirtualMachineScaleSet is the Flex set that the VM is in, if any.
		VirtualMachineScaleSet reference
		OSProfile              struct{ ComputerName string }
		HardwareProfile        struct{ VMSize string }
		NetworkProfile         struct{ NetworkInterfaces limit.List[nicReference] }
		InstanceView           struct {
			AssignedHost, ComputerName string
			PlatformFaultDomain        *int32
			Statuses                   limit.List[struct{ Code string }]
		}
	}
}

type reference struct{ ID string }

type nicReference struct {
	ID         string
	Properties struct{ Primary bool }
}

// scaleSet is the part of a scale set that hyperccm reads.
type scaleSet struct {
	Name       string
	Properties struct{ OrchestrationMode string }
}

func (s scaleSet) isUniform() bool {
	return s.Properties.OrchestrationMode != "Flexible"
}

// describe returns a machine as the core sees it, without addresses. It reports false if the ID is not usable.
func (d *driver) describe(m machine) (core.VM, bool) {
	ref, ok := refOf(m.ID)
	if !ok {
		return core.VM{}, false
	}
	view := m.Properties.InstanceView
	host := cmp.Or(m.Properties.Host.ID, view.AssignedHost)
	vm := core.VM{
		Ref:          ref,
		ProviderID:   providerIDOf(m.ID),
		Name:         cmp.Or(m.Name, ref.ID),
		UUID:         m.Properties.VMID,
		Hostname:     cmp.Or(m.Properties.OSProfile.ComputerName, view.ComputerName),
		InstanceType: cmp.Or(m.SKU.Name, m.Properties.HardwareProfile.VMSize),
		Region:       regionName(m.Location),
		Host:         strings.ToLower(lastPart(host)),
		NodeTags:     d.labels.Pick(m.Tags),
	}
	vm.State, vm.Idle = m.state()
	if set := m.Properties.VirtualMachineScaleSet.ID; set != "" {
		vm.Tags = map[string]string{plan.FlexSetKey: set}
	}
	if len(m.Zones) > 0 && m.Zones[0] != "" && !d.zoneless {
		vm.Zone = vm.Region + "-" + m.Zones[0]
	} else if view.PlatformFaultDomain != nil {
		// The fault domain has no region before it, because the node affinities of old volumes have none.
		vm.Zone = strconv.Itoa(int(*view.PlatformFaultDomain))
	}
	return vm, true
}

// state returns the VM's state, and whether a Changing VM is idle.
func (m machine) state() (_ core.State, idle bool) {
	switch off := m.hasStatus("PowerState/stopped", "PowerState/deallocated"); {
	case m.hasStatus("PowerState/running"):
		return core.Running, false
	case m.hasStatus("PowerState/starting", "PowerState/stopping", "PowerState/deallocating"):
		return core.Changing, false
	// A hibernated VM is deallocated too, but will resume with its disks mounted.
	case m.hasStatus("HibernationState/Hibernated"):
		return core.Suspended, false
	case off && strings.EqualFold(m.Properties.ProvisioningState, "Succeeded"):
		return core.Stopped, false
	// An operation is pending or has failed. A new VM passes through this, and so does one that is being started.
	case off:
		return core.Changing, true
	}
	return core.Unknown, false
}

func (m machine) hasStatus(codes ...string) bool {
	return slices.ContainsFunc(m.Properties.InstanceView.Statuses, func(status struct{ Code string }) bool {
		return slices.ContainsFunc(codes, func(code string) bool { return strings.EqualFold(code, status.Code) })
	})
}
