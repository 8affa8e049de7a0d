package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

const (
	instanceIDLabel = "node.kubernetes.io/instance-id"
	someUUID        = "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6"
	otherUUID       = "11111111-2222-4333-8444-555555555555"
	machineID       = "3d1219c7c4c5404aaa1f6d2a48adfda4"
)

var anIP = []string{"192.0.2.10"}

func TestEachRuleBindsAlone(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Grant(r.vms.Name, kubevirtsim.AskGuests)
	cases := []struct {
		rule    string
		machine kubevirtsim.Machine
		kubelet Kubelet
	}{
		{"providerID", kubevirtsim.Machine{Name: "vm-1"}, Kubelet{Name: "a", ProviderID: "kubevirt://vm-1"}},
		{"providerID", kubevirtsim.Machine{Name: "vm.dotted"}, Kubelet{Name: "b", ProviderID: "kubevirt://vm.dotted"}},
		{
			"instanceID", kubevirtsim.Machine{Name: "vm-2"},
			Kubelet{Name: "c", Labels: map[string]string{instanceIDLabel: "vm-2"}},
		},
		{"uuid", kubevirtsim.Machine{Name: "vm-3", UUID: otherUUID}, Kubelet{Name: "d", UUID: otherUUID}},
		{
			"uuid", kubevirtsim.Machine{Name: "vm-4", UUID: someUUID},
			Kubelet{Name: "e", UUID: "831FDC7C-6CC5-5E4E-9F1F-60B0072EC8E6"},
		},
		{"name", kubevirtsim.Machine{Name: "vm-5", Hostname: "x"}, Kubelet{Name: "vm-5", UUID: machineID}},
		{"name", kubevirtsim.Machine{Name: "vm-6", Hostname: "y", Standalone: true}, Kubelet{Name: "vm-6.example.com"}},
		{"hostname", kubevirtsim.Machine{Name: "vm-7", Hostname: "f"}, Kubelet{Name: "f.example.com"}},
		{"guestHostname", kubevirtsim.Machine{Name: "vm-8", GuestHostname: "G.example.com"}, Kubelet{Name: "g"}},
	}
	for _, c := range cases {
		c.machine.IPs = anIP
		r.vms.Create(c.machine)
		r.Register(c.kubelet)
	}
	ccm := r.start("")

	for _, c := range cases {
		node := r.Await(c.kubelet.Name, Initialised, InternalIPs(anIP...), Problem(""))
		assert.Equal(t, "kubevirt://"+c.machine.Name, node.Spec.ProviderID)
		record := node.Record()
		assert.NotEmpty(t, record.UUID)
		want := Record{
			Backend: "kubevirt",
			Scope:   r.vms.Name,
			ID:      c.machine.Name,
			Name:    c.machine.Name,
			UUID:    record.UUID,
			Rule:    c.rule,
		}
		assert.Equal(t, want, record)
		assert.Equal(t, []string{c.kubelet.Name}, node.Addresses(v1.NodeHostName))
	}
	assert.InDelta(t, 2, ccm.Metric("hyperccm_node_matches_total", `rule="uuid"`), 0)
	assert.InDelta(t, len(cases), ccm.Metric("hyperccm_node_matches_total"), 0)

	asked := r.vms.Requests("guestosinfo")
	r.Hold(settle, Initialised, "g")
	assert.Equal(t, asked, r.vms.Requests("guestosinfo"), "guests are asked only while a Node is unmatched")
}

func TestTwoVMsWithOneHostnameBindNothing(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Grant(r.vms.Name, kubevirtsim.AskGuests)
	for _, m := range []kubevirtsim.Machine{
		{Name: "declared-1", Hostname: "web"}, {Name: "declared-2", Hostname: "web"},
		{Name: "guest-1", GuestHostname: "db"}, {Name: "guest-2", GuestHostname: "db"},
		{Name: "clone-1", UUID: someUUID}, {Name: "clone-2", UUID: someUUID},
	} {
		m.IPs = anIP
		r.vms.Create(m)
	}
	r.Register(Kubelet{Name: "web"})
	r.Register(Kubelet{Name: "db"})
	r.Register(Kubelet{Name: "cache", UUID: someUUID})
	ccm := r.start("")

	for node, vm := range map[string]string{"web": "declared", "db": "guest", "cache": "clone"} {
		message := r.AwaitWarning(node, "VMAmbiguous")
		assert.Contains(t, message, vm+"-1")
		assert.Contains(t, message, vm+"-2")
		assert.Empty(t, r.Await(node, Waiting, Problem("VMAmbiguous"), ProblemSays(instanceIDLabel)).Spec.ProviderID)
	}
	assert.InDelta(t, 3, ccm.Metric("hyperccm_nodes_waiting"), 0)

	// The cure that the message names works, and so does the end of the doubt.
	r.Edit("web", func(node *v1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, instanceIDLabel, "declared-2") })
	assert.Equal(t, "kubevirt://declared-2", r.Await("web", Initialised, Problem("")).Spec.ProviderID)
	r.vms.SetGuestHostname("guest-1", "renamed")
	assert.Equal(t, "kubevirt://guest-2", r.Await("db", Initialised, Problem("")).Spec.ProviderID)
	r.vms.Stop("clone-2")
	assert.Equal(t, "kubevirt://clone-1", r.Await("cache", Initialised, Problem("")).Spec.ProviderID)
	assert.Zero(t, ccm.Metric("hyperccm_nodes_waiting"))
}

