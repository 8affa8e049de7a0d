package lifecycle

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
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/record"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/controllertest"
	"github.com/hyperccm/hyperccm/core/internal/controller/node"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

const shutdown, outOfService = cloudapi.TaintNodeShutdown, v1.TaintNodeOutOfService

type rig struct {
	*controllertest.Rig
	*Controller
	// begin starts the controllers when time first passes, so that a test can prepare without a race.
	begin func()
}

// run starts with the silent Node "web" on VM 1, after a change to the platform.
func run(t *testing.T, name string, change func(*fake.Driver), test func(*testing.T, rig), taints ...string) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			settings := core.DefaultNodeSettings()
			settings.OutOfService, settings.PollInterval = true, time.Hour
			r := rig{Rig: controllertest.New(t, settings)}
			r.Controller = NewController(r.Store, r.Client, nil, r.Recorder)
			nodes := node.NewController(node.Options{
				Store: r.Store, Client: r.Client, Recorder: record.NewFakeRecorder(100), HandOver: r.Take,
			})
			change(r.Driver)
			r.Start(fake.Node{Name: "web", On: "1", UUID: fake.UUIDA, IP: "10.0.0.1", Taints: taints})
			r.begin = sync.OnceFunc(func() {
				r.Go(func() { r.Run(t.Context(), 1) })
				r.Go(func() { nodes.Run(t.Context()) })
			})
			synctest.Wait()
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

// after returns what has become of the Node: "deleted", or the keys of its taints.
func (r rig) after(pause time.Duration) (outcome []string) {
	r.begin()
	time.Sleep(pause)
	synctest.Wait()
	web := r.Node("web")
	if web == nil {
		return []string{"deleted"}
	}
	for _, taint := range web.Spec.Taints {
		outcome = append(outcome, taint.Key)
	}
	return outcome
}

func TestWritesAndTheirCost(t *testing.T) {
	hide := func(driver *fake.Driver) { driver.Hide(controllertest.VM().Ref) }
	const evidence = `as its kubelet is silent, and live reads over 10s showed VM "1" in region "eu" `
	for name, c := range map[string]struct {
		change       func(*fake.Driver)
		want, events []string
		mostGets     int
	}{
		"running":            {change: restore, mostGets: 5},
		"hidden from a list": {change: hide, mostGets: 7},
		"gone": {remove, []string{"deleted"}, []string{
			"Normal DeletingNode Deleted the Node, " + evidence +
				"gone, and new lists show no VM that may be its restore.",
		}, 2},
		"stopped": {stop, []string{shutdown, outOfService}, []string{
			"Normal TaintAdded Added the taint " + shutdown + ", " + evidence + "off.",
			"Normal TaintAdded Added the taint " + outOfService + ", " + evidence + "off.",
		}, 5},
	} {
		run(t, name, c.change, func(t *testing.T, r rig) {
			require.Empty(t, r.after(9*time.Second), "the second read is not due yet")
			assert.Equal(t, c.want, r.after(2*time.Second))
			assert.Equal(t, c.want, r.after(50*time.Second))
			assert.Equal(t, c.events, r.Events())
			assert.Equal(t, 1, r.Writes(), "a Node that is left alone gets its condition, and no other write")
			assert.LessOrEqual(t, r.Driver.Calls("Get"), c.mostGets)
		})
	}
}

func TestAFailedReadBreaksTheRun(t *testing.T) {
	run(t, "gone", remove, func(t *testing.T, r rig) {
		require.Empty(t, r.after(5*time.Second))
		r.Driver.SetFault("eu", func(context.Context) error { return errors.New("down") })
		require.Empty(t, r.after(10*time.Second))
		r.Driver.SetFault("eu", nil)
		require.Empty(t, r.after(10*time.Second))
		assert.Equal(t, []string{"deleted"}, r.after(10*time.Second))
	})
}

