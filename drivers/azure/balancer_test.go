package azure

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

var (
	publicLB   = armsim.NetworkID(group, "loadBalancers", "c")
	internalLB = publicLB + "-internal"
	publicPool = publicLB + "/backendAddressPools/c"
)

// site is a cluster "c" on a cloud whose clock moves whenever the balancer waits.
type site struct {
	lab
	balancer core.SharedBalancer
	owner    core.Owner
	excluded bool
	// edit, if set, changes each Node before a round.
	edit func(*core.Member)
}

func newSite(t *testing.T, options armsim.Options, keys string) *site {
	l := newLab(t, options)
	require.NoError(t, l.Put(armsim.NetworkID(group, "virtualNetworks", "vnet"), `{"location": "westeurope",
		"properties": {"subnets": [{"name": "nodes", "properties": {"addressPrefix": "10.1.0.0/24"}}]}}`))
	require.NoError(t, l.Put(securityGroupID, `{"location": "westeurope", "properties": {}}`))
	keys = "location: westeurope\nvnetName: vnet\nsubnetName: nodes\nsecurityGroupName: nsg\n" + keys
	backend, _, err := open(minimal("resourceManagerEndpoint: "+l.URL()+"\n"+withSecret+"\n"+keys), l.Transport())
	require.NoError(t, err)
	l.driver = backend.Driver.(*driver)
	l.driver.sleep = func(ctx context.Context, d time.Duration) error {
		l.Advance(d)
		return ctx.Err()
	}
	return &site{lab: l, balancer: backend.SharedBalancer}
}

func (s *site) addVM(kind armsim.Kind, ip string) string {
	return s.Seed(armsim.VM{Kind: kind, Group: group, Set: "set", Name: "vm-" + ip, Zone: "1", NICs: oneNIC(ip, "")})
}

func newService(number int) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: fmt.Sprint("web-", number),
			UID: types.UID(strings.Repeat(fmt.Sprint(number), 32)),
		},
		Spec: v1.ServiceSpec{
			IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			Ports:      []v1.ServicePort{{Protocol: v1.ProtocolTCP, Port: 80, NodePort: int32(30000 + number)}},
		},
	}
}

// balance runs one round with a Node for each VM, and returns the outcomes in the order of the Services.
func (s *site) balance(services ...*v1.Service) (outcomes []core.Outcome) {
	demand := core.Demand{ClusterName: "c", Owner: s.owner, Services: services}
	vms, _ := s.list() // A list that fails in part still gives VMs.
	for _, vm := range vms {
		member := core.Member{Name: vm.Name, VM: &vm, IPs: []netip.Addr{vm.Addresses[0].IP}, Excluded: s.excluded}
		if s.edit != nil {
			s.edit(&member)
		}
		demand.Members = append(demand.Members, member)
	}
	all := s.balancer.Balance(s.t.Context(), demand)
	for _, service := range services {
		for key, value := range all[service.UID].Annotations {
			if delete(service.Annotations, key); value != "" {
				metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value)
			}
		}
		if outcomes = append(outcomes, all[service.UID]); all[service.UID].Status != nil {
			service.Status.LoadBalancer = *all[service.UID].Status
		}
	}
	return outcomes
}

func (s *site) serve(services ...*v1.Service) {
	s.t.Helper()
	for _, outcome := range s.balance(services...) {
		require.NoError(s.t, outcome.Err)
		require.Empty(s.t, outcome.Warning+outcome.Pending)
	}
}

func TestAFailedPublicIPIsWrittenAgain(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	first, second := newService(1), newService(2)
	s.serve(first)
	before := first.Status.LoadBalancer
	s.MarkFailed(armsim.NetworkID(group, "publicIPAddresses", s.Names(group, "publicIPAddresses")[0]))
	assert.ErrorContains(t, s.balance(second)[0].Err, "is not in Succeeded state",
		"one that is not ours to mend is reported in ARM's words")
	s.serve(first, second)
	assert.Equal(t, before, first.Status.LoadBalancer)
}

func TestSlowOperationsStayWithinTheQuotaOfPolls(t *testing.T) {
	s := newSite(t, armsim.Options{OperationTime: 75 * time.Second}, "")
	s.addVM(armsim.Uniform, "10.1.0.10")
	throttled := false
	s.Intercept(func(w http.ResponseWriter, r *http.Request, arm http.Handler) {
		if !throttled && strings.Contains(r.URL.Path, "Compute/locations") {
			throttled = true
			w.Header().Set("Retry-After", "0")
			http.Error(w, `{"error": {"code": "OperationNotAllowed"}}`, http.StatusTooManyRequests)
			return
		}
		arm.ServeHTTP(w, r)
	})
	s.serve(newService(1))
	assert.True(t, throttled)
	assert.Equal(t, []string{"10.1.0.10"}, s.Members(publicPool))
	assert.Zero(t, s.Throttled())
	assert.LessOrEqual(t, s.Requests("Compute/locations"), 2*15, "the set and the instance")
}

func TestOneResourcesThrottleHoldsUpNoOther(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	busy, other := s.addVM(armsim.Uniform, "10.1.0.10"), s.addVM(armsim.Uniform, "10.1.0.11")
	s.Intercept(func(w http.ResponseWriter, r *http.Request, arm http.Handler) {
		if r.Method == http.MethodPut && strings.EqualFold(r.URL.Path, busy) {
			armsim.Fail(http.StatusTooManyRequests, "OperationNotAllowed")(w, r, arm)
		} else {
			arm.ServeHTTP(w, r)
		}
	})
	assert.Contains(t, s.balance(newService(1))[0].Warning, "throttling calls about this resource")
	assert.Equal(t, []string{"10.1.0.11"}, s.Members(publicPool))
	_, err := s.get(other)
	assert.NoError(t, err)
}

