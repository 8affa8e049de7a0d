package azure

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

// balancer serves LoadBalancer Services, by applying what package plan wants.
// What it remembers between rounds only saves calls, or can be lost without harm.
type balancer struct {
	*connection
	config         plan.Config
	machinesAtOnce int
	// zones is nil until the region's availability zones have been read.
	zones []string
	// suspects are the Services whose part of a shared write ARM refused last time.
	suspects sets.Set[types.UID]
	// nodes holds the Node that each IP configuration was seen with, by its ID in lower case.
	nodes map[string]string
	// unmarked holds the IP configurations in pools whose NICs lack our tag, in lower case too.
	unmarked sets.Set[string]
	// elsewhere holds the joins that cannot be made, as the machine is in another load balancer.
	elsewhere sets.Set[plan.Move]
	writes    core.WriteHistory
}

func newBalancer(conn *connection, config plan.Config, machinesAtOnce int) *balancer {
	return &balancer{
		connection: conn, config: config, machinesAtOnce: machinesAtOnce,
		nodes: map[string]string{}, elsewhere: sets.New[plan.Move](), writes: core.NewWriteHistory(),
	}
}

// round is one call of Balance.
type round struct {
	*balancer
	plan.World
	rest      *rest
	balancers [2]*document[plan.LoadBalancer]
	security  *document[plan.SecurityGroup]
	// all holds every Service. Of those, held are set aside because of a failure, and services are the rest.
	all, services, held []*plan.Service
	outcomes            map[types.UID]core.Outcome
	// refused are the next round's suspects.
	refused sets.Set[types.UID]
	// linkLists holds the outcome for each group whose Private Link services have been listed.
	linkLists map[string]error
}

// Balance orders its writes so that the process can be killed between any two. A resource is
// tagged or named for its Service from the start, and whatever would lead a later round to it
// is removed only after the resource itself.
func (b *balancer) Balance(ctx context.Context, demand core.Demand) map[types.UID]core.Outcome {
	world := plan.World{Config: b.config, Cluster: demand.ClusterName, Owner: demand.Owner, Members: demand.Members}
	r := &round{
		balancer: b, World: world,
		outcomes: map[types.UID]core.Outcome{}, refused: sets.New[types.UID](), linkLists: map[string]error{},
	}
	defer func() { b.suspects = r.refused }()
	r.take(demand)
	// A cluster without LoadBalancer Services makes no call here, and so needs no rights for them.
	if len(r.all) == 0 {
		return nil
	}
	if err := r.read(ctx); err != nil {
		r.holdAll(err)
		return r.outcomes
	}
	former := r.FormerServices(r.all)
	r.all, r.services = append(r.all, former...), append(r.services, former...)

	r.readPublicIPs(ctx)
	r.readLinks(ctx)
	r.validate()
	r.releaseLinks(ctx)
	r.freeDNSLabels(ctx)
	r.claimPublicIPs(ctx)
	// A Service that has an address gets its security rules before its load balancing rules change. Otherwise a
	// port could go live under an older, wider rule, and a deleted frontend would no longer show its address.
	r.syncSecurityGroup(ctx, slices.DeleteFunc(slices.Clone(r.services), func(s *plan.Service) bool {
		_, complete := r.Addresses(s)
		return !complete
	}))
	// The second pass adds the rules that waited for a security rule, and removes what
	// a Service that changed sides has left behind. It mostly writes nothing.
	for range 2 {
		r.balance(ctx, plan.Internal)
		r.balance(ctx, plan.Public)
		r.syncSecurityGroup(ctx, r.services)
	}
	r.narrow(ctx)
	r.syncLinks(ctx)
	r.releasePublicIPs(ctx)
	var pools [2]poolStatus
	// A dry run that is given no Nodes asks only about its Services.
	if demand.Members != nil || !dryrun.Active(ctx) {
		pools = r.fillPools(ctx)
	}
	for _, s := range r.services {
		r.outcomes[s.UID] = r.outcomeOf(s, pools[s.Side])
	}
	return r.outcomes
}

