package upstream

import (
	"context"
	"errors"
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
	cloudapi "k8s.io/cloud-provider/api"
	controllersmetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/hyperccm/hyperccm/core/internal/fake"
)

// spy answers by the Node's name, and notes each call that reaches a guard or InstanceMetadata.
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

func (s *spy) InstanceExists(_ context.Context, node *v1.Node) (bool, error) {
	if node.Name == "unreadable" {
		return true, errors.New("down")
	}
	return node.Name != "gone", nil
}

func (s *spy) InstanceShutdown(context.Context, *v1.Node) (bool, error) { return true, nil }

func (s *spy) InstanceMetadata(_ context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	return &cloudprovider.InstanceMetadata{ProviderID: "fake://eu/1"}, s.note("metadata " + node.Name)
}

func TestTheFrameworkWritesOnlyThroughTheGuards(t *testing.T) {
	const ready = v1.ConditionTrue
	for name, c := range map[string]struct {
		node  fake.Node
		admit bool
		calls []string
		// writes are those that reach the cluster past the guards.
		writes int
	}{
		"waiting":     {node: fake.Node{New: true, Status: ready}},
		"admitted":    {node: fake.Node{New: true, Status: ready}, admit: true, calls: []string{"metadata admitted", "initialize fake://eu/1"}},
		"initialised": {node: fake.Node{On: "1", IP: "10.0.0.1", Status: ready}, calls: []string{"metadata initialised"}},
		"gone":        {node: fake.Node{On: "1"}, calls: []string{"metadata gone", "delete gone"}},
		"stopped":     {node: fake.Node{On: "1"}, calls: []string{"metadata stopped", "taint stopped"}},
		"unreadable":  {node: fake.Node{On: "1"}, calls: []string{"metadata unreadable"}},
		"back":        {node: fake.Node{On: "1", Status: ready, Taints: []string{cloudapi.TaintNodeShutdown}}, calls: []string{"metadata back"}, writes: 1},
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
					if action.GetResource().Resource == "nodes" && !slices.Contains([]string{"get", "list", "watch"}, action.GetVerb()) {
						writes++
					}
				}
				assert.Equal(t, c.writes, writes)
			})
		})
	}
}

func start(t *testing.T, cluster *kubefake.Clientset, s *spy) *Gate {
	t.Cleanup(func() { time.Sleep(time.Hour) }) // Timers that are left must end inside the bubble.
	factory := informers.NewSharedInformerFactory(cluster, 0)
	nodes := factory.Core().V1().Nodes()
	require.NoError(t, nodes.Informer().SetTransform(TrimNode("VMProblem")))
	client := NewClient(cluster, cluster.CoreV1().Events(""), Guards{
		Initialize: func(_ context.Context, node *v1.Node) (*v1.Node, error) {
			assert.Empty(t, node.Spec.Taints)
			return node, s.note("initialize " + node.Spec.ProviderID)
		},
		Delete:           func(_ context.Context, name string) error { return s.note("delete " + name) },
		AddShutdownTaint: func(_ context.Context, name string) error { return s.note("taint " + name) },
	})
	var settings Settings
	settings.NodeStatusUpdateFrequency, settings.NodeLifecycleController.NodeMonitorPeriod = metav1.Duration{Duration: 5 * time.Minute}, metav1.Duration{Duration: time.Minute}
	settings.NodeController.ConcurrentNodeSyncs, settings.NodeController.ConcurrentNodeStatusUpdates, settings.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = 1, 1, 1

	gate, provider, metrics := NewGate(nodes), Provider{ServesNodes: true, V2: s}, controllersmetrics.NewControllerManagerMetrics("test")
	require.NoError(t, StartNodeController(t.Context(), gate, client, provider, settings, metrics))
	require.NoError(t, StartLifecycleController(t.Context(), nodes, client, provider, settings, metrics))
	factory.StartWithContext(t.Context())
	return gate
}
