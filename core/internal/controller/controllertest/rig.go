// Package controllertest runs a real store over a fake platform and a fake cluster,
// for the tests of the controllers. It is meant for a synctest bubble.
package controllertest

import (
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// Rig has one backend, "lab", whose region "eu" starts with VM().
type Rig struct {
	Driver   *fake.Driver
	Cluster  *kubefake.Clientset
	Client   *kube.NodeClient
	Recorder *record.FakeRecorder
	Store    *state.Store

	t       *testing.T
	running sync.WaitGroup
}

// VM returns the running VM "1", which has fake.UUIDA and the address 10.0.0.1.
func VM() core.VM {
	vm := fake.VM("eu", "1", fake.UUIDA)
	vm.Addresses = []core.Address{{IP: netip.MustParseAddr("10.0.0.1"), Primary: true}}
	return vm
}

// New returns a rig whose store has not been started.
func New(t *testing.T, settings core.NodeSettings) *Rig {
	return NewOn(t, settings, func(driver *fake.Driver) core.Driver { return driver })
}

// NewOn is New with a driver that is built on the fake one.
func NewOn(t *testing.T, settings core.NodeSettings, wrap func(*fake.Driver) core.Driver) *Rig {
	r := &Rig{
		t: t, Driver: fake.New("eu"), Cluster: kubefake.NewSimpleClientset(), Recorder: record.NewFakeRecorder(1000),
	}
	r.Driver.Put(VM())
	r.Client = kube.NewNodeClient(r.Cluster.CoreV1().Nodes())
	r.Store = state.New(core.Backend{Name: "lab", Driver: wrap(r.Driver), Nodes: settings})
	r.Store.EnableControllers(snapshot.Controllers{Node: true, Lifecycle: true})
	t.Cleanup(func() {
		r.running.Wait()
		time.Sleep(time.Hour) // Timers that are left must end inside the bubble.
	})
	return r
}

// Go runs a function that ends with the test's context.
func (r *Rig) Go(run func()) { r.running.Go(run) }

// Start creates the Nodes, and lets the store read them and the platform.
func (r *Rig) Start(nodes ...fake.Node) {
	for _, node := range nodes {
		r.Register(node)
	}
	factory := informers.NewSharedInformerFactory(r.Cluster, 0)
	informer := factory.Core().V1().Nodes().TypedInformer()
	_, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Node]{
		AddFunc:    r.Store.ObserveNode,
		UpdateFunc: func(_, node *v1.Node) { r.Store.ObserveNode(node) },
		DeleteFunc: func(node cache.DeletedObject[*v1.Node]) { r.Store.ForgetNode(node.GetName()) },
	})
	require.NoError(r.t, err)
	factory.StartWithContext(r.t.Context())
	time.Sleep(time.Second)
	r.Store.SetNodesSynced()
	r.Go(func() { r.Store.Run(r.t.Context()) })
	time.Sleep(time.Second)
}

// Register creates a Node.
func (r *Rig) Register(node fake.Node) {
	_, err := r.Cluster.CoreV1().Nodes().Create(r.t.Context(), node.Object(time.Now()), metav1.CreateOptions{})
	require.NoError(r.t, err)
	time.Sleep(time.Millisecond)
}

// Node returns a copy of a Node as the store has it, or nil.
func (r *Rig) Node(name string) *v1.Node {
	if node := r.Store.Node(name); node != nil {
		return node.DeepCopy()
	}
	return nil
}

// Writes counts the writes to Nodes so far, but for their creation.
func (r *Rig) Writes() (count int) {
	for _, action := range r.Cluster.Actions() {
		if action.Matches("patch", "nodes") || action.Matches("update", "nodes") || action.Matches("delete", "nodes") {
			count++
		}
	}
	return count
}

// Events returns the Events since the last call, each as its type, reason and message.
func (r *Rig) Events() (events []string) {
	for len(r.Recorder.Events) > 0 {
		events = append(events, <-r.Recorder.Events)
	}
	return events
}
