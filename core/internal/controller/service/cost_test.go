package service

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

func TestAChangeSyncsOnlyTheServicesThatItCanConcern(t *testing.T) {
	for name, c := range map[string]struct {
		change state.Change
		// The counts of syncs are for a balancer without slices, one with them, and a shared one.
		syncs [3]int
	}{
		"a stranger's VM":         {state.Change{VMs: "lab"}, [3]int{0, 0, 0}},
		"a Node with no endpoint": {state.Change{VMs: "lab", Members: []string{"other"}}, [3]int{0, 0, 1}},
		"the Node of an endpoint": {state.Change{VMs: "lab", Members: []string{"one"}}, [3]int{0, 1, 1}},
		"the platform comes back": {state.Change{VMs: "lab", AllMembers: true}, [3]int{0, 1, 1}},
	} {
		for kind, want := range c.syncs {
			synctest.Test(t, func(t *testing.T) {
				p := &platform{usesEndpoints: kind == 1}
				r := start(t, newService(), p, kind == 2)
				labels := map[string]string{discoveryv1.LabelServiceName: "web"}
				_, err := r.Cluster.DiscoveryV1().EndpointSlices("ns").Create(t.Context(), &discoveryv1.EndpointSlice{
					ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: labels},
					Endpoints:  []discoveryv1.Endpoint{{NodeName: new("one")}},
				}, metav1.CreateOptions{})
				require.NoError(t, err)
				time.Sleep(10 * time.Second)
				before := p.syncs()
				r.controller.Changed(c.change)
				time.Sleep(10 * time.Second)
				assert.Equal(t, want, p.syncs()-before, "%s, kind %d", name, kind)
			})
		}
	}
}

func TestABackOffHoldsWhateverElseChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &platform{usesEndpoints: true, outcome: core.Outcome{Err: errors.New("exceeded quota")}}
		r := start(t, newService(), p, false)
		for range 140 {
			r.controller.Changed(state.Change{VMs: "lab", AllMembers: true})
			time.Sleep(100 * time.Millisecond)
		}
		assert.Equal(t, 4, p.syncs(), "at once, and after 1, 3 and 7 s")

		r.edit(t, func(s *v1.Service) { s.Spec.Ports = []v1.ServicePort{{Port: 80}} })
		time.Sleep(100 * time.Millisecond)
		assert.Equal(t, 5, p.syncs(), "an edit of the Service may be the fix")
	})
}

func TestAnAbsentIPModeIsTheDefault(t *testing.T) {
	vip, proxy := new(v1.LoadBalancerIPModeVIP), new(v1.LoadBalancerIPModeProxy)
	for _, c := range []struct {
		platform, service *v1.LoadBalancerIPMode
		same              bool
	}{{nil, vip, true}, {vip, nil, true}, {nil, nil, true}, {proxy, vip, false}, {nil, proxy, false}} {
		status := func(mode *v1.LoadBalancerIPMode) v1.LoadBalancerStatus {
			return v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: "192.0.2.1", IPMode: mode}}}
		}
		assert.Equal(t, c.same, sameStatus(status(c.platform), status(c.service)), "%+v", c)
	}
}
