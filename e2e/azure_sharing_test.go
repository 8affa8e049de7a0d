package e2e

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const clusterCIDR = "--cluster-cidr=10.42.0.0/16,fd00:42::/56"

func route(name, cidr, hop string) string {
	return fmt.Sprintf(`{"name": %q, "properties": {
		"addressPrefix": %q, "nextHopType": "VirtualAppliance", "nextHopIpAddress": %q}}`, name, cidr, hop)
}

func (n azureNetwork) routes() (routes []string) {
	for _, route := range n.read(routeTable).Properties.Routes {
		routes = append(routes,
			fmt.Sprint(route.Name, " ", route.Properties.AddressPrefix, " ", route.Properties.NextHopIPAddress))
	}
	return slices.Sorted(slices.Values(routes))
}

func (r *azureServiceRig) awaitRoutes(want ...string) {
	r.t.Helper()
	Eventually(r.t, func() error {
		if got := r.routes(); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("the routes are %q, want %q", got, want)
		}
		return nil
	})
}

func (r *azureServiceRig) assign(node string, cidrs ...string) {
	r.Edit(node, func(node *v1.Node) { node.Spec.PodCIDRs, node.Spec.PodCIDR = cidrs, cidrs[0] })
}

func networkUnavailable(want v1.ConditionStatus) Check {
	return func(n Node) string {
		if n.HasCondition(v1.NodeNetworkUnavailable, want) {
			return ""
		}
		return fmt.Sprint("NetworkUnavailable is not ", want)
	}
}

// outbound gives the frontend, pool and rule that Cluster API puts on the public load
// balancer, with a field that no SDK knows.
func (n azureNetwork) outbound() (frontend, pool, rule string) {
	n.publicIP(azureGroup, "egress", `"sigs.k8s.io_cluster-api-provider-azure_cluster_orchard": "owned"`)
	return fmt.Sprintf(`{"name": "orchard-frontEnd", "properties": {"publicIPAddress": {"id": %q}}}`,
			armsim.NetworkID(azureGroup, "publicIPAddresses", "egress")),
		`{"name": "orchard-outboundBackendPool", "properties": {"fieldOfTomorrow": {"size": 9007199254740993}}}`,
		fmt.Sprintf(`{"name": "OutboundNATAllProtocols", "properties": {"protocol": "All", "idleTimeoutInMinutes": 4,
			"frontendIPConfigurations": [{"id": "%s/frontendIPConfigurations/orchard-frontEnd"}],
			"backendAddressPool": {"id": "%[1]s/backendAddressPools/orchard-outboundBackendPool"}}}`, publicLB)
}

// oldRules gives the rules and probes that cloud-provider-azure makes for a Service's TCP ports.
func oldRules(lb string, service *v1.Service, frontend string) (rules, probes string) {
	lb = strings.ToLower(lb) // It lower-cases the group.
	var ruleList, probeList []string
	for _, port := range service.Spec.Ports {
		name := fmt.Sprintf("%s-TCP-%d", prefixOf(service), port.Port)
		ruleList = append(ruleList, fmt.Sprintf(`{"name": %q, "properties": {
			"protocol": "Tcp", "frontendPort": %d, "backendPort": %[2]d,
			"enableFloatingIP": true, "enableTcpReset": true, "idleTimeoutInMinutes": 4,
			"loadDistribution": "Default", "disableOutboundSnat": false,
			"frontendIPConfiguration": {"id": "%s/frontendIPConfigurations/%s"},
			"backendAddressPool": {"id": "%[3]s/backendAddressPools/orchard"},
			"probe": {"id": "%[3]s/probes/%[1]s"}}}`, name, port.Port, lb, frontend))
		probeList = append(probeList, fmt.Sprintf(`{"name": %q, "properties": {
			"protocol": "Tcp", "port": %d, "intervalInSeconds": 5, "probeThreshold": 2}}`, name, port.NodePort))
	}
	return strings.Join(ruleList, ","), strings.Join(probeList, ",")
}

