package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const (
	// Callers come from these addresses. The last two are inside the virtual network.
	stranger              = "192.0.2.9"
	office                = "192.0.2.130"
	stranger6             = "2001:db8:ffff::9"
	neighbour, neighbour6 = "10.1.0.200", "fd00:1::c8"
	officeRange           = "192.0.2.128/25"

	networkKeys = `"location": "westeurope", "vnetName": "vnet",
		"vnetResourceGroup": "Network-RG", "subnetName": "nodes",
		"securityGroupName": "nsg", "securityGroupResourceGroup": "Network-RG",
		"routeTableName": "routes", "routeUpdateWaitingInSeconds": 1,`
)

var (
	publicLB   = armsim.NetworkID(azureGroup, "loadBalancers", "orchard")
	internalLB = publicLB + "-internal"
	nsg        = armsim.NetworkID("Network-RG", "networkSecurityGroups", "nsg")
	vnet       = armsim.NetworkID("Network-RG", "virtualNetworks", "vnet")
	routeTable = armsim.NetworkID(azureGroup, "routeTables", "routes")
)

// azureNetwork reads the simulator's resources as Azure's data plane would.
type azureNetwork struct {
	t   testing.TB
	arm *armsim.Cloud
}

// newAzureNetwork makes a virtual network and its security group, and leaves the
// identity only the actions that the guide lists.
func newAzureNetwork(t testing.TB, arm *armsim.Cloud) azureNetwork {
	n := azureNetwork{t, arm}
	n.put(vnet, `{"location": "westeurope", "properties": {"subnets": [
		{"name": "nodes", "properties": {"addressPrefixes": ["10.1.0.0/24", "fd00:1::/64"]}},
		{"name": "apps", "properties": {"addressPrefix": "10.1.1.0/24"}}]}}`)
	n.put(nsg, `{"location": "westeurope", "properties": {"securityRules": [%s]}}`,
		securityRule("ssh", 500, "*", "*", "22"))
	arm.SetRole(documentedActions(t)...)
	return n
}

func documentedActions(t testing.TB) (actions []string) {
	guide, err := os.ReadFile(filepath.Join(Root(), "docs", "azure.md"))
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`"(Microsoft\.[^"]+)"`).FindAllStringSubmatch(string(guide), -1) {
		actions = append(actions, match[1])
	}
	return actions
}

func securityRule(name string, priority int, source, destination string, ports ...string) string {
	list, _ := json.Marshal(ports)
	return fmt.Sprintf(`{"name": %q, "properties": {
		"priority": %d, "access": "Allow", "direction": "Inbound", "protocol": "Tcp",
		"sourceAddressPrefix": %q, "sourcePortRange": "*",
		"destinationAddressPrefix": %q, "destinationPortRanges": %s}}`, name, priority, source, destination, list)
}

func (n azureNetwork) put(id, format string, args ...any) {
	n.t.Helper()
	require.NoError(n.t, n.arm.Put(id, fmt.Sprintf(format, args...)))
}

// addChild plays another owner, which reads a resource, adds a child to one of its lists and writes it back.
func (n azureNetwork) addChild(id, list, child string) {
	var resource map[string]any
	assert.NoError(n.t, json.Unmarshal(n.arm.Body(id), &resource))
	properties := resource["properties"].(map[string]any)
	children, _ := properties[list].([]any)
	properties[list] = append(children, json.RawMessage(child))
	body, _ := json.Marshal(resource)
	assert.NoError(n.t, n.arm.Put(id, string(body)))
}

// publicIP makes a public IP, and returns its address.
func (n azureNetwork) publicIP(group, name, tags string) string {
	id := armsim.NetworkID(group, "publicIPAddresses", name)
	n.put(id, `{"location": "westeurope", "sku": {"name": "Standard"}, "tags": {%s},
		"properties": {"publicIPAllocationMethod": "Static"}}`, tags)
	return n.read(id).Properties.IPAddress
}

// armResource has the fields of every kind of resource and child that the tests look at.
type armResource struct {
	ID, Name   string
	Zones      []string
	Tags       map[string]string
	Properties struct {
		FrontendIPConfigurations, BackendAddressPools, LoadBalancingRules   []armResource
		Probes, OutboundRules, SecurityRules, Routes                        []armResource
		FrontendIPConfiguration, BackendAddressPool, Probe, PublicIPAddress struct{ ID string }

		IPAddress, PrivateIPAddress, AddressPrefix, NextHopIPAddress string
		Protocol, RequestPath, LoadDistribution                      string
		Port, FrontendPort, BackendPort, Priority                    int32
		IdleTimeoutInMinutes, IntervalInSeconds, ProbeThreshold      int32
		EnableFloatingIP                                             bool
		DNSSettings                                                  struct{ DomainNameLabel string }

		Access, SourceAddressPrefix, DestinationAddressPrefix, DestinationPortRange string
		SourceAddressPrefixes, DestinationAddressPrefixes, DestinationPortRanges    []string
	}
}

