package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// The reasons of Events on Services. The first and last are the framework's.
const (
	reasonEnsured = "EnsuredLoadBalancer"
	reasonPending = "LoadBalancerPending"
	reasonWarning = "LoadBalancerWarning"
	reasonFailed  = "SyncLoadBalancerFailed"
)

// reconcile orders its writes so that it can be killed between any two: the finalizer
// comes before the object, and goes after it.
func (c *Controller) reconcile(ctx context.Context, key types.NamespacedName) error {
	service, err := c.lister.Services(key.Namespace).Get(key.Name)
	if err != nil {
		return err
	}
	desired := service.DeepCopy()
	switch {
	case c.needsCleanup(service):
		if err := c.Balancer.Remove(ctx, service); err != nil {
			return c.failed(ctx, service, err)
		}
		c.events.Forget(service.UID)
		desired.Finalizers = slices.DeleteFunc(desired.Finalizers, func(name string) bool { return name == servicehelpers.LoadBalancerCleanupFinalizer })
		desired.Status.LoadBalancer = v1.LoadBalancerStatus{}
		delete(desired.Annotations, servedAnnotation)
		if annotator, ok := c.Balancer.(core.Annotator); ok && isBalanced(service) {
			maps.DeleteFunc(desired.Annotations, func(key, _ string) bool { return slices.Contains(annotator.Annotations(), key) })
		}
		return c.write(ctx, service, desired)
	case c.isMisdirected(service):
		c.notify(ctx, service, kube.Event{Type: v1.EventTypeWarning, Reason: reasonFailed, Message: c.checkChoice(service).Error()})
		return nil
	case !c.wantsBalancer(service):
		return nil
	case !servicehelpers.HasLBFinalizer(service) || service.Annotations[servedAnnotation] != c.note(service):
		desired.Annotations = merged(desired.Annotations, map[string]string{servedAnnotation: c.note(service)})
		if !servicehelpers.HasLBFinalizer(service) {
			desired.Finalizers = append(desired.Finalizers, servicehelpers.LoadBalancerCleanupFinalizer)
		}
		return c.write(ctx, service, desired) // That brings the Service back here.
	}

	balance, err := c.Balancer.Ensure(ctx, service)
	if err != nil {
		return c.failed(ctx, service, err)
	}
	if balance.Status != nil && !sameStatus(*balance.Status, service.Status.LoadBalancer) {
		desired.Status.LoadBalancer = *balance.Status
	}
	desired.Labels, desired.Annotations = merged(desired.Labels, balance.Labels), merged(desired.Annotations, balance.Annotations)
	if err := c.write(ctx, service, desired); err != nil {
		return err
	}

	var news []kube.Event
	if balance.Warning != "" {
		news = append(news, kube.Event{Type: v1.EventTypeWarning, Reason: reasonWarning, Message: balance.Warning})
	}
	if balance.Pending != "" {
		news = append(news, kube.Event{Type: v1.EventTypeNormal, Reason: reasonPending, Message: balance.Pending})
	}
	// One that was fine all along is no news.
	if news == nil && c.events.Has(service.UID) {
		news = append(news, kube.Event{Type: v1.EventTypeNormal, Reason: reasonEnsured, Message: "The load balancer is ready."})
	}
	if news != nil {
		c.notify(ctx, service, news...)
	}
	return nil
}

// sameStatus takes an absent ipMode for VIP. That is the API server's default, and one of an older release drops the field.
func sameStatus(a, b v1.LoadBalancerStatus) bool {
	return slices.EqualFunc(a.Ingress, b.Ingress, func(a, b v1.LoadBalancerIngress) bool {
		a.IPMode, b.IPMode = cmp.Or(a.IPMode, new(v1.LoadBalancerIPModeVIP)), cmp.Or(b.IPMode, new(v1.LoadBalancerIPModeVIP))
		return equality.Semantic.DeepEqual(a, b)
	})
}

func merged(present, changes map[string]string) map[string]string {
	if present == nil {
		present = map[string]string{}
	}
	maps.Copy(present, changes)
	maps.DeleteFunc(present, func(key, value string) bool { _, changed := changes[key]; return changed && value == "" })
	return present
}

// write goes through the status subresource, which takes metadata too and is all
// that the usual roles allow. It fails if the Service has changed since.
func (c *Controller) write(ctx context.Context, service, desired *v1.Service) error {
	if equality.Semantic.DeepEqual(service, desired) {
		return nil
	}
	// With the version in the patch, it holds only for the Service that was read.
	before := service.DeepCopy()
	before.ResourceVersion = ""
	_, err := servicehelpers.PatchService(c.Writer.CoreV1(), before, desired)
	if kube.IsForbiddenByRBAC(err) {
		return c.failed(ctx, service, errors.New("hyperccm may not write this Service; grant it patch on services/status"))
	} else if apierrors.IsForbidden(err) {
		return c.failed(ctx, service, fmt.Errorf("the API server refused the write to this Service: %w", err))
	}
	return err
}

func (c *Controller) failed(ctx context.Context, service *v1.Service, err error) error {
	if errors.Is(err, errNextRound) {
		return err
	}
	if !errors.Is(err, core.ErrOvertaken) {
		c.notify(ctx, service, kube.Event{Type: v1.EventTypeWarning, Reason: reasonFailed, Message: err.Error()})
	}
	if _, ok := errors.AsType[roundError](err); ok {
		return errNextRound
	} else if errors.Is(err, core.ErrOvertaken) {
		return core.ErrOvertaken
	}
	// Not wrapped: a 404 from the platform must not read as "the Service is gone".
	return errors.New(err.Error())
}

// notify gives those Events that were not among the last.
func (c *Controller) notify(ctx context.Context, service *v1.Service, events ...kube.Event) {
	for _, event := range c.events.Set(service, events...) {
		klog.FromContext(ctx).Info("Load balancer", "service", klog.KObj(service), "reason", event.Reason, "message", event.Message)
	}
}
