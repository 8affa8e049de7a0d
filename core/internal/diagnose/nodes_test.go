package diagnose

import (
	"context"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	kubefake "k8s.io/client-go/kubernetes/fake"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
)

// lab has the running VM "1" and the stopped VM "2". Its cluster has the given Node, as "web".
func lab(node fake.Node) (Inspector, *fake.Driver, *kubefake.Clientset) {
	driver := fake.New("eu")
	running, stopped := fake.VM("eu", "1", fake.UUIDA), fake.VM("eu", "2", fake.UUIDB)
	running.Addresses = []core.Address{{IP: netip.MustParseAddr("10.0.0.1"), Primary: true}}
	stopped.State = core.Stopped
	driver.Put(running)
	driver.Put(stopped)
	node.Name = "web"
	backend := core.Backend{Name: "lab", Driver: driver, Nodes: core.DefaultNodeSettings()}
	inspector := Inspector{Backends: []core.Backend{backend}, Timeout: 30 * time.Second}
	return inspector, driver, kubefake.NewSimpleClientset(node.Object(time.Now()))
}

func TestNodesReportsEachPlanAndWritesNothing(t *testing.T) {
	const ready, silent = v1.ConditionTrue, v1.ConditionUnknown
	for name, c := range map[string]struct {
		node    fake.Node
		hangs   bool
		action  nodeplan.Action
		vm      string
		reason  string
		changes []string
	}{
		"a new Node": {
			node:   fake.Node{New: true, UUID: fake.UUIDA, Status: ready},
			action: nodeplan.Initialize, vm: "eu/1",
			changes: []string{"providerID fake://eu/1", "addresses [] to [10.0.0.1]"},
		},
		"a Node that is current": {
			node:   fake.Node{On: "1", UUID: fake.UUIDA, IP: "10.0.0.1", Status: ready},
			action: nodeplan.None, vm: "eu/1",
		},
		"a changed address": {
			node:   fake.Node{On: "1", UUID: fake.UUIDA, IP: "10.0.0.9", Status: ready},
			action: nodeplan.Update, vm: "eu/1", changes: []string{"addresses [10.0.0.9] to [10.0.0.1]"},
		},
		"no VM": {node: fake.Node{New: true, Status: ready}, action: nodeplan.Wait, reason: "VMNotFound"},
		"a stopped VM": {
			node:   fake.Node{On: "2", UUID: fake.UUIDB, IP: "10.0.0.2", Status: silent},
			action: nodeplan.Taint, vm: "eu/2", changes: []string{"taint node.cloudprovider.kubernetes.io/shutdown"},
		},
		"another provider's Node": {node: fake.Node{ProviderID: "other://1", Status: ready}, action: nodeplan.Ignore},
		"a platform that hangs": {
			node: fake.Node{New: true, UUID: fake.UUIDA, Status: ready}, hangs: true,
			action: nodeplan.Wait, reason: "ReadingPlatform",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(time.Hour) // Timers that are left must end inside the bubble.
				inspector, driver, cluster := lab(c.node)
				if c.hangs {
					driver.SetFault("eu", func(ctx context.Context) error {
						<-ctx.Done()
						return ctx.Err()
					})
				}
				reports, err := inspector.Nodes(t.Context(), cluster, "")
				require.NoError(t, err)
				require.Len(t, reports, 1)
				assert.Equal(t, c.action, reports[0].Action)
				assert.Equal(t, c.vm, reports[0].VM)
				assert.Equal(t, c.reason, reports[0].Reason)
				assert.Equal(t, c.changes, reports[0].Changes)
				assert.Empty(t, reports[0].Evidence)

				assert.Equal(t, c.reason != "", Findings(inspector.CheckNodes(t.Context(), cluster)).AnyFailed())
				for _, action := range cluster.Actions() {
					assert.Contains(t, []string{"list", "watch"}, action.GetVerb())
				}
			})
		})
	}
}

func TestANodeThatIsAskedAboutByNameHasItsEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Hour) // Timers that are left must end inside the bubble.
		inspector, _, cluster := lab(fake.Node{New: true, UUID: fake.UUIDA, Status: v1.ConditionTrue})
		_, err := inspector.Nodes(t.Context(), cluster, "db")
		require.EqualError(t, err, `there is no Node "db"`)

		reports, err := inspector.Nodes(t.Context(), cluster, "web")
		require.NoError(t, err)
		var fitting []core.Rule
		for _, evidence := range reports[0].Evidence {
			if len(evidence.Fits) > 0 {
				fitting = append(fitting, evidence.Rule)
			}
		}
		assert.Equal(t, []core.Rule{core.ByUUID}, fitting)
	})
}
