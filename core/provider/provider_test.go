package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	cloudapi "k8s.io/cloud-provider/api"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

// These tests call InstancesV2 by hand under a fake clock, to reach orders of
// events that the end-to-end tests cannot arrange.

type rig struct {
	*cloud
	t       require.TestingT
	ctx     context.Context
	driver  *fake.Driver
	cluster *kubefake.Clientset
}

func newRig(ctx context.Context, t require.TestingT, driver *fake.Driver) (r rig, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	r = rig{t: t, ctx: ctx, driver: driver, cluster: kubefake.NewSimpleClientset()}
	r.cloud = New("fake", core.Backend{Name: "lab", Driver: driver, Nodes: core.DefaultNodeSettings()}).(*cloud)
	r.servesNodes.Store(true)
	factory := informers.NewSharedInformerFactory(r.cluster, 0)
	require.NoError(t, r.start(ctx, clients{controller: r.cluster, informers: r.cluster, nodes: factory.Core().V1().Nodes()}))
	factory.StartWithContext(ctx)
	time.Sleep(2 * time.Second)
	return r, func() {
		cancel()
		time.Sleep(time.Minute)
	}
}

func inBubble(t *testing.T, driver *fake.Driver, test func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, stop := newRig(t.Context(), t, driver)
		defer stop()
		test(t, r)
	})
}

func uuidOf(n int) string { return fmt.Sprintf("aaaaaaa1-0000-4000-8000-%012d", n) }

func (r rig) register(name, providerID, uuid string) *v1.Node {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.Now()},
		Spec:       v1.NodeSpec{ProviderID: providerID},
		Status:     v1.NodeStatus{NodeInfo: v1.NodeSystemInfo{SystemUUID: uuid}},
	}
	if providerID == "" {
		node.Spec.Taints = []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider}}
	}
	_, err := r.cluster.CoreV1().Nodes().Create(r.ctx, node, metav1.CreateOptions{})
	require.NoError(r.t, err)
	time.Sleep(time.Millisecond)
	return node
}

func (r rig) node(name string) *v1.Node {
	node, err := r.nodes.Get(name)
	require.NoError(r.t, err)
	return node.DeepCopy()
}

// passes plays the life cycle controller, and returns the first verdict that is not "leave it".
func (r rig) passes(count int, name string) string {
	for range count {
		time.Sleep(5 * time.Second)
		exists, err := r.InstanceExists(r.ctx, r.node(name))
		if !exists {
			require.NoError(r.t, err)
			return "delete"
		}
		if shutDown, _ := r.InstanceShutdown(r.ctx, r.node(name)); shutDown && err == nil {
			return "taint"
		}
	}
	return ""
}

// withVM returns a platform of one VM.
func withVM() (*fake.Driver, core.VM) {
	driver, vm := fake.New("eu"), fake.VM("eu", "1", uuidOf(1))
	vm.Addresses = []core.Address{{IP: netip.MustParseAddr("10.0.0.1"), Primary: true}}
	driver.Put(vm)
	return driver, vm
}

func TestAFirstBindingRestsOnAListFromAfterRegistration(t *testing.T) {
	driver, vm := withVM()
	inBubble(t, driver, func(t *testing.T, r rig) {
		// The name has moved to another VM since the last poll.
		driver.Remove(vm.Ref)
		newer := vm
		newer.Ref.ID, newer.ProviderID = "2", "fake://eu/2"
		driver.Put(newer)

		node := r.register("1", "", "")
		_, err := r.InstanceMetadata(t.Context(), node)
		require.ErrorContains(t, err, "ReadingPlatform")
		time.Sleep(time.Second)
		metadata, err := r.InstanceMetadata(t.Context(), node)
		require.NoError(t, err)
		assert.Equal(t, "fake://eu/2", metadata.ProviderID)
	})
}

func TestTwoReadyNodesNeverGetOneVM(t *testing.T) {
	driver, _ := withVM()
	inBubble(t, driver, func(t *testing.T, r rig) {
		for _, name := range []string{"a", "b"} {
			node := r.register(name, "", uuidOf(1))
			node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
			_, err := r.cluster.CoreV1().Nodes().UpdateStatus(t.Context(), node, metav1.UpdateOptions{})
			require.NoError(t, err)
		}
		time.Sleep(time.Minute)
		_, err := r.InstanceMetadata(t.Context(), r.node("a"))
		require.NoError(t, err)
		_, err = r.InstanceMetadata(t.Context(), r.node("b"))
		require.ErrorContains(t, err, `belongs to the Ready Node "a"`)
	})
}

