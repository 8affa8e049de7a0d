package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OtherNamespace is for the Services of a second author. Those of the first are in kube-public.
const OtherNamespace = v1.NamespaceNodeLease

// Guest is the cluster whose Nodes hyperccm serves. Its methods play the kubelet
// and the operator.
type Guest struct {
	*Cluster
	// Env is the whole environment of each hyperccm that is started.
	Env []string
	t   T
}

// NewBareGuest returns a Guest with no RBAC, for a test that installs hyperccm's itself.
func NewBareGuest(t T, cluster *Cluster) *Guest { return &Guest{Cluster: cluster, t: t} }

// NewLastGuest installs the RBAC that we ship. It leaves its objects behind, so no other test may use the cluster.
func NewLastGuest(t T, cluster *Cluster) *Guest {
	t.Helper()
	for _, file := range []string{"rbac.yaml", "failover-rbac.yaml"} {
		manifest, err := os.ReadFile(filepath.Join(Root(), "deploy", file))
		require.NoError(t, err)
		cluster.Apply(t, string(manifest))
	}
	cluster.awaitRight(t, metav1.NamespaceSystem, "hyperccm", "", Rule("list", "", "nodes"))
	cluster.awaitRight(t, metav1.NamespaceSystem, "hyperccm", v1.NamespaceNodeLease,
		Rule("list", coordinationv1.GroupName, "leases"))
	return NewBareGuest(t, cluster)
}

// NewGuest installs the RBAC that we ship, and empties the cluster when the test ends.
func NewGuest(t T, cluster *Cluster) *Guest {
	t.Helper()
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		release := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))
		for _, namespace := range []string{metav1.NamespacePublic, OtherNamespace} {
			var services v1.ServiceList
			require.NoError(t, cluster.Objects.List(ctx, &services, client.InNamespace(namespace)))
			for _, service := range services.Items {
				require.NoError(t, client.IgnoreNotFound(cluster.Objects.Patch(ctx, &service, release)))
			}
			require.NoError(t, errors.Join(
				cluster.Objects.DeleteAllOf(ctx, &v1.Event{}, client.InNamespace(namespace)),
				cluster.Objects.DeleteAllOf(ctx, &v1.Service{}, client.InNamespace(namespace)),
			))
		}
		var nodes v1.NodeList
		require.NoError(t, cluster.Objects.List(ctx, &nodes))
		for _, node := range nodes.Items {
			if len(node.Finalizers) > 0 {
				require.NoError(t, cluster.Objects.Patch(ctx, &node, release))
			}
		}
		require.NoError(t, errors.Join(
			cluster.Objects.DeleteAllOf(ctx, &v1.Node{}),
			cluster.Objects.DeleteAllOf(ctx, &appsv1.Deployment{}, client.InNamespace(metav1.NamespaceSystem)),
			cluster.Objects.DeleteAllOf(ctx, &v1.Event{}, client.InNamespace(metav1.NamespaceDefault)),
			cluster.Objects.DeleteAllOf(ctx, &coordinationv1.Lease{}, client.InNamespace(metav1.NamespaceSystem)),
			cluster.Objects.DeleteAllOf(ctx, &coordinationv1.Lease{}, client.InNamespace(v1.NamespaceNodeLease)),
			cluster.Objects.DeleteAllOf(ctx, &storagev1.VolumeAttachment{}),
			cluster.Objects.DeleteAllOf(ctx, &v1.Pod{}, client.InNamespace(metav1.NamespaceDefault),
				client.GracePeriodSeconds(0)),
		))
	})
	return NewLastGuest(t, cluster)
}

// KubeconfigFor returns the path of a kubeconfig for a ServiceAccount of kube-system.
func (g *Guest) KubeconfigFor(account string) string {
	g.t.Helper()
	token := g.Token(g.t, metav1.NamespaceSystem, account)
	return WriteFile(g.t, "guest.kubeconfig", Kubeconfig(g.Admin.Host, g.Admin.CAData, token, ""))
}

// KubeconfigWith returns the path of a kubeconfig that has only these rights.
func (g *Guest) KubeconfigWith(rules ...rbacv1.PolicyRule) string {
	g.t.Helper()
	account := g.NewAccount(g.t, metav1.NamespaceSystem)
	g.Grant(g.t, metav1.NamespaceSystem, account, "", rules...)
	return g.KubeconfigFor(account)
}

// SetReady makes Nodes Ready, or Unknown as when their kubelet falls silent.
func (g *Guest) SetReady(ready bool, names ...string) {
	g.t.Helper()
	g.setReadiness(readiness(ready), names)
}

// SetUnhealthy has the Nodes' kubelets report Ready=False, at a time that long ago.
func (g *Guest) SetUnhealthy(ago time.Duration, names ...string) {
	g.t.Helper()
	heartbeat := metav1.NewTime(time.Now().Add(-ago))
	g.setReadiness(v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionFalse, LastHeartbeatTime: heartbeat}, names)
}

func (g *Guest) setReadiness(ready v1.NodeCondition, names []string) {
	g.t.Helper()
	for _, name := range names {
		g.EditStatus(name, func(node *v1.Node) { setCondition(node, ready) })
	}
}

