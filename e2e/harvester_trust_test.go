package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

const gateway = "198.51.100.254"

func (r serviceRig) awaitWithheld(service *v1.Service) {
	r.t.Helper()
	await(r.t, r.Objects, service, func(s *v1.Service) bool {
		return addressOf(s) == "" && s.Annotations[vipIgnore] == "true"
	})
}

func TestHarvesterFreesAnAddressOnceNoVMHoldsIt(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.worker("worker", "default/vlan100")
	r.vms.SetNICs("worker", kubevirtsim.NIC("nic-0", "eth1", "192.0.2.1", "192.0.2.10"))
	r.harvester.Allocate("192.0.2.10", 1)
	r.start()
	r.Await("worker", Initialised)
	first := r.expose("first", nil)
	r.awaitAddressIs(first, "192.0.2.10")

	edit(t, r.Objects, first, ofType(v1.ServiceTypeClusterIP))
	r.awaitEvent(first, "SyncLoadBalancerFailed", "the VM worker still has it")
	second := r.expose("second", nil)
	r.awaitEvent(second, "LoadBalancerPending", "the pool is empty")

	r.vms.SetNICs("worker", kubevirtsim.NIC("nic-0", "eth1", "192.0.2.1"))
	r.awaitAddressIs(second, "192.0.2.10")
	await(t, r.Objects, first, func(s *v1.Service) bool { return len(s.Finalizers) == 0 })
}

func TestHarvesterKeepsARefusedAddressFromKubeVIP(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.allocate()
	r.start()
	victim := r.expose("victim", nil)
	address := r.awaitAddress(victim)
	static := annotated("ipam", "static")
	var refused []*v1.Service
	for name, change := range map[string]func(*v1.Service){
		"anothers":    with(static, setting(vipAddresses, address)),
		"gateway":     with(static, fixed(gateway), setting(vipAddresses, gateway)),
		"defiant":     with(static, fixed(gateway), setting(vipIgnore, "false")),
		"bad-request": with(annotated("ipam", "magic"), setting(vipAddresses, gateway)),
		"bad-backend": with(setting(backendKey, "absent"), fixed(gateway)),
		"no-primary":  with(annotated("primary-service", "kube-public/absent"), setting(vipAddresses, address)),
		"starved":     fixed(gateway),
		"annotated":   setting(rangesAnnotation, officeRange),
	} {
		service := r.expose(name, with(inOtherNamespace, change))
		r.awaitWithheld(service)
		refused = append(refused, service)
	}

	// kube-vip may have been quicker than hyperccm, and skips the deletion of a Service that it ignores.
	for _, service := range refused {
		if service.Name != "bad-backend" {
			require.NoError(t, r.Objects.Delete(t.Context(), service))
			r.awaitGone(service)
		}
	}
	r.awaitAnnouncing(address, "victim")
	Eventually(t, func() error { return matches("^(bad-backend)?$", strings.Join(r.kubeVIP.Announcing(gateway), ",")) })
}

func TestHarvesterPrimaryDecidesWhoSharesItsAddress(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.allocate()
	ccm := r.start()
	primary := r.expose("primary", nil)
	address := r.awaitAddress(primary)
	secondary := func(port int32) func(*v1.Service) {
		return with(inOtherNamespace, onPort(port), annotated("primary-service", "kube-public/primary"))
	}
	forged := with(setting(vipAddresses, address), func(s *v1.Service) {
		s.Labels = map[string]string{harvesterCP + "primary-service": "kube-public.primary"}
	})

	// This one is from the time of Harvester's own CCM, which noted nothing on the object.
	ccm.Stop()
	earlier := r.expose("earlier", with(secondary(81), forged, withFinalizer))
	r.awaitAddressIs(earlier, address)
	edit(t, r.infra, r.loadBalancerOf(primary), func(object *unstructured.Unstructured) {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "hyperccm.io/earlier-sharers")
	})
	r.start()
	r.awaitEvent(earlier, "LoadBalancerWarning", "goes on sharing")
	await(t, r.infra, r.loadBalancerOf(primary), func(object *unstructured.Unstructured) bool {
		return object.GetAnnotations()["hyperccm.io/earlier-sharers"] == string(earlier.UID)
	})

	intruder := r.expose("intruder", with(secondary(82), forged))
	r.awaitEvent(intruder, "SyncLoadBalancerFailed", shareWith)
	r.awaitWithheld(intruder)
	edit(t, r.Objects, primary, setting(shareWith, "elsewhere, "+OtherNamespace))
	r.awaitAddressIs(intruder, address)
	edit(t, r.Objects, primary, setting(shareWith, ""))
	r.awaitWithheld(intruder)
	assert.Equal(t, address, r.awaitAddress(earlier))

	require.NoError(t, r.Objects.Delete(t.Context(), primary))
	r.awaitGone(primary)
	r.awaitWithheld(earlier)
}
