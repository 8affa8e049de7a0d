package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/harvestersim"
)

const staticRanges = "loadBalancer: {staticRanges: [198.51.100.0/28]}\n"

func fixed(ip string) func(*v1.Service) { return func(s *v1.Service) { s.Spec.LoadBalancerIP = ip } }

func (r serviceRig) awaitAddressIs(service *v1.Service, ip string) {
	r.t.Helper()
	await(r.t, r.Objects, service, func(s *v1.Service) bool { return addressOf(s) == ip })
}

// guardFrees fails the test if an address is freed while a Service still asks kube-vip to announce it.
// It returns how many deletions it has checked.
func (r harvesterServiceRig) guardFrees() *atomic.Int32 {
	var frees atomic.Int32
	r.vms.Break(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		for _, object := range r.harvester.List(request.Context()) {
			if request.Method != http.MethodDelete || !strings.HasSuffix(request.URL.Path, "/"+object.GetName()) {
				continue
			}
			frees.Add(1)
			services, err := r.Client.CoreV1().Services(metav1.NamespacePublic).List(request.Context(),
				metav1.ListOptions{})
			assert.NoError(r.t, err)
			for _, service := range services.Items {
				if address := field(&object, "status.allocatedAddress.ip"); address != "" {
					assert.NotEqual(r.t, address, service.Annotations[vipAddresses], service.Name)
				}
			}
		}
		next.ServeHTTP(w, request)
	})
	return &frees
}

func TestHarvesterTakesAnAddressBackBeforeItFreesIt(t *testing.T) {
	r := newHarvesterServiceRig(t)
	frees := r.guardFrees()
	r.harvester.Allocate("192.0.2.10", 2)
	r.start()
	first := r.expose("first", setting("kube-vip.io/serviceInterface", "by-hand"))
	r.awaitAddressIs(first, "192.0.2.10")
	edit(t, r.Objects, first, ofType(v1.ServiceTypeClusterIP))
	r.awaitObjects(0)
	left := await(t, r.Objects, first, func(s *v1.Service) bool { return len(s.Finalizers) == 0 })
	assert.Equal(t, map[string]string{"kube-vip.io/serviceInterface": "by-hand"}, left.Annotations)

	second := r.expose("second", nil)
	r.awaitAddressIs(second, "192.0.2.10")
	edit(t, r.Objects, first, ofType(v1.ServiceTypeLoadBalancer))
	assert.Equal(t, "192.0.2.11", r.awaitAddress(first))
	r.awaitAnnouncing("192.0.2.10", "second")

	// An earlier release left the annotation on such a Service. With the pool empty, nothing would overwrite it.
	stale := r.expose("stale", setting(vipAddresses, "192.0.2.10"))
	await(t, r.Objects, stale, func(s *v1.Service) bool {
		return s.Annotations[vipAddresses] == "" && addressOf(s) == ""
	})

	edit(t, r.Objects, second, with(onPort(81), annotated("primary-service", "kube-public/first")))
	r.awaitAnnouncing("192.0.2.11", "first", "second")
	r.awaitAddressIs(stale, "192.0.2.10")
	assert.GreaterOrEqual(t, frees.Load(), int32(2))
}

func TestHarvesterKeepsAddressesWhenTheClusterGetsItsName(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.allocate()
	ccm := r.startWith("", "--cluster-name=kubernetes")
	web := r.expose("web", nil)
	address, object := r.awaitAddress(web), r.awaitObjects(1)[0].(*unstructured.Unstructured)
	for _, name := range []string{"interim", "demo"} {
		ccm.Stop()
		ccm = r.startWith("", "--cluster-name="+name)
		await(t, r.infra, object, func(o *unstructured.Unstructured) bool {
			return o.GetLabels()[harvesterCP+"cluster"] == name
		})
	}
	r.assertQuietRestart(ccm)
	assert.Equal(t, object.GetUID(), r.awaitObjects(1)[0].GetUID())
	assert.Equal(t, address, r.awaitAddress(web))

	// The adopted object is still watched, and still goes with its Service.
	edit(t, r.infra, object, func(o *unstructured.Unstructured) {
		setField(o, "status.allocatedAddress.ip", "203.0.113.77")
	})
	r.awaitAddressIs(web, "203.0.113.77")
	require.NoError(t, r.Objects.Delete(t.Context(), web))
	r.awaitObjects(0)
}

func TestHarvesterGivesARestoredServiceItsAddress(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.allocate()
	ccm := r.start()
	web := r.expose("web", nil)
	address, object := r.awaitAddress(web), r.awaitObjects(1)[0]
	ccm.Stop()
	r.remove(web)
	restored := r.expose("web", setting(vipAddresses, address))
	r.start()
	await(t, r.infra, object, func(o client.Object) bool {
		return o.GetAnnotations()["hyperccm.io/service-uid"] == string(restored.UID)
	})
	r.awaitEvent(restored, "EnsuredLoadBalancer", "")
	r.awaitObjects(1)
	assert.Equal(t, address, r.awaitAddress(restored))
}

