package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/retry"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// serviceFlags name the cluster, and have each retry of a Service logged, which awaitWitness needs.
var serviceFlags = []string{"--cluster-name=demo", "--v=2"}

// serviceRig is what the tests of load balancers on KubeVirt and on Harvester share.
type serviceRig struct {
	*Guest
	t     *testing.T
	infra client.Client
	vms   *kubevirtsim.Namespace
	// cloudConfig leads to the platform. start runs hyperccm with it, under the cluster name "demo".
	cloudConfig string
	start       func() *Process
	// objects lists the platform's load balancer objects.
	objects func() []client.Object
	// allocate has the platform give addresses, but none for a Service named "starved".
	allocate func()
}

func newServiceRig(t *testing.T, guest *Guest, vms *kubevirtsim.Namespace) serviceRig {
	cluster, err := kubevirtCluster()
	require.NoError(t, err)
	return serviceRig{Guest: guest, t: t, infra: cluster.Objects, vms: vms}
}

func onBothPlatforms(t *testing.T, test func(*testing.T, serviceRig)) {
	t.Parallel()
	t.Run("kubevirt", func(t *testing.T) { test(t, newKubeVirtServiceRig(t)) })
	t.Run("harvester", func(t *testing.T) { test(t, newHarvesterServiceRig(t).serviceRig) })
}

func (r serviceRig) expose(name string, change func(*v1.Service)) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: name, Annotations: map[string]string{}},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Name: "http", Port: 80}}},
	}
	if change != nil {
		change(service)
	}
	require.NoError(r.t, r.Objects.Create(r.t.Context(), service))
	return service
}

// startWith adds lines to the cloud-config. The flags come last, so they can override.
func (r serviceRig) startWith(lines string, flags ...string) *Process {
	return r.Start(r.cloudConfig+lines, slices.Concat(quickFlags, serviceFlags, flags)...)
}

// remove deletes a Service past its finalizer, as people do while no CCM runs.
func (r serviceRig) remove(service *v1.Service) {
	edit(r.t, r.Objects, service, func(s *v1.Service) { s.Finalizers = nil })
	require.NoError(r.t, r.Objects.Delete(r.t.Context(), service))
}

func (r serviceRig) platformWrites() int {
	creations := r.vms.Requests("POST /apis/l") + r.vms.Requests("POST /apis/d") + r.vms.Requests("POST /api/")
	return creations + r.vms.Requests("PUT ") + r.vms.Requests("DELETE ")
}

func ofType(kind v1.ServiceType) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.Type = kind }
}

func ofClass(class string) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.Type, s.Spec.LoadBalancerClass = v1.ServiceTypeLoadBalancer, &class }
}

func withFinalizer(service *v1.Service) {
	service.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
}

// edit changes the stored object of that name, and leaves the result in it.
func edit[T client.Object](t *testing.T, cluster client.Client, object T, change func(T)) {
	require.NoError(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		require.NoError(t, cluster.Get(t.Context(), client.ObjectKeyFromObject(object), object))
		change(object)
		return cluster.Update(t.Context(), object)
	}))
}

// await returns the stored object of that name, once it is as wanted.
func await[T client.Object](t *testing.T, cluster client.Client, like T, wanted func(T) bool) T {
	t.Helper()
	object := like.DeepCopyObject().(T)
	Eventually(t, func() error {
		if err := cluster.Get(t.Context(), client.ObjectKeyFromObject(like), object); err != nil || wanted(object) {
			return err
		}
		return fmt.Errorf("not as wanted: %v", object)
	})
	return object
}

