package e2e

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// drawShape returns random settings for a Service. The number keeps its ports apart from those of other Services.
func drawShape(random *rand.Rand, number int32) func(*v1.Service) {
	changes := []func(*v1.Service){onPort(1000*number + random.Int32N(2)), from()}
	maybe := func(change func(*v1.Service)) {
		if random.IntN(3) == 0 {
			changes = append(changes, change)
		}
	}
	maybe(from(officeRange, "10.1.0.0/25"))
	changes = append(changes, [][]func(*v1.Service){
		nil, {asking("azure-pip-name", "mine")}, {asking("azure-load-balancer-resource-group", "Other-RG")},
		{asking(isInternal, "true")}, {asking(isInternal, "true", "azure-load-balancer-ipv4", "10.1.0.150")},
	}[random.IntN(5)]...)
	switches := []string{"azure-disable-load-balancer-floating-ip", "azure-deny-all-except-load-balancer-source-ranges"}
	maybe(asking(switches[random.IntN(2)], "true"))
	return func(service *v1.Service) {
		maps.DeleteFunc(service.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, beta) })
		with(changes...)(service)
	}
}

// drawLives returns a random list of events for each of some Services and Nodes. Only the order within a list is fixed.
func (r *azureServiceRig) drawLives(random *rand.Rand) (lives [][]func()) {
	for number := range int32(6) {
		name := fmt.Sprint("service-", number)
		first, family := drawShape(random, number+1), random.IntN(3)
		var service *v1.Service
		life := []func(){func() {
			service = r.expose(name, with(first, func(s *v1.Service) {
				if s.Spec.Ports[0].NodePort = 30000 + number; family == 0 {
					dualStack(s)
				}
			}))
		}}
		for range random.IntN(3) {
			next := drawShape(random, number+1)
			life = append(life, func() { edit(r.t, r.Objects, service, next) })
		}
		if random.IntN(3) == 0 {
			life = append(life, func() { require.NoError(r.t, r.Objects.Delete(r.t.Context(), service)) })
		}
		lives = append(lives, life)
	}
	for number := range 4 {
		name := fmt.Sprint("node-", number)
		_, vmID := r.azure.seed(dualStackVM(armsim.Kind(random.IntN(3)), 50+number))
		life := []func(){func() {
			r.Register(Kubelet{Name: name, UUID: vmID, PodCIDRs: []string{fmt.Sprintf("10.42.%d.0/24", 50+number)}})
		}}
		switch random.IntN(3) {
		case 0:
			life = append(life, func() { require.NoError(r.t, r.Objects.Delete(r.t.Context(), r.Node(name).Node)) })
		case 1:
			life = append(life, func() {
				r.Edit(name, func(node *v1.Node) {
					metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelNodeExcludeBalancers, "")
				})
			})
		}
		lives = append(lives, life)
	}
	return lives
}

// describe gives the whole state, with each address named after the Services that have it.
func (r *azureServiceRig) describe() (state []string, err error) {
	var services v1.ServiceList
	require.NoError(r.t, r.Objects.List(r.t.Context(), &services))
	users := map[string]string{}
	for _, service := range services.Items {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			users[ingress.IP] += "+" + service.Name
			for _, caller := range []string{stranger, office, neighbour, stranger6} {
				if strings.Contains(caller, ":") == strings.Contains(ingress.IP, ":") {
					reached := r.reach(caller, ingress.IP, service.Spec.Ports[0].Port)
					state = append(state, fmt.Sprint(service.Name, " from ", caller, " ", reached))
				}
			}
		}
		pending := service.Spec.Type == v1.ServiceTypeLoadBalancer && addressOf(&service) == ""
		if service.DeletionTimestamp != nil || pending {
			unsettled := fmt.Errorf("the Service %s is not settled: %v", service.Name, r.Warnings(service.Name))
			err = errors.Join(err, unsettled)
		}
	}
	for _, id := range []string{publicLB, internalLB} {
		lb := r.read(id).Properties
		for _, frontend := range lb.FrontendIPConfigurations {
			state = append(state, "frontend of "+users[r.addressOf(frontend)])
		}
		for _, pool := range lb.BackendAddressPools {
			state = append(state, fmt.Sprint(id, pool.Name, r.arm.Members(pool.ID)))
		}
		state = append(state, fmt.Sprint(id, " rules and probes ", len(lb.LoadBalancingRules), len(lb.Probes)))
	}
	for _, group := range []string{azureGroup, "Other-RG"} {
		for _, name := range r.arm.Names(group, "publicIPAddresses") {
			ip := r.read(armsim.NetworkID(group, "publicIPAddresses", name))
			state = append(state, group+" address of "+users[ip.Properties.IPAddress])
		}
	}
	for _, rule := range r.read(nsg).Properties.SecurityRules {
		p := rule.Properties
		for _, destination := range append(p.DestinationAddressPrefixes, p.DestinationAddressPrefix) {
			if users[destination] != "" {
				destination = users[destination]
			}
			if destination != "" {
				state = append(state, rule.Name+" to "+destination)
			}
		}
	}
	return slices.Sorted(slices.Values(append(state, r.routes()...))), err
}

