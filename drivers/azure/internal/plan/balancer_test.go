package plan

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// internalService returns a Service whose name and UID come from one hexadecimal digit. The address may be empty.
func internalService(digit, address string, ports ...int32) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: digit, UID: types.UID(strings.Repeat(digit, 32)),
			Annotations: map[string]string{annotationPrefix + "azure-load-balancer-internal": "true"},
		},
		Spec: v1.ServiceSpec{IPFamilies: []v1.IPFamily{v1.IPv4Protocol}, LoadBalancerIP: address},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports,
			v1.ServicePort{Protocol: v1.ProtocolTCP, Port: port, NodePort: 30000 + port})
	}
	return service
}

func leaving(service *v1.Service) *v1.Service {
	service.DeletionTimestamp = &metav1.Time{}
	return service
}

// planInternal plans the internal load balancer, and stores it in the world as ARM would.
func planInternal(t *testing.T, w *World, objects []*v1.Service) BalancerPlan {
	var services []*Service
	for _, object := range objects {
		s, err := Read(object, w.Config)
		require.NoError(t, err)
		if object.DeletionTimestamp != nil {
			s = ReadLeaving(object, w.Config)
		}
		services = append(services, s)
	}
	planned := w.Balancer(Internal, services)
	w.Balancers[Internal] = planned.Wanted
	w.Balancers[Internal].ETag = "1"
	return planned
}

// namesOf shortens the prefix of each Service to its digit.
func namesOf[P any](children []Child[P]) string {
	var names []string
	for _, child := range children {
		shorten := func(prefix string) string { return prefix[1:2] }
		names = append(names, anyPrefix.ReplaceAllStringFunc(child.Name, shorten))
	}
	return strings.Join(names, " ")
}

func TestBalancer(t *testing.T) {
	const shared = "10.0.0.50"
	type services = []*v1.Service
	foreignPool := func(w *World) {
		lb := &w.Balancers[Internal].Properties
		lb.Pools = append(lb.Pools, Child[Pool]{Name: "theirs"})
	}
	for name, c := range map[string]struct {
		before, after services
		// meanwhile happens between the two plans.
		meanwhile               func(*World)
		frontends, rules, pools string
		unwanted                bool
		// refusal is a part of what the Service 2 is told.
		refusal string
	}{
		"a new Service": {
			after: services{internalService("1", "", 80)}, frontends: "1", rules: "1-TCP-80", pools: "c",
		},
		"a changed port": {
			before: services{internalService("1", "", 80)}, after: services{internalService("1", "", 81)},
			frontends: "1", rules: "1-TCP-81", pools: "c",
		},
		"a Service that is not given is left alone": {
			before: services{internalService("1", "", 80)}, after: services{internalService("2", "", 80)},
			frontends: "1 2", rules: "1-TCP-80 2-TCP-80", pools: "c",
		},
		"two Services share an address": {
			after:     services{internalService("1", shared, 80), internalService("2", shared, 443)},
			frontends: "1", rules: "1-TCP-80 2-TCP-443", pools: "c",
		},
		"a shared frontend outlives the Service that named it": {
			before:    services{internalService("1", shared, 80), internalService("2", shared, 443)},
			after:     services{leaving(internalService("1", shared, 80)), internalService("2", shared, 443)},
			frontends: "1", rules: "2-TCP-443", pools: "c",
		},
		"of two new Services the earlier gets a port": {
			after:     services{internalService("1", shared, 80), internalService("2", shared, 80)},
			frontends: "1", rules: "1-TCP-80", pools: "c", refusal: "the Service ns/1",
		},
		"a Service that is served keeps its port": {
			before:    services{internalService("3", shared, 80)},
			after:     services{internalService("2", shared, 80), internalService("3", shared, 80)},
			frontends: "3", rules: "3-TCP-80", pools: "c", refusal: "the Service ns/3",
		},
		"the last Service takes the load balancer with it": {
			before: services{internalService("1", "", 80)}, after: services{leaving(internalService("1", "", 80))},
			unwanted: true,
		},
		"one frontend stays for another owner's pool": {
			before: services{internalService("1", "", 80)}, meanwhile: foreignPool,
			after: services{leaving(internalService("1", "", 80))}, frontends: "1", pools: "theirs",
		},
		"a preconfigured pool stays": {
			before:    services{internalService("1", "", 80)},
			meanwhile: func(w *World) { w.Preconfigured = map[Side]bool{Internal: true} },
			after:     services{leaving(internalService("1", "", 80))}, frontends: "1", pools: "c",
		},
		"a new Service needs a subnet, and an old one does not": {
			before: services{internalService("1", "", 80)}, meanwhile: func(w *World) { w.Subnet = "" },
			after:     services{internalService("1", "", 80), internalService("2", "", 80)},
			frontends: "1", rules: "1-TCP-80", pools: "c", refusal: "subnetName",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld("c")
			require.Empty(t, planInternal(t, w, c.before).Refused)
			if c.meanwhile != nil {
				c.meanwhile(w)
			}
			planned := planInternal(t, w, c.after)
			lb := planned.Wanted.Properties
			assert.Equal(t, c.frontends, namesOf(lb.Frontends))
			assert.Equal(t, c.rules, namesOf(lb.Rules))
			assert.Equal(t, c.pools, namesOf(lb.Pools))
			assert.Equal(t, c.rules, namesOf(lb.Probes), "each rule has its probe, and no other is left")
			assert.Equal(t, c.unwanted, planned.Unwanted)
			if refused := slices.Collect(maps.Keys(planned.Refused)); c.refusal == "" {
				assert.Empty(t, refused)
			} else if assert.Len(t, refused, 1) {
				assert.Equal(t, "ns/2", refused[0].name)
				assert.ErrorContains(t, planned.Refused[refused[0]], c.refusal)
			}
			assert.Equal(t, lb, planInternal(t, w, c.after).Wanted.Properties, "a second plan changes nothing")
		})
	}
}

func TestTheServiceThatPassesAzuresLimitOfRulesIsRefused(t *testing.T) {
	var ports []int32
	for port := range int32(mostRules) {
		ports = append(ports, port+1)
	}
	services := []*v1.Service{internalService("1", "", ports...), internalService("2", "", 80)}
	planned := planInternal(t, newWorld("c"), services)
	assert.Len(t, planned.Wanted.Properties.Rules, mostRules)
	require.Len(t, planned.Refused, 1)
	for s, err := range planned.Refused {
		assert.Equal(t, "ns/2", s.name)
		assert.ErrorContains(t, err, "1500 rules")
	}
}