func addressOf(service *v1.Service) string {
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

func (r serviceRig) awaitAddress(service *v1.Service) string {
	r.t.Helper()
	return addressOf(await(r.t, r.Objects, service, func(s *v1.Service) bool { return addressOf(s) != "" }))
}

func (r serviceRig) awaitObjects(count int) (objects []client.Object) {
	r.t.Helper()
	Eventually(r.t, func() error {
		if objects = r.objects(); len(objects) != count {
			return fmt.Errorf("the platform has %d objects, not %d", len(objects), count)
		}
		return nil
	})
	return objects
}

func (r serviceRig) awaitGone(service *v1.Service) {
	r.t.Helper()
	Eventually(r.t, func() error {
		err := r.Objects.Get(r.t.Context(), client.ObjectKeyFromObject(service), &v1.Service{})
		if err == nil {
			return errors.New("the Service remains")
		}
		return client.IgnoreNotFound(err)
	})
}

// events returns the Events of a Service. It leaves out those of the API server's repair
// loops, which now and then warn about a new Service's IP or port.
func (r serviceRig) events(service *v1.Service) []v1.Event {
	var events v1.EventList
	about := client.MatchingFields{"involvedObject.uid": string(service.UID)}
	require.NoError(r.t, r.Objects.List(r.t.Context(), &events, client.InNamespace(service.Namespace), about))
	return slices.DeleteFunc(events.Items, func(event v1.Event) bool {
		return strings.HasSuffix(event.ReportingController, "-repair-controller")
	})
}

// awaitEvent waits for an Event with this reason that mentions the text, and returns its type.
func (r serviceRig) awaitEvent(service *v1.Service, reason, text string) (kind string) {
	r.t.Helper()
	Eventually(r.t, func() error {
		var seen []string
		for _, event := range r.events(service) {
			kind = event.Type
			seen = append(seen, event.Reason+": "+event.Message)
			if event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
		}
		return fmt.Errorf("no %s Event says %q: %q", reason, text, seen)
	})
	return kind
}

// awaitWitness makes a Service that names no known backend, and so fails without a write to the platform.
// It returns that Service once it has been tried again, and the queue is empty. The first retry takes longer
// than any other pause of the controller, so every change and first retry that was due before has been served.
func (r serviceRig) awaitWitness(ccm *Process) *v1.Service {
	r.t.Helper()
	witness := r.expose("witness-"+rand.String(5), func(s *v1.Service) { s.Annotations[backendKey] = "none" })
	failure := fmt.Sprintf(`"Will try the Service again" service="%s"`, client.ObjectKeyFromObject(witness))
	Until(r.t, "the witness has failed twice", func() bool { return strings.Count(ccm.Log(), failure) >= 2 })
	r.successfulSyncs(ccm)
	return witness
}

// successfulSyncs waits until the queue of Services is empty, and counts the syncs that needed no retry.
func (r serviceRig) successfulSyncs(ccm *Process) (count float64) {
	r.t.Helper()
	const queue = `name="hyperccm_services"`
	Until(r.t, "every queued Service has been synced", func() bool {
		done := ccm.Metric("workqueue_work_duration_seconds_count", queue)
		count = done - ccm.Metric("workqueue_retries_total", queue)
		return done == ccm.Metric("workqueue_adds_total", queue)
	})
	return count
}

// assertQuietRestart fails if a new process writes to the platform or to a Service. It returns that process.
func (r serviceRig) assertQuietRestart(running *Process) (next *Process) {
	r.t.Helper()
	awaitRest := func(ccm *Process) { require.NoError(r.t, r.Objects.Delete(r.t.Context(), r.awaitWitness(ccm))) }
	versions := func() (found []string) {
		var services v1.ServiceList
		require.NoError(r.t, r.Objects.List(r.t.Context(), &services, client.InNamespace(metav1.NamespacePublic)))
		for _, service := range services.Items {
			found = append(found, service.ResourceVersion)
		}
		return found
	}
	awaitRest(running)
	running.Stop()
	writesBefore, versionsBefore := r.platformWrites(), versions()
	next = r.start()
	next.AwaitLog("Read the platform")
	Until(r.t, "a Service has been synced", func() bool {
		return next.Metric("workqueue_work_duration_seconds_count", "hyperccm_services") > 0
	})
	awaitRest(next)
	assert.Equal(r.t, writesBefore, r.platformWrites())
	assert.Equal(r.t, versionsBefore, versions())
	return next
}

func TestServicesLeaveNothingBehind(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.allocate()
		r.start()
		classed := r.expose("classed", ofClass("example.com/other"))
		web := r.expose("web", nil)
		r.awaitAddress(web)
		// On Harvester the address comes from kube-vip, so hyperccm may not have seen it yet.
		r.awaitEvent(web, "EnsuredLoadBalancer", "")

		first := r.awaitObjects(1)[0]
		require.NoError(t, r.infra.Delete(t.Context(), first))
		await(t, r.infra, first, func(again client.Object) bool { return again.GetUID() != first.GetUID() })

		starved := r.expose("starved", nil)
		assert.Equal(t, v1.EventTypeWarning, r.awaitEvent(starved, "LoadBalancerPending", "the pool is empty"))
		require.NoError(t, r.Objects.Delete(t.Context(), starved))
		r.awaitGone(starved)
		edit(t, r.Objects, web, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeNodePort })
		await(t, r.Objects, web, func(s *v1.Service) bool { return len(s.Finalizers) == 0 && addressOf(s) == "" })
		r.awaitObjects(0)
		reasons := []string{
			"EnsuringLoadBalancer", "EnsuredLoadBalancer", "DeletingLoadBalancer", "DeletedLoadBalancer",
		}
		for _, reason := range reasons {
			assert.Equal(t, v1.EventTypeNormal, r.awaitEvent(web, reason, ""))
		}
		await(t, r.Objects, classed, func(s *v1.Service) bool { return s.ResourceVersion == classed.ResourceVersion })
	})
}

