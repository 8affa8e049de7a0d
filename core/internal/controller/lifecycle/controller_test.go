package lifecycle

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/controllertest"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

type rig struct {
	*controllertest.Rig
	*Controller
	t *testing.T
}

// run starts with the silent Node "web" on VM 1, after a change to the platform.
func run(t *testing.T, name string, change func(*fake.Driver), test func(*testing.T, rig), taints ...string) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			settings := core.DefaultNodeSettings()
			settings.OutOfService, settings.PollInterval = true, time.Hour
			r := rig{Rig: controllertest.New(t, settings), t: t}
			r.Controller = NewController(r.Store, r.Client)
			r.Go(func() { r.Run(t.Context()) })
			change(r.Driver)
			r.Start(fake.Node{Name: "web", On: "1", UUID: fake.UUIDA, Taints: taints})
			test(t, r)
		})
	})
}

func remove(driver *fake.Driver)  { driver.Remove(controllertest.VM().Ref) }
func restore(driver *fake.Driver) { driver.Put(controllertest.VM()) }

func stop(driver *fake.Driver) {
	vm := controllertest.VM()
	vm.State = core.Stopped
	driver.Put(vm)
}

// passes plays the framework, and returns the first answer that is not "leave it".
func (r rig) passes(count int) string {
	for range count {
		time.Sleep(5 * time.Second)
		exists, err := r.InstanceExists(r.t.Context(), r.Node("web"))
		if !exists {
			require.NoError(r.t, err)
			return "delete"
		}
		if shutDown, _ := r.InstanceShutdown(r.t.Context(), r.Node("web")); shutDown && err == nil {
			return "taint"
		}
	}
	return ""
}

func (r rig) taints() (keys []string) {
	time.Sleep(time.Second)
	for _, taint := range r.Node("web").Spec.Taints {
		keys = append(keys, taint.Key)
	}
	return keys
}

func TestAnswersAndTheirCost(t *testing.T) {
	hide := func(driver *fake.Driver) { driver.Hide(controllertest.VM().Ref) }
	for name, c := range map[string]struct {
		change   func(*fake.Driver)
		want     string
		mostGets int
	}{
		"running":            {restore, "", 0},
		"gone":               {remove, "delete", 2},
		"stopped":            {stop, "taint", 2},
		"hidden from a list": {hide, "", 6},
	} {
		run(t, name, c.change, func(t *testing.T, r rig) {
			require.Empty(t, r.passes(2), "the second read is not due yet")
			assert.Equal(t, c.want, r.passes(10))
			assert.LessOrEqual(t, r.Driver.Calls("Get"), c.mostGets)
		})
	}
}

func TestAFailedReadIsAnErrorAndBreaksTheRun(t *testing.T) {
	run(t, "gone", remove, func(t *testing.T, r rig) {
		require.Empty(t, r.passes(2))
		down := errors.New("down")
		r.Driver.SetFault("eu", func(context.Context) error { return down })
		require.Empty(t, r.passes(2))
		exists, err := r.InstanceExists(t.Context(), r.Node("web"))
		require.ErrorContains(t, err, "down")
		require.NotErrorIs(t, err, down)
		require.True(t, exists)

		r.Driver.SetFault("eu", nil)
		require.Empty(t, r.passes(2))
		assert.Equal(t, "delete", r.passes(3))
	})
}

func TestTheLiveNodeHasTheLastWord(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*v1.Node)
		want   string
	}{
		"a new version":    {func(*v1.Node) {}, "delete"},
		"registered again": {func(node *v1.Node) { node.UID = "other" }, ""},
		"Ready":            {func(node *v1.Node) { node.Status.Conditions[0].Status = v1.ConditionTrue }, ""},
		"reporting":        {func(node *v1.Node) { node.Status.Conditions[0].Status = v1.ConditionFalse }, ""},
		"to be kept":       {func(node *v1.Node) { node.Annotations["hyperccm.io/keep"] = "" }, ""},
	} {
		run(t, name, remove, func(t *testing.T, r rig) {
			live := r.Node("web")
			live.ResourceVersion = "42"
			c.change(live)
			r.Cluster.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, live, nil })
			require.Equal(t, c.want, r.passes(10))
			if err := r.Delete(t.Context(), "web"); c.want == "" {
				require.Error(t, err)
				return
			}
			actions := r.Cluster.Actions()
			sent := actions[len(actions)-1].(clienttesting.DeleteAction).GetDeleteOptions().Preconditions
			assert.Equal(t, &metav1.Preconditions{UID: &live.UID, ResourceVersion: &live.ResourceVersion}, sent)
		})
	}
}

func TestEvidenceIsFreshAtTheWrite(t *testing.T) {
	for answer, c := range map[string]struct {
		change func(*fake.Driver)
		write  func(*Controller, context.Context, string) error
	}{"delete": {remove, (*Controller).Delete}, "taint": {stop, (*Controller).AddShutdownTaint}} {
		for name, back := range map[string]bool{" stays": false, " comes back": true} {
			run(t, answer+name, c.change, func(t *testing.T, r rig) {
				require.Equal(t, answer, r.passes(10))
				if back {
					restore(r.Driver)
				}
				time.Sleep(3 * time.Second)
				err := c.write(r.Controller, t.Context(), "web")
				assert.Equal(t, back, err != nil, err)
				assert.Equal(t, back, r.Writes() == 0)
			})
		}
	}
}

func TestTaintsFollowTheVM(t *testing.T) {
	const shutdown, outOfService, others = cloudapi.TaintNodeShutdown, v1.TaintNodeOutOfService, "example.com/other"
	for name, c := range map[string]struct {
		change       func(*fake.Driver)
		before, want []string
	}{
		"both go":                  {restore, []string{shutdown, outOfService}, nil},
		"others stay":              {restore, []string{shutdown, others}, []string{others}},
		"an operator's stays":      {restore, []string{outOfService}, []string{outOfService}},
		"out of service is added":  {stop, []string{shutdown}, []string{shutdown, outOfService}},
		"both stay while it's off": {stop, []string{shutdown, outOfService}, []string{shutdown, outOfService}},
	} {
		run(t, name, c.change, func(t *testing.T, r rig) {
			for range 15 { // This plays the node controller.
				time.Sleep(time.Second)
				decision, _ := r.Store.Plan(r.Node("web"), r.History("web"))
				r.Apply(r.Node("web"), decision)
			}
			assert.Equal(t, c.want, r.taints())
		}, c.before...)
	}
	run(t, "both come in one write", stop, func(t *testing.T, r rig) {
		require.Equal(t, "taint", r.passes(10))
		require.NoError(t, r.AddShutdownTaint(t.Context(), "web"))
		assert.Equal(t, []string{shutdown, outOfService}, r.taints())
		assert.Equal(t, 1, r.Writes())
	})
}
