package kube

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1client "k8s.io/client-go/kubernetes/typed/storage/v1"
)

// FailoverClient makes the calls of a failover that are not about the Node object.
// It keeps no cache of Pods or volumes, as it needs them only for a few seconds after a VM has died.
type FailoverClient struct {
	leases      coordinationv1client.LeaseInterface
	pods        corev1client.PodsGetter
	attachments storagev1client.VolumeAttachmentInterface

	evict, seeVolumes *Permission

	mu sync.Mutex
	// attached holds the Nodes that had a VolumeAttachment in the list that began at listedAt.
	attached sets.Set[string]
	listedAt time.Time
}

// NewFailoverClient takes the client of the Leases in the namespace kube-node-lease.
func NewFailoverClient(
	leases coordinationv1client.LeaseInterface, pods corev1client.PodsGetter,
	attachments storagev1client.VolumeAttachmentInterface,
) *FailoverClient {
	return &FailoverClient{
		leases: leases, pods: pods, attachments: attachments,
		evict: NewPermission("list and delete pods, and patch pods/status",
			"The Pods of a Node that is out of service wait for Kubernetes to delete them"),
		seeVolumes: NewPermission("list volumeattachments",
			"A Node is put back into service before its volumes have left"),
	}
}

// Lease reads a kubelet's Lease past every cache.
func (c *FailoverClient) Lease(ctx context.Context, node string) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return c.leases.Get(ctx, node, metav1.GetOptions{})
}

// Pods returns those of a Node, or ErrForbidden.
func (c *FailoverClient) Pods(ctx context.Context, node string) ([]v1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	onNode := fields.OneTermEqualSelector("spec.nodeName", node).String()
	list, err := c.pods.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: onNode})
	if c.evict.Denied(err) {
		return nil, ErrForbidden
	} else if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// ForceDelete deletes a Pod without waiting for its kubelet, or returns ErrForbidden. It
// names the Pod's UID, because a StatefulSet gives the name to the Pod's replacement at once.
func (c *FailoverClient) ForceDelete(ctx context.Context, pod *v1.Pod) (err error) {
	pods := c.pods.Pods(pod.Namespace)
	// A finalizer keeps the object, so only its status can stop its endpoints from serving and free its volumes.
	if len(pod.Finalizers) > 0 && pod.Status.Phase != v1.PodSucceeded {
		const failed = `"status": {"phase": "Failed", "conditions": [{"type": "Ready", "status": "False"}]}`
		patch := `{"metadata": {"uid": "` + string(pod.UID) + `"}, ` + failed + `}`
		_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, []byte(patch),
			metav1.PatchOptions{}, "status")
	}
	if err == nil {
		err = pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID},
		})
	}
	switch {
	case c.evict.Denied(err):
		return ErrForbidden
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		return nil
	}
	return err
}

// HasVolumes reports whether any VolumeAttachment names a Node. It is false without the permission to see them.
// They can only be listed all together, so Nodes that ask within a second share one list.
func (c *FailoverClient) HasVolumes(ctx context.Context, node string) (bool, error) {
	c.mu.Lock()
	attached, listedAt := c.attached, c.listedAt
	c.mu.Unlock()
	if time.Since(listedAt) < time.Second {
		return attached.Has(node), nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	listedAt = time.Now()
	list, err := c.attachments.List(ctx, metav1.ListOptions{})
	if c.seeVolumes.Denied(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	attached = sets.New[string]()
	for _, attachment := range list.Items {
		attached.Insert(attachment.Spec.NodeName)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.attached, c.listedAt = attached, listedAt
	return attached.Has(node), nil
}
