package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// mostRules is Azure's limit for a Standard load balancer.
const mostRules = 1500

// BalancerPlan is what one load balancer should become.
type BalancerPlan struct {
	Wanted Resource[LoadBalancer]
	// Unwanted says that nothing is left of it, so it is to be deleted.
	Unwanted bool
	// Retired holds the IDs of the pools that go. They must be emptied first.
	Retired []string
	// Refused says why a Service was left out.
	Refused map[*Service]error
}

// Balancer plans one side's load balancer. Of two Services that cannot both be
// served, the one that is served already wins, and else the earlier.
func (w *World) Balancer(side Side, services []*Service) BalancerPlan {
	// A Service that changes sides keeps what it has until its new address is there.
	services = slices.DeleteFunc(slices.Clone(services), func(s *Service) bool {
		if s.Leaving || s.Side == side {
			return false
		}
		_, arrived := w.Addresses(s)
		return !arrived
	})
	refused := map[*Service]error{}
	for {
		d := newDraft(w, side, services)
		culprit, err := d.serve()
		if err == nil {
			plan := d.finish()
			plan.Refused = refused
			return plan
		}
		refused[culprit] = err
		services = slices.DeleteFunc(services, func(s *Service) bool { return s == culprit })
	}
}

// draft is a load balancer in the making.
type draft struct {
	*World
	side     Side
	services []*Service
	present  LoadBalancer
	lb       LoadBalancer
	// wanted holds the IDs of the children that the Services need, and kept the IDs of those
	// that other owners' rules need. Both are in lower case.
	wanted, kept sets.Set[string]
}

func newDraft(w *World, side Side, services []*Service) *draft {
	present := w.Balancers[side].Properties
	d := &draft{
		World: w, side: side, services: services, present: present, lb: present, wanted: sets.New[string](),
		kept: sets.New[string](),
	}
	d.lb.Frontends, d.lb.Pools = slices.Clone(present.Frontends), slices.Clone(present.Pools)
	d.lb.Rules, d.lb.Probes = slices.Clone(present.Rules), slices.Clone(present.Probes)
	for _, rule := range slices.Concat(present.OutboundRules, present.NATRules, present.NATPools) {
		d.kept.Insert(rule.Properties.ids()...)
	}
	for _, rule := range present.Rules {
		if ownerOf(services, rule.Name) == nil {
			d.kept.Insert(rule.Properties.ids()...)
		}
	}
	return d
}

func (d *draft) want(id string) Ref {
	d.wanted.Insert(strings.ToLower(id))
	return Ref{ID: id}
}

func (d *draft) needed(id string) bool {
	return d.wanted.Has(strings.ToLower(id)) || d.kept.Has(strings.ToLower(id))
}

// serve adds what the Services need, or returns one that cannot be served.
func (d *draft) serve() (*Service, error) {
	here := slices.DeleteFunc(slices.Clone(d.services), func(s *Service) bool { return s.Leaving || s.Side != d.side })
	// Frontends that are in use are claimed first, so that no new one takes their place.
	for _, s := range here {
		if err := d.CheckOwner(d.side); err != nil {
			return s, err
		}
		if !d.Balancers[d.side].Exists() && d.Location == "" {
			return s, d.canCreate()
		}
		for _, h := range s.families {
			if i := d.findFrontend(d.lb.Frontends, s, h); i >= 0 {
				d.want(d.frontendID(d.side, d.lb.Frontends[i].Name))
			}
		}
	}
	for _, s := range here {
		for _, h := range s.families {
			if err := d.serveFamily(s, h); err != nil {
				return s, err
			}
		}
	}
	d.lb.Rules = slices.DeleteFunc(d.lb.Rules, func(rule Child[Rule]) bool {
		return ownerOf(d.services, rule.Name) != nil && !d.needed(d.childID(d.side, "loadBalancingRules", rule.Name))
	})
	return d.checkRules()
}

func (d *draft) serveFamily(s *Service, h *familyConfig) (err error) {
	var name string
	if i := d.findFrontend(d.lb.Frontends, s, h); i >= 0 {
		name = d.lb.Frontends[i].Name
	} else if name, err = d.addFrontend(s, h); err != nil {
		return err
	}
	frontend := d.want(d.frontendID(d.side, name))
	// The virtual network can reach any new address, so the rules wait until a security rule denies that.
	if s.Side == Internal && s.access.denyRest && d.findFrontend(d.present.Frontends, s, h) < 0 {
		d.want(d.PoolID(d.side, h.v6))
		return nil
	}
	for _, probe := range h.probes {
		d.lb.Probes = put(d.lb.Probes, probe)
	}
	for _, child := range h.rules {
		if named(d.lb.Pools, d.poolName(h.v6)) < 0 {
			d.lb.Pools = append(d.lb.Pools, Child[Pool]{Name: d.poolName(h.v6)})
		}
		var old Links
		if i := named(d.present.Rules, child.Name); i >= 0 {
			old = d.present.Rules[i].Properties.Links
		}
		rule := &child.Properties
		if rule.Probe.ID != "" {
			rule.Probe = d.want(d.childID(d.side, "probes", rule.Probe.ID)).spelled(old.Probe)
		}
		rule.Frontend, rule.Pool = frontend.spelled(old.Frontend), d.want(d.PoolID(d.side, h.v6)).spelled(old.Pool)
		rule.Pools = old.Pools
		if rule.Pool != old.Pool && len(old.Pools) > 0 {
			rule.Pools = []Ref{rule.Pool}
		}
		// ARM lets only one kind of rule translate a frontend's outbound traffic.
		rule.NoSNAT = rule.NoSNAT || slices.ContainsFunc(d.lb.OutboundRules, func(outbound Child[Links]) bool {
			return slices.Contains(outbound.Properties.ids(), strings.ToLower(frontend.ID))
		})
		d.want(d.childID(d.side, "loadBalancingRules", child.Name))
		d.lb.Rules = put(d.lb.Rules, child)
	}
	return nil
}

