package core

import (
	"net/netip"
	"slices"
)

// Scope is a part of a platform that is listed as a whole: a namespace, a
// region or a resource group.
type Scope string

// Ref points at one VM. A driver spells each Ref in one way only.
type Ref struct {
	Scope Scope
	// ID is unique within the scope.
	ID string
}

func (r Ref) String() string { return string(r.Scope) + "/" + r.ID }

// State is what the platform says that a VM is doing. Whether that is proof is for the core to say.
type State string

// The states of a VM.
const (
	// Unknown means that the platform did not say, or that the VM's host could not be asked.
	Unknown State = ""
	Running State = "Running"
	// Changing covers starting, stopping, migrating and the gap in a restart. See VM.Idle.
	Changing State = "Changing"
	// Suspended keeps its memory, and so its disks mounted: paused, saved or hibernated.
	Suspended State = "Suspended"
	// Stopped is off, and nothing is about to start it.
	Stopped State = "Stopped"
)

// Copy is what one host says of a VM, on a platform whose hosts know nothing of each other.
type Copy struct {
	Host string
	// State is Unknown for a host that did not answer.
	State State
	// Spare says that the host has a definition of the VM, but did not see its last run end:
	// the VM migrated away, or has not run there since the host's daemon started.
	Spare bool
}

// VM is what a driver knows about one virtual machine. It is not modified once
// it has been handed to the core.
type VM struct {
	Ref        Ref
	ProviderID string
	Name       string
	// UUID is the SMBIOS UUID in any spelling, or empty if the VM has none.
	UUID string
	// UUIDFromName says that the UUID follows from the name, and so proves no more than that.
	UUIDFromName bool
	// UUIDUnread says that the VM may have a UUID that has not been read yet.
	UUIDUnread bool
	// UUIDDue is set while the driver is still reading this VM's UUID, or a restore is about
	// to change it. Until then the VM could be any Node's successor, and no Node is deleted.
	UUIDDue bool
	// UUIDQueued is set, with UUIDUnread, on a VM whose UUID a Completer has yet to try to read. The
	// core has Complete called for each such VM, starting with those that a Node is likely to be.
	UUIDQueued bool
	// Hostname is the one that the platform offers to the guest.
	Hostname string
	// GuestAgent says that a GuestNamer or a GuestAddresser may have an answer, as a rule from the guest's agent.
	GuestAgent bool
	State      State
	// Idle says of a Changing VM that no guest runs or is kept in memory now, as when a start is
	// pending or a task has locked a stopped VM. If that lasts, the core takes the VM for stopped.
	Idle bool
	// StartsWithHost says that the VM is started some time after its host has booted.
	StartsWithHost bool
	// Unwitnessed says that the end of the VM's run may have been written by a controller
	// that lost sight of its host, and not by the host itself.
	Unwitnessed bool
	// Failed says of a Stopped VM that it crashed and that nothing restarts it. Nobody asked for that stop.
	Failed bool
	// Copies has an entry for each host that has the VM, where hosts know nothing of each other.
	// Unless one of them runs it, there is also an entry for each host that did not answer. State
	// and Host come from the copy that is closest to running.
	Copies []Copy
	// Server is the one of ServerLister.Servers that has the VM. If it is empty, the first of those has it.
	Server string
	// Booted says that the guest has started, even if it is paused or migrating.
	Booted bool
	// Tags are those of the platform's own labels on the VM that a Balancer needs.
	Tags map[string]string
	// NodeTags are the VM's tags or labels, or at least those that LabelPolicy.Copies accepts.
	// It is nil if they are not known.
	NodeTags map[string]string
	// Devices holds the guest's name for the interface on each Multus network.
	Devices map[string]string
	// Addresses are candidates, in the platform's order. The core picks.
	Addresses []Address

	InstanceType string
	Host         string
	Zone         string
	Region       string
	// Labels and Annotations are kept current on the VM's Node.
	Labels      map[string]string
	Annotations map[string]string

	// Awaiting names a fact that the driver is still trying to read. A new
	// Node waits for it as it waits for an address.
	Awaiting string
	// Blocked keeps a new Node waiting for as long as it is set.
	Blocked *Problem
	// Warnings are given to the VM's Node when it is initialised.
	Warnings []Problem
}

// Address is one IP address that the platform reports for a VM.
type Address struct {
	IP netip.Addr
	// Network is the platform's name for the network, if it has one.
	Network string
	// Attachment is what the network is plugged into, if known: a Multus namespace/name, or a host's bridge.
	Attachment string
	// Device is the guest's name for the interface, if known.
	Device string
	// ID is the platform's own for the address, where a load balancer needs it.
	ID string
	// Primary says that the platform's own CCM would look at this interface.
	Primary bool
	// Public says that the platform itself calls the address public.
	Public bool
	// PrefixLength is that of the address in the guest, or 0 if it is not known.
	PrefixLength int
	// ForeignMAC says that the platform gives the MAC of each of the VM's NICs, and that the
	// guest's device has none of them. A bond, a VLAN or a bridge usually has that of its NIC.
	ForeignMAC bool
	// Masqueraded says that the address is behind the platform's NAT, where only the guest reaches it.
	Masqueraded bool
}

// VIPReporter is a Driver whose VMs may have the virtual IP of a LoadBalancer Service among their addresses,
// because a program in the cluster puts it on a guest's NIC. The core keeps such an address from the Node.
//
// The core reads a Service's status and loadBalancerIP by itself. Those may also name a Node's
// own address, though, and the status may be written only after the Node has got the virtual IP.
type VIPReporter interface {
	// VIPAnnotation returns the key of the Service annotation that tells that program
	// which addresses to take. Its value is a list with commas. The answer never changes.
	VIPAnnotation() string
}

// NonVM is something on the platform that a Node may be, but that is no VM, such as a container.
type NonVM struct {
	Ref  Ref
	Name string
	// Kind says what it is, with its article, such as "an LXC container".
	Kind string
}

// Problem is something that an operator should know about a Node.
type Problem struct {
	// Reason is a CamelCase word that stays the same across releases.
	Reason string
	// Message names the cause and the fix.
	Message string
}

// HasAddress reports whether the platform shows the address on the VM.
func (vm *VM) HasAddress(ip netip.Addr) bool {
	return slices.ContainsFunc(vm.Addresses, func(a Address) bool { return a.IP == ip })
}
