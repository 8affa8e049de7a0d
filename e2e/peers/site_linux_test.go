package peers

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const (
	group, otherGroup = "Orchard-RG", "Other-RG"
	networkGroup      = "Network-RG"
	cluster           = "orchard"
)

var (
	slowly     = Poll{Limit: 2 * time.Minute, Tick: 250 * time.Millisecond}
	internalLB = armsim.NetworkID(group, "loadBalancers", cluster+"-internal")
	routeTable = armsim.NetworkID(group, "routeTables", "routes")
	// Both CCMs get the same flags. The Nodes are initialised already, as cloud-node-manager leaves them.
	flags = []string{
		"--cloud-provider=azure", "--cluster-name=" + cluster, "--leader-elect=false",
		"--controllers=*,-cloud-node,-node-ipam", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16,fd00:244::/56",
	}
)

// site is a guest cluster on a new cloud, in which no CCM has made anything yet.
type site struct {
	*Guest
	t           *testing.T
	arm         *armsim.Cloud
	cloudConfig string
	// sets holds the IDs of the scale sets.
	sets []string
}

// newSite takes a cluster that may have served another site, whose Services then keep their UIDs and node ports.
func newSite(t *testing.T, guest *Guest, c setup) *site {
	s := &site{Guest: guest, t: t, arm: armsim.Start(armsim.Options{}, group, otherGroup, networkGroup)}
	t.Cleanup(s.arm.Close)
	// A managed identity is the one login for which the peer asks no server of Microsoft's.
	guest.Env = []string{
		"SSL_CERT_FILE=" + WriteFile(t, "ca.pem", string(s.arm.Authority())),
		"IDENTITY_ENDPOINT=" + s.arm.IdentityEndpoint(), "IDENTITY_HEADER=" + armsim.IdentityHeader,
	}
	s.cloudConfig = fmt.Sprintf(`{"cloud": %q, "resourceManagerEndpoint": %q, "tenantId": %q, "subscriptionId": %q,
		"useManagedIdentityExtension": true, "resourceGroup": %q,
		"location": "westeurope", "loadBalancerSku": "standard",
		"vnetName": "vnet", "vnetResourceGroup": %[6]q, "subnetName": "nodes",
		"securityGroupName": "nsg", "securityGroupResourceGroup": %[6]q,
		"routeTableName": "routes", "routeUpdateWaitingInSeconds": 1, "routeUpdateIntervalInSeconds": 1,
		"nodes": {"pollInterval": "1s"},
		"loadBalancer": {"allowedResourceGroups": [%q], "allowedAddresses": ["198.51.100.7/32"],
			"allowedSubscriptions": [%q], "allowedSubnets": ["links"]},
		%s}`, armsim.Name, s.arm.URL(), armsim.Tenant, armsim.Subscription,
		group, networkGroup, otherGroup, partner, c.keys)
	s.addNetwork()
	s.addNodes(c.kinds)
	s.addServices(c)
	return s
}

// addNetwork makes what an installer and the users have made, with tags and children of their own.
func (s *site) addNetwork() {
	put := func(group, kind, name, rest string) {
		body := `{"location": "westeurope", "tags": {"owner": "users", "Service": "shop"}, ` + rest + "}"
		require.NoError(s.t, s.arm.Put(armsim.NetworkID(group, kind, name), body))
	}
	put(networkGroup, "virtualNetworks", "vnet", `"properties": {"subnets": [
		{"name": "nodes", "properties": {"addressPrefixes": ["10.1.0.0/24", "fd00:1::/64"]}},
		{"name": "apps", "properties": {"addressPrefix": "10.1.1.0/24"}},
		{"name": "links", "properties": {"addressPrefix": "10.1.2.0/24"}}]}`)
	put(networkGroup, "networkSecurityGroups", "nsg", `"properties": {"securityRules": [{"name": "ssh", "properties": {
		"priority": 500, "access": "Allow", "direction": "Inbound", "protocol": "Tcp", "sourceAddressPrefix": "*",
		"sourcePortRange": "*", "destinationAddressPrefix": "*", "destinationPortRange": "22"}}]}`)
	put(group, "routeTables", "routes", `"properties": {"routes": [
		{"name": "out", "properties": {"addressPrefix": "0.0.0.0/0", "nextHopType": "Internet"}}]}`)
	const standard = `"sku": {"name": "Standard"}, "properties": {"publicIPAddressVersion": "%s"}`
	for _, name := range []string{"first", "second", "named", "named-4"} {
		put(group, "publicIPAddresses", name, fmt.Sprintf(standard, "IPv4"))
	}
	put(group, "publicIPAddresses", "first-6", fmt.Sprintf(standard, "IPv6"))
	put(group, "publicIPAddresses", "named-6", fmt.Sprintf(standard, "IPv6"))
}

