package estate

import (
	"fmt"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// KubeVirt is a namespace of KubeVirt or of Harvester.
type KubeVirt struct {
	*kubevirtsim.Namespace
	harvester bool
	hosts     []string
}

func newKubeVirt(t harness.T, infra *harness.Cluster, harvester bool) *KubeVirt {
	role := kubevirtsim.PeerRole
	if harvester {
		role = kubevirtsim.HarvesterRole
	}
	k := &KubeVirt{Namespace: kubevirtsim.NewNamespace(t, infra, role...), harvester: harvester}
	k.Grant(k.Name, kubevirtsim.AskGuests)
	if !harvester {
		k.Grant("", kubevirtsim.ReadHosts)
	}
	for i := range Hosts {
		k.hosts = append(k.hosts, k.AddHost(fmt.Sprint("rack-", i), "lab"))
	}
	return k
}

func (k *KubeVirt) CloudConfig() string {
	if k.harvester {
		return k.Kubeconfig()
	}
	return k.Namespace.CloudConfig()
}

func (k *KubeVirt) Create(m Machine) string {
	machine := kubevirtsim.Machine{
		Name:          m.Name,
		UUID:          m.UUID,
		Hostname:      m.Hostname,
		GuestHostname: m.GuestHostname,
		IPs:           m.IPs,
		Host:          k.hosts[m.Host],
		Labels:        tagMap(m.Tags),
	}
	if !k.harvester {
		return "kubevirt://" + k.Namespace.Create(machine).Name
	}
	machine.Multus = []string{"default/vlan100"}
	machine.Annotations = map[string]string{"topology.kubernetes.io/zone": fmt.Sprint("rack-", m.Host)}
	return "harvester://" + string(k.Namespace.Create(machine).UID)
}

func (k *KubeVirt) Migrate(name string, host int) {
	k.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) { vmi.Status.NodeName = k.hosts[host] })
}

func (k *KubeVirt) Rename(name, to string) {
	k.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) { vmi.Spec.Hostname = to })
}

func (k *KubeVirt) SetTags(name string, tags ...string) {
	k.EditVM(name, func(vm *virtv1.VirtualMachine) { vm.Labels = tagMap(tags) })
}

func (k *KubeVirt) SetIPs(name string, ips ...string) {
	if k.harvester {
		k.SetNICs(name, kubevirtsim.NIC("nic-0", "eth1", ips...))
	} else {
		k.Namespace.SetIPs(name, ips...)
	}
}

func (k *KubeVirt) HostName(host int) string { return k.hosts[host] }
func (k *KubeVirt) Break(fault Fault)        { k.Front.Break(fault) }
func (k *KubeVirt) Calls() int               { return k.Requests("") }
