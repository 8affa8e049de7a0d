package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// readOwner waits until the cluster's UID is known, or known to be out of reach. It reports false if ctx ends first.
func (c *Controller) readOwner(ctx context.Context) bool {
	c.Cluster.Owner.Former = c.Settings[c.Backend].FormerClusterUIDs
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		namespace, err := c.Cluster.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		switch {
		case err == nil:
			c.Cluster.Owner.UID = string(namespace.UID)
		// The role of a platform's own CCM lacks this permission, and a swap must work under that role.
		case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
			klog.FromContext(ctx).Info("Load balancers are not marked as this cluster's; " +
				"grant hyperccm get on the namespace kube-system, and restart it")
		default:
			klog.FromContext(ctx).Error(err, "Cannot read the namespace kube-system; will retry")
			return false, nil
		}
		return true, nil
	}) == nil
}

// refuse reports why a Service is not served as it asks. Closing wins: whatever else is
// wrong with it, it is not left open to more than it now asks for.
func (c *Controller) refuse(ctx context.Context, service *v1.Service, why error) error {
	narrower, narrows := c.Balancer.(core.Narrower)
	if !narrows || errors.Is(why, core.ErrOvertaken) {
		return c.failed(ctx, service, why)
	}
	withhold, err := narrower.Narrow(ctx, service)
	if err != nil && err.Error() != why.Error() {
		why = fmt.Errorf("%w; and it may be open to more than it asks for: %w", why, err)
	}
	if withhold {
		if _, err := c.write(ctx, service, c.withheld(service)); err != nil {
			return err
		}
	}
	return c.failed(ctx, service, why)
}

// refuseChoice is for a Service that no backend can take.
func (c *Controller) refuseChoice(ctx context.Context, service *v1.Service) error {
	// Its load balancer is where we cannot look, so nothing is known of what it may have.
	if holder := c.holder(service).Backend; holder != "" && !c.isConfigured(holder) {
		return c.failed(ctx, service, c.checkChoice(service))
	}
	if batch, ok := c.Balancer.(*batchReconciler); ok && c.isHeld(service) {
		batch.rounds.Wake()
	}
	return c.refuse(ctx, service, c.checkChoice(service))
}

// isHeld reports whether a Service keeps a load balancer here that it no longer names.
func (c *Controller) isHeld(service *v1.Service) bool {
	return c.isMisdirected(service) && servicehelpers.HasLBFinalizer(service)
}
