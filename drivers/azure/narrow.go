package azure

import (
	"context"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
)

// narrow closes whatever the Services that were set aside no longer ask for. It adds
// no address and no port, so what kept them from being served does not stand in its way.
func (r *round) narrow(ctx context.Context) {
	if len(r.held) == 0 {
		return
	}
	for _, side := range []plan.Side{plan.Public, plan.Internal} {
		lb := r.balancers[side]
		// A load balancer that has failed is written only if a rule must go.
		lb.failed = false
		err := lb.update(ctx, func(present loadBalancer) (loadBalancer, bool, error) {
			r.Balancers[side] = present
			return r.WithoutUnaskedRules(side, r.held), false, nil
		})
		for _, s := range r.held {
			r.Balancers[side] = lb.Resource
			if err != nil && !sameJSON(lb.Resource, r.WithoutUnaskedRules(side, []*plan.Service{s})) {
				r.noteStillOpen(s, err)
			}
			r.noteStillOpen(s, r.narrowSources(ctx, s, side))
		}
	}
}

func (r *round) narrowSources(ctx context.Context, s *plan.Service, side plan.Side) error {
	if r.SecurityGroup == "" || !r.HasFrontend(side, s) {
		return nil
	}
	if err := r.readSecurityGroup(ctx); err != nil {
		return err
	}
	stands := r.AsItStands(s, side, r.security.Properties)
	if stands == nil {
		return nil
	}
	write := func() error {
		return r.security.update(ctx, func(present securityGroup) (securityGroup, bool, error) {
			wanted, err := r.Security(present, []*plan.Service{stands})
			return wanted, false, err
		})
	}
	if write() == nil {
		return nil
	}
	stands.AdmitNobody()
	return write()
}

func (r *round) noteStillOpen(s *plan.Service, err error) {
	if why := r.outcomes[s.UID].Err; err != nil && why != nil {
		r.outcomes[s.UID] = core.Outcome{Err: core.StillOpen(why, err)}
	}
}
