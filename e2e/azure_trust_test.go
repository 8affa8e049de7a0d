package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const shareWith = "hyperccm.io/share-with"

func inOtherNamespace(service *v1.Service) { service.Namespace = OtherNamespace }

func clusterUID(t *testing.T, guest *Guest) string {
	namespace, err := guest.Client.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{})
	require.NoError(t, err)
	return string(namespace.UID)
}

func (r *azureServiceRig) awaitClosed(caller, address string) {
	r.t.Helper()
	Eventually(r.t, func() error { return r.reaches(caller, address, 80) })
}

func TestAzureServiceReachesNothingThatIsAnothers(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	r.publicIP(azureGroup, "api-server", "")
	apiIP := armsim.NetworkID(azureGroup, "publicIPAddresses", "api-server")
	r.put(publicLB+"-api", `{"location": "westeurope", "sku": {"name": "Standard"}, "properties":
		{"frontendIPConfigurations": [{"name": "api", "properties": {"publicIPAddress": {"id": %q}}}]}}`, apiIP)
	r.start(`"loadBalancer": {"allowedAddresses": ["198.51.100.0/24"]},`)
	victim := r.expose("victim", from(officeRange))
	address := r.serves(victim, office, 80, r.workers...)

	var groups []string
	for i := range 30_000 {
		groups = append(groups, fmt.Sprint("g", i))
	}
	const additional = "azure-additional-public-ips"
	cases := map[string]struct {
		change       func(*v1.Service)
		reason, says string
	}{
		"its-address":  {asking(additional, address), "LoadBalancerWarning", "another frontend's, so that is refused"},
		"a-nodes-port": {with(onPort(2222), asking(additional, r.workers[0])), "LoadBalancerWarning", "a Node's"},
		"a-strangers":  {asking(additional, "192.0.2.77"), "LoadBalancerWarning", "loadBalancer.allowedAddresses"},
		"groups":       {setting("hyperccm.io/public-ip-groups", strings.Join(groups, ",")), "EnsuredLoadBalancer", ""},
		"group": {
			asking("azure-load-balancer-resource-group", "Other-RG"), "SyncLoadBalancerFailed", "allowedResourceGroups",
		},
		"dns": {
			asking("azure-pip-name", "api-server", "azure-dns-label-name", "stolen"),
			"SyncLoadBalancerFailed", "in use by something",
		},
	}
	services := map[string]*v1.Service{}
	for name, c := range cases {
		services[name] = r.expose(name, with(inOtherNamespace, c.change))
	}
	for name, c := range cases {
		r.awaitEvent(services[name], c.reason, c.says)
	}
	allowed := r.expose("allowed", asking(additional, "198.51.100.7"))
	sharer := r.expose("sharer", with(inOtherNamespace, onPort(81), fixed(address)))
	r.awaitEvent(sharer, "SyncLoadBalancerFailed", "annotation "+shareWith)
	edit(t, r.Objects, victim, setting(shareWith, OtherNamespace))
	assert.Equal(t, address, r.serves(sharer, stranger, 81, r.workers...))

	r.serves(allowed, stranger, 80, r.workers...)
	assert.True(t, r.admits(stranger, "198.51.100.7", 80))
	assert.NoError(t, r.reaches(stranger, address, 80))
	assert.False(t, r.admits(stranger, r.workers[0], 2222))
	assert.False(t, r.admits(stranger, "192.0.2.77", 80))
	assert.Empty(t, r.read(apiIP).Properties.DNSSettings.DomainNameLabel)
	assert.Zero(t, r.arm.Requests("resourceGroups/g1"))
}

