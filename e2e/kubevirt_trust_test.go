package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const (
	dnsKey, certKey  = "external-dns.alpha.kubernetes.io/hostname", "service.beta.openshift.io/serving-cert-secret-name"
	rangesAnnotation = v1.AnnotationLoadBalancerSourceRangesKey
)

func external(ips ...string) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.ExternalIPs = ips }
}

func withNoNodePorts(ports ...int32) func(*v1.Service) {
	return func(s *v1.Service) {
		s.Spec.AllocateLoadBalancerNodePorts, s.Spec.Ports = new(false), nil
		for _, port := range ports {
			s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: fmt.Sprint("port-", port), Port: port})
		}
	}
}

func (r serviceRig) infraNow(tenant *v1.Service) *v1.Service {
	return await(r.t, r.infra, r.infraOf(tenant), func(*v1.Service) bool { return true })
}

// targetsOf returns the VMs' ports to which an infra Service leads.
func targetsOf(infra *v1.Service) (ports []int32) {
	for _, port := range infra.Spec.Ports {
		if port.TargetPort.Type == intstr.Int {
			ports = append(ports, port.TargetPort.IntVal)
		}
	}
	return ports
}

// swappedIn makes a Service, and the infra Service that cloud-provider-kubevirt gave it at that time.
func (r serviceRig) swappedIn(name, address string, change func(*v1.Service)) *v1.Service {
	tenant := r.expose(name, with(withFinalizer, change))
	infra := r.infraOf(tenant)
	infra.Annotations = tenant.Annotations
	infra.Spec = v1.ServiceSpec{
		Type: v1.ServiceTypeLoadBalancer, Selector: workerLabels, ExternalIPs: tenant.Spec.ExternalIPs,
	}
	for _, port := range tenant.Spec.Ports {
		port.TargetPort, port.NodePort = intstr.FromInt32(port.NodePort), 0
		infra.Spec.Ports = append(infra.Spec.Ports, port)
	}
	require.NoError(r.t, r.infra.Create(r.t.Context(), infra))
	r.setAddress(r.infra, infra, address)
	r.setAddress(r.Objects, tenant, address)
	return tenant
}

func TestKubeVirtTenantReachesOnlyItsOwnLoadBalancer(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.worker("worker", "192.0.2.1")
	r.allocate()
	r.startWith("loadBalancer: {copyAnnotations: [example.com/*], " +
		"allowedAddresses: [198.51.100.0/28], allowedVMPorts: [443]}\n")

	annotatedService := r.expose("annotated", with(
		setting(dnsKey, "bank.example.com"), setting(certKey, "stolen"),
		setting(poolKey, "blue"), setting("example.com/tier", "gold"),
		setting("example.org/load-balancer-mode", "fast"), setting(rangesAnnotation, officeRange)))
	r.awaitEvent(annotatedService, "LoadBalancerWarning", "example.org/load-balancer-mode are not copied")
	infra := r.infraNow(annotatedService)
	assert.ElementsMatch(t, []string{poolKey, "example.com/tier", "hyperccm.io/copied"},
		slices.Collect(maps.Keys(infra.Annotations)))
	assert.Equal(t, []string{officeRange}, infra.Spec.LoadBalancerSourceRanges)

	diverting := r.expose("diverting", external("198.51.100.1", "198.51.100.99"))
	r.awaitEvent(diverting, "LoadBalancerWarning", "loadBalancer.allowedAddresses")
	assert.Equal(t, []string{"198.51.100.1"}, r.infraNow(diverting).Spec.ExternalIPs)

	r.awaitEvent(r.expose("ssh", withNoNodePorts(22, 10250)), "SyncLoadBalancerFailed", "loadBalancer.allowedVMPorts")
	mixed := r.expose("mixed", withNoNodePorts(22, 443))
	r.awaitEvent(mixed, "LoadBalancerWarning", "The ports [22]")
	assert.Equal(t, []int32{443}, targetsOf(r.infraNow(mixed)))
	address := r.awaitAddress(mixed)
	edit(t, r.Objects, mixed, withNoNodePorts(10250))
	closed := await(t, r.infra, r.infraOf(mixed), func(s *v1.Service) bool { return targetsOf(s) == nil })
	assert.Equal(t, address, addressOf(closed))
	r.awaitObjects(3)

	edit(t, r.Objects, diverting, func(s *v1.Service) {
		s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal
	})
	r.awaitEvent(diverting, "LoadBalancerWarning", "enableEPSController")
}

