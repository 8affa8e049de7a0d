package node

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

func TestANewNodeIsPlannedOnce(t *testing.T) {
	worker := []fake.Node{{Name: "1", UUID: fake.UUIDA, New: true, Status: v1.ConditionTrue}}
	run(t, "from its admission to its update", worker, func(t *testing.T, r *rig) {
		node := r.Node("1")
		admittedBy := r.controller.plans.get(node)
		require.NotNil(t, admittedBy)
		var writtenBy *nodeplan.Decision
		r.Cluster.PrependReactor("update", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
			writtenBy = r.controller.plans.get(node)
			return false, nil, nil
		})
		require.NoError(t, r.initialize(t, func() {}))
		assert.Same(t, admittedBy, writtenBy)
		synctest.Wait()
		assert.Empty(t, r.controller.plans.byName, "nothing is kept of an initialised Node")
	})
}

func TestAKeptPlanHoldsUntilItsFactsChange(t *testing.T) {
	for name, c := range map[string]struct {
		change state.Change
		age    time.Duration
		holds  bool
	}{
		"another Node changed":    {change: state.Change{Nodes: []string{"b"}}, holds: true},
		"the Node or its VM did":  {change: state.Change{Nodes: []string{"a"}}},
		"a VM that it may be did": {change: state.Change{Candidates: []string{"a"}}},
		"a whole scope was read":  {change: state.Change{Unsettled: true}},
		"it has aged":             {age: planLifetime},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				node := fake.Node{Name: "a"}.Object(time.Now())
				for _, whilePlanning := range []bool{false, true} {
					plans := keptPlans{byName: map[string]*keptPlan{}}
					keep := plans.begin(node)
					if whilePlanning {
						plans.dropChanged(c.change)
					}
					keep(nodeplan.Decision{Action: nodeplan.Initialize})
					if !whilePlanning {
						plans.dropChanged(c.change)
					}
					time.Sleep(c.age)
					assert.Equal(t, c.holds, plans.get(node) != nil, "changed while planning: %v", whilePlanning)
				}
			})
		})
	}
}