func setCondition(node *v1.Node, to v1.NodeCondition) {
	for i, condition := range node.Status.Conditions {
		if condition.Type == to.Type {
			node.Status.Conditions[i] = to
		}
	}
}

// Edit changes a Node's metadata or spec.
func (g *Guest) Edit(name string, change func(*v1.Node)) {
	g.t.Helper()
	g.edit(name, change, g.Client.CoreV1().Nodes().Update)
}

// EditStatus changes a Node's status.
func (g *Guest) EditStatus(name string, change func(*v1.Node)) {
	g.t.Helper()
	g.edit(name, change, g.Client.CoreV1().Nodes().UpdateStatus)
}

func (g *Guest) edit(
	name string, change func(*v1.Node), write func(context.Context, *v1.Node, metav1.UpdateOptions) (*v1.Node, error),
) {
	g.t.Helper()
	require.NoError(g.t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node := g.Node(name).Node
		change(node)
		_, err := write(g.t.Context(), node, metav1.UpdateOptions{})
		return err
	}))
}

// Node reads a Node that must exist.
func (g *Guest) Node(name string) Node {
	g.t.Helper()
	node, err := g.Client.CoreV1().Nodes().Get(g.t.Context(), name, metav1.GetOptions{})
	require.NoError(g.t, err)
	return Node{node}
}

// WatchNodes reports every change in order, from the Nodes that are there now. Before
// is nil for a new Node, and after for a deleted one.
func (g *Guest) WatchNodes(changed func(before, after *v1.Node)) {
	g.t.Helper()
	config := rest.CopyConfig(g.Admin)
	config.ContentType = runtime.ContentTypeProtobuf
	informer := coreinformers.NewNodeInformer(kubernetes.NewForConfigOrDie(config), 0, nil)
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(node any) { changed(nil, node.(*v1.Node)) },
		UpdateFunc: func(before, after any) { changed(before.(*v1.Node), after.(*v1.Node)) },
		DeleteFunc: func(node any) {
			if missed, ok := node.(cache.DeletedFinalStateUnknown); ok {
				node = missed.Obj
			}
			changed(node.(*v1.Node), nil)
		},
	})
	require.NoError(g.t, err)
	ctx, stop := context.WithCancel(g.t.Context())
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	g.t.Cleanup(func() {
		stop()
		running.Wait()
	})
	require.True(g.t, cache.WaitForCacheSync(ctx.Done(), registration.HasSynced))
}

// Await waits until a Node, which must exist throughout, passes every check.
func (g *Guest) Await(name string, checks ...Check) (node Node) {
	g.t.Helper()
	Eventually(g.t, func() error {
		node = g.Node(name)
		return node.Check(checks...)
	})
	return node
}

// Expect checks a Node once, for a test whose witness has shown that the time has come.
func (g *Guest) Expect(name string, checks ...Check) {
	g.t.Helper()
	require.NoError(g.t, g.Node(name).Check(checks...))
}

// Hold checks that Nodes exist and pass a check throughout the period.
func (g *Guest) Hold(period time.Duration, check Check, names ...string) {
	g.t.Helper()
	consistently(g.t, period, func() error {
		var failures []error
		for _, name := range names {
			failures = append(failures, g.Node(name).Check(check))
		}
		return errors.Join(failures...)
	})
}

// AwaitDeleted waits until a Node is gone.
func (g *Guest) AwaitDeleted(name string) {
	g.t.Helper()
	Eventually(g.t, func() error {
		node, err := g.Client.CoreV1().Nodes().Get(g.t.Context(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(fmt.Errorf("node %s still exists, with problem %+v", name, Node{node}.Problem()), err)
	})
}

// Events returns the Events of one type that a Node has.
func (g *Guest) Events(name, kind string) []v1.Event {
	g.t.Helper()
	events, err := g.Client.CoreV1().Events("").List(g.t.Context(), metav1.ListOptions{
		FieldSelector: fields.Set{"involvedObject.name": name, "type": kind}.String(),
	})
	require.NoError(g.t, err)
	return events.Items
}

// Warnings returns the Warning Events of a Node.
func (g *Guest) Warnings(name string) []v1.Event {
	g.t.Helper()
	return g.Events(name, v1.EventTypeWarning)
}

// AwaitWarning waits for a Warning Event on a Node, and returns its message.
func (g *Guest) AwaitWarning(name, reason string) string {
	g.t.Helper()
	return g.awaitEvent(name, v1.EventTypeWarning, reason, "")
}

// AwaitNormal waits for a Normal Event on a Node that mentions the text, and returns its message.
func (g *Guest) AwaitNormal(name, reason, text string) string {
	g.t.Helper()
	return g.awaitEvent(name, v1.EventTypeNormal, reason, text)
}

func (g *Guest) awaitEvent(name, kind, reason, text string) (message string) {
	g.t.Helper()
	Eventually(g.t, func() error {
		for _, event := range g.Events(name, kind) {
			if event.Reason == reason && strings.Contains(event.Message, text) {
				message = event.Message
				return nil
			}
		}
		return fmt.Errorf("node %s has no %s Event %s that mentions %q", name, kind, reason, text)
	})
	return message
}
