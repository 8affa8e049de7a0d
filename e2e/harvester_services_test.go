package e2e

import (
	"context"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/harvestersim"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

const (
	harvesterCP  = "cloudprovider.harvesterhci.io/"
	vipAddresses = "kube-vip.io/loadbalancerIPs"
	vipIgnore    = "kube-vip.io/ignore"
	ourClass     = "example.com/ours"
)

var field, setField = harvestersim.Field, harvestersim.SetField

type harvesterServiceRig struct {
	serviceRig
	harvester *harvestersim.Harvester
	kubeVIP   *harvestersim.KubeVIP
}

func newHarvesterServiceRig(t *testing.T) harvesterServiceRig {
	base := newHarvesterRig(t)
	cluster, err := kubevirtCluster()
	require.NoError(t, err)
	r := harvesterServiceRig{
		serviceRig: newServiceRig(t, base.Guest, base.vms.Namespace),
		harvester:  harvestersim.New(t, cluster, base.vms.Name),
		kubeVIP:    harvestersim.StartKubeVIP(t, base.Cluster, ourClass),
	}
	r.cloudConfig = r.vms.Kubeconfig()
	r.start = func() *Process { return base.start(serviceFlags...) }
	r.objects = func() (objects []client.Object) {
		for _, object := range r.harvester.List(t.Context()) {
			objects = append(objects, &object)
		}
		return objects
	}
	r.allocate = func() { r.harvester.Allocate("203.0.113.1", 200) }
	t.Cleanup(func() {
		assert.NoError(t, client.IgnoreNotFound(r.Objects.Delete(context.WithoutCancel(t.Context()), interfaceMap())))
	})
	return r
}

func interfaceMap() *v1.ConfigMap {
	return &v1.ConfigMap{ObjectMeta: InSystem("harvester-nad-mapping")}
}

// loadBalancerOf returns an empty object with the name that Harvester's own CCM gives.
func (r harvesterServiceRig) loadBalancerOf(service *v1.Service) *unstructured.Unstructured {
	base := "demo-" + service.Namespace + "-" + service.Name + "-"
	return r.harvester.Object(fmt.Sprintf("%s%08x", base, crc32.ChecksumIEEE([]byte(base+string(service.UID)))))
}

// worker adds a Node of the cluster "demo", whose VM has these Multus networks on eth1, eth2 and so on.
func (r harvesterServiceRig) worker(name string, networks ...string) {
	r.Register(Kubelet{
		Name: name, UUID: r.vms.Create(kubevirtsim.Machine{Name: name, Multus: networks, IPs: anIP}).UUID,
	})
	r.vms.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Labels, vmi.Status.Interfaces = map[string]string{harvestersim.ClusterLabel: "demo"}, nil
		for i := range networks {
			vmi.Status.Interfaces = append(vmi.Status.Interfaces,
				kubevirtsim.NIC(fmt.Sprint("nic-", i), fmt.Sprint("eth", i+1), anIP...))
		}
	})
}

func (r harvesterServiceRig) awaitAnnouncing(address string, services ...string) {
	r.t.Helper()
	Eventually(r.t, func() error {
		return matches("^"+strings.Join(services, ",")+"$", strings.Join(r.kubeVIP.Announcing(address), ","))
	})
}

func annotated(key, value string) func(*v1.Service) {
	return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, harvesterCP+key, value) }
}

func TestHarvesterAdoptsLoadBalancersOfEveryVersion(t *testing.T) {
	r := newHarvesterServiceRig(t)
	older := map[*v1.Service]*unstructured.Unstructured{}
	for i, annotations := range []map[string]string{nil, {harvesterCP + "lb-network": "vlan100"}} {
		service := r.expose(fmt.Sprint("web-", i), annotated("network", "vlan100"))
		object := r.loadBalancerOf(service)
		object.SetAnnotations(annotations)
		setField(object, "spec.ipam", "pool")
		setField(object, "spec.description", "unknown to hyperccm")
		setField(object, "status.allocatedAddress.ipPool", "pool")
		setField(object, "status.allocatedAddress.ip", fmt.Sprint("198.51.100.", i+1))
		require.NoError(t, r.infra.Create(t.Context(), object))
		older[service] = object
	}
	stranger := r.expose("stranger", nil)
	foreign := r.loadBalancerOf(stranger)
	foreign.SetLabels(map[string]string{harvesterCP + "cluster": "other"})
	setField(foreign, "status.allocatedAddress.ip", "198.51.100.9")
	require.NoError(t, r.infra.Create(t.Context(), foreign))

	r.allocate()
	ccm := r.start()
	for service, before := range older {
		ip := field(before, "status.allocatedAddress.ip")
		assert.Equal(t, ip, r.awaitAddress(service))
		after := await(t, r.infra, before, func(o *unstructured.Unstructured) bool {
			return field(o, "status.address") == ip
		})
		assert.Equal(t, before.GetUID(), after.GetUID())
		assert.Equal(t, []string{"unknown to hyperccm", "demo"},
			[]string{field(after, "spec.description"), after.GetLabels()[harvesterCP+"cluster"]})
	}
	r.awaitEvent(stranger, "SyncLoadBalancerFailed", "another cluster's")
	r.assertQuietRestart(ccm)
	require.NoError(t, r.Objects.Delete(t.Context(), stranger))
	r.awaitGone(stranger)
	await(t, r.infra, foreign, func(o *unstructured.Unstructured) bool {
		return o.GetDeletionTimestamp() == nil && o.GetLabels()[harvesterCP+"cluster"] == "other"
	})
}

