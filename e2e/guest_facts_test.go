package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

func TestProxmoxPublishesOnlyTheVMsOwnAddresses(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("VM.GuestAgent.Audit")
	for name, addresses := range map[string]map[string][]string{
		"with-vip":   {"eth0": {"10.0.0.10/32", "10.0.0.11/24"}},
		"lone":       {"eth0": {"10.0.0.12/32"}},
		"overlay":    {"aaa0": {"198.51.100.1"}, "eth0": {"10.0.0.13"}},
		"impossible": {"eth0": {"0.1.2.3", "10.0.0.14"}},
	} {
		r.add(name, pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: addresses, Virtual: []string{"aaa0"}}, "")
	}
	r.start("")
	published := map[string]string{
		"with-vip": "10.0.0.11", "lone": "10.0.0.12", "overlay": "10.0.0.13", "impossible": "10.0.0.14",
	}
	for name, ip := range published {
		r.Await(name, Initialised, InternalIPs(ip))
	}
}

func TestProxmoxZoneComesOnlyFromRulesThatPlaceTheVM(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("Sys.Audit")
	listed, _ := r.add("listed", pvesim.Guest{Host: "pve2"}, anIP[0])
	neighbour, _ := r.add("neighbour", pvesim.Guest{Host: "pve2"}, anIP[0])
	r.pve.AddHARule(pvesim.HARule{Name: "ha-rule-b2", VMID: listed, Hosts: []string{"pve2"}})
	r.pve.AddHARule(pvesim.HARule{Name: "ha-rule-a1", VMID: neighbour, Hosts: []string{"pve2"}, Negative: true})
	r.start("features: {ha_group: true}\n")

	node := r.Await("listed", Initialised, inZone("ha-rule-b2"))
	assert.NotContains(t, node.Labels, "group.topology.proxmox.sinextra.dev/ha-rule-a1")
	r.Await("neighbour", Waiting, Problem("NoHAGroup"))
}

func TestProxmoxContainerKeepsItsNode(t *testing.T) {
	r := newProxmoxRig(t, 9)
	container := r.pve.providerID(r.pve.Seed(pvesim.Guest{Name: "box", Container: true}))
	r.Register(Kubelet{Name: "old", ProviderID: container, Initialised: true, NotReady: true})
	r.Register(Kubelet{Name: "box", NodeIP: anIP[0]})
	r.start("")
	r.join("vm")

	for _, name := range []string{"old", "box"} {
		r.Await(name, Problem("VMNotFound"), ProblemSays("is an LXC container"), ProblemSays("nodes.unmanaged"))
	}
	r.Hold(polls, NotShutDown, "old")
}

func TestNodesWarnsOfAnotherProvidersNodeBeforeTheSwap(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.Register(Kubelet{Name: "metal", ProviderID: "metal3://rack/metal", Initialised: true})
	output, _ := inspect(t, r.Guest, "clusters:\n"+r.pve.entry(), "nodes")
	assert.Contains(t, output, "select it with nodes.unmanaged, or it stays tainted")
}

func TestMasqueradedAddressReachesNoNodeOrEndpoint(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.vms.Grant(r.vms.Name, writeSlices)
	r.Register(Kubelet{
		Name: "worker", UUID: r.vms.Create(kubevirtsim.Machine{Name: "vm", IPs: []string{"10.244.1.120"}}).UUID,
	})
	r.vms.EditVMI("vm", func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Spec.Domain.Devices.Interfaces = []virtv1.Interface{*virtv1.DefaultMasqueradeNetworkInterface()}
	})
	r.runPod(r.expose("web", nil), "worker")
	r.startWith("loadbalancer: {selectorless: true, enableEPSController: true}\n")
	r.Await("worker", Initialised, InternalIPs("10.244.1.120"))
	r.awaitEndpoints("10.244.1.120")

	r.vms.SetIPs("vm", "10.0.2.2")
	r.Hold(settle, InternalIPs("10.244.1.120"), "worker")
	assert.Equal(t, []string{"10.244.1.120"}, r.endpoints())

	r.vms.SetIPs("vm", "10.244.2.7")
	r.Await("worker", InternalIPs("10.244.2.7"))
	r.awaitEndpoints("10.244.2.7")
}

func TestAdoptedNodeIsTakenOverWhenItsKubeletTurnsExternal(t *testing.T) {
	r := newKubeVirtRig(t)
	const own = "198.51.100.7"
	for _, name := range []string{"with-node-ip", "without"} {
		r.vms.Create(kubevirtsim.Machine{Name: name, IPs: []string{"192.0.2.1", "192.0.2.2"}})
		r.Register(Kubelet{Name: name, Initialised: true})
		r.EditStatus(name, func(node *v1.Node) {
			node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: own}}
		})
	}
	r.vms.EditVMI("without", func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Annotations = map[string]string{"kubevirt.io/instancetype-name": "large"}
	})
	r.start("  adopt: true\n")
	r.Await("with-node-ip", Recorded)
	r.Await("without", Recorded)
	r.Hold(settle, InternalIPs(own), "with-node-ip", "without")

	r.Edit("with-node-ip", func(node *v1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, "alpha.kubernetes.io/provided-node-ip", "192.0.2.2")
	})
	r.Await("with-node-ip", InternalIPs("192.0.2.2"))
	r.Edit("without", func(node *v1.Node) { delete(node.Annotations, "hyperccm.io/vm") })
	r.Await("without", Recorded, InternalIPs("192.0.2.1", "192.0.2.2"))
}