// take reads the Services, and sets aside those that are at fault.
func (r *round) take(demand core.Demand) {
	for _, service := range demand.Services {
		s, err := plan.Read(service, r.config)
		r.all, r.services = append(r.all, s), append(r.services, s)
		r.hold(s, err)
	}
	for _, service := range demand.Leaving {
		s := plan.ReadLeaving(service, r.config)
		r.all, r.services = append(r.all, s), append(r.services, s)
	}
	for _, service := range demand.Held {
		s, _ := plan.Read(service, r.config) // The core says what is wrong with it.
		r.all, r.held = append(r.all, s), append(r.held, s)
	}
}

func (r *round) read(ctx context.Context) error {
	arm, err := r.client(ctx)
	if err != nil {
		return explain(err)
	}
	r.rest = new(*arm)
	r.rest.observer = newObserver(r.writes)
	for side := range r.balancers {
		if r.balancers[side], err = read[plan.LoadBalancer](ctx, r.rest, r.BalancerID(plan.Side(side))); err != nil {
			return err
		}
		r.Balancers[side] = r.balancers[side].Resource
	}
	r.Location = locationOf(r.Config, r.Members)
	if r.zones == nil && r.Location != "" && !r.Zoneless {
		r.zones, r.ZonesErr = readZones(ctx, r.rest, r.subscription, r.Location)
	}
	r.Zones = r.zones
	return nil
}

// hold leaves a Service out of the rest of the round, so that what it has stays as it is.
func (r *round) hold(s *plan.Service, err error) {
	if err != nil && slices.Contains(r.services, s) {
		r.dropService(s, core.Outcome{Err: err})
	}
}

func (r *round) dropService(s *plan.Service, outcome core.Outcome) {
	r.outcomes[s.UID], r.held = outcome, append(r.held, s)
	r.services = slices.DeleteFunc(slices.Clone(r.services), func(other *plan.Service) bool { return other == s })
}

func (r *round) holdAll(err error) {
	for _, s := range r.services {
		r.hold(s, err)
	}
}

// validate sets aside the Services that cannot be served, before anything is made for them.
func (r *round) validate() {
	for _, s := range r.all {
		r.NoteTraffic(s)
		r.VetAdditional(s, r.all)
	}
	for _, s := range r.services {
		if !s.Leaving {
			r.hold(s, r.CheckOwner(s.Side))
		}
		r.hold(s, r.Choose(s))
	}
	for _, s := range r.services {
		r.hold(s, r.CheckReach(s, r.all))
		if s.NeedsSecurityRules() && r.SecurityGroup == "" {
			r.hold(s, plainError("the cloud-config has no `securityGroupName`; add that of the Nodes' security group"))
		}
	}
	for side := range r.Balancers {
		for s, err := range r.Balancer(plan.Side(side), r.services).Refused {
			r.hold(s, err)
		}
	}
	for _, s := range r.services {
		if note := r.NoteFirst(s); note != "" {
			r.dropService(s, core.Outcome{Balance: core.Balance{
				Annotations: map[string]string{plan.GroupsAnnotation: note},
				Pending:     "Its public IP is about to be made.",
			}})
		}
	}
}

// share makes one write for all the Services. If that fails, it writes for one after another, so that
// a value which ARM refuses costs only its own Service, and a Service with no change is not blamed.
// After a refusal, fallBack may make the Service ask for less, and reports whether it did.
func (r *round) share(
	services []*plan.Service, fallBack func(*plan.Service, error) bool, write func([]*plan.Service) error,
) {
	isSuspect := func(s *plan.Service) bool { return r.suspects.Has(s.UID) || r.refused.Has(s.UID) }
	accepted := slices.DeleteFunc(slices.Clone(services), isSuspect)
	if write(accepted) != nil {
		accepted = nil
	}
	for _, s := range services {
		if slices.Contains(accepted, s) || !slices.Contains(r.services, s) {
			continue
		}
		tried := slices.DeleteFunc(slices.Clone(services), func(other *plan.Service) bool {
			return other != s && !slices.Contains(accepted, other) || !slices.Contains(r.services, other)
		})
		err := write(tried)
		if isRefusal(err) {
			r.refused.Insert(s.UID)
			if fallBack(s, err) {
				err = write(tried)
			}
		}
		r.hold(s, err)
		if err == nil {
			accepted = tried
		}
	}
}