func TestAzureAdoptsWhatTheOldCCMMade(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.threeWorkers()
	r.assign("standalone", "10.42.0.0/24")
	r.assign("flex", "10.42.1.0/24")
	bothPorts := func(s *v1.Service) { s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "https", Port: 443}) }
	web := r.expose("web", with(withFinalizer, bothPorts))
	private := r.expose("private", with(withFinalizer, asking(isInternal, "true")))
	// The address has the tags of an early release.
	address := r.publicIP(azureGroup, "orchard-"+prefixOf(web),
		`"service": "kube-public/web", "kubernetes-cluster-name": "orchard"`)
	theirs := r.publicIP(azureGroup, "theirs", "")
	byName := r.expose("by-name", with(withFinalizer, bothPorts, asking("azure-pip-name", "theirs")))

	outFrontend, outPool, outRule := r.outbound()
	publicFrontend := func(service *v1.Service, ip string) string {
		return fmt.Sprintf(`{"name": %q, "properties": {"publicIPAddress": {"id": %q}}}`, prefixOf(service),
			armsim.NetworkID(azureGroup, "publicIPAddresses", ip))
	}
	webRules, webProbes := oldRules(publicLB, web, prefixOf(web))
	namedRules, namedProbes := oldRules(publicLB, byName, prefixOf(byName))
	r.put(publicLB, `{"location": "westeurope", "sku": {"name": "Standard"}, "tags": {"owner": "capz"},
		"properties": {"anotherFieldOfTomorrow": true,
		"frontendIPConfigurations": [%s, %s, %s], "backendAddressPools": [%s, {"name": "orchard"}],
		"outboundRules": [%s],
		"loadBalancingRules": [%s, %s], "probes": [%s, %s]}}`,
		outFrontend, publicFrontend(web, "orchard-"+prefixOf(web)), publicFrontend(byName, "theirs"),
		outPool, outRule, webRules, namedRules, webProbes, namedProbes)
	booting, _ := r.azure.seed(dualStackVM(armsim.Standalone, 99))
	server, vmID := r.azure.seed(dualStackVM(armsim.Standalone, 98))
	r.Register(Kubelet{
		Name: "server", UUID: vmID, Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""},
	})
	set, _, _ := strings.Cut(r.vms["uniform"], "/virtualMachines/")
	// The old CCM puts the models of both kinds of scale set in the pool.
	flexSet := path.Join(path.Dir(set), dualStackVM(armsim.Flex, 0).Set)
	for _, id := range []string{r.vms["standalone"], r.vms["flex"], r.vms["uniform"], set, flexSet, booting, server} {
		require.NoError(t, r.arm.Join(id, publicLB+"/backendAddressPools/orchard"))
	}
	require.NoError(t, r.arm.Join(r.vms["standalone"], publicLB+"/backendAddressPools/orchard-outboundBackendPool"))

	// The internal pool is of the other kind than the cloud-config's, and its frontend is in one zone.
	rules, probes := oldRules(internalLB, private, prefixOf(private))
	r.put(internalLB, `{"location": "westeurope", "sku": {"name": "Standard"}, "properties": {
		"loadBalancingRules": [%s], "probes": [%s], "backendAddressPools": [{"name": "orchard"}],
		"frontendIPConfigurations": [
			{"name": %q, "zones": ["2"], "properties": {"subnet": {"id": "%s/subnets/apps"}}}]}}`,
		rules, probes, prefixOf(private), vnet)
	r.put(internalLB+"/backendAddressPools/orchard", `{"properties": {
		"virtualNetwork": {"id": %q}, "loadBalancerBackendAddresses": [
		{"name": "standalone", "properties": {"ipAddress": %q}},
		{"name": "flex", "properties": {"ipAddress": %q}},
		{"name": "uniform", "properties": {"ipAddress": %q}}]}}`,
		vnet, r.workers[0], r.workers[1], r.workers[2])
	inside := r.addressOf(r.read(internalLB).Properties.FrontendIPConfigurations[0])
	const allow, otherCluster = "k8s-azure-lb_allow_IPv4_556f7044ec033071ec0dfcf7cd85bc93", "192.0.2.77"
	r.addChild(nsg, "securityRules", strings.Replace(securityRule(allow, 501, "Internet", "", "443", "80"),
		`"destinationAddressPrefix": ""`,
		fmt.Sprintf(`"destinationAddressPrefixes": [%q, %q, %q]`, theirs, address, otherCluster), 1))
	r.addChild(nsg, "securityRules", securityRule(prefixOf(web)+"-TCP-80-Internet", 502, "Internet", address, "80"))
	r.put(routeTable, `{"location": "westeurope", "properties": {"routes": [%s, %s]}}`,
		route("standalone", "10.42.0.0/24", r.workers[0]), route("flex____10420124", "10.42.1.0/24", r.workers[1]))

	ours := r.readAll(publicLB, internalLB, armsim.NetworkID(azureGroup, "publicIPAddresses", "orchard-"+prefixOf(web)))
	ccm := r.start("", clusterCIDR)
	machines := append(slices.Clone(r.workers), "10.1.0.98", "10.1.0.99")
	assert.Equal(t, address, r.serves(web, stranger, 443, machines...))
	assert.Equal(t, theirs, r.serves(byName, stranger, 443, machines...))
	assert.Equal(t, inside, r.serves(private, neighbour, 80, r.workers...))
	r.Await("standalone", networkUnavailable(v1.ConditionFalse))
	r.awaitRounds(2)
	r.atRest(ccm)
	r.assertOnlyMarked(ours)

	edit(t, r.Objects, web, from(officeRange))
	edit(t, r.Objects, private, onPort(81))
	r.serves(web, stranger, 80)
	assert.Equal(t, inside, r.serves(private, neighbour, 81, r.workers...))
	assert.Equal(t, []string{"2"}, r.read(internalLB).Properties.FrontendIPConfigurations[0].Zones)

	r.delete(web, private, byName)
	assert.Equal(t, []string{"orchard", "egress", "theirs", allow, "ssh"}, r.contents())
	assert.True(t, r.admits(stranger, otherCluster, 443))
	lb := r.read(publicLB)
	left := lb.Properties
	assert.Equal(t, []string{"orchard-frontEnd", "orchard-outboundBackendPool", "OutboundNATAllProtocols"},
		slices.Concat(namesOf(left.FrontendIPConfigurations), namesOf(left.BackendAddressPools),
			namesOf(left.OutboundRules), namesOf(left.LoadBalancingRules), namesOf(left.Probes)))
	assert.Equal(t, r.workers[:1], r.arm.Members(publicLB+"/backendAddressPools/orchard-outboundBackendPool"))
	assert.Regexp(t, `"anotherFieldOfTomorrow":true.*"fieldOfTomorrow":\{"size":900719925474099.*"owner":"capz"`,
		string(r.arm.Body(publicLB)))
}

