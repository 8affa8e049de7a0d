package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hyperccm/hyperccm/drivers/azure/armsim"
	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func TestReleasedMetricsStay(t *testing.T) {
	r := newEstateRig(t)
	r.add("proxmox", "kept")
	r.Register(Kubelet{Name: "stranger"})
	serviceRig{Guest: r.Guest, t: t}.expose("web", nil)
	cloudConfig := WriteFile(t, "cloud-config", quickEstate+r.CloudConfig())
	ccm := r.Start("", append(quickFlags, "--cloud-config="+cloudConfig)...)
	r.Await("kept", Initialised)
	r.Estate["proxmox"].Break(kubevirtsim.Status(http.StatusServiceUnavailable))
	r.SetReady(false, "kept")
	require.NoError(t, os.WriteFile(cloudConfig, []byte("\t"), 0o600))

	released, err := os.ReadFile(filepath.Join(Root(), "compat", "metrics.txt"))
	require.NoError(t, err)
	for line := range strings.Lines(string(released)) {
		nameAndLabels := strings.Fields(line)
		Eventually(t, func() error { return ccm.MetricAbove(0, nameAndLabels[0], nameAndLabels[1:]...) })
	}
}

// storedNode is a Node as the first release left it. The text is spelt out, so that no
// change to the product can change it too.
type storedNode struct {
	name, providerID, uuid, record, address string
	zone, region, instanceType              string
	labels                                  map[string]string
	problem, message                        string
}

func (n storedNode) create(r estateRig) {
	for value, keys := range map[string][]string{
		n.zone:         {"topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"},
		n.region:       {"topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"},
		n.instanceType: {"node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"},
	} {
		if value != "" {
			n.labels[keys[0]], n.labels[keys[1]] = value, value
		}
	}
	r.Register(Kubelet{
		Name: n.name, ProviderID: n.providerID, UUID: n.uuid, Initialised: true, Labels: n.labels, Annotations: map[string]string{"hyperccm.io/vm": n.record},
	})
	r.EditStatus(n.name, func(node *v1.Node) {
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: n.address}, {Type: v1.NodeHostName, Address: n.name}}
		if n.problem != "" {
			node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: "VMProblem", Status: v1.ConditionTrue, Reason: n.problem, Message: n.message})
		}
	})
}

func storedNodes(r estateRig) []storedNode {
	kubeVirt, harvester := r.Estate["kubevirt"].(*estate.KubeVirt), r.Estate["harvester"].(*estate.KubeVirt)
	stored := func(driver, name, scope, rule string, idOf func(providerID string) string) storedNode {
		n := storedNode{name: "node-" + name, uuid: uuid.NewString(), address: anIP[0]}
		n.providerID = r.Estate[driver].Create(estate.Machine{Name: name, UUID: n.uuid, IPs: anIP, Tags: []string{"gpu"}})
		n.record = fmt.Sprintf(`{"backend":%q,"scope":%q,"id":%q,"name":%q,"uuid":%q,"rule":%s}`, driver, scope, idOf(n.providerID), name, n.uuid, rule)
		n.labels = map[string]string{"hyperccm.io/host": r.Estate[driver].HostName(0), "tag.hyperccm.io/gpu": "true"}
		return n
	}
	lastPart := func(providerID string) string { return providerID[strings.LastIndex(providerID, "/")+1:] }

	plain := stored("kubevirt", "plain", kubeVirt.Name, `"uuid"`, lastPart)
	adopted := stored("kubevirt", "adopted", kubeVirt.Name, `"name","adopted":true`, lastPart)
	adopted.address = "198.51.100.7"
	restored := stored("kubevirt", "restored", kubeVirt.Name, `"successor"`, lastPart)
	restored.providerID, restored.problem = "kubevirt://lost", "StaleProviderID"
	restored.message = `The VM of providerID "kubevirt://lost" is gone, and VM "restored" was restored in its place. CSI drivers rely on the providerID, ` +
		`which cannot be changed. To renew it, drain and delete this Node, then restart its kubelet.`
	for _, n := range []*storedNode{&plain, &adopted, &restored} {
		n.zone, n.region = "rack-0", "lab"
	}

	onHarvester := stored("harvester", "harvester", harvester.Name, `"guestHostname"`, lastPart)
	onHarvester.zone = "rack-0"
	onProxmox := stored("proxmox", "proxmox", "lab", `"providerID"`, lastPart)
	onProxmox.zone, onProxmox.region, onProxmox.instanceType = "pve1", "lab", "4VCPU-8GB"
	onProxmox.labels[pveZone], onProxmox.labels[pveRegion] = "pve1", "lab"
	onAzure := stored("azure", "azure", armsim.Subscription+"/"+estate.AzureGroup, `"uuid"`, lastPart)
	onAzure.zone, onAzure.region, onAzure.instanceType = "westeurope-1", "westeurope", "Standard_D4s_v5"
	return []storedNode{plain, adopted, restored, onHarvester, onProxmox, onAzure}
}

