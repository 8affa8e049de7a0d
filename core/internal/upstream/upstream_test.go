package upstream

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	controllersmetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/hyperccm/hyperccm/core/internal/fake"
)

// spy notes each call that reaches the guard or InstancesV2.
type spy struct {
	mu    sync.Mutex
	calls []string
}

func (s *spy) note(call string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.calls, call) {
		s.calls = append(s.calls, call)
	}
	return nil
}

func (s *spy) InstanceExists(context.Context, *v1.Node) (bool, error) { return true, s.note("exists") }

func (s *spy) InstanceShutdown(context.Context, *v1.Node) (bool, error) {
	return false, s.note("shutdown")
}

func (s *spy) InstanceMetadata(_ context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	return &cloudprovider.InstanceMetadata{ProviderID: "fake://eu/1"}, s.note("metadata " + node.Name)
}

func TestTheFrameworkWritesOnlyThroughTheGuard(t *testing.T) {
	const ready = v1.ConditionTrue
	for name, c := range map[string]struct {
		node  fake.Node
		admit bool
		calls []string
	}{
		"waiting": {node: fake.Node{New: true, Status: ready}},
		"admitted": {
			node: fake.Node{New: true, Status: ready}, admit: true,
			calls: []string{"metadata admitted", "initialize fake://eu/1"},
		},
		"initialised": {
			node: fake.Node{On: "1", IP: "10.0.0.1", Status: ready}, calls: []string{"metadata initialised"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.node.Name = name
				node, s := c.node.Object(time.Now()), &spy{}
				cluster := kubefake.NewSimpleClientset(node)
				gate := start(t, cluster, s)
				time.Sleep(time.Minute)
				if c.admit {
					gate.Admit(node)
				}
				time.Sleep(10 * time.Minute)

				s.mu.Lock()
				defer s.mu.Unlock()
				assert.ElementsMatch(t, c.calls, s.calls)
				var writes int
				for _, action := range cluster.Actions() {
					reads := slices.Contains([]string{"get", "list", "watch"}, action.GetVerb())
					if action.GetResource().Resource == "nodes" && !reads {
						writes++
					}
				}
				assert.Zero(t, writes, "writes that reached the cluster past the guard")
			})
		})
	}
}

func start(t *testing.T, cluster *kubefake.Clientset, s *spy) *Gate {
	t.Cleanup(func() { time.Sleep(time.Hour) }) // Timers that are left must end inside the bubble.
	factory := informers.NewSharedInformerFactory(cluster, 0)
	nodes := factory.Core().V1().Nodes()
	require.NoError(t, nodes.Informer().SetTransform(TrimNode("VMProblem")))
	client := NewClient(cluster, cluster.CoreV1().Events(""), func(_ context.Context, node *v1.Node) (*v1.Node, error) {
		assert.Empty(t, node.Spec.Taints)
		return node, s.note("initialize " + node.Spec.ProviderID)
	})
	var settings Settings
	settings.NodeStatusUpdateFrequency = metav1.Duration{Duration: 5 * time.Minute}
	settings.NodeController.ConcurrentNodeSyncs, settings.NodeController.ConcurrentNodeStatusUpdates = 1, 1

	gate, provider := NewGate(nodes), Provider{ServesNodes: true, V2: s}
	metrics := controllersmetrics.NewControllerManagerMetrics("test")
	require.NoError(t, StartNodeController(t.Context(), gate, client, provider, settings, metrics))
	factory.StartWithContext(t.Context())
	return gate
}
