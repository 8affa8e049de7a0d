package e2e

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// insist plays another writer, which applies its change to a Service whenever that is missing.
// It returns the count of its writes.
func insist(t *testing.T, cluster client.Client, like *v1.Service, change func(*v1.Service)) *atomic.Int32 {
	var writes atomic.Int32
	key := client.ObjectKeyFromObject(like)
	InBackground(t, func(ctx context.Context) {
		var service v1.Service
		if cluster.Get(ctx, key, &service) != nil {
			return
		}
		before := service.DeepCopy()
		if change(&service); !equality.Semantic.DeepEqual(before, &service) && cluster.Update(ctx, &service) == nil {
			writes.Add(1)
		}
	})
	return &writes
}

func setting(key, value string) func(*v1.Service) {
	return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) }
}

func TestKubeVirtLetsAnEditOnTheInfraSideStand(t *testing.T) {
	const rancher = "field.cattle.io/publicEndpoints"
	r := newKubeVirtServiceRig(t)
	r.worker("worker", "192.0.2.1")
	r.allocate()
	ccm := r.start()
	web := r.expose("web", setting(poolKey, "blue"))
	infra := r.infraOf(web)
	r.awaitAddress(web)
	insist(t, r.Objects, web, setting(rancher, "of the tenant"))
	installer := insist(t, r.infra, infra, with(setting(rancher, "of the infra cluster"), setting(poolKey, "green"),
		func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal }))
	r.awaitEvent(web, "LoadBalancerWarning",
		"keeps its own metadata.annotations[metallb.io/address-pool], spec.externalTrafficPolicy.")
	r.assertQuietRestart(ccm)

	// A change to another field shows that hyperccm has had its chance.
	edit(t, r.Objects, web, onPort(81))
	after := await(t, r.infra, infra, func(s *v1.Service) bool { return s.Spec.Ports[0].Port == 81 })
	assert.Equal(t, v1.ServiceExternalTrafficPolicyLocal, after.Spec.ExternalTrafficPolicy)
	assert.EqualValues(t, 1, installer.Load())

	// The tenant's own change is written, once.
	edit(t, r.Objects, web, setting(poolKey, "red"))
	Eventually(t, func() error { return matches("^2$", fmt.Sprint(installer.Load())) })
}

func TestKubeVirtBacksOffFromAFightOverPorts(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.allocate()
	r.start()
	web := r.expose("web", nil)
	r.awaitAddress(web)
	rival := insist(t, r.infra, r.infraOf(web), onPort(8080))
	r.awaitEvent(web, "SyncLoadBalancerFailed",
		"keeps undoing hyperccm's change to Service "+r.vms.Name+"/"+r.infraOf(web).Name+" (spec.ports[http]")
	assert.GreaterOrEqual(t, rival.Load(), int32(3), "the ports are always the tenant's")
}

func TestKubeVirtKeepsAnotherSelectorUntilOursFits(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	web := r.expose("web", with(withFinalizer, func(s *v1.Service) { s.Spec.LoadBalancerIP = "203.0.113.9" }))
	infra, theirs := r.infraOf(web), map[string]string{"kubevirt.io/cluster": "demo"}
	infra.Spec = v1.ServiceSpec{
		Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Name: "http", Port: 80}}, Selector: theirs,
	}
	require.NoError(t, r.infra.Create(t.Context(), infra))
	r.setAddress(r.infra, infra, "203.0.113.1")
	r.start()
	r.awaitEvent(web, "LoadBalancerWarning", "keeps the selector that it has")
	r.awaitEvent(web, "LoadBalancerWarning", "keeps its own spec.loadBalancerIP")
	after := await(t, r.infra, infra, func(s *v1.Service) bool {
		return s.Spec.Ports[0].TargetPort.IntVal == web.Spec.Ports[0].NodePort
	})
	assert.Equal(t, theirs, after.Spec.Selector)
	assert.Empty(t, after.Spec.LoadBalancerIP)

	r.worker("worker", "192.0.2.1")
	await(t, r.infra, infra, func(s *v1.Service) bool {
		return equality.Semantic.DeepEqual(s.Spec.Selector, workerLabels)
	})
}

func TestKubeVirtInfraAnnotationsAndClass(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.allocate()
	ccm := r.startWith("infraAnnotations: {metallb.io/address-pool: blue, example.com/team: a}\n" +
		"loadBalancer: {infraClass: example.com/metal}\n")
	web := r.expose("web", setting(poolKey, "public"))
	infra := await(t, r.infra, r.infraOf(web), func(s *v1.Service) bool { return s.Annotations[poolKey] == "blue" })
	assert.Equal(t, new("example.com/metal"), infra.Spec.LoadBalancerClass)
	r.awaitEvent(web, "LoadBalancerWarning", "infraAnnotations override the annotation metallb.io/address-pool")

	ccm.Stop()
	r.startWith("loadBalancer: {infraClass: example.com/other}\n")
	r.awaitEvent(web, "LoadBalancerWarning", `"example.com/metal", which cannot change`)
	await(t, r.infra, infra, func(s *v1.Service) bool {
		return s.UID == infra.UID && s.Annotations[poolKey] == "public" && s.Annotations["example.com/team"] == ""
	})
}