func (r *round) balance(ctx context.Context, side plan.Side) {
	lb := r.balancers[side]
	r.share(r.services, (*plan.Service).GiveUpFormerAddress, func(services []*plan.Service) error {
		r.Balancers[side] = lb.Resource
		foreseen := r.Balancer(side, services)
		if err := r.freeFrontends(ctx, side, services, r.LostFrontends(side, foreseen)); err != nil {
			return err
		}
		if err := r.emptyPools(ctx, side, foreseen.Retired); err != nil {
			return err
		}
		return lb.update(ctx, func(present loadBalancer) (loadBalancer, bool, error) {
			r.Balancers[side] = present
			planned := r.Balancer(side, services)
			for s, err := range planned.Refused {
				r.hold(s, err)
			}
			// A load balancer that has failed is written again only for the sake of a Service on it.
			isOnIt := func(s *plan.Service) bool { return !s.Leaving && s.Side == side }
			lb.failed = lb.failed && slices.ContainsFunc(services, isOnIt)
			return planned.Wanted, planned.Unwanted, nil
		})
	})
	r.Balancers[side] = lb.Resource
}

func (r *round) syncSecurityGroup(ctx context.Context, services []*plan.Service) {
	if r.SecurityGroup == "" || len(services) == 0 {
		return
	}
	if err := r.readSecurityGroup(ctx); err != nil {
		for _, s := range services {
			r.hold(s, err)
		}
		return
	}
	dropTags := func(s *plan.Service, refusal error) bool { return s.DropNewTags(r.security.Properties, refusal) }
	r.share(services, dropTags, func(services []*plan.Service) error {
		return r.security.update(ctx, func(present securityGroup) (securityGroup, bool, error) {
			if present.Exists() {
				wanted, err := r.Security(present, services)
				return wanted, false, err
			} else if slices.ContainsFunc(services, (*plan.Service).NeedsSecurityRules) {
				const missing plainError = "it does not exist; check securityGroupName and securityGroupResourceGroup"
				return present, false, withResource(r.SecurityGroup, missing)
			}
			return present, false, nil
		})
	})
}

// readSecurityGroup reads the security group, unless this round has already.
func (r *round) readSecurityGroup(ctx context.Context) error {
	if r.security != nil {
		return nil
	}
	security, err := read[plan.SecurityGroup](ctx, r.rest, r.SecurityGroup)
	if err == nil {
		r.security = security
	}
	return err
}

func (r *round) outcomeOf(s *plan.Service, pool poolStatus) core.Outcome {
	if s.Leaving {
		return core.Outcome{}
	}
	warnings := slices.Concat(s.Warnings, r.rest.observer.warnings())
	if pool.err != nil {
		warnings = append(warnings, "Not every Node is in the backend pool: "+pool.err.Error())
	}
	if pool.whyEmpty != "" {
		warnings = append(warnings, pool.whyEmpty)
	}
	balance := core.Balance{
		Annotations: map[string]string{
			plan.GroupsAnnotation: r.GroupsNote(s), plan.LinkGroupAnnotation: r.LinkGroupNote(s),
		},
		Warning: strings.Join(warnings, " "),
		Object:  describeID(r.BalancerID(s.Side)),
	}
	if r.NeedsLinkNote(s) {
		balance.Pending = "Its Private Link service is about to be made."
	}
	if pool.unfinished {
		balance.Pending = "Nodes are still being added to the backend pool, or taken out."
	}
	for _, address := range append(r.KnownAddresses(s), s.Additional...) {
		balance.Addresses = append(balance.Addresses, address.String())
	}
	addresses, complete := r.Addresses(s)
	if !complete {
		balance.Pending = "Azure has not given the address yet."
		return core.Outcome{Balance: balance}
	}
	balance.Status = &v1.LoadBalancerStatus{}
	for _, address := range append(addresses, s.Additional...) {
		ingress := v1.LoadBalancerIngress{IP: address.String(), IPMode: new(v1.LoadBalancerIPModeVIP)}
		balance.Status.Ingress = append(balance.Status.Ingress, ingress)
	}
	return core.Outcome{Balance: balance}
}
