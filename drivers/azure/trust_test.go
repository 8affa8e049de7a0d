package azure

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const (
	beta      = "service.beta.kubernetes.io/"
	stranger  = "192.0.2.9"
	office    = "192.0.2.130"
	neighbour = "10.1.0.200"
	nodeIP    = "10.1.0.10"
)

func stored[P any](s *site, id string) (resource plan.Resource[P]) {
	if body := s.Body(id); body != nil {
		require.NoError(s.t, json.Unmarshal(body, &resource))
	}
	return resource
}

// admits applies the security rules in order, and then Azure's default ones.
func (s *site) admits(from, to string, port int32) bool {
	inside := netip.MustParseAddr(from).IsPrivate()
	holds := func(ip string, sources ...string) bool {
		return slices.ContainsFunc(sources, func(text string) bool {
			cidr, _ := netip.ParsePrefix(text)
			isTag := text == "Internet" && !inside || text == "VirtualNetwork" && inside
			return text == "*" || text == ip || isTag || cidr.Contains(netip.MustParseAddr(ip))
		})
	}
	rules := stored[plan.SecurityGroup](s, armsim.NetworkID(group, "networkSecurityGroups", "nsg")).Properties.Rules
	slices.SortFunc(rules, func(a, b plan.Child[plan.SecurityRule]) int {
		return cmp.Compare(a.Properties.Priority, b.Properties.Priority)
	})
	for _, child := range rules {
		r := child.Properties
		hasPort := r.Port == "*" || slices.Contains(append(r.Ports, r.Port), fmt.Sprint(port))
		hasSource := holds(from, append(r.Sources, r.Source)...)
		if hasPort && hasSource && holds(to, append(r.Destinations, r.Destination)...) {
			return r.Access == "Allow"
		}
	}
	return inside
}

// way is a connection that gets through a load balancer.
type way struct {
	from, to string
	port     int32
	isPublic bool
	owner    string
}

func (s *site) ways() (found []way) {
	for _, id := range []string{publicLB, internalLB} {
		lb := stored[plan.LoadBalancer](s, id).Properties
		for _, child := range lb.Rules {
			rule := child.Properties
			frontend := lb.Frontends[slices.IndexFunc(lb.Frontends, func(f plan.Child[plan.Frontend]) bool {
				return strings.EqualFold(f.Name, path.Base(rule.Frontend.ID))
			})].Properties
			to := frontend.Address
			if id == publicLB {
				to = stored[plan.PublicIP](s, frontend.PublicIP.ID).Properties.Address
			}
			arrivesAt := map[bool]string{true: to, false: nodeIP}[rule.FloatingIP]
			for _, from := range map[string][]string{publicLB: {stranger, office}, internalLB: {neighbour}}[id] {
				if s.admits(from, arrivesAt, rule.BackendPort) {
					found = append(found, way{from, to, rule.FrontendPort, id == publicLB, child.Name[1:32]})
				}
			}
		}
	}
	return found
}

// cluster is one of two with the same name and resource group.
type cluster struct {
	*site
	uid      string
	services []*v1.Service
}

func (c *cluster) sync(leaving ...*v1.Service) map[types.UID]core.Outcome {
	demand := core.Demand{ClusterName: "c", Owner: core.Owner{UID: c.uid}, Services: c.services, Leaving: leaving}
	if c.uid == "first" {
		vms, _ := c.list()
		demand.Members = []core.Member{{Name: "node", VM: &vms[0], IPs: []netip.Addr{netip.MustParseAddr(nodeIP)}}}
	}
	outcomes := c.balancer.Balance(c.t.Context(), demand)
	for _, service := range c.services {
		if status := outcomes[service.UID].Status; status != nil {
			service.Status.LoadBalancer = *status
		}
	}
	return outcomes
}

func annotated(service *v1.Service, pairs ...string) *v1.Service {
	service.Annotations = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		service.Annotations[beta+pair[0]] = pair[1]
	}
	return service
}

// rewrite gives a Service a random request, much of which is bad or names what is another's.
func rewrite(random *rand.Rand, service *v1.Service, addresses []string) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	service.Annotations = map[string]string{}
	for _, pair := range [][2]string{
		{"azure-additional-public-ips", pick(addresses...)},
		{"azure-load-balancer-ipv4", pick(addresses...)},
		{"azure-pip-name", pick("theirs", "api-server", "free")},
		{"azure-dns-label-name", pick("stolen", "")},
		{"azure-load-balancer-internal", pick("true", "true", "True")},
		{"azure-load-balancer-tcp-idle-timeout", "never"},
		{"azure-load-balancer-resource-group", "elsewhere"},
		{"azure-deny-all-except-load-balancer-source-ranges", "true"},
		{"azure-disable-load-balancer-floating-ip", "true"},
		{"port_80_no_lb_rule", "true"},
	} {
		if random.IntN(6) == 0 {
			service.Annotations[beta+pair[0]] = pair[1]
		}
	}
	service.Spec.Ports[0].Port = []int32{22, 80, 80, 80, 443}[random.IntN(5)]
	service.Spec.LoadBalancerSourceRanges = [][]string{nil, {"192.0.2.128/25"}}[random.IntN(2)]
}