func (n azureNetwork) read(id string) (resource armResource) {
	if body := n.arm.Body(id); body != nil {
		assert.NoError(n.t, json.Unmarshal(body, &resource))
	}
	return resource
}

func child(children []armResource, nameOrID string) armResource {
	isNamed := func(c armResource) bool { return strings.EqualFold(c.Name, path.Base(nameOrID)) }
	if i := slices.IndexFunc(children, isNamed); i >= 0 {
		return children[i]
	}
	return armResource{}
}

func namesOf(children []armResource) (names []string) {
	for _, c := range children {
		names = append(names, c.Name)
	}
	return slices.Sorted(slices.Values(names))
}

func (n azureNetwork) addressOf(frontend armResource) string {
	if id := frontend.Properties.PublicIPAddress.ID; id != "" {
		return n.read(id).Properties.IPAddress
	}
	return frontend.Properties.PrivateIPAddress
}

// reach returns the machines that a TCP connection can end at.
func (n azureNetwork) reach(from, to string, port int32) (machines []string) {
	for _, id := range []string{publicLB, internalLB} {
		lb := n.read(id).Properties
		for _, rule := range lb.LoadBalancingRules {
			rule := rule.Properties
			frontend := child(lb.FrontendIPConfigurations, rule.FrontendIPConfiguration.ID)
			if rule.Protocol != "Tcp" || rule.FrontendPort != port || n.addressOf(frontend) != to {
				continue
			}
			for _, machine := range n.arm.Members(rule.BackendAddressPool.ID) {
				// With a floating IP, a packet arrives with the frontend's address.
				destination := machine
				if rule.EnableFloatingIP {
					destination = to
				}
				if n.admits(from, destination, rule.BackendPort) {
					machines = append(machines, machine)
				}
			}
		}
	}
	return machines
}

// admits applies the security rules in order, and then Azure's default ones.
func (n azureNetwork) admits(from, to string, port int32) bool {
	inside := netip.MustParseAddr(from).IsPrivate()
	holds := func(ip, one string, many []string) bool {
		return slices.ContainsFunc(append(many, one), func(text string) bool {
			cidr, _ := netip.ParsePrefix(text)
			byTag := text == "Internet" && !inside || text == "VirtualNetwork" && inside
			return text == "*" || text == ip || byTag || cidr.Contains(netip.MustParseAddr(ip))
		})
	}
	rules := n.read(nsg).Properties.SecurityRules
	slices.SortFunc(rules, func(a, b armResource) int {
		return cmp.Compare(a.Properties.Priority, b.Properties.Priority)
	})
	for _, rule := range rules {
		if r := rule.Properties; r.Protocol != "Udp" && holds(from, r.SourceAddressPrefix, r.SourceAddressPrefixes) &&
			holds(to, r.DestinationAddressPrefix, r.DestinationAddressPrefixes) &&
			(r.DestinationPortRange == "*" ||
				slices.Contains(append(r.DestinationPortRanges, r.DestinationPortRange), fmt.Sprint(port))) {
			return r.Access == "Allow"
		}
	}
	return inside
}

func (n azureNetwork) reaches(from, to string, port int32, machines ...string) error {
	if got := n.reach(from, to, port); !slices.Equal(got, slices.Sorted(slices.Values(machines))) {
		return fmt.Errorf("%s reaches %v through %s port %d, want %v", from, got, to, port, machines)
	}
	return nil
}

// contents names every load balancer, public IP and security rule.
func (n azureNetwork) contents() []string {
	return slices.Concat(n.arm.Names(azureGroup, "loadBalancers"), n.arm.Names(azureGroup, "publicIPAddresses"),
		n.arm.Names("Other-RG", "publicIPAddresses"), namesOf(n.read(nsg).Properties.SecurityRules))
}

// writesTo counts the accepted writes to IDs that hold the text.
func (n azureNetwork) writesTo(text string) int {
	return len(slices.DeleteFunc(n.arm.Writes(), func(w armsim.Write) bool {
		return w.Status >= 300 || !strings.Contains(strings.ToLower(w.ID), strings.ToLower(text))
	}))
}
