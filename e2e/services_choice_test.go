package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

func TestServicesOfOurClass(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.allocate()
		plain := r.expose("plain", withFinalizer)
		ccm := r.startWith("loadBalancer: {class: " + ourClass + ", classOnly: true}\n")
		classed := r.expose("classed", ofClass(ourClass))
		address := r.awaitAddress(classed)
		r.awaitObjects(1)
		await(t, r.Objects, plain, func(s *v1.Service) bool { return s.ResourceVersion == plain.ResourceVersion })

		// A slip in the cloud-config costs no address, and the Service can still be deleted.
		ccm.Stop()
		r.startWith("")
		r.awaitEvent(classed, "SyncLoadBalancerFailed", "stays as it is")
		assert.NotEqual(t, address, r.awaitAddress(plain))
		assert.Equal(t, address, r.awaitAddress(classed))
		require.NoError(t, r.Objects.Delete(t.Context(), classed))
		r.awaitGone(classed)
		r.awaitObjects(1)
	})
}

func TestAServiceThatGainsAClassIsCleanedUp(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.allocate()
		ccm := r.start()
		// One is hyperccm's from the start, one was taken over with its finalizer, and one never was ours.
		ours := []*v1.Service{r.expose("new", nil), r.expose("taken-over", withFinalizer)}
		theirs := r.expose("theirs", with(ofClass("example.com/other"), withFinalizer))
		r.awaitObjects(2)
		ccm.Stop()
		for _, service := range ours {
			edit(t, r.Objects, service, ofType(v1.ServiceTypeClusterIP))
			edit(t, r.Objects, service, ofClass("example.com/other"))
			r.setAddress(r.Objects, service, "198.51.100.1")
		}
		r.start()
		for _, service := range ours {
			assert.Equal(t, "198.51.100.1", addressOf(await(t, r.Objects, service, func(s *v1.Service) bool {
				return len(s.Finalizers) == 0
			})))
		}
		r.awaitObjects(0)
		await(t, r.Objects, theirs, func(s *v1.Service) bool { return s.ResourceVersion == theirs.ResourceVersion })
		assert.Empty(t, r.events(theirs))
	})
}

func TestServicesStayWhenTheirBackendIsRemoved(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	removed := newServiceRig(t, r.Guest, newNamespace(t))
	r.allocate()
	ccm := r.Start("backends:\n"+estate.Block("removed", removed.vms.CloudConfig())+estate.Block("kept", r.cloudConfig),
		"--leader-elect=false", "--cluster-name=demo")
	stranded := r.expose("stranded", nil)
	removed.setAddress(removed.infra, removed.infraOf(stranded), "198.51.100.1")
	r.awaitAddress(stranded)
	ccm.Stop()
	backends := estate.Block("removed", removed.vms.CloudConfig()) + estate.Block("kept", r.cloudConfig)
	ccm = r.Start("servicesBackend: kept\nbackends:\n"+backends, "--leader-elect=false", "--cluster-name=demo")
	web := r.expose("web", nil)
	r.awaitAddress(web)
	ccm.Stop()

	// The file that remains has no `backends`, so its backend has another name than before.
	r.start()
	r.awaitEvent(stranded, "SyncLoadBalancerFailed", `"removed" is no longer`)
	r.setAddress(r.infra, r.infraOf(web), "203.0.113.77")
	r.awaitAddressIs(web, "203.0.113.77")
	assert.Equal(t, "198.51.100.1", r.awaitAddress(stranded))
	r.awaitObjects(1)
}

func TestAServiceForWhichNothingWasMadeCanBeDeleted(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.vms.Break(kubevirtsim.Status(http.StatusForbidden))
		r.start()
		web := r.expose("web", nil)
		r.awaitEvent(web, "SyncLoadBalancerFailed", "")
		require.NoError(t, r.Objects.Delete(t.Context(), web))
		r.awaitGone(web)

		waiting := r.expose("waiting", nil)
		r.awaitEvent(waiting, "SyncLoadBalancerFailed", "")
		r.vms.Break(nil)
		await(t, r.Objects, waiting, servicehelpers.HasLBFinalizer)
		r.awaitObjects(1)
	})
}

func TestAnAzureServiceForWhichNothingWasMadeCanBeDeleted(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.arm.SetRole("Microsoft.Compute/*/read", "Microsoft.Network/networkInterfaces/read")
	r.start("")
	web := r.expose("web", nil)
	r.awaitEvent(web, "SyncLoadBalancerFailed", "permission denied")
	r.delete(web)
}

func TestTheObjectOfAnEarlierServiceGoesOnlyIfItIsProvablyOurs(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.allocate()
		recreate := func(flag string) (*v1.Service, string) {
			ccm := r.startWith("", flag)
			earlier := r.expose("starved", nil)
			r.awaitEvent(earlier, "LoadBalancerPending", "the pool is empty")
			ccm.Stop()
			r.remove(earlier)
			name := r.awaitObjects(1)[0].GetName()
			return r.expose("starved", nil), name
		}
		// The cluster's mark shows whose object it is, even under the default name that many clusters have.
		service, leftover := recreate("--cluster-name=kubernetes")
		ccm := r.startWith("", "--cluster-name=kubernetes")
		r.awaitEvent(service, "LoadBalancerPending", "the pool is empty")
		assert.NotEqual(t, leftover, r.awaitObjects(1)[0].GetName())
		require.NoError(t, r.Objects.Delete(t.Context(), service))
		r.awaitGone(service)
		r.awaitObjects(0)
		ccm.Stop()

		service, leftover = recreate("--cluster-name=demo")
		edit(t, r.infra, r.awaitObjects(1)[0], func(object client.Object) {
			labels := object.GetLabels()
			delete(labels, ownerLabel)
			object.SetLabels(labels)
		})
		r.start()
		r.awaitEvent(service, "LoadBalancerWarning", leftover+" was made for a Service of the same name")
		r.awaitObjects(2)
	})
}
