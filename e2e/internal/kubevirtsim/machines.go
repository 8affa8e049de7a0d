package kubevirtsim

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// guestAnnotation keeps a Machine on its VM, for the next start.
const guestAnnotation = "sim.hyperccm.io/machine"

// Machine describes a VM and the guest inside it.
type Machine struct {
	Name string
	// UUID is random if empty, as from KubeVirt v1.6.
	UUID string
	// UID is the VM's, which Create fills in.
	UID types.UID
	// Hostname is spec.hostname.
	Hostname string
	// GuestHostname gives the guest an agent, which reports this hostname.
	GuestHostname string
	// Multus names the Multus networks, which come after the pod network.
	Multus []string
	// IPs are on the first Multus network or, without one, on the pod network.
	IPs  []string
	Host string
	// Labels go on the VM, and Annotations on the VMI.
	Labels, Annotations map[string]string
	// Strategy is Always if empty.
	Strategy virtv1.VirtualMachineRunStrategy
	// Standalone makes a VMI with no VM.
	Standalone bool
}

// Create makes a running machine, and returns it with its UUID filled in.
func (n *Namespace) Create(m Machine) Machine {
	n.t.Helper()
	m.UUID, m.Strategy = cmp.Or(m.UUID, uuid.NewString()), cmp.Or(m.Strategy, virtv1.RunStrategyAlways)
	if m.Standalone {
		n.boot(m, nil)
		return m
	}
	saved, err := json.Marshal(m)
	require.NoError(n.t, err)
	vm, err := n.vms.Create(n.t.Context(), &virtv1.VirtualMachine{
		ObjectMeta: metav1.ObjectMeta{
			Name: m.Name, Labels: m.Labels, Annotations: map[string]string{guestAnnotation: string(saved)},
		},
		Spec: virtv1.VirtualMachineSpec{
			RunStrategy: &m.Strategy, Template: &virtv1.VirtualMachineInstanceTemplateSpec{Spec: m.spec()},
		},
	}, metav1.CreateOptions{})
	require.NoError(n.t, err)
	n.boot(m, vm)
	m.UID = vm.UID
	return m
}

func (m Machine) spec() virtv1.VirtualMachineInstanceSpec {
	networks := []virtv1.Network{*virtv1.DefaultPodNetwork()}
	for i, name := range m.Multus {
		networks = append(networks, virtv1.Network{
			Name:          fmt.Sprint("nic-", i),
			NetworkSource: virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: name}},
		})
	}
	return virtv1.VirtualMachineInstanceSpec{
		Hostname: m.Hostname,
		Domain:   virtv1.DomainSpec{Firmware: &virtv1.Firmware{UUID: types.UID(m.UUID)}},
		Networks: networks,
	}
}

func (n *Namespace) boot(m Machine, vm *virtv1.VirtualMachine) {
	n.t.Helper()
	vmi := &virtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{Name: m.Name, Annotations: m.Annotations},
		Spec:       m.spec(),
		Status: virtv1.VirtualMachineInstanceStatus{
			Phase:      virtv1.Running,
			NodeName:   m.Host,
			Interfaces: []virtv1.VirtualMachineInstanceNetworkInterface{NIC("default", "eth0", m.IPs...)},
		},
	}
	if len(m.Multus) > 0 {
		vmi.Status.Interfaces = []virtv1.VirtualMachineInstanceNetworkInterface{
			NIC("default", "eth0", "10.52.0.7"), NIC("nic-0", "eth1", m.IPs...),
		}
	}
	if m.GuestHostname != "" {
		n.SetGuestHostname(m.Name, m.GuestHostname)
		vmi.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{
			{Type: virtv1.VirtualMachineInstanceAgentConnected, Status: v1.ConditionTrue},
		}
	}
	if vm != nil {
		owner := metav1.NewControllerRef(vm, virtv1.VirtualMachineGroupVersionKind)
		vmi.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	_, err := n.vmis.Create(n.t.Context(), vmi, metav1.CreateOptions{})
	require.NoError(n.t, err)
	if vm != nil {
		n.EditStatus(m.Name, func(status *virtv1.VirtualMachineStatus) {
			*status = virtv1.VirtualMachineStatus{
				Created:         true,
				Ready:           true,
				PrintableStatus: virtv1.VirtualMachineStatusRunning,
				RunStrategy:     m.Strategy,
			}
		})
	}
}

// NIC returns an entry of status.interfaces. A device that only the guest knows has no network.
func NIC(network, device string, ips ...string) virtv1.VirtualMachineInstanceNetworkInterface {
	nic := virtv1.VirtualMachineInstanceNetworkInterface{
		Name: network, InterfaceName: device, IPs: ips, InfoSource: "domain, guest-agent",
	}
	if network == "" {
		nic.InfoSource = "guest-agent"
	}
	if len(ips) > 0 {
		nic.IP = ips[0]
	}
	return nic
}

// Stop halts a VM, as `virtctl stop` does.
func (n *Namespace) Stop(name string) {
	n.t.Helper()
	n.SetStrategy(name, virtv1.RunStrategyHalted)
	n.DeleteVMI(name)
}

