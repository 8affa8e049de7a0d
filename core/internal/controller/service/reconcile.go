package service

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// reconcile orders its writes so that it can be killed between any two: the finalizer
// comes before the object, and goes after it. Each write brings the Service back here.
func (c *Controller) reconcile(ctx context.Context, key types.NamespacedName) error {
	service, err := c.lister.Services(key.Namespace).Get(key.Name)
	if err != nil {
		return err
	}
	if c.isUnproven(service) {
		found, err := c.hasObject(ctx, service)
		if found {
			_, err = c.write(ctx, service, withNote(service, provenNote(service)))
			return err
		}
		// The Service may be another controller's, so it gets no Event from us.
		if err != nil && !c.isMisdirected(service) {
			return opaque(err)
		} else if err != nil {
			return c.failed(ctx, service, err)
		}
	}
	switch {
	case c.needsCleanup(service):
		return c.cleanUp(ctx, service)
	case c.isMisdirected(service):
		return c.refuseChoice(ctx, service)
	case c.wantsBalancer(service):
		return c.ensure(ctx, service)
	}
	return nil
}

func (c *Controller) ensure(ctx context.Context, service *v1.Service) error {
	isNew := !servicehelpers.HasLBFinalizer(service)
	c.events.ensuring(service, isNew)
	if isNew {
		if err := c.admit(ctx, service); err != nil {
			return c.refuse(ctx, service, err)
		}
	}
	if claimed := c.claimed(service); !equality.Semantic.DeepEqual(service, claimed) {
		_, err := c.write(ctx, service, claimed)
		return err
	}
	balance, err := c.Balancer.Ensure(ctx, service)
	if err != nil {
		return c.refuse(ctx, service, err)
	}
	if _, err := c.write(ctx, service, c.balanced(service, balance)); err != nil {
		return err
	}
	c.events.ensured(ctx, service, balance)
	return nil
}

// admit fails for a new Service for which nothing can be made. That one gets no finalizer, as
// only an answer from the platform could remove it again.
func (c *Controller) admit(ctx context.Context, service *v1.Service) error {
	if batch, ok := c.Balancer.(*batchReconciler); ok {
		return batch.admit(ctx, service)
	}
	return c.preview(ctx, core.Demand{Services: []*v1.Service{service}}).Outcomes[service.UID].Err
}

// cleanUp takes back the request to announce an address before it frees that address.
func (c *Controller) cleanUp(ctx context.Context, service *v1.Service) (err error) {
	c.events.deleting(service)
	if withdrawn := c.withdrawn(service); !equality.Semantic.DeepEqual(service, withdrawn) {
		// An address that cannot be freed yet goes on working.
		if _, err := c.hasObject(ctx, service); err != nil {
			return c.failed(ctx, service, err)
		}
		if service, err = c.write(ctx, service, withdrawn); err != nil {
			return err
		}
	}
	if err := c.Balancer.Remove(ctx, service); err != nil {
		return c.failed(ctx, service, err)
	}
	// kube-vip also ignores the deletion of a Service that it is told to ignore, and would go on announcing the address.
	if service, err = c.write(ctx, service, c.unmasked(service)); err != nil {
		return err
	}
	if _, err := c.write(ctx, service, c.released(service)); err != nil {
		return err
	}
	c.events.deleted(service)
	return nil
}

// preview returns an empty result for a balancer that cannot make a dry run.
func (c *Controller) preview(ctx context.Context, demand core.Demand) core.Preview {
	if c.previewer == nil {
		return core.Preview{}
	}
	demand.ClusterName, demand.Owner = c.Cluster.Name, c.Cluster.Owner
	return c.previewer.Preview(ctx, demand)
}

// hasObject reports whether a removal would find anything of the Service's. It fails if the removal would.
func (c *Controller) hasObject(ctx context.Context, service *v1.Service) (bool, error) {
	preview := c.preview(ctx, core.Demand{Leaving: []*v1.Service{service}})
	return slices.ContainsFunc(preview.Changes, func(planned core.Change) bool { return planned.Service == service.UID }), preview.Outcomes[service.UID].Err
}

// write goes through the status subresource, which takes metadata too and is all
// that the usual roles allow. It fails if the Service has changed since.
func (c *Controller) write(ctx context.Context, service, desired *v1.Service) (*v1.Service, error) {
	if equality.Semantic.DeepEqual(service, desired) {
		return service, nil
	}
	object, fields := objectOf(service), core.ChangedFields(service, desired)
	if err := c.writes.Check(object, fields); err != nil {
		return nil, c.failed(ctx, service, err)
	}
	// With the version in the patch, it holds only for the Service that was read.
	before := service.DeepCopy()
	before.ResourceVersion = ""
	written, err := servicehelpers.PatchService(c.Writer.CoreV1(), before, desired)
	switch {
	case err == nil:
		c.writes.Wrote(object, fields)
		c.events.wrote(written)
		return written, nil
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return nil, err
	case kube.IsForbiddenByRBAC(err):
		return nil, c.failed(ctx, service, errors.New("hyperccm may not write this Service; grant it patch on services/status"))
	}
	return nil, c.failed(ctx, service, fmt.Errorf("the write to this Service failed: %w", err))
}

func objectOf(service *v1.Service) string { return "Service " + keyOf(service).String() }

// failed reports an error, and returns what the queue is to make of it.
func (c *Controller) failed(ctx context.Context, service *v1.Service, err error) error {
	if errors.Is(err, errNextRound) {
		return err
	}
	if !errors.Is(err, core.ErrOvertaken) {
		c.events.failed(ctx, service, err)
	}
	if _, ok := errors.AsType[roundError](err); ok {
		return errNextRound
	} else if errors.Is(err, core.ErrOvertaken) {
		return core.ErrOvertaken
	}
	return opaque(err)
}

// opaque drops the cause of an error, so that a 404 from the platform does not read as "the Service is gone".
func opaque(err error) error { return errors.New(err.Error()) }