func TestHarvesterFinishesARemovalBeforeTheNextLoadBalancer(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.allocate()
	r.start()
	service := r.expose("web", nil)
	r.awaitAddress(service)
	object := r.loadBalancerOf(service)
	edit(t, r.infra, object, func(o *unstructured.Unstructured) {
		o.SetFinalizers([]string{"example.com/release-address"})
	})
	require.NoError(t, r.infra.Delete(t.Context(), object))
	r.awaitEvent(service, "LoadBalancerPending", "still removing")

	edit(t, r.infra, object, func(o *unstructured.Unstructured) { o.SetFinalizers(nil) })
	await(t, r.infra, object, func(o *unstructured.Unstructured) bool {
		return o.GetUID() != object.GetUID() && field(o, "status.address") != ""
	})
}

func TestHarvesterSecondariesAndBadAnnotations(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.allocate()
	r.start()
	assert.Equal(t, harvestersim.Lease, r.awaitAddress(r.expose("leased", annotated("ipam", "dhcp"))))
	primary, second := r.expose("primary", nil), r.expose("second", nil)
	shared, own := r.awaitAddress(primary), r.awaitAddress(second)

	for _, bad := range []struct{ key, value, says string }{
		{"ipam", "magic", "must be pool, dhcp or static"},
		{"ipam", "dhcp", "cannot change from pool"},
		{"network", "other", "network cannot change"},
		{"primary-service", "nonsense", "write namespace/name"},
		{"primary-service", "kube-public/primary", "port 80 in use by kube-public/primary"},
	} {
		edit(t, r.Objects, second, func(s *v1.Service) {
			s.Annotations = map[string]string{vipAddresses: own, harvesterCP + bad.key: bad.value}
		})
		r.awaitEvent(second, "SyncLoadBalancerFailed", bad.says)
	}
	assert.Equal(t, own, r.awaitAddress(second))
	assert.Zero(t, r.vms.Requests("DELETE "))

	edit(t, r.Objects, second, func(s *v1.Service) { s.Spec.Ports[0].Port = 81 })
	await(t, r.Objects, second, func(s *v1.Service) bool { return addressOf(s) == shared })
	r.awaitObjects(2)
	require.NoError(t, r.Objects.Delete(t.Context(), primary))
	r.awaitEvent(primary, "SyncLoadBalancerFailed", "kube-public/second shares")
	await(t, r.Objects, primary, func(s *v1.Service) bool { return s.Annotations[vipAddresses] == shared })
	require.NoError(t, r.Objects.Delete(t.Context(), second))
	r.awaitGone(primary)
	r.awaitObjects(1)
}

func TestHarvesterInterfaceMapKeepsWhatAllPoolsShare(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.worker("demo-pool1", "default/vlan100", "default/vlan200")
	r.allocate()
	r.start()
	awaitMap := func(want string) {
		await(t, r.Objects, interfaceMap(), func(m *v1.ConfigMap) bool {
			return m.Data["interface-nad-mapping"] == want
		})
	}
	awaitMap(`{"default/vlan100":"eth1","default/vlan200":"eth2"}`)
	r.worker("demo-pool2", "default/vlan100", "default/storage", "default/vlan200")
	awaitMap(`{"default/vlan100":"eth1"}`)

	web := r.expose("web", annotated("network", "vlan100"))
	await(t, r.Objects, web, func(s *v1.Service) bool {
		return s.Annotations["kube-vip.io/serviceInterface"] == "eth1" && addressOf(s) != ""
	})
	r.awaitEvent(r.expose("lost", annotated("network", "default/vlan200")), "SyncLoadBalancerFailed",
		`"default/vlan200"`)
	assert.Equal(t, "default/vlan100", r.awaitObjects(1)[0].GetAnnotations()["loadbalancer.harvesterhci.io/network"])
}

func TestHarvestersWebhookIsExplained(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.harvester.Run(harvestersim.V180)
	r.worker("demo-pool1", "default/vlan100", "default/vlan200")
	r.vms.Create(kubevirtsim.Machine{Name: "neighbour"})
	r.vms.EditVMI("neighbour", func(vmi *virtv1.VirtualMachineInstance) {
		vmi.Labels = map[string]string{harvestersim.ClusterLabel: "another"}
	})
	r.allocate()
	unnamed := r.startWith("", "--cluster-name=kubernetes")
	r.Await("demo-pool1", Initialised)
	web := r.expose("web", with(annotated("network", "default/vlan200"), annotated("project", "mine"),
		annotated("healthcheck-port", "80")))
	r.awaitEvent(web, "SyncLoadBalancerFailed", `no running vm. --cluster-name is "kubernetes"; `+
		"set it to the value of the label "+harvestersim.ClusterLabel+" on this cluster's VMs, which is demo.")
	unnamed.Stop()

	r.harvester.Run(harvestersim.V182)
	ccm := r.start()
	r.awaitAddress(web)
	warnings := []string{
		`"default/vlan100" instead of "default/vlan200"`,
		harvesterCP + "project has no effect",
		harvesterCP + "healthcheck-port",
	}
	for _, text := range warnings {
		r.awaitEvent(web, "LoadBalancerWarning", text)
	}
	r.assertQuietRestart(ccm)
}