// addNodes makes two workers of each kind, a control-plane Node and a Node that is to get no traffic.
func (s *site) addNodes(kinds []armsim.Kind) {
	require.NoError(s.t, s.Objects.DeleteAllOf(s.t.Context(), &v1.Node{}))
	number, instances := 0, map[string]int{}
	add := func(kind armsim.Kind, set, label string) {
		number++
		name := fmt.Sprint("machine-", number)
		if kind == armsim.Uniform {
			// The peer reads the set and the instance out of such a name.
			name = fmt.Sprintf("%s%06d", set, instances[set])
			instances[set]++
		}
		ips := []armsim.IP{{Private: fmt.Sprint("10.1.0.", 200+number)}, {Private: fmt.Sprint("fd00:1::", 200+number)}}
		uuid := fmt.Sprintf("00000000-0000-4000-8000-%012d", number)
		id := s.arm.Seed(armsim.VM{
			Kind: kind, Group: group, Set: set, Name: name, ComputerName: name, VMID: uuid, Zone: "1",
			NICs: []armsim.NIC{{IPs: ips}},
		})
		if compute, _, _ := strings.Cut(id, "/virtualMachine"); kind != armsim.Standalone {
			s.sets = append(s.sets, compute+"/virtualMachineScaleSets/"+set)
		}
		s.Register(Kubelet{
			Name: name, UUID: uuid, Initialised: true, Labels: map[string]string{label: "true"},
			ProviderID: "azure://" + strings.Replace(id, group, strings.ToLower(group), 1),
			PodCIDRs:   []string{fmt.Sprintf("10.244.%d.0/24", number), fmt.Sprintf("fd00:244:0:%d::/64", number)},
		})
		s.EditStatus(name, func(node *v1.Node) {
			for _, ip := range ips {
				address := v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip.Private}
				node.Status.Addresses = append(node.Status.Addresses, address)
			}
		})
	}
	for _, kind := range kinds {
		add(kind, fmt.Sprint("workers", kind, "-"), "worker")
		add(kind, fmt.Sprint("workers", kind, "-"), "worker")
	}
	add(kinds[0], "plane", "node-role.kubernetes.io/control-plane")
	add(kinds[0], "apart", v1.LabelNodeExcludeBalancers)
}

func (s *site) addServices(c setup) {
	for _, name := range slices.Sorted(maps.Keys(services)) {
		service := services[name].object(name)
		if strings.Contains(c.keys, `"nodeIP"`) && service.Annotations[beta+"azure-pls-create"] != "" {
			continue // Azure has no Private Link on a pool of addresses.
		}
		require.NoError(s.t, client.IgnoreAlreadyExists(s.Objects.Create(s.t.Context(), service)))
	}
	for _, service := range s.services() {
		service.Finalizers, service.Annotations = nil, services[service.Name].object(service.Name).Annotations
		require.NoError(s.t, s.Objects.Update(s.t.Context(), &service))
		service.Status = v1.ServiceStatus{}
		require.NoError(s.t, s.Objects.Status().Update(s.t.Context(), &service))
	}
}