func storedService(r serviceRig) (tenant, infra *v1.Service) {
	tenant = r.expose("web", func(s *v1.Service) {
		s.Finalizers = []string{"service.kubernetes.io/load-balancer-cleanup"}
		s.Annotations["hyperccm.io/served-by"] = `{"backend":"kubevirt","default":true}`
	})
	infra = r.infraOf(tenant)
	infra.Labels = map[string]string{capi + "cluster-name": "demo", capi + "tenant-service-name": "web", capi + "tenant-service-namespace": tenant.Namespace}
	infra.Annotations = map[string]string{
		"hyperccm.io/copied": `{"annotations":["hyperccm.io/served-by"]}`, "hyperccm.io/served-by": `{"backend":"kubevirt","default":true}`,
	}
	infra.Spec = v1.ServiceSpec{
		Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(tenant.Spec.Ports[0].NodePort)}},
		Selector: map[string]string{capi + "role": "worker", capi + "cluster-name": "demo"},
	}
	require.NoError(r.t, r.infra.Create(r.t.Context(), infra))
	r.setAddress(r.infra, infra, "203.0.113.1")
	r.setAddress(r.Objects, tenant, "203.0.113.1")
	exists := func(*v1.Service) bool { return true }
	return await(r.t, r.Objects, tenant, exists), await(r.t, r.infra, infra, exists)
}

func TestStartsOnWhatTheFirstReleaseStored(t *testing.T) {
	r := newEstateRig(t)
	services := newServiceRig(t, r.Guest, r.Estate["kubevirt"].(*estate.KubeVirt).Namespace)
	nodes, versions := storedNodes(r), map[string]string{}
	for _, n := range nodes {
		n.create(r)
		versions[n.name] = r.Node(n.name).ResourceVersion
	}
	tenant, infra := storedService(services)
	ccm := r.Start(quickEstate+"  labels: {tags: [gpu]}\nservicesBackend: harvester\n"+r.CloudConfig(), append(quickFlags, "--cluster-name=demo")...)

	// A Node on each platform, and a Service, show that every controller has had its chance.
	for _, driver := range estate.Drivers {
		r.add(driver, "witness-"+driver)
		r.Await("witness-"+driver, Initialised)
	}
	witness := services.expose("witness", func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, backendKey, "kubevirt") })
	await(t, services.infra, services.infraOf(witness), func(*v1.Service) bool { return true })
	for _, n := range nodes {
		assert.Equal(t, versions[n.name], r.Node(n.name).ResourceVersion, "%v", r.Node(n.name))
	}
	// The Service is hidden from Harvester's kube-vip, and the record on its infra Service gains digests. Nothing else changes.
	tenantAfter := await(t, r.Objects, tenant, func(s *v1.Service) bool { return s.Annotations[vipIgnore] == "true" })
	infraAfter := await(t, services.infra, infra, func(s *v1.Service) bool { return strings.Contains(s.Annotations["hyperccm.io/copied"], "digests") })
	assert.Equal(t, tenant.Annotations["hyperccm.io/served-by"], tenantAfter.Annotations["hyperccm.io/served-by"])
	assert.Equal(t, tenant.Status, tenantAfter.Status)
	assert.Equal(t, infra.Spec, infraAfter.Spec)
	assert.InDelta(t, len(estate.Drivers), ccm.Metric("hyperccm_node_matches_total"), 0, "no stored Node is bound anew")

	// What was stored is also acted on.
	for _, n := range nodes {
		r.Estate[r.Node(n.name).Record().Backend].Delete(strings.TrimPrefix(n.name, "node-"))
		r.SetReady(false, n.name)
	}
	for _, n := range nodes {
		r.AwaitDeleted(n.name)
	}
	services.setAddress(services.infra, infra, "203.0.113.2")
	await(t, r.Objects, tenant, func(s *v1.Service) bool { return addressOf(s) == "203.0.113.2" })
}