func TestAzureKeepsAnotherWritersChanges(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	r.assign("worker", "10.42.0.0/24")
	outFrontend, outPool, outRule := r.outbound()
	// The other writer also makes the load balancer and the table, just before we would.
	rivals := map[string][]func(){
		publicLB: {
			func() {
				assert.NoError(t, r.arm.Put(publicLB, `{"location": "westeurope", "sku": {"name": "Standard"},
					"properties": {"frontendIPConfigurations": [`+outFrontend+`]}}`))
			},
			func() { r.addChild(publicLB, "backendAddressPools", outPool) },
			func() { r.addChild(publicLB, "outboundRules", outRule) },
		},
		nsg: {func() { r.addChild(nsg, "securityRules", securityRule("vpn", 501, "*", "*", "1194")) }},
		routeTable: {
			func() { assert.NoError(t, r.arm.Put(routeTable, `{"location": "westeurope", "properties": {}}`)) },
			func() { r.addChild(routeTable, "routes", route("firewall", "10.42.200.0/24", "10.1.0.250")) },
		},
	}
	var mu sync.Mutex
	r.arm.Intercept(func(w http.ResponseWriter, request *http.Request, arm http.Handler) {
		mu.Lock()
		for id, writes := range rivals {
			if request.Method == http.MethodPut && strings.EqualFold(request.URL.Path, id) && len(writes) > 0 {
				writes[0]()
				rivals[id] = writes[1:]
			}
		}
		mu.Unlock()
		arm.ServeHTTP(w, request)
	})
	r.start("", clusterCIDR)

	r.serves(r.expose("web", nil), stranger, 80, r.workers...)
	r.awaitRoutes("firewall 10.42.200.0/24 10.1.0.250", "worker____10420024 10.42.0.0/24 10.1.0.10")
	assert.Equal(t, []string{"OutboundNATAllProtocols"}, namesOf(r.read(publicLB).Properties.OutboundRules))
	assert.Subset(t, r.contents(), []string{"ssh", "vpn"})
	lostNoRace := func(w armsim.Write) bool { return w.Status != http.StatusPreconditionFailed }
	assert.Len(t, slices.DeleteFunc(r.arm.Writes(), lostNoRace), 6)
	assert.Empty(t, r.Warnings("web"))
}