// live plays the events that the seed gives, interleaved as order decides, and returns the state
// at rest. With a nil order, hyperccm starts only after the last event.
func (r *azureServiceRig) live(keys string, seed uint64, order *rand.Rand) (state []string) {
	t := r.t
	r.publicIP(azureGroup, "mine", "")
	outFrontend, outPool, outRule := r.outbound()
	r.put(publicLB, `{"location": "westeurope", "sku": {"name": "Standard"}, "properties": {
		"frontendIPConfigurations": [%s], "backendAddressPools": [%s], "outboundRules": [%s]}}`,
		outFrontend, outPool, outRule)
	r.worker("steady", armsim.Standalone)
	r.assign("steady", "10.42.0.0/24")
	steady := r.expose("steady", with(from(officeRange), asking("azure-pip-name", "mine")))
	lives := r.drawLives(rand.New(rand.NewPCG(seed, 0)))

	if order != nil {
		r.start(keys, clusterCIDR)
		address := r.serves(steady, office, 80, r.workers...)
		r.awaitRoutes("steady____10420024 10.42.0.0/24 10.1.0.10")
		var mu sync.Mutex
		r.arm.AfterWrite(func(write armsim.Write) {
			mu.Lock()
			defer mu.Unlock()
			assert.Contains(t, r.reach(office, address, 80), r.workers[0], "after %+v", write)
			assert.Empty(t, r.reach(stranger, address, 80), "after %+v", write)
			assert.Contains(t, r.routes(), "steady____10420024 10.42.0.0/24 10.1.0.10")
			assert.Subset(t, r.contents(), []string{"ssh", "egress", "mine"})
			assert.Regexp(t, "fieldOfTomorrow.*OutboundNATAllProtocols", string(r.arm.Body(publicLB)))
		})
	}
	for len(lives) > 0 {
		i := 0
		if order != nil {
			i = order.IntN(len(lives))
			// Some events come just as a round has begun, and the others share the next round with them.
			if order.IntN(3) == 0 {
				r.awaitRounds(0)
			}
		}
		lives[i][0]()
		if lives[i] = lives[i][1:]; len(lives[i]) == 0 {
			lives = slices.Delete(lives, i, i+1)
		}
	}
	if order == nil {
		r.start(keys, clusterCIDR)
	}
	var nodes v1.NodeList
	require.NoError(t, r.Objects.List(t.Context(), &nodes))
	for _, node := range nodes.Items {
		r.Await(node.Name, Initialised, HasIP)
	}
	Eventually(t, func() (err error) {
		writes := len(r.arm.Writes())
		r.awaitRounds(1)
		r.awaitRoundsOf(routeTable, 1)
		state, err = r.describe()
		if len(r.arm.Writes()) > writes {
			return errors.New("hyperccm is still at work")
		}
		return err
	})
	return state
}

func TestAzureEndsTheSameWhateverTheOrderOfEvents(t *testing.T) {
	t.Parallel()
	seed := seed(t)
	for i, pools := range []string{"nodeIPConfiguration", "nodeIP"} {
		states := make([][]string, 3)
		t.Run(pools, func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() {
				assert.Equal(t, states[0], states[1])
				assert.Equal(t, states[0], states[2])
			})
			for run := range states {
				t.Run(fmt.Sprint("order-", run), func(t *testing.T) {
					var order *rand.Rand
					if run > 0 {
						order = rand.New(rand.NewPCG(seed, uint64(run)))
					}
					keys := `"loadBalancerBackendPoolConfigurationType": "` + pools + `",`
					states[run] = newAzureServiceRig(t, armsim.Options{}).live(keys, seed+uint64(i), order)
				})
			}
		})
	}
}