// Pause freezes a guest, as `virtctl pause` does.
func (n *Namespace) Pause(name string) {
	n.t.Helper()
	n.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Status.Conditions = append(vmi.Status.Conditions,
			virtv1.VirtualMachineInstanceCondition{Type: virtv1.VirtualMachineInstancePaused, Status: v1.ConditionTrue})
	})
}

// PowerOff ends a VMI as a shutdown from inside the guest does.
func (n *Namespace) PowerOff(name string) {
	n.t.Helper()
	n.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) { vmi.Status.Phase = virtv1.Succeeded })
}

// Fail ends a VMI with a reason. A crash gives none, and nor does a launcher Pod that was deleted by force.
func (n *Namespace) Fail(name, reason string) {
	n.t.Helper()
	n.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Status.Phase = virtv1.Failed
		vmi.Status.Reason = reason
	})
}

// Reschedule replaces a VM's VMI with one for which no host has room.
func (n *Namespace) Reschedule(name string) {
	n.t.Helper()
	n.DeleteVMI(name)
	_, err := n.vmis.Create(n.t.Context(), &virtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       n.VM(name).Spec.Template.Spec,
		Status:     virtv1.VirtualMachineInstanceStatus{Phase: virtv1.Scheduling},
	}, metav1.CreateOptions{})
	require.NoError(n.t, err)
}

// Start boots a VM that has no VMI.
func (n *Namespace) Start(name string) {
	n.t.Helper()
	var m Machine
	require.NoError(n.t, json.Unmarshal([]byte(n.VM(name).Annotations[guestAnnotation]), &m))
	n.SetStrategy(name, m.Strategy)
	n.boot(m, n.VM(name))
}

// DeleteVMI removes a VM's VMI. Under Always, that is the gap in a restart.
func (n *Namespace) DeleteVMI(name string) {
	n.t.Helper()
	require.NoError(n.t, n.vmis.Delete(n.t.Context(), name, metav1.DeleteOptions{}))
	n.EditStatus(name, func(status *virtv1.VirtualMachineStatus) {
		status.Created, status.Ready = false, false
		status.PrintableStatus = virtv1.VirtualMachineStatusStopped
	})
}

// Delete removes a machine's VM and VMI.
func (n *Namespace) Delete(name string) {
	n.t.Helper()
	require.NoError(n.t, client.IgnoreNotFound(n.vms.Delete(n.t.Context(), name, metav1.DeleteOptions{})))
	require.NoError(n.t, client.IgnoreNotFound(n.vmis.Delete(n.t.Context(), name, metav1.DeleteOptions{})))
}

// SetIPs replaces the addresses of a VMI.
func (n *Namespace) SetIPs(name string, ips ...string) {
	n.t.Helper()
	n.SetNICs(name, NIC("default", "eth0", ips...))
}

// SetNICs replaces the interfaces of a VMI.
func (n *Namespace) SetNICs(name string, nics ...virtv1.VirtualMachineInstanceNetworkInterface) {
	n.t.Helper()
	n.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) { vmi.Status.Interfaces = nics })
}

// EditVMI changes a VMI, status included.
func (n *Namespace) EditVMI(name string, change func(*virtv1.VirtualMachineInstance)) {
	n.t.Helper()
	vmi, err := n.vmis.Get(n.t.Context(), name, metav1.GetOptions{})
	require.NoError(n.t, err)
	change(vmi)
	_, err = n.vmis.Update(n.t.Context(), vmi, metav1.UpdateOptions{})
	require.NoError(n.t, err)
}

// EditStatus changes the status of a VM.
func (n *Namespace) EditStatus(name string, change func(*virtv1.VirtualMachineStatus)) {
	n.t.Helper()
	vm := n.VM(name)
	change(&vm.Status)
	_, err := n.vms.UpdateStatus(n.t.Context(), vm, metav1.UpdateOptions{})
	require.NoError(n.t, err)
}

// HostOf returns the host of a VMI.
func (n *Namespace) HostOf(name string) string {
	n.t.Helper()
	vmi, err := n.vmis.Get(n.t.Context(), name, metav1.GetOptions{})
	require.NoError(n.t, err)
	return vmi.Status.NodeName
}

// VM reads a VM.
func (n *Namespace) VM(name string) *virtv1.VirtualMachine {
	n.t.Helper()
	vm, err := n.vms.Get(n.t.Context(), name, metav1.GetOptions{})
	require.NoError(n.t, err)
	return vm
}

// EditVM changes the metadata or spec of a VM.
func (n *Namespace) EditVM(name string, change func(*virtv1.VirtualMachine)) {
	n.t.Helper()
	vm := n.VM(name)
	change(vm)
	_, err := n.vms.Update(n.t.Context(), vm, metav1.UpdateOptions{})
	require.NoError(n.t, err)
}

// SetStrategy changes the run strategy of a VM, and leaves its VMI as it is.
func (n *Namespace) SetStrategy(name string, strategy virtv1.VirtualMachineRunStrategy) {
	n.t.Helper()
	n.EditVM(name, func(vm *virtv1.VirtualMachine) { vm.Spec.RunStrategy = ptr.To(strategy) })
}
