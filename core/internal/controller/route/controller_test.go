package route

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/controllertest"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

type router struct {
	core.Router
	failure error
	calls   atomic.Int32
	// routed holds the ranges of the last call by Node.
	routed map[string][]netip.Prefix
}

func (r *router) Route(_ context.Context, _ []netip.Prefix, members []core.Member) map[string]error {
	r.routed = map[string][]netip.Prefix{}
	for _, member := range members {
		r.routed[member.Name] = member.PodCIDRs
	}
	r.calls.Add(1)
	if r.failure != nil {
		return map[string]error{"web": r.failure}
	}
	return nil
}

func TestANodeIsAvailableOnlyOnceItsRouteHasSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := controllertest.New(t, core.DefaultNodeSettings())
		node := fake.Node{Name: "web", On: "1"}.Object(time.Now())
		node.Spec.PodCIDRs = []string{"10.42.0.0/24"}
		_, err := r.Cluster.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		require.NoError(t, err)
		r.Start()
		platform := &router{}
		controller := NewController(Options{
			Backend: "lab", Router: platform, ClusterCIDRs: clusterCIDRs,
			Settings: core.RouteSettings{Batch: 20 * time.Second, Settle: 30 * time.Second},
			Store:    r.Store, Client: r.Client, Recorder: r.Recorder,
		})
		r.Go(func() { controller.Run(t.Context(), time.Hour) })
		for range 10 {
			time.Sleep(time.Second)
			controller.Wake()
		}
		time.Sleep(20 * time.Second)
		assert.EqualValues(t, 2, platform.calls.Load(), "the changes share a batch")
		assert.Zero(t, r.Writes())
		time.Sleep(15 * time.Second)
		assert.True(t, isAvailable(r.Node("web")))
	})
}

func TestNetworkUnavailable(t *testing.T) {
	full := errors.New("the table is full")
	for name, c := range map[string]struct {
		vm, ip, podCIDR string
		// rounds holds the outcome of each round.
		rounds         []error
		want           string
		writes, events int
	}{
		"routed":  {"1", "10.0.0.1", "10.42.0.0/24", []error{nil, nil}, "RouteCreated", 1, 0},
		"failing": {"1", "10.0.0.1", "10.42.0.0/24", []error{full, full}, "NoRouteCreated", 1, 1},
		"mended":  {"1", "10.0.0.1", "10.42.0.0/24", []error{full, nil}, "RouteCreated", 2, 1},
		"a failure takes no route": {
			"1", "10.0.0.1", "10.42.0.0/24", []error{nil, full, nil, full}, "RouteCreated", 1, 2,
		},
		"outside the cluster":    {"1", "10.0.0.1", "10.99.0.0/24", []error{nil, nil}, "", 0, 1},
		"no address written yet": {"1", "", "10.42.0.0/24", []error{full}, "", 0, 0},
		"not this backend's":     {"2", "10.0.0.1", "10.42.0.0/24", []error{nil}, "", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, platform := controllertest.New(t, core.DefaultNodeSettings()), &router{}
				node := fake.Node{Name: "web", On: c.vm, IP: c.ip}.Object(time.Now())
				node.Spec.PodCIDRs = []string{c.podCIDR}
				_, err := r.Cluster.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
				require.NoError(t, err)
				controller := NewController(Options{
					Backend: "lab", Router: platform, ClusterCIDRs: clusterCIDRs,
					Store: r.Store, Client: r.Client, Recorder: r.Recorder,
				})
				require.False(t, controller.round(t.Context()), "the Nodes are not known yet")
				r.Start()

				for _, platform.failure = range c.rounds {
					assert.Equal(t, platform.failure == nil, controller.round(t.Context()))
					time.Sleep(time.Second)
				}
				var reason string
				_, condition := nodeutil.GetNodeCondition(&r.Node("web").Status, v1.NodeNetworkUnavailable)
				if condition != nil {
					reason = condition.Reason
				}
				assert.Equal(t, c.want, reason)
				assert.Equal(t, c.writes, r.Writes())
				assert.Len(t, r.Events(), c.events)
			})
		})
	}
}

func TestANodeIsUnavailableWhileAnOlderOneHasItsRange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, platform := controllertest.New(t, core.DefaultNodeSettings()), &router{}
		nodes := r.Cluster.CoreV1().Nodes()
		// The older Node is another backend's, and the younger one has had its route.
		older := fake.Node{Name: "older"}.Object(time.Now().Add(-time.Second))
		younger := fake.Node{Name: "a-younger", On: "1", IP: "10.0.0.1"}.Object(time.Now())
		younger.Status.Conditions = append(younger.Status.Conditions,
			v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse})
		for node, cidr := range map[*v1.Node]string{older: "10.42.0.0/24", younger: "10.42.0.128/25"} {
			node.Spec.PodCIDRs = []string{cidr}
			_, err := nodes.Create(t.Context(), node, metav1.CreateOptions{})
			require.NoError(t, err)
		}
		r.Start()
		controller := NewController(Options{
			Backend: "lab", Router: platform, ClusterCIDRs: clusterCIDRs,
			Store: r.Store, Client: r.Client, Recorder: r.Recorder,
		})
		round := func() {
			assert.True(t, controller.round(t.Context()), "a refusal is no reason to retry")
			time.Sleep(time.Second)
		}

		round()
		round()
		assert.Empty(t, platform.routed["a-younger"])
		assert.False(t, isAvailable(r.Node("a-younger")))
		assert.Equal(t, 1, r.Writes())
		events := r.Events()
		require.Len(t, events, 1)
		assert.Contains(t, events[0], "10.42.0.128/25 overlaps 10.42.0.0/24 of the older Node older")

		require.NoError(t, nodes.Delete(t.Context(), "older", metav1.DeleteOptions{}))
		time.Sleep(time.Second)
		round()
		assert.Len(t, platform.routed["a-younger"], 1)
		assert.True(t, isAvailable(r.Node("a-younger")))
	})
}
