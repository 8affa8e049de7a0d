package vsphere

import (
	"fmt"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/core"
)

// connected is the same word for a VM and for a host.
const connected = string(types.HostSystemConnectionStateConnected)

// troubles says why a VM that vCenter has is in no state that can be known.
var troubles = map[types.VirtualMachineConnectionState]string{
	types.VirtualMachineConnectionStateInaccessible: "vCenter has it as inaccessible, so it may be running; " +
		"check its datastore",
	types.VirtualMachineConnectionStateInvalid: "vCenter has it as invalid, so it may be running; " +
		"repair its .vmx file, and reload the VM",
	types.VirtualMachineConnectionStateOrphaned: "vCenter has it as orphaned, so it may be running on another host; " +
		"register it again, or remove it from the inventory",
}

// trouble says why nothing can be concluded about a VM that vCenter has. It is empty for most.
func (o *object) trouble() string {
	if o.template {
		return "it has become a template; convert it to a VM again, or delete it"
	}
	return troubles[types.VirtualMachineConnectionState(o.connection)]
}

func (v *vCenter) describe(inv inventory, tags *tagging, ref reference) core.VM {
	o := inv[ref]
	vm := core.VM{
		Ref: core.Ref{Scope: v.scope, ID: ref.Value}, Name: o.name, UUID: o.uuid,
		InstanceType: instanceType(o.cpus, o.memoryMB, o.guestID),
	}
	host := inv[o.host]
	// A user may see a VM and not its host. The VM's own connection state then speaks for both.
	if host != nil && host.name != "" {
		vm.Host = host.name
	}
	if o.connection == connected && (vm.Host == "" || host.connection == connected) {
		vm.State, vm.Idle = o.state()
	}
	vm.Booted = o.power != string(types.VirtualMachinePowerStatePoweredOff)
	vm.GuestAgent = vm.State == core.Running

	var offered metadata
	if o.metadataEncoding == "base64" {
		offered = o.metadata
	}
	vm.Hostname = offered.hostname
	vm.Addresses, vm.Awaiting = candidates(o.addresses, offered.static, v.families)
	v.tags.describe(&vm, tags, inv, ref)

	if o.uuid != "" {
		vm.ProviderID = providerIDPrefix + strings.ToLower(o.uuid)
	}
	// A VM in trouble may stay so for good. It is known by its reference, and holds up no other Node.
	if trouble := o.trouble(); trouble != "" {
		vm.Blocked = &core.Problem{
			Reason: "VMStateUnknown", Message: fmt.Sprintf("VM %q cannot be used: %s.", o.name, trouble),
		}
	} else if o.uuid == "" {
		vm.UUIDUnread = true
		vm.Blocked = &core.Problem{Reason: "NoUUID", Message: fmt.Sprintf(
			"vCenter gives no UUID for VM %q. If it is not being cloned, check the user's role on it.", o.name)}
	}
	return vm
}

// state holds only for a VM that is connected.
func (o *object) state() (_ core.State, idle bool) {
	switch types.VirtualMachinePowerState(o.power) {
	case types.VirtualMachinePowerStatePoweredOn:
		return core.Running, false
	case types.VirtualMachinePowerStateSuspended:
		return core.Suspended, false
	case types.VirtualMachinePowerStatePoweredOff:
		if o.failingOver {
			return core.Changing, true
		}
		return core.Stopped, false
	}
	return core.Unknown, false
}
