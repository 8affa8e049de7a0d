package azure

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

// readLinks lists the Private Link services of each group in which a Service may have one.
// A cluster that uses none makes no call for them at rest, and needs no rights for them.
func (r *round) readLinks(ctx context.Context) {
	for _, s := range r.all {
		if s.MayHaveLink() {
			r.hold(s, r.listLinks(ctx, s))
		}
	}
}

// listLinks lists each group once in a round. A denial stops only a Service that asks for a Private Link service.
func (r *round) listLinks(ctx context.Context, s *plan.Service) (failure error) {
	for _, group := range r.LinkGroups(s) {
		err, listed := r.linkLists[group]
		if !listed {
			var found []privateLink
			found, err = listOf[privateLink](ctx, r.rest, r.CollectionID(group, "privateLinkServices"))
			r.Links, r.linkLists[group] = append(r.Links, found...), err
		}
		if s.AsksForLink() || !isDenied(err) {
			failure = cmp.Or(failure, err)
		}
	}
	return failure
}

// releaseLinks deletes the Private Link services that are no longer asked for, even by a Service that is set aside.
func (r *round) releaseLinks(ctx context.Context) {
	for _, s := range r.all {
		for _, link := range r.LinksOf(s) {
			if r.IsGivenUp(link, s, r.all) {
				err := r.deleteLink(ctx, link)
				r.noteStillOpen(s, err)
				r.hold(s, err)
			}
		}
	}
}

// freeFrontends deletes the Private Link services of the frontends that the Services give up, as ARM demands.
func (r *round) freeFrontends(ctx context.Context, side plan.Side, services []*plan.Service, lost []string) error {
	for _, s := range services {
		if slices.ContainsFunc(lost, func(frontend string) bool { return r.Uses(s, side, frontend) }) {
			if err := r.listLinks(ctx, s); err != nil {
				return err
			}
		}
	}
	links := r.LinksOn(side, lost)
	if links == nil {
		return nil
	}
	for _, link := range links {
		if err := r.CheckLinkIsOurs(link); err != nil {
			return err
		}
	}
	// A deletion disconnects the consumers for good, so it waits until ARM has accepted the new address.
	lb, planned := r.balancers[side], r.Balancer(side, services)
	err := lb.update(ctx, func(present loadBalancer) (loadBalancer, bool, error) {
		return planned.WithNewFrontends(present), false, nil
	})
	r.Balancers[side] = lb.Resource
	for _, link := range links {
		if err == nil {
			err = r.deleteLink(ctx, link)
		}
	}
	return err
}

// deleteLink first disconnects the consumers' private endpoints, without which ARM refuses the deletion.
func (r *round) deleteLink(ctx context.Context, link privateLink) error {
	for _, connection := range link.Properties.Connections {
		if err := deleteResource(ctx, r.rest, connection.ID); err != nil {
			return err
		}
	}
	if err := deleteResource(ctx, r.rest, link.ID); err != nil {
		return err
	}
	r.Links = slices.DeleteFunc(r.Links, func(other privateLink) bool { return other.ID == link.ID })
	return nil
}

// syncLinks gives each Service the Private Link service that it asks for. A failure leaves its address in use.
func (r *round) syncLinks(ctx context.Context) {
	for _, s := range r.services {
		if err := r.syncLink(ctx, s); err != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("Its Private Link service is not as asked: %v.", err))
		}
	}
}

func (r *round) syncLink(ctx context.Context, s *plan.Service) error {
	listed, err := r.ChooseLink(s, r.all)
	if err != nil || listed.ID == "" || r.NeedsLinkNote(s) && !dryrun.Active(ctx) {
		return err
	}
	// The list shows whether there is anything to do, which mostly saves a read.
	wanted, err := r.Link(listed, s)
	if err != nil || sameJSON(listed, wanted) && listed.Properties.State != plan.Failed {
		return err
	}
	link, err := read[plan.PrivateLink](ctx, r.rest, listed.ID)
	if err != nil {
		return err
	}
	err = link.update(ctx, func(present privateLink) (privateLink, bool, error) {
		wanted, err := r.Link(present, s)
		if err == nil && !sameJSON(present.Properties.Addresses, wanted.Properties.Addresses) {
			err = r.prepareSubnet(ctx, wanted.Properties.Addresses[0].Properties.Subnet.ID)
		}
		return wanted, false, err
	})
	if err == nil {
		// Another Service on the frontend must find it in this round.
		r.Links = append([]privateLink{link.Resource}, r.Links...)
	}
	return err
}

func (r *round) prepareSubnet(ctx context.Context, id string) error {
	subnet, err := read[plan.Subnet](ctx, r.rest, id)
	if err != nil {
		return err
	}
	return subnet.update(ctx, func(present plan.Resource[plan.Subnet]) (plan.Resource[plan.Subnet], bool, error) {
		wanted, err := r.LinkSubnet(present)
		return wanted, false, err
	})
}
