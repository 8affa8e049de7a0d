package e2e

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

const capi, poolKey = "cluster.x-k8s.io/", "metallb.io/address-pool"

func newKubeVirtServiceRig(t *testing.T) serviceRig {
	base := newKubeVirtRig(t)
	r := newServiceRig(t, base.Guest, base.vms)
	list := func(ctx context.Context) []v1.Service {
		var services v1.ServiceList
		_ = r.infra.List(ctx, &services, client.InNamespace(r.vms.Name)) // Callers try again.
		return services.Items
	}
	t.Cleanup(func() { // Their cluster IPs are shared with other tests.
		ctx := context.WithoutCancel(t.Context())
		assert.NoError(t, r.infra.DeleteAllOf(ctx, &v1.Service{}, client.InNamespace(r.vms.Name)))
	})
	r.cloudConfig = r.vms.CloudConfig()
	r.start = func() *Process { return base.start("", serviceFlags...) }
	r.objects = func() (objects []client.Object) {
		for _, service := range list(t.Context()) {
			objects = append(objects, &service)
		}
		return objects
	}
	r.allocate = func() {
		given := 0
		InBackground(t, func(ctx context.Context) {
			for _, service := range list(ctx) {
				switch {
				case addressOf(&service) != "" || service.Status.Conditions != nil:
					continue
				case service.Labels[capi+"tenant-service-name"] == "starved":
					service.Status.Conditions = []metav1.Condition{{
						Type: "Allocated", Status: "False", LastTransitionTime: metav1.Now(),
						Reason: "Empty", Message: "the pool is empty",
					}}
				default:
					given++
					ip := fmt.Sprint("203.0.113.", given)
					service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: ip}}
				}
				_ = r.infra.Status().Update(ctx, &service) // The next round tries again.
			}
		})
	}
	return r
}

// infraOf returns an empty infra Service with the name that cloud-provider-kubevirt gives.
func (r serviceRig) infraOf(tenant *v1.Service) *v1.Service {
	return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: r.vms.Name, Name: prefixOf(tenant)}}
}

// workerLabels are those that Cluster API and machine-controller put on a worker of the cluster "demo".
var workerLabels = map[string]string{capi + "role": "worker", capi + "cluster-name": "demo"}

func (r serviceRig) worker(name, ip string) {
	r.Register(Kubelet{Name: name, UUID: r.vms.Create(kubevirtsim.Machine{Name: name, IPs: []string{ip}}).UUID})
	r.vms.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) { vmi.Labels = workerLabels })
}

func (r serviceRig) setAddress(cluster client.Client, service *v1.Service, ip string) {
	service = await(r.t, cluster, service, func(*v1.Service) bool { return true })
	patch := client.MergeFrom(service.DeepCopy())
	service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: ip}}
	require.NoError(r.t, cluster.Status().Patch(r.t.Context(), service, patch))
}

func TestKubeVirtAdoptsInfraServicesOfEveryVersion(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	older := map[*v1.Service]*v1.Service{}
	for i, name := range []string{"v02", "v04", "v05"} {
		tenant := r.expose(name, withFinalizer)
		infra := r.infraOf(tenant)
		infra.Labels, infra.Annotations = map[string]string{"team": "infra"}, map[string]string{"pool": "blue"}
		infra.Spec = v1.ServiceSpec{
			Type:                     v1.ServiceTypeLoadBalancer,
			Ports:                    []v1.ServicePort{{Name: "http", Port: 80}},
			LoadBalancerSourceRanges: []string{"192.0.2.0/24"},
			Selector:                 map[string]string{"cloud.kubevirt.io/" + infra.Name: name},
		}
		if i > 0 {
			maps.Copy(infra.Labels, map[string]string{
				capi + "tenant-service-name": name, capi + "tenant-service-namespace": tenant.Namespace,
			})
			infra.Spec.Selector = map[string]string{capi + "role": "worker", capi + "cluster-name": "demo"}
		}
		if i > 1 {
			infra.Labels[capi+"cluster-name"] = "demo"
		}
		require.NoError(t, r.infra.Create(t.Context(), infra))
		infra.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: fmt.Sprint("203.0.113.", i+1)}}
		require.NoError(t, r.infra.Status().Update(t.Context(), infra))
		older[tenant] = infra
	}

	r.worker("worker", "192.0.2.1")
	ccm := r.start()
	for tenant, before := range older {
		assert.Equal(t, addressOf(before), r.awaitAddress(tenant))
		after := await(t, r.infra, before, func(s *v1.Service) bool {
			return s.Spec.Ports[0].TargetPort.IntVal == tenant.Spec.Ports[0].NodePort && len(s.Spec.Selector) == 2
		})
		assert.Equal(t, before.UID, after.UID)
		assert.Equal(t, before.Spec.Ports[0].NodePort, after.Spec.Ports[0].NodePort)
		assert.Equal(t, map[string]string{capi + "role": "worker", capi + "cluster-name": "demo"}, after.Spec.Selector)
		assert.Equal(t, []string{"infra", "demo", "blue", "192.0.2.0/24"},
			append([]string{after.Labels["team"], after.Labels[capi+"cluster-name"], after.Annotations["pool"]},
				after.Spec.LoadBalancerSourceRanges...))
	}
	r.assertQuietRestart(ccm)
}