func TestAnotherNamespaceIsNeverUsed(t *testing.T) {
	r := newKubeVirtRig(t)
	other := newNamespace(t)
	r.vms.Grant("", kubevirtsim.PeerRole...) // It could see the other one if it tried.
	other.Create(kubevirtsim.Machine{Name: "worker", UUID: someUUID, IPs: []string{"198.51.100.1"}})
	r.Register(Kubelet{Name: "worker", UUID: someUUID})
	r.start("")
	r.Await("worker", Waiting, Problem("VMNotFound"), ProblemSays(r.vms.Name))

	r.vms.Create(kubevirtsim.Machine{Name: "worker", UUID: someUUID, IPs: anIP})
	r.Await("worker", Initialised, InternalIPs(anIP...), Problem(""))
	assert.Equal(t, r.vms.Requests(""), r.vms.Requests("/namespaces/"+r.vms.Name+"/"))
}

func TestANameIsRefusedByTheUUIDAndByAReadyNode(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	r.join("taken")
	r.vms.Create(kubevirtsim.Machine{Name: "worker", UUID: otherUUID, IPs: anIP})
	r.Register(Kubelet{Name: "worker", UUID: someUUID})
	r.Register(Kubelet{Name: "taken.example.com"})
	r.Register(Kubelet{Name: "mislabelled", UUID: otherUUID, Labels: map[string]string{instanceIDLabel: "no-such-vm"}})

	r.Await("worker", Waiting, Problem("VMNotFound"), ProblemSays("has another UUID"))
	r.Await("taken.example.com", Waiting, ProblemSays(`belongs to the Ready Node "taken"`))
	r.Await("mislabelled", Waiting, ProblemSays("no-such-vm"))

	// A name alone does not take the VM from a silent Node that has its UUID.
	r.SetReady(false, "taken")
	r.Await("taken.example.com", Waiting, ProblemSays(`has the UUID of the Node "taken"`))

	// The machine has registered anew under its full name.
	require.NoError(t, r.Objects.Delete(t.Context(), r.Node("taken.example.com").Node))
	r.Register(Kubelet{Name: "taken.example.com", UUID: r.Node("taken").Status.NodeInfo.SystemUUID})
	r.Await("taken.example.com", Initialised, Problem("DuplicateNode"), ProblemSays("The Node taken is"))
	r.Await("taken", Problem("DuplicateNode"), ProblemSays("taken.example.com"))
	require.NoError(t, r.Objects.Delete(t.Context(), r.Node("taken").Node))
	r.Await("taken.example.com", Problem(""))
}

func TestMatchByTurnsRulesOff(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "by-name", Hostname: "x", UUID: otherUUID, IPs: anIP})
	r.vms.Create(kubevirtsim.Machine{Name: "vm-2", Hostname: "by-hostname", IPs: anIP})
	r.Register(Kubelet{Name: "by-name", UUID: someUUID})
	r.Register(Kubelet{Name: "by-hostname"})
	r.start("  matchBy: [name]\n")

	r.Await("by-name", Initialised)
	r.Await("by-hostname", Waiting, Problem("VMNotFound"))
}

func TestGuestAgentRightIsOptional(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "vm-1", GuestHostname: "renamed", IPs: anIP})
	r.Register(Kubelet{Name: "renamed"})
	r.start("")

	r.Await("renamed", Waiting, ProblemSays("virtualmachineinstances/guestosinfo"))
	r.join("worker")
	assert.Equal(t, 1, r.vms.Requests("guestosinfo"))
}

func TestForeignProviderIDIsKept(t *testing.T) {
	r := newKubeVirtRig(t)
	const foreign = "kubermatic://kubevirt/0b5c1e0e-6d0c-4b8e-9d55-3f1f6f0c2a11"
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: anIP})
	r.Register(Kubelet{Name: "worker", ProviderID: foreign})
	r.vms.Create(kubevirtsim.Machine{Name: "builtin", IPs: anIP})
	r.Register(Kubelet{Name: "builtin", ProviderID: "rke2://builtin", Initialised: true})
	r.start("  deletionGrace: 0s\n")
	r.join("witness", "control")

	assert.Equal(t, foreign, r.Await("worker", Initialised, InternalIPs(anIP...)).Spec.ProviderID)
	r.vms.SetIPs("worker", "192.0.2.99")
	r.Await("worker", InternalIPs("192.0.2.99"))

	r.SetReady(false, "worker", "builtin", "control")
	r.vms.Stop("worker")
	r.Hold(settle, NotShutDown, "worker")
	for _, name := range []string{"worker", "builtin", "control"} {
		r.vms.Delete(name)
	}
	r.AwaitDeleted("control")
	r.Hold(settle, NotShutDown, "worker", "builtin")
	builtin := r.Await("builtin", InternalIPs(), Problem(""))
	assert.NotContains(t, builtin.Annotations, RecordAnnotation)
}

func TestUnmanagedNodeOnlyLosesItsTaint(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "metal", IPs: anIP})
	r.Register(Kubelet{Name: "metal", NotReady: true, Labels: map[string]string{"example.com/metal": "true"}})
	r.start("  unmanaged: example.com/metal=true\n")

	r.Await("metal", Initialised)
	r.Hold(settle, InternalIPs(), "metal")
	node := r.Await("metal", Problem(""))
	assert.Empty(t, node.Spec.ProviderID)
	assert.NotContains(t, node.Annotations, RecordAnnotation)
}