// checkRules finds a Service whose new rule takes another's port, or is one too many.
func (d *draft) checkRules() (*Service, error) {
	portOf := func(rule Child[Rule]) string {
		p := rule.Properties
		return fmt.Sprint(p.Frontend.name(), " ", p.Protocol, " ", p.FrontendPort)
	}
	holders := map[string]string{}
	var added []Child[Rule]
	for _, rule := range d.lb.Rules {
		if i := named(d.present.Rules, rule.Name); i >= 0 && portOf(d.present.Rules[i]) == portOf(rule) {
			holders[portOf(rule)] = rule.Name
		} else {
			added = append(added, rule)
		}
	}
	for _, rule := range added {
		s := ownerOf(d.services, rule.Name)
		if holder, taken := holders[portOf(rule)]; taken {
			holder = fmt.Sprintf("the rule %q", holder)
			if other := ownerOf(d.services, holders[portOf(rule)]); other != nil {
				holder = "the Service " + other.name
			}
			return s, fmt.Errorf("port %d of this address is taken by %s; choose another port or address",
				rule.Properties.FrontendPort, holder)
		}
		holders[portOf(rule)] = rule.Name
		if len(holders) > max(mostRules, len(d.present.Rules)) {
			return s, fmt.Errorf("the load balancer would have more than the %d rules that Azure allows; "+
				"remove ports or Services", mostRules)
		}
	}
	return nil, nil //nolint:nilnil // No Service is at fault.
}

// finish drops what the Services have given up, and nobody else needs.
func (d *draft) finish() BalancerPlan {
	givenUp := sets.New[string]()
	for _, rule := range d.present.Rules {
		if ownerOf(d.services, rule.Name) != nil {
			givenUp.Insert(rule.Properties.ids()...)
		}
	}
	goes := func(kind, name string, couldBeOurs bool) bool {
		id := d.childID(d.side, kind, name)
		return !d.needed(id) && (ownerOf(d.services, name) != nil || couldBeOurs && givenUp.Has(strings.ToLower(id)))
	}
	// A shared frontend outlives the Service that named it.
	d.lb.Frontends = slices.DeleteFunc(d.lb.Frontends, func(f Child[Frontend]) bool {
		prefix := anyPrefix.FindString(f.Name)
		return goes("frontendIPConfigurations", f.Name, prefix != "" && strings.HasPrefix(f.Name, prefix))
	})
	d.lb.Probes = slices.DeleteFunc(d.lb.Probes, func(p Child[Probe]) bool {
		return goes("probes", p.Name, p.Name == sharedProbeName)
	})

	plan := BalancerPlan{Wanted: d.Balancers[d.side]}
	emptied := len(d.lb.Frontends) == 0 && len(d.present.Frontends) > 0
	for _, v6 := range []bool{false, true} {
		isUnneeded := emptied || goes("backendAddressPools", d.poolName(v6), true)
		if i := named(d.lb.Pools, d.poolName(v6)); i >= 0 && !d.Preconfigured[d.side] && isUnneeded {
			d.lb.Pools = slices.Delete(d.lb.Pools, i, i+1)
			plan.Retired = append(plan.Retired, d.PoolID(d.side, v6))
		}
	}
	// ARM refuses pools or probes on a load balancer without a frontend, so one frontend stays for another owner's.
	plan.Unwanted = emptied && len(d.lb.Pools)+len(d.lb.Probes) == 0
	if emptied && !plan.Unwanted {
		d.lb.Frontends = d.present.Frontends[:1]
	}
	plan.Wanted.Properties = d.lb
	// A load balancer that stays for another owner's sake is free for the next cluster of our name.
	hasOurPool := named(d.lb.Pools, d.poolName(false)) >= 0 || named(d.lb.Pools, d.poolName(true)) >= 0
	if !hasOurPool && plan.Retired != nil {
		plan.Wanted.Tags = maps.Clone(plan.Wanted.Tags)
		dropTags(plan.Wanted.Tags, d.ownerTag())
	}
	if len(d.wanted) > 0 {
		plan.Wanted.Tags = d.marked(d.taggedIfConfigured(plan.Wanted.Tags))
		if !plan.Wanted.Exists() {
			plan.Wanted.Location, plan.Wanted.SKU = d.Location, standard
		}
	}
	return plan
}