// Each Service is left in a state between two of hyperccm's writes.
func TestServicesRecoverFromAnEndBetweenAnyTwoWrites(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		ccm := r.start()
		objectGone := r.expose("object-gone", nil)
		object := r.awaitObjects(1)[0]
		noAddress, deleting := r.expose("no-address", nil), r.expose("deleting", nil)
		r.awaitObjects(3)
		ccm.Stop()
		onlyFinalizer := r.expose("only-finalizer", withFinalizer)
		require.NoError(t, r.infra.Delete(t.Context(), object))
		require.NoError(t, r.Objects.Delete(t.Context(), objectGone))
		require.NoError(t, r.Objects.Delete(t.Context(), deleting))

		r.allocate()
		r.start()
		r.awaitGone(objectGone)
		r.awaitGone(deleting)
		assert.NotEqual(t, r.awaitAddress(noAddress), r.awaitAddress(onlyFinalizer))
		r.awaitObjects(2)
	})
}

func TestAHundredServicesShareASlowAllocator(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.start()
		starved := r.expose("starved", nil)
		var services []*v1.Service
		for i := range 100 {
			services = append(services, r.expose(fmt.Sprint("web-", i), nil))
		}
		r.awaitObjects(101) // No worker waits for an address, as there is none yet.
		r.allocate()
		addresses := map[string]bool{}
		for _, service := range services {
			addresses[r.awaitAddress(service)] = true
		}
		assert.Len(t, addresses, 100)
		r.awaitEvent(starved, "LoadBalancerPending", "the pool is empty")
		assert.Zero(t, r.vms.Requests("DELETE "))
	})
}

func TestAProxys404NeverReleasesAService(t *testing.T) {
	onBothPlatforms(t, func(t *testing.T, r serviceRig) {
		r.start()
		web := r.expose("web", nil)
		r.awaitObjects(1)
		r.vms.Break(kubevirtsim.Status(http.StatusNotFound))
		require.NoError(t, r.Objects.Delete(t.Context(), web))
		r.awaitEvent(web, "SyncLoadBalancerFailed", "404")
		await(t, r.Objects, web, servicehelpers.HasLBFinalizer)
		r.vms.Break(nil)
		r.awaitGone(web)
		r.awaitObjects(0)
	})
}
