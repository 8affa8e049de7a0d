package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

var writeSlices = Rule("*", "discovery.k8s.io", "endpointslices")

// runPod gives a tenant Service one Pod on a Node, and returns the slice that says so.
func (r serviceRig) runPod(service *v1.Service, node string) *discoveryv1.EndpointSlice {
	pods := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace,
			Name:      service.Name,
			Labels:    map[string]string{discoveryv1.LabelServiceName: service.Name},
		},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{"10.1.0.1"}, NodeName: &node}},
	}
	require.NoError(r.t, r.Objects.Create(r.t.Context(), pods))
	r.t.Cleanup(func() { assert.NoError(r.t, r.Objects.Delete(context.WithoutCancel(r.t.Context()), pods)) })
	return pods
}

// endpoints returns what kube-proxy in the KubeVirt cluster would see. One that is not ready ends in "?".
func (r serviceRig) endpoints() (found []string) {
	var list discoveryv1.EndpointSliceList
	require.NoError(r.t, r.infra.List(r.t.Context(), &list, client.InNamespace(r.vms.Name)))
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; ready != nil && !*ready {
				endpoint.Addresses[0] += "?"
			}
			found = append(found, endpoint.Addresses[0])
		}
	}
	slices.Sort(found)
	return found
}

func (r serviceRig) awaitEndpoints(want ...string) {
	r.t.Helper()
	Eventually(r.t, func() error {
		if got := r.endpoints(); !slices.Equal(got, want) {
			return fmt.Errorf("the endpoints are %v, not %v", got, want)
		}
		return nil
	})
}

func TestKubeVirtSlicesFollowTheNodesVMs(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.vms.Grant(r.vms.Name, writeSlices)
	for i, name := range []string{"one", "two"} {
		vm := r.vms.Create(kubevirtsim.Machine{Name: "vm-" + name, IPs: []string{fmt.Sprint("192.0.2.", i+1)}})
		r.Register(Kubelet{Name: name, UUID: vm.UUID})
	}
	web := r.expose("web", nil)
	pods := r.runPod(web, "one")
	r.start = func() *Process { return r.startWith("loadbalancer: {selectorless: true, enableEPSController: true}\n") }
	infraName := r.infraOf(web).Name
	older := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.vms.Name, GenerateName: infraName, Labels: map[string]string{
			discoveryv1.LabelServiceName: r.infraOf(web).Name, discoveryv1.LabelManagedBy: "kubevirt-eps-controller",
		}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.99"}}},
	}
	require.NoError(t, r.infra.Create(t.Context(), older))
	ccm := r.start()
	r.awaitEndpoints("192.0.2.1")
	await(t, r.infra, older, func(s *discoveryv1.EndpointSlice) bool { return s.UID == older.UID && len(s.Ports) == 1 })
	r.vms.SetIPs("vm-one", "192.0.2.11")
	r.awaitEndpoints("192.0.2.11")

	edit(t, r.Objects, pods, func(s *discoveryv1.EndpointSlice) { s.Endpoints[0].Conditions.Ready = new(false) })
	r.awaitEndpoints("192.0.2.11?")
	r.Edit("one", func(n *v1.Node) { metav1.SetMetaDataLabel(&n.ObjectMeta, v1.LabelNodeExcludeBalancers, "true") })
	// Under the Cluster policy, any Node leads to the Pod.
	r.awaitEndpoints("192.0.2.2?")
	r.vms.SetIPs("vm-two", "192.0.2.22")
	r.awaitEndpoints("192.0.2.22?")
	r.vms.SetIPs("vm-two", "192.0.2.2")
	edit(t, r.Objects, web, func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal })
	r.awaitEndpoints()
	r.awaitEvent(web, "UnAvailableLoadBalancer", "no available nodes")
	r.Edit("one", func(n *v1.Node) { n.Labels[v1.LabelNodeExcludeBalancers] = "false" })
	edit(t, r.Objects, pods, func(s *discoveryv1.EndpointSlice) {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{Addresses: []string{"10.1.0.2"}})
	})
	r.awaitEndpoints("192.0.2.11", "192.0.2.2")
	r.Edit("two", func(n *v1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{
			Key: "ToBeDeletedByClusterAutoscaler", Effect: v1.TaintEffectNoSchedule,
		})
	})
	r.awaitEndpoints("192.0.2.11")

	r.assertQuietRestart(ccm)
	require.NoError(t, r.Objects.Delete(t.Context(), web))
	r.awaitGone(web)
	r.awaitEndpoints()
}

