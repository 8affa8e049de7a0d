package lifecycle

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	// vacatePause is the time between two looks at what is left on a Node.
	vacatePause   = 500 * time.Millisecond
	deletesAtOnce = 8
)

// vacate deletes the Pods that the out-of-service taint has made Terminating, which no kubelet
// is left to finish. It looks again until those Pods and their volumes have left the Node.
func (c *Controller) vacate(ctx context.Context, name string) error {
	node := c.store.Node(name)
	if node == nil {
		return nil
	}
	decision, _ := c.store.Plan(node.Node)
	if !decision.Vacating {
		return nil
	}
	left, err := c.evict(ctx, name, decision.MayEvict)
	if errors.Is(err, kube.ErrForbidden) {
		// The garbage collector of Pods does the same, later.
		left, err = false, nil
	}
	// A volume that is not a CSI driver's has no VolumeAttachment.
	if left = left || len(node.Status.VolumesAttached) > 0; err == nil && !left {
		left, err = c.failover.HasVolumes(ctx, name)
	}
	switch {
	case err != nil:
	case left:
		c.vacating.AddAfter(name, vacatePause)
	default:
		c.store.NoteFailover(func(f *snapshot.Failovers) { f.Vacated[name] = time.Now() }, name)
	}
	return err
}

// evict reports whether the Node had any Pod that is to leave it.
func (c *Controller) evict(ctx context.Context, name string, seemsProven bool) (hadPods bool, _ error) {
	pods, err := c.failover.Pods(ctx, name)
	if err != nil {
		return false, err
	}
	leaving := slices.DeleteFunc(pods, func(pod v1.Pod) bool { return !isToLeave(ctx, &pod) })
	isNotEvicted := func(pod v1.Pod) bool { return pod.DeletionTimestamp == nil }
	terminating := slices.DeleteFunc(slices.Clone(leaving), isNotEvicted)
	if len(terminating) == 0 || !seemsProven {
		return len(leaving) > 0, nil
	}
	mayEvict := func(plan *nodeplan.Decision) bool { return plan.MayEvict }
	deleteThem := func(ctx context.Context, node *v1.Node, plan nodeplan.Decision) error {
		return c.forceDelete(ctx, node, plan.BackendName(), terminating)
	}
	return true, c.whenConfirmed(ctx, name, mayEvict, deleteThem)
}

func isToLeave(ctx context.Context, pod *v1.Pod) bool {
	if pod.DeletionTimestamp != nil {
		// After a deletion by force, only a finalizer keeps the object.
		return pod.DeletionGracePeriodSeconds == nil || *pod.DeletionGracePeriodSeconds > 0
	}
	return !slices.ContainsFunc(pod.Spec.Tolerations, func(toleration v1.Toleration) bool {
		return toleration.ToleratesTaint(klog.FromContext(ctx), &nodeplan.OutOfServiceTaint, false)
	})
}

// forceDelete deletes as many Pods as it can while the evidence is fresh.
func (c *Controller) forceDelete(ctx context.Context, node *v1.Node, backend string, pods []v1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var deletions errgroup.Group
	deletions.SetLimit(deletesAtOnce)
	names := make([]string, len(pods))
	for i := range pods {
		deletions.Go(func() error {
			err := c.failover.ForceDelete(ctx, &pods[i])
			if err == nil {
				names[i] = klog.KObj(&pods[i]).String()
			}
			return err
		})
	}
	err := deletions.Wait()
	if names = slices.DeleteFunc(names, func(name string) bool { return name == "" }); len(names) > 0 {
		metrics.ForcedPods.WithLabelValues(backend).Add(float64(len(names)))
		c.recorder.Eventf(node, v1.EventTypeNormal, reason.PodsDeleted,
			"Deleted the Terminating Pods %s by force, as the Node's VM no longer runs.", reason.List(names, ", "))
		klog.FromContext(ctx).Info("Deleted Pods by force", "node", node.Name, "pods", names)
	}
	return err
}
