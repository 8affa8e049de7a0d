package e2e

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

func withAgent(addresses map[string][]string, virtual ...string) pvesim.Guest {
	return pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: addresses, Virtual: virtual}
}

func TestProxmoxPublishesTheRightAddressesOrSaysWhyNone(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("VM.GuestAgent.Audit")
	r.pve.Seed(pvesim.Guest{Name: "stranger", BrokenConfig: true})

	// With --node-ip=::, the kubelet picks its address itself, and leaves no annotation.
	r.add("six-first", withAgent(map[string][]string{"eth0": {"192.0.2.1", "fd00::1", "fd00::99"}}), "")
	r.EditStatus("six-first", func(node *v1.Node) {
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "fd00::1"}}
	})
	r.add("unique-local", withAgent(map[string][]string{"eth0": {"fd00::2"}}), "")
	for _, device := range []string{"hostpci0", "usb0"} {
		const bridge = "br-1f2e3d4c5b6a"
		guest := withAgent(map[string][]string{"eth0": {"192.0.2.3"}, bridge: {"172.18.0.1"}}, bridge)
		guest.Passthrough = device
		r.add(device, guest, "")
	}
	r.Start(quickNodes+"  addresses: {wait: 1s}\nclusters:\n"+r.pve.entry(), quickFlags...)

	r.Await("six-first", Initialised, InternalIPs("fd00::1", "192.0.2.1"))
	r.Await("hostpci0", Initialised, InternalIPs("192.0.2.3"))
	r.Await("usb0", Initialised, InternalIPs("192.0.2.3"))
	r.Await("unique-local", Initialised, Problem("NoAddress"), ProblemSays(`fd00::2 on "eth0" is in fc00::/7`),
		ProblemSays("set nodes.addresses.exclude to []"))
}

func TestAKubeletWhoseTaintWasRemovedByHandGetsItsAddressOrIsTold(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("VM.GuestAgent.Audit")
	for name, guest := range map[string]pvesim.Guest{
		"with-agent": withAgent(map[string][]string{"eth0": anIP}), "no-agent": {}, "with-node-ip": {},
	} {
		kubelet := Kubelet{Name: name, UUID: uuid.NewString(), Initialised: true}
		if name == "with-node-ip" {
			kubelet.NodeIP = "192.0.2.9"
		}
		guest.SMBIOS = "uuid=" + kubelet.UUID
		r.pve.Seed(guest)
		r.Register(kubelet)
	}
	output, _ := inspect(t, r.Guest, "clusters:\n"+r.pve.entry(), "nodes")
	assert.NotContains(t, output, "started without")
	first := r.start("")
	r.Await("with-agent", Problem("NoAddress"), ProblemSays("kubectl taint node with-agent "+UninitializedTaint))
	r.Await("with-node-ip", Problem("NodeNotInitialized"))
	first.Stop()

	r.Start(quickNodes+"  adopt: true\nclusters:\n"+r.pve.entry(), quickFlags...)
	r.Await("with-agent", Recorded, InternalIPs(anIP...), Problem(""))
	r.Await("with-node-ip", Recorded, InternalIPs("192.0.2.9"), Problem(""))
	r.Await("no-agent", Recorded, Problem("NoAddress"), ProblemSays("no guest agent"))
}

func TestAProviderIDOfOurSchemeThatCannotBeReadIsToldTheForms(t *testing.T) {
	t.Parallel()
	for driver, c := range map[string]struct{ providerID, form string }{
		"libvirt":   {"libvirt:///vm", "libvirt:///<UUID> or libvirt://<UUID>"},
		"proxmox":   {"proxmox://lab/vm", "proxmox://<region>/<VMID>"},
		"kubevirt":  {"kubevirt://tenant/vm", "kubevirt://<the VM's name>"},
		"harvester": {"harvester://vm", "harvester://<the VM's UID>"},
		"azure":     {"azure://vm", "resource ID"},
	} {
		t.Run(driver, func(t *testing.T) {
			s, vms := newGuestAndVMs(t, driver)
			id := uuid.NewString()
			vms.Create(estate.Machine{Name: "vm", UUID: id, IPs: anIP})
			s.Register(Kubelet{Name: "new", UUID: id, ProviderID: c.providerID})
			s.Register(Kubelet{Name: "old", ProviderID: c.providerID, Initialised: true})
			s.Start(vms.CloudConfig(), quickFlags...)
			s.Await("new", Initialised, HasIP, Problem("InvalidProviderID"))
			s.Await("old", Problem("InvalidProviderID"), ProblemSays(c.form))
		})
	}
}

func TestHarvesterNamesTheBondOfAVMWithNoNetworkOfItsOwn(t *testing.T) {
	r := newHarvesterRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "worker"})
	r.vms.SetNICs("worker", kubevirtsim.NIC("", "bond0", anIP...), kubevirtsim.NIC("", "cni0", "10.42.0.1"))
	r.Register(Kubelet{Name: "worker"})
	first := r.Start(r.vms.Kubeconfig()+"nodes: {addresses: {wait: 1s}}\n", quickFlags...)
	node := r.Await("worker", Initialised, Problem("NoAddress"), ProblemSays(`set nodes.addresses.network to "bond0"`))
	assert.NotContains(t, node.Problem().Message, "cni0")
	first.Stop()

	r.Start(r.vms.Kubeconfig()+"nodes: {addresses: {network: bond0}}\n", quickFlags...)
	r.Await("worker", InternalIPs(anIP...), Problem(""))
}