func TestAzureReportsAWriteThatKeepsBeingUndone(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	web := r.expose("web", nil)
	r.start(`"tags": "cost=42",`)
	r.awaitEvent(web, "UnAvailableLoadBalancer", "no available nodes")
	InBackground(t, func(context.Context) {
		if body := string(r.arm.Body(publicLB)); strings.Contains(body, `"42"`) {
			_ = r.arm.Put(publicLB, strings.Replace(body, `"42"`, `"43"`, 1)) // The next round tries again.
		}
	})
	r.awaitEvent(web, "LoadBalancerWarning",
		"keeps undoing hyperccm's change to loadBalancers orchard-rg/orchard (tags.cost)")
}

func TestAzureRoutes(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	var want []string
	for i := range 30 {
		name := fmt.Sprint("node-", i)
		r.worker(name, armsim.Kind(i%3))
		r.assign(name, fmt.Sprintf("10.42.%d.0/24", i), fmt.Sprintf("fd00:42:0:%d::/64", 10+i))
		want = append(want, fmt.Sprintf("%s____1042%d024 10.42.%[2]d.0/24 %s", name, i, r.workers[i]),
			fmt.Sprintf("%s____fd00420%d64 fd00:42:0:%[2]d::/64 %s", name, 10+i, r.workers6[i]))
	}
	r.Register(Kubelet{
		Name:     "metal",
		NodeIP:   "10.1.0.91",
		PodCIDRs: []string{"10.42.91.0/24"},
		Labels:   map[string]string{"kubernetes.azure.com/managed": "false"},
	})
	r.start("", clusterCIDR)
	r.awaitRoutes(want...)
	assert.LessOrEqual(t, r.writesTo("routeTables"), 3)
	r.Await("node-0", networkUnavailable(v1.ConditionFalse))

	r.addChild(routeTable, "routes", route("gone____104277024", "10.42.77.0/24", "10.1.0.77"))
	r.addChild(routeTable, "routes", route("other-cluster____10430024", "10.43.0.0/24", "10.1.0.78"))
	require.NoError(t, r.Objects.Delete(t.Context(), r.Node("node-0").Node))
	want = append(want[2:], "other-cluster____10430024 10.43.0.0/24 10.1.0.78")
	r.awaitRoutes(want...)

	r.addChild(routeTable, "routes", route("via-firewall", "10.42.100.0/24", "10.1.0.250"))
	r.worker("blocked", armsim.Standalone)
	r.assign("blocked", "10.42.100.0/24")
	assert.Contains(t, r.AwaitWarning("blocked", "FailedToCreateRoute"), "via-firewall")
	assert.Contains(t, r.routes(), "via-firewall 10.42.100.0/24 10.1.0.250")

	r.arm.SetRole("*/read")
	r.worker("late", armsim.Standalone)
	r.assign("late", "10.42.0.0/24")
	r.Await("late", networkUnavailable(v1.ConditionTrue))
	assert.Contains(t, r.AwaitWarning("late", "FailedToCreateRoute"), "permission denied")
	r.Hold(time.Second, networkUnavailable(v1.ConditionFalse), "node-1")
	assert.Empty(t, r.Warnings("node-1"))
	r.arm.SetRole()
	r.Await("late", networkUnavailable(v1.ConditionFalse))
}

func TestAKubeletsPodCIDRTakesNoTrafficFromOthers(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("older", armsim.Standalone)
	r.assign("older", "10.42.1.0/24")
	// A Node's age is counted in seconds. A dry run shows which second the API server has reached.
	older := r.Node("older")
	Until(t, "a new Node would be younger", func() bool {
		witness := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "witness"}}
		require.NoError(t, r.Objects.Create(t.Context(), witness, client.DryRunAll))
		return older.CreationTimestamp.Before(&witness.CreationTimestamp)
	})
	const outside, overlap = "is not inside --cluster-cidr", "overlaps 10.42.1.0/24 of the older Node older"
	claims := []struct{ node, cidr, warning string }{
		{"a-twin", "10.42.1.0/24", overlap},
		{"part", "10.42.1.128/25", overlap},
		{"whole", "10.42.0.0/16", overlap},
		{"default-route", "0.0.0.0/0", outside},
		{"subnet", "10.1.0.0/24", outside},
	}
	for i, claim := range claims {
		_, vmID := r.azure.seed(dualStackVM(armsim.Standalone, 50+i))
		r.Register(Kubelet{Name: claim.node, UUID: vmID, PodCIDRs: []string{claim.cidr}})
	}
	r.start("", clusterCIDR)
	for _, claim := range claims {
		assert.Contains(t, r.AwaitWarning(claim.node, "FailedToCreateRoute"), claim.cidr+" "+claim.warning)
	}
	r.Await("older", networkUnavailable(v1.ConditionFalse))
	r.Await("a-twin", networkUnavailable(v1.ConditionTrue))
	assert.Equal(t, []string{"older____10421024 10.42.1.0/24 10.1.0.10"}, r.routes())
	assert.Empty(t, r.Warnings("older"))

	for _, name := range []string{"part", "whole", "older"} {
		require.NoError(t, r.Objects.Delete(t.Context(), r.Node(name).Node))
	}
	r.awaitRoutes("a-twin____10421024 10.42.1.0/24 10.1.0.50")
	r.Await("a-twin", networkUnavailable(v1.ConditionFalse))
}

