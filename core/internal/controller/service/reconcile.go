package service

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// errServiceGone says that the Service was deleted during its sync, so there is nothing to retry.
var errServiceGone = errors.New("the Service no longer exists")

// reconcile takes a Service down one of its two paths, and gives it an Event if that fails.
//
// The process may be killed between any two writes. So the finalizer is added before the load balancer
// is made, and removed after it is gone.
func (c *Controller) reconcile(ctx context.Context, service *v1.Service) error {
	if c.isUnproven(service) {
		found, err := c.hasObject(ctx, service)
		switch {
		case found:
			// The finalizer is ours after all. The note records that, and its write brings the Service back here.
			_, err = c.write(service, proven(service))
			return c.events.failed(ctx, service, err)
		case err != nil && c.checkChoice(service) != nil:
			// The Service names a backend that is gone, so it is hyperccm's to report on.
			return c.events.failed(ctx, service, err)
		case err != nil:
			// The Service may be another controller's, so it gets no Event from us.
			return err
		}
	}
	switch c.pathOf(service) {
	case servePath:
		return c.events.failed(ctx, service, c.serve(ctx, service))
	case releasePath:
		return c.events.failed(ctx, service, c.release(ctx, service))
	default:
		return nil
	}
}

// serve gives a Service its load balancer, and writes to the Service how that stands.
func (c *Controller) serve(ctx context.Context, service *v1.Service) error {
	if err := c.checkHolder(service); err != nil {
		// Its load balancer is on a backend that we cannot reach, so we can neither change nor close it.
		return err
	}
	if err := c.checkChoice(service); err != nil {
		// No backend can take the Service. It keeps the load balancer that it has, if any.
		return c.refuse(ctx, service, err)
	}

	isNew := !servicehelpers.HasLBFinalizer(service)
	c.events.ensuring(service, isNew)
	if isNew {
		if err := c.admit(ctx, service); err != nil {
			// Nothing can be made for it. A finalizer would only block its deletion until the platform answers.
			return c.refuse(ctx, service, err)
		}
	}
	if claimed := c.claimed(service); !equality.Semantic.DeepEqual(service, claimed) {
		// The finalizer must be stored before anything is made. Its write brings the Service back here.
		_, err := c.write(service, claimed)
		return err
	}

	balance, err := c.Balancer.Ensure(ctx, service)
	if err != nil {
		// The Service keeps its address, as the failure may pass.
		return c.refuse(ctx, service, err)
	}
	if _, err := c.write(service, c.balanced(service, balance)); err != nil {
		return err
	}
	c.events.ensured(ctx, service, balance)
	return nil
}

// refuse ends the sync of a Service that cannot be served as it asks, and returns the error to report.
// Closing wins: whatever else is wrong with the Service, it is not left open to more than it now asks for.
func (c *Controller) refuse(ctx context.Context, service *v1.Service, why error) error {
	narrower, canNarrow := c.Balancer.(core.Narrower)
	if !canNarrow || errors.Is(why, core.ErrOvertaken) {
		// A write that lost to another is tried again at once, and may then succeed in full.
		return why
	}
	withhold, narrowErr := narrower.Narrow(ctx, service)
	if withhold {
		if _, err := c.write(service, c.withheld(service)); err != nil {
			return err
		}
	}
	return core.StillOpen(why, narrowErr)
}

// release removes a Service's load balancer, and then everything that we have written to the Service.
func (c *Controller) release(ctx context.Context, service *v1.Service) (err error) {
	c.events.deleting(service)
	// An address must no longer be announced when it is freed, as the platform may give it to another at once.
	if withdrawn := c.withdrawn(service); !equality.Semantic.DeepEqual(service, withdrawn) {
		if _, err := c.hasObject(ctx, service); err != nil {
			// The address cannot be freed yet, so it goes on working.
			return err
		}
		if service, err = c.write(service, withdrawn); err != nil {
			return err
		}
	}
	if err := c.Balancer.Remove(ctx, service); err != nil {
		// The finalizer stays, or nothing would lead to the load balancer any more.
		return err
	}
	// An Announcer's program would miss the deletion of a Service that it is told to ignore, and go on announcing.
	if service, err = c.write(service, c.unmasked(service)); err != nil {
		return err
	}
	if _, err := c.write(service, c.released(service)); err != nil {
		return err
	}
	c.events.deleted(service)
	return nil
}

// write is the only function that writes to a Service: its finalizer, labels, annotations and status. It does
// nothing if the Service is already as desired, and returns core.ErrOvertaken if it has changed since it was read.
func (c *Controller) write(service, desired *v1.Service) (*v1.Service, error) {
	if equality.Semantic.DeepEqual(service, desired) {
		return service, nil
	}
	object, fields := objectOf(service), core.ChangedFields(service, desired)
	if err := c.writes.Check(object, fields); err != nil {
		return nil, err
	}
	// Without its version here, the patch holds the version, and so applies only to the Service that was read.
	before := service.DeepCopy()
	before.ResourceVersion = ""
	// The patch goes to the status subresource, which takes metadata too and is all that the usual roles allow.
	written, err := servicehelpers.PatchService(c.Writer.CoreV1(), before, desired)
	switch {
	case apierrors.IsConflict(err):
		return nil, core.ErrOvertaken
	case apierrors.IsNotFound(err):
		return nil, errServiceGone
	case kube.IsForbiddenByRBAC(err):
		return nil, errors.New("hyperccm may not write this Service; grant it patch on services/status")
	case err != nil:
		return nil, fmt.Errorf("the write to this Service failed: %w", err)
	}
	c.writes.Wrote(object, fields)
	c.events.wrote(written)
	return written, nil
}

func objectOf(service *v1.Service) string { return "Service " + keyOf(service) }

// checkServable makes a dry run for a Service, and fails if serving it would.
func (c *Controller) checkServable(ctx context.Context, service *v1.Service) error {
	return c.preview(ctx, core.Demand{Services: []*v1.Service{service}}).Outcomes[service.UID].Err
}

// hasObject reports whether a removal would find anything of the Service's. It fails if the removal would.
func (c *Controller) hasObject(ctx context.Context, service *v1.Service) (bool, error) {
	preview := c.preview(ctx, core.Demand{Leaving: []*v1.Service{service}})
	isOwn := func(change core.Change) bool { return change.Service == service.UID }
	return slices.ContainsFunc(preview.Changes, isOwn), preview.Outcomes[service.UID].Err
}

// preview returns an empty result for a balancer that cannot make a dry run.
func (c *Controller) preview(ctx context.Context, demand core.Demand) core.Preview {
	if c.previewer == nil {
		return core.Preview{}
	}
	demand.ClusterName, demand.Owner = c.Cluster.Name, c.Cluster.Owner
	return c.previewer.Preview(ctx, demand)
}