func TestKubeVirtSwapKeepsWhatWorksUnlessItHarms(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	cluster, err := clusters.keep(StartClusterWith(func(server *envtest.APIServer) {
		server.Configure().Set("service-cluster-ip-range", "10.96.0.0/16")
	}))
	require.NoError(t, err)
	r.Guest = NewLastGuest(t, cluster)
	r.worker("worker", "192.0.2.1")

	prefers := r.swappedIn("prefers", "203.0.113.1", func(s *v1.Service) {
		s.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyPreferDualStack)
	})
	late := r.swappedIn("late", "203.0.113.2", with())
	edit(t, r.Objects, late, setting("metallb.io/loadBalancerIPs", "203.0.113.99"))
	named := r.swappedIn("named", "203.0.113.3", setting(dnsKey, "shop.example.com"))
	ports := r.swappedIn("ports", "203.0.113.4", withNoNodePorts(22, 80))
	diverting := r.swappedIn("diverting", "203.0.113.5", external("198.51.100.1", "203.0.113.1", "192.0.2.1"))
	warnings := map[*v1.Service]string{
		late: "metallb.io/loadBalancerIPs", named: "loadBalancer.copyAnnotations",
		ports: "loadBalancer.allowedVMPorts", diverting: "loadBalancer.allowedAddresses",
	}
	reports, _ := dryRun(t, r.Guest, r.cloudConfig, "demo")
	r.startWith("")
	for service, says := range warnings {
		assert.Contains(t, fmt.Sprint(reports[service.Name].Warnings), says)
		r.awaitEvent(service, "LoadBalancerWarning", says)
	}

	adopted := await(t, r.infra, r.infraOf(prefers), func(s *v1.Service) bool {
		return s.Labels[ownerLabel] == clusterUID(t, r.Guest)
	})
	assert.Equal(t, []v1.IPFamily{v1.IPv4Protocol}, adopted.Spec.IPFamilies)
	assert.Equal(t, v1.IPFamilyPolicySingleStack, *adopted.Spec.IPFamilyPolicy)
	assert.NotContains(t, r.infraNow(late).Annotations, "metallb.io/loadBalancerIPs")
	assert.Equal(t, []int32{80}, targetsOf(r.infraNow(ports)))
	assert.Equal(t, []string{"198.51.100.1"}, r.infraNow(diverting).Spec.ExternalIPs)
	assert.Equal(t, "shop.example.com", r.infraNow(named).Annotations[dnsKey])
	edit(t, r.Objects, named, setting(dnsKey, "bank.example.com"))
	await(t, r.infra, r.infraOf(named), func(s *v1.Service) bool { return s.Annotations[dnsKey] == "" })
}

func TestKubeVirtClosingWins(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.allocate()
	ccm := r.start()
	web, misdirected := r.expose("web", nil), r.expose("misdirected", nil)
	r.awaitAddress(web)
	r.awaitAddress(misdirected)
	isNarrowed := func(s *v1.Service) bool {
		return slices.Equal(s.Spec.LoadBalancerSourceRanges, []string{officeRange})
	}
	edit(t, r.Objects, misdirected, with(from(officeRange), setting(backendKey, "absent")))
	await(t, r.infra, r.infraOf(misdirected), isNarrowed)

	// The infra cluster refuses a Service with more than 256 kB of annotations.
	ccm.Stop()
	edit(t, r.infra, r.infraOf(web), setting("ballast", string(slices.Repeat([]byte("x"), 200_000))))
	edit(t, r.Objects, web, with(from(officeRange), setting(poolKey, string(slices.Repeat([]byte("y"), 100_000)))))
	r.start()
	r.awaitEvent(web, "SyncLoadBalancerFailed", "")
	assert.NotContains(t, await(t, r.infra, r.infraOf(web), isNarrowed).Annotations, poolKey)
}

func TestAValueOfInfraLabelsThatIsNoLabelValueFailsCheck(t *testing.T) {
	r := newKubeVirtRig(t)
	output, code := inspect(t, r.Guest, r.vms.CloudConfig()+"infraLabels: {team: blue and green}\n", "check")
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "the value of team is no label value")
}