func TestHarvesterFreesThePoolForARecreatedService(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.harvester.Allocate("192.0.2.10", 1)
	ccm := r.start()
	earlier := r.expose("web", nil)
	r.awaitAddress(earlier)
	ccm.Stop()
	r.remove(earlier)
	web := r.expose("web", nil)
	r.start()
	assert.Equal(t, "192.0.2.10", r.awaitAddress(web))
	assert.Equal(t, r.loadBalancerOf(web).GetName(), r.awaitObjects(1)[0].GetName())
}

func TestHarvesterMakesAnUnusedObjectAgain(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.harvester.Allocate("192.0.2.10", 0)
	r.start()
	web := r.expose("web", nil)
	r.awaitEvent(web, "LoadBalancerPending", "the pool is empty")
	edit(t, r.Objects, web, annotated("network", "default/vlan200"))
	await(t, r.infra, r.loadBalancerOf(web), func(o *unstructured.Unstructured) bool {
		return o.GetAnnotations()["loadbalancer.harvesterhci.io/network"] == "default/vlan200"
	})
	edit(t, r.Objects, web, annotated("ipam", "dhcp"))
	assert.Equal(t, harvestersim.Lease, r.awaitAddress(web))
}

func TestHarvesterStaticAddresses(t *testing.T) {
	r := newHarvesterServiceRig(t)
	frees := r.guardFrees()
	r.allocate()
	r.start = func() *Process { return r.startWith(staticRanges) }
	ccm := r.start()
	holder := r.expose("holder", fixed("198.51.100.1"))
	r.awaitEvent(holder, "EnsuredLoadBalancer", "")
	byAnnotation := r.expose("by-annotation", with(annotated("ipam", "static"), setting(vipAddresses, "198.51.100.2")))
	r.awaitAddressIs(byAnnotation, "198.51.100.2")

	rival, outside := r.expose("rival", fixed("198.51.100.1")), r.expose("outside", fixed("198.51.100.200"))
	assert.Equal(t, v1.EventTypeWarning,
		r.awaitEvent(rival, "LoadBalancerPending", "belongs to the Service kube-public/holder"))
	r.awaitEvent(outside, "LoadBalancerPending", "outside loadBalancer.staticRanges")
	for _, refused := range []*v1.Service{rival, outside} {
		await(t, r.Objects, refused, func(s *v1.Service) bool {
			return addressOf(s) == "" && s.Annotations[vipIgnore] == "true"
		})
	}
	r.awaitEvent(r.expose("nameless", annotated("ipam", "static")), "SyncLoadBalancerFailed", "set spec.loadBalancerIP")
	ccm = r.assertQuietRestart(ccm)
	assert.Empty(t, r.objects())

	require.NoError(t, r.Objects.Delete(t.Context(), holder))
	r.awaitAddressIs(rival, "198.51.100.1")
	r.awaitAnnouncing("198.51.100.1", "rival")

	// A Service from a pool keeps its address until it can have the one that it asks for.
	pooled := r.expose("pooled", nil)
	fromPool := r.awaitAddress(pooled)
	edit(t, r.Objects, pooled, fixed("198.51.100.1"))
	r.awaitEvent(pooled, "LoadBalancerWarning", "belongs to the Service kube-public/rival")
	assert.Equal(t, fromPool, r.awaitAddress(pooled))
	edit(t, r.Objects, pooled, fixed("198.51.100.3"))
	r.awaitAddressIs(pooled, "198.51.100.3")
	r.awaitObjects(0)
	assert.Positive(t, frees.Load())

	ccm.Stop()
	r.startWith("")
	// With the ranges gone, nothing shows that these addresses are theirs.
	for _, service := range []*v1.Service{pooled, rival, outside} {
		r.awaitEvent(service, "LoadBalancerWarning", "no loadBalancer.staticRanges")
		await(t, r.Objects, service, func(s *v1.Service) bool { return strings.HasPrefix(addressOf(s), "203.0.113.") })
	}
	r.awaitObjects(3)
}

func TestHarvestersKubeVIPIgnoresOtherBackendsServices(t *testing.T) {
	r := newHarvesterServiceRig(t)
	other := newServiceRig(t, r.Guest, newNamespace(t))
	r.allocate()
	r.Start("backends:\n"+estate.Block("harvester", r.cloudConfig)+estate.Block("lab", other.vms.CloudConfig()),
		"--leader-elect=false", "--cluster-name=demo")
	web := r.expose("web", setting(backendKey, "lab"))
	other.setAddress(other.infra, other.infraOf(web), "198.51.100.1")
	r.awaitAddressIs(web, "198.51.100.1")
	r.awaitAddress(r.expose("witness", nil))
	assert.Empty(t, r.kubeVIP.Announcing("198.51.100.1"))
	assert.NotContains(t, await(t, other.infra, other.infraOf(web), func(*v1.Service) bool { return true }).Annotations,
		vipIgnore)

	edit(t, r.Objects, web, setting(backendKey, "harvester"))
	r.awaitAnnouncing("203.0.113.2", "web")
}