func TestDeletionNamesTheVersionThatWasReadLive(t *testing.T) {
	driver, vm := withVM()
	inBubble(t, driver, func(t *testing.T, r rig) {
		r.register("web", vm.ProviderID, vm.UUID)
		nodes := r.client.CoreV1().Nodes()
		require.ErrorContains(t, nodes.Delete(t.Context(), "web", metav1.DeleteOptions{}), "replaced")

		driver.Remove(vm.Ref)
		time.Sleep(time.Minute)
		var live atomic.Pointer[v1.Node]
		r.cluster.PrependReactor("get", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, live.Load(), nil })
		for _, change := range []func(*v1.Node){
			func(node *v1.Node) { node.UID = "registered-again" },
			func(node *v1.Node) {
				node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
			},
			func(node *v1.Node) { node.Annotations["hyperccm.io/keep"] = "" },
		} {
			node := r.node("web")
			change(node)
			live.Store(node)
			require.Empty(t, r.passes(10, "web"))
		}

		node := r.node("web")
		node.ResourceVersion = "42"
		live.Store(node)
		require.Equal(t, "delete", r.passes(2, "web"))
		require.NoError(t, nodes.Delete(t.Context(), "web", metav1.DeleteOptions{}))
		actions := r.cluster.Actions()
		sent := actions[len(actions)-1].(clienttesting.DeleteAction).GetDeleteOptions().Preconditions
		assert.Equal(t, &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion}, sent)
	})
}

func TestAVMThatAListHidesIsNotGoneAndHasNoSuccessor(t *testing.T) {
	driver, vm := withVM()
	inBubble(t, driver, func(t *testing.T, r rig) {
		r.register("web", vm.ProviderID, vm.UUID)
		driver.Hide(vm.Ref)
		time.Sleep(time.Minute)
		require.Empty(t, r.passes(12, "web"))
		assert.LessOrEqual(t, driver.Calls("Get"), 6, "one read in confirmAfter, though asked four times")

		driver.Put(fake.VM("eu", "clone", vm.UUID))
		require.Empty(t, r.passes(24, "web"))
		assert.Contains(t, r.node("web").Annotations["hyperccm.io/vm"], `"id":"1"`)
	})
}

// The model knows the truth about each VM, whatever the lists and faults show.
func TestNoSequenceOfEventsCostsALivingNode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			driver := fake.New("eu")
			driver.Character.ReusesIDs = true
			type truth struct {
				vm     core.VM
				exists bool
				// since is when the providerID's own VM went.
				since time.Time
			}
			machines := map[string]*truth{}
			for i := range 3 {
				machines[strconv.Itoa(i)] = &truth{vm: fake.VM("eu", strconv.Itoa(i), uuidOf(i+1)), exists: true}
				driver.Put(machines[strconv.Itoa(i)].vm)
			}
			r, stop := newRig(context.Background(), t, driver)
			defer stop()
			for name, m := range machines {
				r.register(name, m.vm.ProviderID, m.vm.UUID)
			}
			judge := func(name string, passes int) string {
				m, verdict := machines[name], r.passes(passes, name)
				if verdict != "" {
					require.Equal(t, verdict == "taint", m.exists, "%s of Node %s", verdict, name)
					require.True(t, !m.exists || m.vm.State == core.Stopped, "taint of Node %s", name)
				}
				if verdict == "delete" {
					require.GreaterOrEqual(t, time.Since(m.since), 10*time.Second)
				}
				return verdict
			}

			for step := range rapid.IntRange(1, 20).Draw(t, "steps") {
				name := strconv.Itoa(rapid.IntRange(0, 2).Draw(t, "vm"))
				m := machines[name]
				switch event := rapid.SampledFrom([]string{"state", "delete", "reuse", "restore", "hide", "fail", "mend", "wait"}).Draw(t, "event"); {
				case event == "fail":
					driver.SetFault("eu", func(context.Context) error { return errors.New("down") })
				case event == "mend":
					driver.SetFault("eu", nil)
				case event == "wait" || !m.exists:
					time.Sleep(time.Minute)
				case event == "hide": // Only the first VM: nothing can know of a twin that no list shows.
					driver.Hide(core.Ref{Scope: "eu", ID: name})
				case event == "state":
					m.vm.State = rapid.SampledFrom([]core.State{core.Running, core.Changing, core.Stopped, core.Unknown}).Draw(t, "state")
					driver.Put(m.vm)
				case event == "restore":
					driver.Remove(m.vm.Ref)
					m.vm, m.since = fake.VM("eu", fmt.Sprint("restored-", step), m.vm.UUID), cmp.Or(m.since, time.Now())
					driver.Put(m.vm)
				default:
					driver.Remove(m.vm.Ref)
					m.exists, m.since = false, cmp.Or(m.since, time.Now())
					if event == "reuse" {
						driver.Put(fake.VM("eu", m.vm.Ref.ID, uuidOf(100+step)))
					}
				}
				judge(name, rapid.IntRange(0, 4).Draw(t, "passes"))
			}

			driver.SetFault("eu", nil)
			for name, m := range machines {
				if verdict := judge(name, 30); !m.exists {
					require.Equal(t, "delete", verdict, "Node %s of a deleted VM", name)
				}
			}
		})
	})
}
