package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// The framework alone would take five minutes over a changed address, and would
// initialise a Node without one. BenchmarkVMChange measures the delays.
func TestAddressesFollowTheVM(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "worker"})
	r.Register(Kubelet{Name: "worker"})
	r.start("  addresses: {wait: 1h}\n")
	r.Await("worker", Waiting, Problem("WaitingForAddress"))
	r.AwaitWarning("worker", "WaitingForAddress")

	r.vms.SetIPs("worker", "192.0.2.1")
	r.Await("worker", Initialised, InternalIPs("192.0.2.1"), Problem(""))
	r.vms.SetIPs("worker", "192.0.2.2")
	r.Await("worker", InternalIPs("192.0.2.2"))

	r.vms.SetNICs("worker")
	r.Hold(settle, InternalIPs("192.0.2.2"), "worker")

	r.vms.SetIPs("worker", "fe80::1", "2001:db8::b", "169.254.0.1", "192.0.2.2", "127.0.0.1")
	r.Await("worker", InternalIPs("192.0.2.2", "2001:db8::b"))
	r.vms.SetIPs("worker", "2001:db8::a", "2001:db8::b", "192.0.2.3")
	node := r.Await("worker", InternalIPs("192.0.2.3", "2001:db8::b", "2001:db8::a"))
	assert.Equal(t, []string{"worker"}, node.Addresses(v1.NodeHostName))

	r.EditStatus("worker", func(node *v1.Node) { node.Status.Addresses = node.Status.Addresses[1:] })
	r.Await("worker", InternalIPs("2001:db8::b", "2001:db8::a", "192.0.2.3"))
}

func TestNodeWithNoAddressIsInitialisedInTheEnd(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: []string{"fe80::1"}})
	r.Register(Kubelet{Name: "worker"})
	r.start("  addresses: {wait: 2s}\n")

	r.Await("worker", Initialised, InternalIPs(), Problem("NoAddress"), ProblemSays("--node-ip"))
	assert.Contains(t, r.AwaitWarning("worker", "NoAddress"), "--node-ip")
	r.vms.SetIPs("worker", "192.0.2.1")
	r.Await("worker", InternalIPs("192.0.2.1"), Problem(""))
}

func TestProvidedNodeIPIsAlwaysPublished(t *testing.T) {
	r := newKubeVirtRig(t)
	nodeIPs := map[string]string{"unreported": "10.0.2.2", "dual": "2001:db8::1,192.0.2.2", "invalid": "192.0.2"}
	for name, nodeIP := range nodeIPs {
		r.vms.Create(kubevirtsim.Machine{Name: name, IPs: []string{"192.0.2.1", "192.0.2.2", "2001:db8::1"}})
		r.Register(Kubelet{Name: name, NodeIP: nodeIP})
	}
	r.start("")

	r.Await("unreported", Initialised, InternalIPs("10.0.2.2"))
	r.Await("dual", Initialised, InternalIPs("2001:db8::1", "192.0.2.2"))
	r.Await("invalid", Waiting, Problem("InvalidNodeIP"))
}

func TestAddressesComeFromThePrimaryNetwork(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "worker"})
	r.vms.EditVMI("worker", func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Spec.Networks = []virtv1.Network{
			{
				Name:          "storage",
				NetworkSource: virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: "storage"}},
			},
			{Name: "pod-net", NetworkSource: virtv1.NetworkSource{Pod: &virtv1.PodNetwork{}}},
		}
	})
	r.vms.SetNICs("worker", kubevirtsim.NIC("", "cni0", "10.244.0.1"),
		kubevirtsim.NIC("storage", "eth1", "198.51.100.1", "203.0.113.1"),
		kubevirtsim.NIC("pod-net", "eth0", "192.0.2.1"))
	r.Register(Kubelet{Name: "worker"})
	first := r.start("")
	r.Await("worker", Initialised, InternalIPs("192.0.2.1"))

	first.Stop()
	r.start("  addresses:\n    network: storage\n    external: 203.0.113.0/24\n")
	assert.Equal(t, []string{"203.0.113.1"},
		r.Await("worker", InternalIPs("198.51.100.1")).Addresses(v1.NodeExternalIP))
}

// announce creates a LoadBalancer Service that has an address.
func announce(t *testing.T, guest *Guest, name, ip string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: name},
		Spec: v1.ServiceSpec{
			Type:              v1.ServiceTypeLoadBalancer,
			LoadBalancerClass: new("example.com/other"),
			Ports:             []v1.ServicePort{{Port: 80}},
		},
	}
	require.NoError(t, guest.Objects.Create(t.Context(), service))
	service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: ip}}
	require.NoError(t, guest.Objects.Status().Update(t.Context(), service))
	return service
}