func TestTheLiveNodeHasTheLastWord(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*v1.Node)
		deleted bool
	}{
		"a new version":    {func(*v1.Node) {}, true},
		"registered again": {func(node *v1.Node) { node.UID = "other" }, false},
		"Ready":            {func(node *v1.Node) { node.Status.Conditions[0].Status = v1.ConditionTrue }, false},
		"reporting":        {func(node *v1.Node) { node.Status.Conditions[0].Status = v1.ConditionFalse }, false},
		"to be kept":       {func(node *v1.Node) { node.Annotations["hyperccm.io/keep"] = "" }, false},
		"being deleted":    {func(node *v1.Node) { node.DeletionTimestamp = new(metav1.Now()) }, false},
	} {
		run(t, name, remove, func(t *testing.T, r rig) {
			live := r.Node("web")
			live.ResourceVersion = "42"
			c.change(live)
			r.Cluster.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, live, nil
			})
			require.Equal(t, c.deleted, r.after(time.Minute) != nil)
			actions := r.Cluster.Actions()
			isDeletion := func(a clienttesting.Action) bool { return a.Matches("delete", "nodes") }
			deletion := slices.IndexFunc(actions, isDeletion)
			if !c.deleted {
				assert.Equal(t, "get", actions[len(actions)-1].GetVerb())
				assert.Negative(t, deletion)
				assert.Empty(t, r.Events())
				assert.False(t, r.InstanceExists(r.Node("web")), "the plan for the cached Node is to delete it")
				return
			}
			sent := actions[deletion].(clienttesting.DeleteAction).GetDeleteOptions().Preconditions
			assert.Equal(t, &metav1.Preconditions{UID: &live.UID, ResourceVersion: &live.ResourceVersion}, sent)
		})
	}
}

func TestEvidenceIsFreshAtTheWrite(t *testing.T) {
	for write, change := range map[string]func(*fake.Driver){"delete": remove, "taint": stop} {
		for name, back := range map[string]bool{" stays": false, " comes back": true} {
			run(t, write+name, change, func(t *testing.T, r rig) {
				var delay sync.Once
				slow := slowGets{r.Cluster.CoreV1().Nodes(), func() {
					delay.Do(func() {
						if back {
							restore(r.Driver)
						}
						time.Sleep(3 * time.Second)
					})
				}}
				*r.client = *kube.NewNodeClient(slow)
				assert.Equal(t, back, r.after(time.Minute) == nil)
			})
		}
	}
}

// slowGets is an API server that calls a function before it answers a get.
type slowGets struct {
	corev1client.NodeInterface
	before func()
}

func (s slowGets) Get(ctx context.Context, name string, options metav1.GetOptions) (*v1.Node, error) {
	s.before()
	return s.NodeInterface.Get(ctx, name, options)
}

func TestARefusedWriteIsNotReportedAsDone(t *testing.T) {
	for verb, change := range map[string]func(*fake.Driver){"delete": remove, "patch": stop} {
		run(t, verb, change, func(t *testing.T, r rig) {
			r.Cluster.PrependReactor(verb, "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, nil, errors.New("no")
			})
			assert.Empty(t, r.after(5*time.Minute))
			var warnings []string
			if verb == "delete" {
				warnings = []string{"Warning DeletingNodeFailed Its VM is gone, but the Node cannot be deleted: no"}
			}
			assert.ElementsMatch(t, warnings, slices.Compact(r.Events()))
			assert.Greater(t, r.Writes(), 5)
			assert.Less(t, r.Writes(), 60, "retries back off")
			assert.Equal(t, verb == "patch", r.InstanceShutdown(r.Node("web")))
		})
	}
}

func TestTaintsFollowTheVM(t *testing.T) {
	const others = "example.com/other"
	both := []string{shutdown, outOfService}
	for name, c := range map[string]struct {
		change       func(*fake.Driver)
		before, want []string
	}{
		"both go":                  {restore, both, nil},
		"others stay":              {restore, []string{shutdown, others}, []string{others}},
		"an operator's stays":      {restore, []string{outOfService}, []string{outOfService}},
		"out of service is added":  {stop, []string{shutdown}, both},
		"both stay while it's off": {stop, both, both},
	} {
		run(t, name, c.change, func(t *testing.T, r rig) {
			assert.Equal(t, c.want, r.after(15*time.Second))
			assert.Len(t, r.Events(), max(len(c.before)-len(c.want), len(c.want)-len(c.before)))
		}, c.before...)
	}
}
