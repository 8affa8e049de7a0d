package harness

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// UsualRenewal is how often a kubelet renews its Lease by default.
const UsualRenewal = 10 * time.Second

// LiveKubelet plays the kubelet of a registered Node. It renews the Lease, reports Ready,
// and starts and ends the Node's Pods. A step that fails is tried again, as a kubelet would.
type LiveKubelet struct {
	guest   *Guest
	name    string
	renewal time.Duration

	mu        sync.Mutex
	silent    bool
	renewedAt time.Time
}

// RunKubelet plays a Node's kubelet until the test ends.
func (g *Guest) RunKubelet(name string, renewal time.Duration) *LiveKubelet {
	g.t.Helper()
	g.Edit(name, func(node *v1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, "volumes.kubernetes.io/controller-managed-attach-detach", "true")
	})
	g.EditStatus(name, func(node *v1.Node) {
		node.Status.Allocatable = v1.ResourceList{v1.ResourcePods: resource.MustParse("110")}
	})
	require.NoError(g.t, g.Objects.Create(g.t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: v1.NamespaceNodeLease, Name: name},
		Spec:       coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(4 * renewal.Seconds()))},
	}))
	k := &LiveKubelet{guest: g, name: name, renewal: renewal}
	InBackground(g.t, k.round)
	return k
}

// Silence ends the kubelet just after a renewal, which is the moment that a failover takes longest from.
func (k *LiveKubelet) Silence() {
	k.mu.Lock()
	defer k.mu.Unlock()
	require.NoError(k.guest.t, k.renew(k.guest.t.Context()))
	k.silent = true
}

// Resume has the kubelet run again.
func (k *LiveKubelet) Resume() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.silent = false
}

func (k *LiveKubelet) round(ctx context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.silent {
		return
	}
	if time.Since(k.renewedAt) >= k.renewal {
		_ = k.renew(ctx)
	}
	_ = k.report(ctx)
}

func (k *LiveKubelet) renew(ctx context.Context) error {
	patch := `{"spec": {"renewTime": "` + time.Now().UTC().Format(metav1.RFC3339Micro) + `"}}`
	leases := k.guest.Client.CoordinationV1().Leases(v1.NamespaceNodeLease)
	_, err := leases.Patch(ctx, k.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	if err == nil {
		k.renewedAt = time.Now()
	}
	return err
}

func (k *LiveKubelet) report(ctx context.Context) error {
	objects := k.guest.Objects
	node, pods := &v1.Node{}, &v1.PodList{}
	err := errors.Join(objects.Get(ctx, client.ObjectKey{Name: k.name}, node),
		objects.List(ctx, pods, client.MatchingFields{"spec.nodeName": k.name}))
	if err != nil {
		return err
	}
	var inUse []v1.UniqueVolumeName
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			err = errors.Join(err, objects.Delete(ctx, &pod, client.GracePeriodSeconds(0)))
			continue
		}
		if len(pod.Spec.Volumes) > 0 {
			inUse = []v1.UniqueVolumeName{databaseVolume}
		}
		err = errors.Join(err, k.run(ctx, &pod))
	}
	isReady := (Node{node}).HasCondition(v1.NodeReady, v1.ConditionTrue)
	if isReady && slices.Equal(inUse, node.Status.VolumesInUse) {
		return err
	}
	node.Status.VolumesInUse = inUse
	setCondition(node, readiness(true))
	return errors.Join(err, objects.Status().Update(ctx, node))
}

func (k *LiveKubelet) run(ctx context.Context, pod *v1.Pod) error {
	if pod.Status.Phase != v1.PodPending {
		return nil
	}
	pod.Status.Phase, pod.Status.PodIP = v1.PodRunning, "10.244.0.2"
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
	pod.Status.ContainerStatuses = []v1.ContainerStatus{{
		Name: pod.Spec.Containers[0].Name, State: v1.ContainerState{Running: &v1.ContainerStateRunning{}},
	}}
	return k.guest.Objects.Status().Update(ctx, pod)
}