func TestServiceAddressIsNoNodeAddress(t *testing.T) {
	r := newKubeVirtRig(t)
	announce(t, r.Guest, "early", "192.0.2.200")
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: []string{"192.0.2.200", "192.0.2.1", "192.0.2.201"}})
	r.Register(Kubelet{Name: "worker"})
	r.start("")
	r.Await("worker", Initialised, InternalIPs("192.0.2.1", "192.0.2.201"))

	// A Service that merely names an address cannot take it from a Node. One that kube-vip announces can.
	late := announce(t, r.Guest, "late", "192.0.2.201")
	r.Hold(settle, InternalIPs("192.0.2.1", "192.0.2.201"), "worker")
	edit(t, r.Objects, late, func(s *v1.Service) {
		s.Annotations = map[string]string{"kube-vip.io/loadbalancerIPs": "192.0.2.201"}
	})
	r.Await("worker", InternalIPs("192.0.2.1"))
}

// Some load balancers, such as that of k3s, publish the Nodes' own addresses.
func TestNodeThatRegistersAgainGetsAnAddressThatAServicePublishes(t *testing.T) {
	r := newKubeVirtRig(t)
	announce(t, r.Guest, "on-nodes", "192.0.2.1")
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: []string{"192.0.2.1"}})
	r.start("  addresses: {wait: 1h}\n")
	r.Register(Kubelet{Name: "worker"})
	r.Await("worker", Initialised, InternalIPs("192.0.2.1"))
}

func TestKubeVIPsAnnotationKeepsNoNodeFromItsOnlyIPv4Address(t *testing.T) {
	r := newKubeVirtRig(t)
	edit(t, r.Objects, announce(t, r.Guest, "greedy", "192.0.2.200"), func(s *v1.Service) {
		s.Annotations = map[string]string{"kube-vip.io/loadbalancerIPs": "192.0.2.1,192.0.2.2,192.0.2.3,192.0.2.200"}
	})
	for name, ips := range map[string][]string{
		"single": {"192.0.2.1"},
		"dual":   {"192.0.2.2", "2001:db8::2"},
		"late":   {"2001:db8::3"},
		"holder": {"192.0.2.200", "192.0.2.4", "2001:db8::4"},
	} {
		r.vms.Create(kubevirtsim.Machine{Name: name, IPs: ips})
		r.Register(Kubelet{Name: name})
	}
	r.start("")
	r.Await("holder", Initialised, InternalIPs("192.0.2.4", "2001:db8::4"))
	r.Await("single", Initialised, InternalIPs("192.0.2.1"))
	r.Await("dual", Initialised, InternalIPs("192.0.2.2", "2001:db8::2"))
	r.Await("late", Initialised, InternalIPs("2001:db8::3"))
	r.vms.SetIPs("late", "192.0.2.3", "2001:db8::3")
	r.Await("late", InternalIPs("2001:db8::3", "192.0.2.3"))

	// While its own IPv4 address lapses, a guest's VIP does not take that place. The new IPv6 address is the witness.
	r.vms.SetIPs("holder", "192.0.2.200", "2001:db8::5")
	r.Await("holder", InternalIPs("192.0.2.4", "2001:db8::5"))
}

func TestNothingIsWrittenAtRest(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Grant("", kubevirtsim.ReadHosts)
	dualStack := []string{"192.0.2.1", "2001:db8::1"}
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: dualStack, Host: r.vms.AddHost("a", "west")})
	r.Register(Kubelet{Name: "worker"})
	r.Register(Kubelet{Name: "stranger"})
	first := r.start("")
	r.Await("worker", Initialised, InternalIPs(dualStack...))
	r.Await("stranger", Problem("VMNotFound"))
	first.Stop()

	second := r.start("  followMigration: true\n", "--node-status-update-frequency=100ms", "--v=2")
	second.AwaitLog("Read the platform")
	calls := r.vms.Requests("")
	r.vms.EditVMI("worker", func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Labels = map[string]string{"unrelated": "change"}
	})
	// The framework logs each of its passes over the Nodes. Twenty also outlast the delay of a waiting Node's Warning.
	second.AwaitMoreLog(20, "Update 2 nodes status took")
	assert.Positive(t, requests(second, "GET"))
	assert.Zero(t, requests(second, "PATCH"))
	assert.Zero(t, requests(second, "PUT"))
	assert.LessOrEqual(t, r.vms.Requests("")-calls, 1, "only the host may still have been read")
	assert.Len(t, r.Warnings("stranger"), 1)
}
