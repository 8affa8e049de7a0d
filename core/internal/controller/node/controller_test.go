package node

import (
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/controllertest"
	"github.com/hyperccm/hyperccm/core/internal/controller/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

type rig struct {
	*controllertest.Rig
	controller *Controller
	lifecycle  *lifecycle.Controller
	admitted   atomic.Int32
}

func run(t *testing.T, name string, nodes []fake.Node, test func(*testing.T, *rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{Rig: controllertest.New(t, core.DefaultNodeSettings())}
			r.start(t, nodes...)
			test(t, r)
		})
	})
}

func (r *rig) start(t *testing.T, nodes ...fake.Node) {
	r.lifecycle = lifecycle.NewController(r.Store, r.Client, nil, r.Recorder)
	r.controller = NewController(Options{
		Store: r.Store, Nodes: r.Cluster.CoreV1().Nodes(), Client: r.Client, Recorder: r.Recorder,
		Admit: func(*v1.Node) { r.admitted.Add(1) }, HandOver: r.lifecycle.Take,
	})
	r.Start(nodes...)
	r.Go(func() { r.lifecycle.Run(t.Context(), 2) })
	r.Go(func() { r.controller.Run(t.Context()) })
	time.Sleep(100 * time.Millisecond)
}

func (r *rig) problem(name string) string {
	if _, condition := nodeutil.GetNodeCondition(&r.Node(name).Status, ProblemCondition); condition != nil {
		return condition.Reason
	}
	return ""
}

// initialize plays the framework for the Node "1". The framework may take its time between its two steps.
func (r *rig) initialize(t *testing.T, between func()) error {
	node := r.Node("1")
	metadata, err := r.controller.InstanceMetadata(t.Context(), node)
	if err != nil {
		return err
	}
	between()
	node.Spec.ProviderID, node.Spec.Taints = metadata.ProviderID, nil
	_, err = r.controller.Initialize(t.Context(), node)
	time.Sleep(100 * time.Millisecond)
	return err
}

func TestAProblemIsSaidOnceAndOnTime(t *testing.T) {
	const ready = v1.ConditionTrue
	for name, c := range map[string]struct {
		node        fake.Node
		reason      string
		quiet, said time.Duration
	}{
		"a new Node with no VM": {
			node: fake.Node{New: true}, reason: "VMNotFound", quiet: 500 * time.Millisecond, said: time.Second,
		},
		"a disproved claim": {
			node: fake.Node{ProviderID: "fake://eu/1", UUID: fake.UUIDB, Status: ready}, reason: "UUIDMismatch",
		},
		"Ready, and the VM gone": {
			node:   fake.Node{On: "2", Status: ready},
			reason: "VMNotFound", quiet: 50 * time.Second, said: 10 * time.Second,
		},
		"reporting, the VM gone": {
			node:   fake.Node{On: "2", Status: v1.ConditionFalse},
			reason: "VMNotFound", quiet: 9 * time.Second, said: 2 * time.Second,
		},
		"a damaged record": {
			node:   fake.Node{ProviderID: "fake://eu/1", Annotations: map[string]string{"hyperccm.io/vm": "{"}},
			reason: "InvalidRecord",
		},
		"a kubelet that needs none": {quiet: time.Minute},
	} {
		c.node.Name = "web"
		run(t, name, []fake.Node{c.node}, func(t *testing.T, r *rig) {
			if c.quiet > 0 {
				time.Sleep(c.quiet)
				assert.Empty(t, r.problem("web"))
			}
			time.Sleep(c.said)
			assert.Equal(t, c.reason, r.problem("web"))
			time.Sleep(5 * time.Minute)
			assert.Len(t, r.Events(), min(len(c.reason), 1))
			assert.Equal(t, min(len(c.reason), 1), r.Writes())
		})
	}
}

func TestAChangeToAVMCostsOneWrite(t *testing.T) {
	web := []fake.Node{{Name: "web", On: "1", UUID: fake.UUIDA, IP: "10.0.0.1", Status: v1.ConditionTrue}}
	address := func(n *v1.Node) string { return n.Status.Addresses[0].Address }
	host := func(n *v1.Node) string { return n.Labels["hyperccm.io/host"] }
	for name, c := range map[string]struct {
		change func(*core.VM)
		writes int
		want   func(*v1.Node) string
	}{
		"10.0.0.2": {func(vm *core.VM) { vm.Addresses[0].IP = netip.MustParseAddr("10.0.0.2") }, 1, address},
		"host-2":   {func(vm *core.VM) { vm.Host = "host-2" }, 1, host},
		"10.0.0.1": {func(vm *core.VM) { vm.Addresses = nil }, 0, address},
	} {
		run(t, name, web, func(t *testing.T, r *rig) {
			vm := controllertest.VM()
			c.change(&vm)
			r.Driver.Put(vm)
			time.Sleep(5 * time.Minute)
			assert.Equal(t, name, c.want(r.Node("web")))
			assert.Equal(t, c.writes, r.Writes())
		})
	}
}

