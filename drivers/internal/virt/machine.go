package virt

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// firmwareNamespace is the one in which KubeVirt derives a UUID from a VM's name.
var firmwareNamespace = uuid.MustParse("6a1a24a1-4061-4607-8bf4-a3963d0c5895")

// machine is the VM and the VMI of one name. Either may be nil: a stopped VM has
// no VMI, and a standalone VMI has no VM.
type machine struct {
	vm  *virtv1.VirtualMachine
	vmi *virtv1.VirtualMachineInstance
}

// spec is what the guest was started with, or would be.
func (m machine) spec() *virtv1.VirtualMachineInstanceSpec {
	switch {
	case m.vmi != nil:
		return &m.vmi.Spec
	case m.vm.Spec.Template != nil:
		return &m.vm.Spec.Template.Spec
	}
	return &virtv1.VirtualMachineInstanceSpec{}
}

func (m machine) uuid(name string) string {
	if firmware := m.spec().Domain.Firmware; firmware != nil && firmware.UUID != "" {
		return string(firmware.UUID)
	}
	if m.vmi == nil { // Up to v1.5, KubeVirt writes this one into each new VMI only.
		return uuidFromName(name)
	}
	return ""
}

func uuidFromName(name string) string { return uuid.NewSHA1(firmwareNamespace, []byte(name)).String() }

// labels returns the labels of the VMI, or of its template if there is no VMI, and then those of the VM.
func (m machine) labels() (all []map[string]string) {
	if m.vmi != nil {
		all = append(all, m.vmi.Labels)
	} else if m.vm.Spec.Template != nil {
		all = append(all, m.vm.Spec.Template.ObjectMeta.Labels)
	}
	if m.vm != nil {
		all = append(all, m.vm.Labels)
	}
	return all
}

func (m machine) hostname(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return cmp.Or(m.spec().Hostname, label[:min(len(label), validation.DNS1123LabelMaxLength)])
}

func (m machine) host() string {
	if m.vmi == nil {
		return ""
	}
	return m.vmi.Status.NodeName
}

func (m machine) instanceType() string {
	if m.vmi == nil {
		return ""
	}
	has := m.vmi.Annotations
	return cmp.Or(has[virtv1.InstancetypeAnnotation], has[virtv1.ClusterInstancetypeAnnotation])
}

func (m machine) hasCondition(kind virtv1.VirtualMachineInstanceConditionType) bool {
	isIt := func(c virtv1.VirtualMachineInstanceCondition) bool {
		return c.Type == kind && c.Status == v1.ConditionTrue
	}
	return m.vmi != nil && slices.ContainsFunc(m.vmi.Status.Conditions, isIt)
}

// addresses marks only the addresses on the primary network as Primary. So the core leaves out the
// devices that only the guest knows, such as CNI bridges, unless nodes.addresses.network asks for one.
func (m machine) addresses(namespace string, primaryOf func([]virtv1.Network) string) []core.Address {
	if m.vmi == nil || m.vmi.IsFinal() {
		return nil
	}
	primary := primaryOf(m.vmi.Spec.Networks)
	var addresses []core.Address
	for _, nic := range m.vmi.Status.Interfaces {
		texts := nic.IPs
		if len(texts) == 0 {
			texts = []string{nic.IP}
		}
		for _, text := range texts {
			text, bits, _ := strings.Cut(text, "/") // Old guest agents add the prefix length.
			prefixLength, _ := strconv.Atoi(bits)
			if ip, err := netip.ParseAddr(text); err == nil {
				addresses = append(addresses, core.Address{
					IP: ip, Network: nic.Name, Attachment: m.attachment(namespace, nic.Name), Device: nic.InterfaceName,
					Primary: nic.Name != "" && nic.Name == primary, PrefixLength: prefixLength,
					Masqueraded: m.isMasqueraded(nic.Name, ip),
				})
			}
		}
	}
	return addresses
}

// isMasqueraded reports whether an address is on the guest's side of a masquerade binding. KubeVirt
// should report the Pod's address for such an interface, but at times reports the guest agent's.
func (m machine) isMasqueraded(network string, ip netip.Addr) bool {
	masquerades := slices.ContainsFunc(m.vmi.Spec.Domain.Devices.Interfaces, func(nic virtv1.Interface) bool {
		return nic.Name == network && nic.Masquerade != nil
	})
	i := slices.IndexFunc(m.vmi.Spec.Networks, func(n virtv1.Network) bool { return n.Name == network && n.Pod != nil })
	if !masquerades || i < 0 {
		return false
	}
	pod := m.vmi.Spec.Networks[i].Pod
	guestSide := cmp.Or(pod.VMNetworkCIDR, "10.0.2.0/24")
	if ip.Is6() {
		guestSide = cmp.Or(pod.VMIPv6NetworkCIDR, "fd10:0:2::/120")
	}
	cidr, err := netip.ParsePrefix(guestSide)
	return err == nil && cidr.Contains(ip)
}

// devices returns the guest's name for the interface on each Multus network.
func (m machine) devices(namespace string) map[string]string {
	var devices map[string]string
	for _, nic := range m.vmi.Status.Interfaces {
		if network := m.attachment(namespace, nic.Name); network != "" && nic.InterfaceName != "" {
			if devices == nil {
				devices = map[string]string{}
			}
			devices[network] = nic.InterfaceName
		}
	}
	return devices
}

// attachment returns the namespace/name of the Multus network behind a network, or "".
func (m machine) attachment(namespace, network string) string {
	isIt := func(n virtv1.Network) bool { return n.Name == network && n.Multus != nil }
	i := slices.IndexFunc(m.vmi.Spec.Networks, isIt)
	if i < 0 {
		return ""
	}
	name := m.vmi.Spec.Networks[i].Multus.NetworkName
	if strings.Contains(name, "/") {
		return name
	}
	return namespace + "/" + name
}