func (s *site) services() []v1.Service {
	var list v1.ServiceList
	require.NoError(s.t, s.Objects.List(s.t.Context(), &list, client.InNamespace(namespace)))
	return list.Items
}

func (s *site) events() []v1.Event {
	var list v1.EventList
	require.NoError(s.t, s.Objects.List(s.t.Context(), &list, client.InNamespace(namespace)))
	return list.Items
}

// run has a CCM bring the cloud to rest, and stops it.
func (s *site) run(binary, kubeconfig string, isAtRest func() error) {
	s.t.Helper()
	require.NoError(s.t, s.Objects.DeleteAllOf(s.t.Context(), &v1.Event{}, client.InNamespace(namespace)))
	ccm := s.Run(binary, append([]string{
		"--cloud-config=" + WriteFile(s.t, "azure.json", s.cloudConfig), "--kubeconfig=" + kubeconfig,
	}, flags...)...)
	routeReads := s.arm.Requests("GET " + routeTable)
	slowly.Eventually(s.t, func() error {
		require.False(s.t, ccm.Exited(), "it has ended")
		// The quotas are not what is compared, and the peer writes a scale set more often than they allow.
		s.arm.Advance(time.Minute)
		for _, event := range s.events() {
			if event.Type == v1.EventTypeWarning && isAtRest() != nil {
				return fmt.Errorf("%w; %s has the Warning: %s", isAtRest(), event.InvolvedObject.Name, event.Message)
			}
		}
		if s.arm.Requests("GET "+routeTable) == routeReads {
			return errors.New("the route table has not been read")
		}
		return errors.Join(isAtRest(), s.hasRoutes())
	})
	ccm.Terminate()
}

func (s *site) hasRoutes() error {
	var nodes v1.NodeList
	require.NoError(s.t, s.Objects.List(s.t.Context(), &nodes))
	for _, node := range nodes.Items {
		if !(Node{Node: &node}).HasCondition(v1.NodeNetworkUnavailable, v1.ConditionFalse) {
			return fmt.Errorf("the Node %s has no route", node.Name)
		}
	}
	return nil
}

// runPeer waits until cloud-provider-azure has ensured each Service.
func (s *site) runPeer() {
	s.t.Helper()
	s.run(os.Getenv(azureVariable), WriteFile(s.t, "kubeconfig", s.AdminKubeconfig()), func() error {
		events := s.events()
		for _, service := range s.services() {
			isEnsured := func(event v1.Event) bool {
				return event.InvolvedObject.Name == service.Name && event.Reason == "EnsuredLoadBalancer"
			}
			if !slices.ContainsFunc(events, isEnsured) || service.Status.LoadBalancer.Ingress == nil {
				return fmt.Errorf("the peer has not ensured %s", service.Name)
			}
		}
		return nil
	})
}

// runOurs waits until each Service has an address, and two rounds have written nothing. It fails on any Warning.
func (s *site) runOurs() {
	s.t.Helper()
	// Each round begins with a read of this load balancer.
	rounds := func() int { return s.arm.Requests("GET " + internalLB + "?") }
	writes, quietFrom := -1, 0
	s.run(Binary(), s.KubeconfigFor("hyperccm"), func() error {
		if now := len(s.arm.Writes()); now != writes {
			writes, quietFrom = now, rounds()
		}
		for _, service := range s.services() {
			if service.Status.LoadBalancer.Ingress == nil {
				return fmt.Errorf("hyperccm has not served %s", service.Name)
			}
		}
		if rounds() < quietFrom+4 {
			return errors.New("hyperccm is still writing")
		}
		return nil
	})
	for _, event := range s.events() {
		assert.Equal(s.t, v1.EventTypeNormal, event.Type, "%s: %s", event.InvolvedObject.Name, event.Message)
	}
}