func TestKubeVirtInfraServiceFollowsEdits(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "unlabelled"})
	ccm := r.start()
	web := r.expose("web", nil)
	infra := r.infraOf(web)
	r.awaitEvent(web, "LoadBalancerWarning", "Check --cluster-name")
	for _, ip := range []string{"203.0.113.1", "203.0.113.2"} {
		r.setAddress(r.infra, infra, ip)
		await(t, r.Objects, web, func(s *v1.Service) bool { return addressOf(s) == ip })
	}

	edit(t, r.infra, infra, func(s *v1.Service) { s.Annotations["infra"] = "own" })
	edit(t, r.Objects, web, func(s *v1.Service) {
		s.Annotations, s.Spec.LoadBalancerSourceRanges = map[string]string{poolKey: "own"}, []string{"192.0.2.0/24"}
		s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
		s.Spec.SessionAffinity = v1.ServiceAffinityClientIP
		s.Spec.IPFamilyPolicy = ptr.To(v1.IPFamilyPolicyPreferDualStack)
		s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "dns", Port: 53, Protocol: v1.ProtocolUDP})
	})
	spec := await(t, r.infra, infra, func(s *v1.Service) bool { return s.Annotations[poolKey] == "own" }).Spec
	assert.Equal(t, "[192.0.2.0/24] Local ClientIP UDP\n", fmt.Sprintln(spec.LoadBalancerSourceRanges,
		spec.ExternalTrafficPolicy, spec.SessionAffinity, spec.Ports[1].Protocol))
	assert.Equal(t, v1.IPFamilyPolicyPreferDualStack, *spec.IPFamilyPolicy)

	edit(t, r.Objects, web, func(s *v1.Service) {
		s.Annotations = nil
		s.Spec.LoadBalancerSourceRanges = nil
		s.Spec.IPFamilyPolicy = ptr.To(v1.IPFamilyPolicySingleStack)
	})
	after := await(t, r.infra, r.infraOf(web), func(s *v1.Service) bool {
		return s.Annotations["infra"] == "own" && s.Annotations[poolKey] == ""
	})
	assert.Empty(t, after.Spec.LoadBalancerSourceRanges)
	assert.Equal(t, v1.IPFamilyPolicySingleStack, *after.Spec.IPFamilyPolicy)
	assert.Equal(t, "203.0.113.2", addressOf(after))

	ccm.Stop()
	r.Start(r.vms.CloudConfig(), "--leader-elect=false", `--cluster-name="demo"`)
	r.awaitEvent(web, "SyncLoadBalancerFailed", "remove any quotes")
	assert.Equal(t, after.ResourceVersion, r.awaitObjects(1)[0].GetResourceVersion())
}

func TestKubeVirtSelectorlessAloneLeavesSlicesToOthers(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.allocate()
	selecting := r.start()
	older := r.expose("older", nil)
	r.awaitAddress(older)
	selecting.Stop()
	r.startWith("loadbalancer: {selectorless: true}\ninfraLabels: {team: blue}\n")
	r.awaitEvent(older, "LoadBalancerWarning", "keeps its selector")
	await(t, r.infra, r.infraOf(older), func(s *v1.Service) bool { return len(s.Spec.Selector) == 2 })
	web := r.expose("web", nil)
	r.awaitAddress(web)
	await(t, r.infra, r.infraOf(web), func(s *v1.Service) bool {
		return s.Spec.Selector == nil && s.Labels["team"] == "blue"
	})
	require.NoError(t, r.Objects.Delete(t.Context(), web))
	r.awaitGone(web)
	assert.Zero(t, r.vms.Requests("endpointslices"))
}