func TestInitialization(t *testing.T) {
	worker := []fake.Node{{Name: "1", New: true, Status: v1.ConditionTrue}}
	moveName := func(r *rig) {
		newer := controllertest.VM()
		r.Driver.Remove(newer.Ref)
		newer.Ref.ID, newer.ProviderID = "2", "fake://eu/2"
		r.Driver.Put(newer)
	}

	run(t, "stores the record, and leaves the addresses to the framework at first", worker, func(t *testing.T, r *rig) {
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, r.admitted.Load())
		require.NoError(t, r.initialize(t, func() {}))
		assert.Contains(t, r.Node("1").Annotations["hyperccm.io/vm"], `"rule":"name"`)
		assert.Equal(t, 1, r.Writes())
		time.Sleep(frameworkTurn)
		assert.Equal(t, "10.0.0.1", r.Node("1").Status.Addresses[0].Address)
	})
	run(t, "relies on a list from after the Node registered", nil, func(t *testing.T, r *rig) {
		moveName(r)
		r.Register(worker[0])
		time.Sleep(2 * time.Second)
		require.NoError(t, r.initialize(t, func() {}))
		assert.Equal(t, "fake://eu/2", r.Node("1").Spec.ProviderID)
	})
	run(t, "is refused if the VM has changed meanwhile", worker, func(t *testing.T, r *rig) {
		require.ErrorContains(t, r.initialize(t, func() {
			moveName(r)
			time.Sleep(time.Minute)
		}), "changed while")
		assert.Zero(t, r.Writes())
	})
	run(t, "is refused if the Node has been replaced meanwhile", worker, func(t *testing.T, r *rig) {
		require.Error(t, r.initialize(t, func() {
			replacement := r.Node("1")
			replacement.UID = "other"
			r.Store.ObserveNode(replacement)
		}))
		assert.Zero(t, r.Writes())
	})
	run(t, "is tried again after the API server refused it", worker, func(t *testing.T, r *rig) {
		r.Cluster.PrependReactor("update", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, errors.New("no")
		})
		require.Error(t, r.initialize(t, func() {}))
		time.Sleep(3 * time.Second)
		assert.Equal(t, "UpdateRefused", r.problem("1"))
		assert.EqualValues(t, 2, r.admitted.Load())
	})

	var twins []fake.Node
	for _, name := range strings.Fields("a b c d e f") {
		twins = append(twins, fake.Node{Name: name, UUID: fake.UUIDA, New: true, Status: v1.ConditionTrue})
	}
	run(t, "gives a VM to one of the Nodes that report", twins, func(t *testing.T, r *rig) {
		require.EqualValues(t, 1, r.admitted.Load())
		time.Sleep(time.Minute)
		var winner string
		for _, node := range twins {
			if r.problem(node.Name) == "" {
				winner += node.Name
			}
		}
		require.NoError(t, r.Cluster.CoreV1().Nodes().Delete(t.Context(), winner, metav1.DeleteOptions{}))
		time.Sleep(100 * time.Millisecond)
		assert.EqualValues(t, 2, r.admitted.Load(), "the next takes it at once")
	})
}

func TestAConditionThatAnotherWritesTooComesToRest(t *testing.T) {
	for name, node := range map[string]fake.Node{
		"we have a problem": {Name: "web", New: true},
		"we have none":      {Name: "web", ProviderID: "other://1"},
	} {
		run(t, name, []fake.Node{node}, func(t *testing.T, r *rig) {
			time.Sleep(time.Minute)
			theirs := v1.NodeCondition{Type: ProblemCondition, Status: v1.ConditionTrue, Reason: "Theirs"}
			var replaced int
			for range 5 {
				require.NoError(t, r.Client.SetCondition(t.Context(), r.Node("web"), theirs))
				time.Sleep(5 * time.Second)
				if r.problem("web") != theirs.Reason {
					replaced++
				}
			}
			assert.Equal(t, 1, replaced)
		})
	}
}
