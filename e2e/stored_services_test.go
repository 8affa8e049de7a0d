package e2e

import (
	"crypto/md5"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// The objects in this file are spelt out as releases stored them, so that no change to the product can change them too.

const storedAddress = "203.0.113.1"

// exposeStored makes a Service that a release has given an address.
func (r serviceRig) exposeStored(name, address string, annotations map[string]string) *v1.Service {
	service := r.expose(name, func(s *v1.Service) {
		s.Finalizers = []string{"service.kubernetes.io/load-balancer-cleanup"}
		s.Annotations = annotations
	})
	r.setAddress(r.Objects, service, address)
	return storedNow(r.t, r.Objects, service)
}

// storeInfraService makes the Service that a release made on KubeVirt for a tenant's.
func (r serviceRig) storeInfraService(tenant *v1.Service, annotations map[string]string) *v1.Service {
	infra := r.infraOf(tenant)
	infra.Annotations = annotations
	infra.Labels = map[string]string{
		"cluster.x-k8s.io/cluster-name":             "demo",
		"cluster.x-k8s.io/tenant-service-name":      tenant.Name,
		"cluster.x-k8s.io/tenant-service-namespace": tenant.Namespace,
	}
	nodePort := intstr.FromInt32(tenant.Spec.Ports[0].NodePort)
	infra.Spec = v1.ServiceSpec{
		Type:     v1.ServiceTypeLoadBalancer,
		Ports:    []v1.ServicePort{{Name: "http", Port: 80, TargetPort: nodePort}},
		Selector: map[string]string{"cluster.x-k8s.io/role": "worker", "cluster.x-k8s.io/cluster-name": "demo"},
	}
	require.NoError(r.t, r.infra.Create(r.t.Context(), infra))
	r.setAddress(r.infra, infra, addressOf(tenant))
	return storedNow(r.t, r.infra, infra)
}

func TestStartsOnTheKubeVirtServicesThatReleasesStored(t *testing.T) {
	r := newEstateRig(t)
	services := newServiceRig(t, r.Guest, r.Estate["kubevirt"].(*estate.KubeVirt).Namespace)
	const servedBy = `{"backend":"kubevirt","default":true}`
	first := services.exposeStored("first", storedAddress, map[string]string{"hyperccm.io/served-by": servedBy})
	firstInfra := services.storeInfraService(first, map[string]string{
		"hyperccm.io/served-by": servedBy,
		"hyperccm.io/copied":    `{"annotations":["hyperccm.io/served-by"]}`,
	})
	second := services.exposeStored("second", "203.0.113.2", map[string]string{
		"hyperccm.io/served-by":         servedBy,
		"hyperccm.io/added-annotations": "kube-vip.io/ignore",
		"kube-vip.io/ignore":            "true",
		"team":                          "tenant",
	})
	// Only the digest shows that it is the infra side which has changed the team.
	secondInfra := services.storeInfraService(second, map[string]string{
		"team": "infra",
		"hyperccm.io/copied": `{"annotations":["team"],"fields":["externalTrafficPolicy"],"digests":` +
			`{"metadata.annotations[team]":"da048eda4e78","spec.externalTrafficPolicy":"c137a7f43e23"}}`,
	})
	// Without their notes, both Services would now be Harvester's.
	r.Start(quickEstate+"servicesBackend: harvester\n"+r.CloudConfig(), append(quickFlags, "--cluster-name=demo")...)

	// Each Service follows its stored object, which shows that it has been served.
	for i, infra := range []*v1.Service{firstInfra, secondInfra} {
		tenant, address := []*v1.Service{first, second}[i], fmt.Sprint("203.0.113.1", i)
		services.setAddress(services.infra, infra.DeepCopy(), address)
		after := await(t, r.Objects, tenant, func(s *v1.Service) bool { return addressOf(s) == address })
		assert.Subset(t, after.Annotations, tenant.Annotations)
		assert.Equal(t, "true", after.Annotations["kube-vip.io/ignore"])
		infraAfter := storedNow(t, services.infra, infra)
		assert.Equal(t, infra.UID, infraAfter.UID)
		assert.Equal(t, infra.Spec, infraAfter.Spec)
		assert.Subset(t, infraAfter.Labels, infra.Labels)
	}
	assert.Contains(t, storedNow(t, services.infra, firstInfra).Annotations["hyperccm.io/copied"], "digests")
	assert.Equal(t, "infra", storedNow(t, services.infra, secondInfra).Annotations["team"])

	// What a release added goes with the load balancer.
	edit(t, r.Objects, second, ofType(v1.ServiceTypeNodePort))
	released := await(t, r.Objects, second, func(s *v1.Service) bool { return len(s.Finalizers) == 0 })
	assert.Equal(t, map[string]string{"team": "tenant"}, released.Annotations)
}

func TestStartsOnTheHarvesterServicesThatReleasesStored(t *testing.T) {
	r := newHarvesterServiceRig(t)
	r.worker("worker", "default/vlan100")
	stored := map[*v1.Service]*unstructured.Unstructured{}
	for i, name := range []string{"first", "restored"} {
		address := fmt.Sprint("203.0.113.", i+1)
		annotations := map[string]string{"kube-vip.io/loadbalancerIPs": address}
		if name == "restored" {
			annotations["hyperccm.io/served-by"] = `{"default":true}`
		}
		service := r.exposeStored(name, address, annotations)
		object := r.loadBalancerOf(service)
		// Release 0.2.0 lets a Service from a backup adopt the object that is named after its earlier UID.
		if name == "restored" {
			object.SetName("demo-kube-public-restored-0d9cb1a8")
			object.SetAnnotations(map[string]string{"hyperccm.io/service-uid": string(service.UID)})
		}
		object.SetLabels(map[string]string{
			"cloudprovider.harvesterhci.io/cluster":          "demo",
			"cloudprovider.harvesterhci.io/serviceName":      name,
			"cloudprovider.harvesterhci.io/serviceNamespace": service.Namespace,
		})
		for key, value := range map[string]string{
			"cloudprovider.harvesterhci.io/lb-network": "",
			"loadbalancer.harvesterhci.io/cluster":     "demo",
			"loadbalancer.harvesterhci.io/network":     "",
		} {
			require.NoError(t, unstructured.SetNestedField(object.Object, value, "metadata", "annotations", key))
		}
		setField(object, "spec.ipam", "pool")
		setField(object, "spec.workloadType", "cluster")
		setField(object, "status.address", address)
		setField(object, "status.allocatedAddress.ip", address)
		setField(object, "status.allocatedAddress.ipPool", "pool")
		require.NoError(t, r.infra.Create(t.Context(), object))
		stored[service] = object
	}
	r.start()

	for service, object := range stored {
		// Only the stored object can give the Service its address back, which shows that it has been served.
		address := addressOf(service)
		edit(t, r.Objects, service, func(s *v1.Service) { delete(s.Annotations, vipAddresses) })
		await(t, r.Objects, service, func(s *v1.Service) bool { return s.Annotations[vipAddresses] == address })
		// It has only gained this cluster's mark, and the note on who shares its address.
		marked := storedNow(t, r.infra, object)
		assert.Equal(t, clusterUID(t, r.Guest), marked.GetLabels()[ownerLabel])
		assert.Subset(t, marked.GetLabels(), object.GetLabels())
		assert.Subset(t, marked.GetAnnotations(), object.GetAnnotations())
		for _, part := range []string{"spec", "status"} {
			assert.Equal(t, object.Object[part], marked.Object[part])
		}
	}
	r.awaitObjects(len(stored))
	r.allocate()
	for service := range stored {
		require.NoError(t, r.Objects.Delete(t.Context(), service))
	}
	r.awaitObjects(0)
}

// storeNIC puts a VM's NIC into the pool, with the tag that names its Node.
func (r *azureServiceRig) storeNIC(node string) {
	require.NoError(r.t, r.arm.Join(r.vms[node], publicLB+"/backendAddressPools/orchard"))
	nic := armsim.NetworkID(azureGroup, "networkInterfaces", path.Base(r.vms[node])+"-nic0")
	r.put(nic, `{"tags": {"hyperccm-node": %q}, %s`, node, strings.TrimPrefix(string(r.arm.Body(nic)), "{"))
}

// Both releases store the same on Azure.
func TestStartsOnTheAzureResourcesThatReleasesStored(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("stays", armsim.Standalone)
	r.worker("leaves", armsim.Standalone)
	r.assign("stays", "10.42.0.0/24")
	r.assign("leaves", "10.42.1.0/24")
	const inGroup = beta + "azure-load-balancer-resource-group"
	web := r.expose("web", with(withFinalizer, func(s *v1.Service) {
		s.Annotations = map[string]string{inGroup: "Network-RG", "hyperccm.io/public-ip-groups": "network-rg"}
	}))
	ipName := "orchard-" + prefixOf(web)
	ipID := armsim.NetworkID("Network-RG", "publicIPAddresses", ipName)
	address := r.publicIP("Network-RG", ipName,
		`"k8s-azure-cluster-name": "orchard", "k8s-azure-service": "kube-public/web"`)
	rules, probes := oldRules(publicLB, web, prefixOf(web))
	r.put(publicLB, `{"location": "westeurope", "sku": {"name": "Standard"}, "properties": {
		"frontendIPConfigurations": [{"name": %q, "properties": {"publicIPAddress": {"id": %q}}}],
		"backendAddressPools": [{"name": "orchard"}], "loadBalancingRules": [%s], "probes": [%s]}}`,
		prefixOf(web), ipID, rules, probes)
	allow := fmt.Sprintf("k8s-azure-lb_allow_IPv4_%x", md5.Sum([]byte("Tcp_Internet_80")))
	r.addChild(nsg, "securityRules", securityRule(allow, 501, "Internet", address, "80"))
	r.storeNIC("stays")
	r.storeNIC("leaves")
	r.put(routeTable, `{"location": "westeurope", "properties": {"routes": [%s, %s]}}`,
		route("stays____10420024", "10.42.0.0/24", r.workers[0]),
		route("leaves____10420124", "10.42.1.0/24", r.workers[1]))

	ours := r.readAll(publicLB, ipID)
	first := r.start("", clusterCIDR)
	assert.Equal(t, address, r.serves(web, stranger, 80, r.workers...))
	r.Await("leaves", networkUnavailable(v1.ConditionFalse))
	first.Stop()
	r.assertOnlyMarked(ours)

	// A process that never saw the Node, or the Service's old group, has only the stored notes to go by.
	require.NoError(t, r.Objects.Delete(t.Context(), r.Node("leaves").Node))
	edit(t, r.Objects, web, func(s *v1.Service) { delete(s.Annotations, inGroup) })
	r.start("", clusterCIDR)
	r.serves(web, stranger, 80, r.workers[0])
	r.awaitRoutes("stays____10420024 10.42.0.0/24 10.1.0.10")
	Eventually(t, func() error {
		return matches("^$", strings.Join(r.arm.Names("Network-RG", "publicIPAddresses"), " "))
	})
}

func storedNow[T client.Object](t *testing.T, cluster client.Client, like T) T {
	t.Helper()
	return await(t, cluster, like, func(T) bool { return true })
}