// launcher adds a VM's Pod to the KubeVirt cluster, for its own controllers to select.
func (r serviceRig) launcher(name, ip string) {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.vms.Name, Name: "virt-launcher-" + name, Labels: workerLabels},
		Spec: v1.PodSpec{
			NodeName:   r.vms.AddHost("zone", "region"),
			Containers: []v1.Container{{Name: "compute", Image: "virt-launcher"}},
		},
	}
	require.NoError(r.t, r.infra.Create(r.t.Context(), pod))
	pod.Status = v1.PodStatus{
		Phase:      v1.PodRunning,
		PodIP:      ip,
		PodIPs:     []v1.PodIP{{IP: ip}},
		Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
	}
	require.NoError(r.t, r.infra.Status().Update(r.t.Context(), pod))
}

func TestKubeVirtLeavesNoStaleEndpointWhenThePolicyChanges(t *testing.T) {
	if _, err := ControllerManager(); err != nil {
		t.Skipf("needs a kube-controller-manager, which `make kubernetes` installs from conda-forge: %v", err)
	}
	t.Parallel()
	// The controllers would act on every test's Services, so this one has a KubeVirt cluster of its own.
	infra, err := StartCluster(kubevirtsim.CRDs()...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, infra.Stop()) })
	infra.RunControllers(t, "endpoints-controller,endpointslice-controller,endpointslice-mirroring-controller")
	r := serviceRig{
		Guest: clusters.guest(t),
		t:     t,
		infra: infra.Objects,
		vms:   kubevirtsim.NewNamespace(t, infra, append(kubevirtsim.PeerRole, writeSlices)...),
	}
	r.cloudConfig = r.vms.CloudConfig()
	for name, ip := range map[string]string{"one": "192.0.2.1", "two": "192.0.2.2"} {
		r.worker(name, ip)
		r.launcher(name, ip)
	}
	web := r.expose("web", nil)
	r.runPod(web, "one")
	r.start = func() *Process { return r.startWith("loadBalancer: {enableEPSController: true}\n") }
	ccm := r.start()
	r.awaitEndpoints("192.0.2.1", "192.0.2.2")

	// At no time may the VM of the Pod be without an endpoint.
	change := func(policy v1.ServiceExternalTrafficPolicy, want string, selects bool) {
		edit(t, r.Objects, web, func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = policy })
		Eventually(t, func() error {
			got := r.endpoints()
			require.Contains(t, got, "192.0.2.1")
			selector := await(t, r.infra, r.infraOf(web), func(*v1.Service) bool { return true }).Spec.Selector
			return matches(fmt.Sprint("^", want, selects, "$"), fmt.Sprint(strings.Join(got, " "), selector != nil))
		})
	}
	change(v1.ServiceExternalTrafficPolicyLocal, "192.0.2.1", false)
	//nolint:staticcheck // Older load balancers read Endpoints.
	await(t, r.infra, &v1.Endpoints{ObjectMeta: r.infraOf(web).ObjectMeta}, func(e *v1.Endpoints) bool {
		return e.Subsets == nil
	})
	r.awaitEndpoints("192.0.2.1")
	ccm = r.assertQuietRestart(ccm)
	change(v1.ServiceExternalTrafficPolicyCluster, "192.0.2.1 192.0.2.2", true)

	// An earlier release simply removed the selector. What that left behind goes too.
	ccm.Stop()
	edit(t, r.Objects, web, func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal })
	edit(t, r.infra, r.infraOf(web), func(s *v1.Service) { s.Spec.Selector = nil })
	r.start()
	change(v1.ServiceExternalTrafficPolicyLocal, "192.0.2.1", false)
}