func TestAzureBesideTheOldCCM(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	web := r.expose("web", nil)
	const basic = `"loadBalancerSku": "Basic", "serviceGatewayEnabled": false,` + "\n" +
		`"multipleStandardLoadBalancerConfigurations": [{"name": "a"}],`
	file := "--cloud-config=" + WriteFile(t, "azure.json", r.cloudConfig(basic))
	kubeconfig := "--kubeconfig=" + r.KubeconfigFor("hyperccm")
	for _, flags := range [][]string{nil, {"--controllers=*,-service", clusterCIDR}} {
		output, err := Command(t, append(flags, file, kubeconfig)...).CombinedOutput()
		require.Error(t, err)
		assert.Regexp(t, `azure.json:7: loadBalancerSku.*\n.*azure.json:8: multipleStandard.*\n`+
			`.*--controllers=cloud-node,cloud-node-lifecycle`, string(output))
	}
	nodesAlone := r.start(basic, "--controllers=cloud-node,cloud-node-lifecycle", clusterCIDR)
	r.Await("worker", Initialised)
	nodesAlone.Stop()

	lease := &coordinationv1.Lease{ObjectMeta: InSystem("cloud-controller-manager-services")}
	require.NoError(t, r.Objects.Create(t.Context(), lease))
	r.assign("worker", "10.42.0.0/24")
	var leaseReads atomic.Int32
	counted := proxyAPI(t, r.Guest, func(request *http.Request) {
		if path.Base(request.URL.Path) == lease.Name {
			leaseReads.Add(1)
		}
	})
	r.start("", clusterCIDR, "--kubeconfig="+counted).AwaitLog("Leaving Services to the CCM")
	// The controllers of Services and of routes each come back to the Lease, where they might have gone to work.
	Until(t, "both controllers have read the Lease twice", func() bool { return leaseReads.Load() >= 4 })
	assert.Zero(t, r.arm.Requests("loadBalancers")+r.arm.Requests("routeTables"), "calls about the old CCM's resources")
	require.NoError(t, r.Objects.Delete(t.Context(), lease))
	r.serves(web, stranger, 80, r.workers...)
	r.awaitRoutes("worker____10420024 10.42.0.0/24 10.1.0.10")
}

func TestCheckNamesTheAzureActionsThatAreLacking(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("worker", armsim.Standalone)
	check := func() string {
		command := Command(t, "check", "--cloud-config="+WriteFile(t, "azure.json", r.cloudConfig("")),
			"--kubeconfig="+WriteFile(t, "k", r.AdminKubeconfig()))
		command.Env = r.Env
		output, err := command.CombinedOutput()
		require.NoError(t, err, string(output))
		return string(output)
	}
	assert.NotContains(t, check(), "warning")
	r.arm.SetRole("*/read", "Microsoft.Network/loadBalancers/*")
	output := check()
	lacking := []string{
		"publicIPAddresses/delete", "networkSecurityGroups/write",
		"subnets/join/action", "networkInterfaces/write", "routeTables/write",
	}
	for _, action := range lacking {
		assert.Contains(t, output, action)
	}
	assert.NotContains(t, output, "virtualMachineScaleSets", "the cluster has none")
	assert.NotContains(t, output, "joinLoadBalancer", "its pools hold NICs")
	assert.Regexp(t, `ok +load balancers: manage load balancers`, output)
	assert.Empty(t, r.arm.Writes())
}