// isAskedFor goes by the Service alone. Azure lets the virtual network in unless that is denied.
func isAskedFor(service *v1.Service, w way) bool {
	has := func(name string) bool { return service.Annotations[beta+name] != "" }
	limited := service.Spec.LoadBalancerSourceRanges != nil
	denies := has("azure-deny-all-except-load-balancer-source-ranges") &&
		!has("azure-disable-load-balancer-floating-ip")
	switch {
	case w.port != service.Spec.Ports[0].Port, w.isPublic && has("azure-load-balancer-internal"):
		return false
	case w.from == neighbour:
		return !limited || !denies
	}
	return !limited || w.from == office
}

func TestAnAuthorHarmsOnlyWhatIsTheirsAndClosingWins(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, armsim.Options{}, "")
			s.addVM(armsim.Standalone, nodeIP)
			ipID := func(name string) string { return armsim.NetworkID(group, "publicIPAddresses", name) }
			const standard = `"location": "westeurope", "sku": {"name": "Standard"}`
			for _, name := range []string{"theirs", "api-server", "free"} {
				require.NoError(t, s.Put(ipID(name),
					`{`+standard+`, "properties": {"publicIPAllocationMethod": "Static"}}`))
			}
			frontend := fmt.Sprintf(`{"name": "api", "properties": {"publicIPAddress": {"id": %q}}}`,
				ipID("api-server"))
			require.NoError(t, s.Put(publicLB+"-api",
				`{`+standard+`, "properties": {"frontendIPConfigurations": [`+frontend+`]}}`))

			victims := []*v1.Service{
				annotated(newService(1), "azure-allowed-ip-ranges", "192.0.2.128/25"),
				annotated(newService(2), "azure-pip-name", "theirs", "azure-dns-label-name", "shop"),
				annotated(newService(3), "azure-load-balancer-internal", "true"),
			}
			first, second := &cluster{s, "first", victims}, &cluster{site: s, uid: "second"}
			first.sync()
			addresses := []string{nodeIP}
			for _, victim := range victims {
				addresses = append(addresses, victim.Status.LoadBalancer.Ingress[0].IP)
			}
			isFree := func(name string) bool { return name == "free" }
			theirIPs := slices.DeleteFunc(s.Names(group, "publicIPAddresses"), isFree)
			theirs := func() (facts []string) {
				for _, name := range theirIPs {
					ip := stored[plan.PublicIP](s, ipID(name))
					facts = append(facts, fmt.Sprint(ip.Tags, ip.Properties.Address, ip.Properties.DNS))
				}
				for _, w := range s.ways() {
					if slices.Contains(addresses, w.to) {
						facts = append(facts, fmt.Sprint(w))
					}
				}
				openSSH := fmt.Sprint(s.admits(stranger, nodeIP, 22), s.admits(neighbour, nodeIP, 22))
				facts = append(facts, fmt.Sprint(s.Members(publicPool), openSSH))
				return slices.Sorted(slices.Values(facts))
			}
			before := theirs()
			require.Len(t, s.ways(), 4)

			random := rand.New(rand.NewPCG(seed, 0))
			// One is in another namespace, and one has a victim's name in the other cluster.
			own, namesake := newService(4), newService(5)
			own.Namespace, namesake.Name = "other", victims[0].Name
			first.services = append(first.services, own)
			second.services = []*v1.Service{namesake}
			var narrowed int
			for step := range 25 {
				rewrite(random, namesake, addresses)
				assert.Error(t, second.sync()[namesake.UID].Err)

				rewrite(random, own, addresses)
				isTooWide := func(w way) bool { return w.owner == string(own.UID[:31]) && !isAskedFor(own, w) }
				wasTooWide := slices.ContainsFunc(s.ways(), isTooWide)
				outcomes := first.sync()
				request := fmt.Sprint("step ", step, ": ", own.Annotations, own.Spec.Ports[0].Port,
					own.Spec.LoadBalancerSourceRanges, outcomes[own.UID].Err)
				require.Equal(t, before, theirs(), request)
				require.False(t, slices.ContainsFunc(s.ways(), isTooWide), "%s\n%v", request, s.ways())
				for _, victim := range victims {
					require.NoError(t, outcomes[victim.UID].Err, request)
				}
				if wasTooWide {
					narrowed++
				}
			}
			assert.Positive(t, narrowed, "no edit narrowed the Service")

			first.services, second.services = victims, nil
			assert.NoError(t, second.sync(namesake)[namesake.UID].Err)
			assert.NoError(t, first.sync(own)[own.UID].Err)
			assert.Equal(t, before, theirs())
		})
	}
}