func TestAzureClosingWins(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	ccm := r.start("")
	badTimeout := asking("azure-load-balancer-tcp-idle-timeout", "never")
	edits := map[string]func(*v1.Service){
		"ranges":      with(from(officeRange), badTimeout),
		"port":        with(onPort(81), badTimeout),
		"internal":    asking(isInternal, "True"),
		"bad-subnet":  asking(isInternal, "true", "azure-load-balancer-internal-subnet", "absent"),
		"bad-backend": with(from(officeRange), setting(backendKey, "absent")),
	}
	services, addresses := map[string]*v1.Service{}, map[string]string{}
	for name := range edits {
		services[name] = r.expose(name, nil)
	}
	wider, empty := r.expose("wider", from(officeRange)), r.expose("empty", nil)
	for name, service := range services {
		addresses[name] = r.serves(service, stranger, 80, r.workers...)
	}
	widerAddress, emptyAddress := r.serves(wider, office, 80, r.workers...), r.serves(empty, stranger, 80, r.workers...)

	edit(t, r.Objects, wider, with(from(), badTimeout))
	for name, change := range edits {
		edit(t, r.Objects, services[name], change)
	}
	for name, service := range services {
		r.awaitEvent(service, "SyncLoadBalancerFailed", "")
		r.awaitClosed(stranger, addresses[name])
		assert.Equal(t, addresses[name], r.awaitAddress(service))
	}
	r.serves(services["ranges"], office, 80, r.workers...)
	r.awaitEvent(wider, "SyncLoadBalancerFailed", "idle-timeout")
	assert.NoError(t, r.reaches(stranger, widerAddress, 80))
	assert.NoError(t, r.reaches(office, widerAddress, 80, r.workers...))

	// cloud-provider-azure lets nobody in for an annotation that is empty.
	ccm.Stop()
	edit(t, r.Objects, empty, asking("load-balancer-source-ranges", ""))
	reports, code := dryRun(t, r.Guest, r.cloudConfig(""), "orchard")
	assert.Equal(t, 1, code)
	assert.Contains(t, fmt.Sprint(reports["empty"].Warnings), "load-balancer-source-ranges")
	r.start("")
	r.awaitEvent(empty, "LoadBalancerWarning", "load-balancer-source-ranges")
	r.awaitClosed(stranger, emptyAddress)
}

func TestAzureSecondClusterOfTheSameNameWaits(t *testing.T) {
	first := newAzureServiceRig(t, armsim.Options{})
	first.worker("worker", armsim.Standalone)
	firstCCM := first.start(`"loadBalancerBackendPoolConfigurationType": "nodeIP",`)
	web := first.expose("web", nil)
	address := first.serves(web, stranger, 80, first.workers...)
	assert.Equal(t, clusterUID(t, first.Guest), first.read(publicLB).Tags[ownerTag])

	second := *first
	second.Guest = clusters.guest(t)
	second.Env = first.Env
	second.azure.Guest, second.workers = second.Guest, nil
	second.worker("other", armsim.Standalone)
	secondCCM := second.start(`"loadBalancerBackendPoolConfigurationType": "nodeIP",`)
	writes := len(first.arm.Writes())
	namesake, private := second.expose("web", nil), second.expose("private", asking(isInternal, "true"))
	second.awaitEvent(namesake, "SyncLoadBalancerFailed", clusterUID(t, first.Guest))
	second.awaitEvent(private, "SyncLoadBalancerFailed", "loadBalancer.formerClusterUIDs")
	second.delete(namesake)
	assert.Empty(t, first.arm.Writes()[writes:])
	assert.NoError(t, first.reaches(stranger, address, 80, first.workers...))

	// The second cluster was built to replace the first.
	firstCCM.Stop()
	secondCCM.Stop()
	heir := second.expose("web", with(withFinalizer, fixed(address), from(officeRange)))
	second.start(fmt.Sprintf(`"loadBalancer": {"formerClusterUIDs": [%q]},`, clusterUID(t, first.Guest)))
	assert.Equal(t, address, second.serves(heir, office, 80, second.workers...))
	assert.NoError(t, second.reaches(stranger, address, 80), "the former cluster's rules are gone")
	assert.Equal(t, clusterUID(t, second.Guest), first.read(publicLB).Tags[ownerTag])
}