func TestAWriteThatEndsBadlyThroughNoFaultOfItsOwnIsRepeated(t *testing.T) {
	for name, arrange := range map[string]func(*armsim.Cloud){
		"superseded":        func(c *armsim.Cloud) { c.CancelNext("loadBalancers") },
		"failed inside ARM": func(c *armsim.Cloud) { c.FailNext("loadBalancers", "InternalServerError") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, armsim.Options{}, "")
			s.serve(newService(1))
			for range 3 {
				arrange(s.Cloud)
			}
			s.serve(newService(1), newService(2))
			assert.NotContains(t, string(s.Body(publicLB)), "Failed")
		})
	}
}

func TestAValueThatFailsLateIsTakenOutAgain(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	good, later := newService(1), newService(3)
	bad := newService(2)
	s.serve(good)
	s.Intercept(func(w http.ResponseWriter, r *http.Request, arm http.Handler) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("30002")) {
			s.FailNext("loadBalancers", "InvalidProbe")
		}
		arm.ServeHTTP(w, r)
	})
	outcomes := s.balance(good, bad, later)
	assert.NoError(t, errors.Join(outcomes[0].Err, outcomes[2].Err))
	assert.ErrorContains(t, outcomes[1].Err, "InvalidProbe")
	assert.NotRegexp(t, "30002|Failed", string(s.Body(publicLB)))
	assert.Contains(t, string(s.Body(publicLB)), "30003")
}

func TestALostInternalLoadBalancerCostsNoAddressThatIsStillFree(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	web := newService(1)
	web.Annotations = map[string]string{"service.beta.kubernetes.io/azure-load-balancer-internal": "true"}
	for former, kept := range map[string]bool{"10.1.0.77": true, "10.9.9.9": false} {
		web.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: former}}
		s.serve(web)
		assert.Equal(t, kept, web.Status.LoadBalancer.Ingress[0].IP == former)
		require.NoError(t, s.Remove(internalLB))
	}
}

func TestStandaloneVMsAreServedByARoleThatCannotListScaleSets(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	s.addVM(armsim.Standalone, "10.1.0.10")
	s.SetRole("Microsoft.Compute/virtualMachines/read", "Microsoft.Compute/read", "Microsoft.Network/*")
	s.serve(newService(1))
	assert.Equal(t, []string{"10.1.0.10"}, s.Members(publicPool))

	unknown := s.balancer.Balance(t.Context(), core.Demand{
		ClusterName: "other", Services: []*v1.Service{newService(2)}, Members: []core.Member{{Name: "unseen"}},
	})
	assert.Contains(t, unknown[newService(2).UID].Warning, "No Node can be put into the backend pool")
}

func TestMachinesThatCannotJoinAreSkipped(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	taken, _ := s.addVM(armsim.Standalone, "10.1.0.10"), s.addVM(armsim.Uniform, "10.1.0.11")
	s.SetPower(s.addVM(armsim.Uniform, "10.1.0.12"), "deallocated")
	s.Edit(s.addVM(armsim.Uniform, "10.1.0.13"), func(vm *armsim.VM) { vm.Provisioning = "Deleting" })
	another := core.Demand{ClusterName: "other", Services: []*v1.Service{newService(2)}}
	require.NoError(t, s.balancer.Balance(t.Context(), another)[newService(2).UID].Err)
	require.NoError(t, s.Join(taken, armsim.NetworkID(group, "loadBalancers", "other")+"/backendAddressPools/other"))
	s.serve(newService(1))
	assert.Equal(t, []string{"10.1.0.11"}, s.Members(publicPool))
	isRefused := func(w armsim.Write) bool { return w.Code != "" }
	assert.False(t, slices.ContainsFunc(s.Writes(), isRefused), "%+v", s.Writes())
}

func TestAPoolKeepsItsNodesWhenAllAreExcluded(t *testing.T) {
	for _, kind := range []string{"nodeIPConfiguration", "nodeIP"} {
		s := newSite(t, armsim.Options{}, "loadBalancerBackendPoolConfigurationType: "+kind)
		s.addVM(armsim.Uniform, "10.1.0.10")
		s.serve(newService(1))
		writes := s.Writes()
		s.excluded = true
		s.serve(newService(1))
		assert.Equal(t, []string{"10.1.0.10"}, s.Members(publicPool), kind)
		assert.Equal(t, writes, s.Writes(), kind)
	}
}

func TestAzureStackHubGetsItsAPIVersionsAndNoLookUpOfZones(t *testing.T) {
	s := newSite(t, armsim.Options{Stack: true, Zoneless: true}, "cloud: AzureStackCloud")
	s.serve(newService(1))
	s.addVM(armsim.Standalone, "10.1.0.10")
	s.addVM(armsim.Uniform, "10.1.0.11")
	vms, err := s.list()
	require.NoError(t, err)
	assert.Len(t, vms, 2)
}

func TestTheModelOfAFlexSetJoinsThePool(t *testing.T) {
	s := newSite(t, armsim.Options{}, "")
	s.addVM(armsim.Flex, "10.1.0.10")
	web := newService(1)
	s.serve(web)
	s.addVM(armsim.Flex, "10.1.0.11")
	assert.Equal(t, []string{"10.1.0.10", "10.1.0.11"}, s.Members(publicPool), "a new VM starts in the pool")
	outcomes := s.balancer.Balance(t.Context(), core.Demand{ClusterName: "c", Leaving: []*v1.Service{web}})
	require.NoError(t, outcomes[web.UID].Err)
	assert.Empty(t, s.Names(group, "loadBalancers"))
}
