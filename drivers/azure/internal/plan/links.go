package plan

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// A Private Link service hangs on one frontend, and lets other virtual networks reach every port of that.

// linkOwnerTag names the Service whose annotations shape a Private Link service. Others on its frontend may share it.
const linkOwnerTag = "k8s-azure-owner-service"

// linkOn returns the Private Link service on a frontend, which may not exist.
func (w *World) linkOn(side Side, frontend string) Resource[PrivateLink] {
	isIt := func(ref Ref) bool { return ref.Is(w.frontendID(side, frontend)) }
	for _, link := range w.Links {
		if slices.ContainsFunc(link.Properties.Frontends, isIt) {
			return link
		}
	}
	return Resource[PrivateLink]{}
}

// LinksOf returns the Private Link services on a Service's frontends.
func (w *World) LinksOf(s *Service) (links []Resource[PrivateLink]) {
	if len(w.Links) == 0 {
		return nil
	}
	for _, side := range []Side{Public, Internal} {
		for _, frontend := range w.frontendsOf(side, s) {
			if link := w.linkOn(side, frontend.Name); link.Exists() {
				links = append(links, link)
			}
		}
	}
	return links
}

// CheckLinkIsOurs fails for a Private Link service that was not made for this cluster.
func (w *World) CheckLinkIsOurs(link Resource[PrivateLink]) error {
	if strings.EqualFold(tagValue(link.Tags, clusterTags[0]), w.Cluster) && !w.Owner.IsForeign(w.markOf(link.Tags)) {
		return nil
	}
	return fmt.Errorf("the frontend has the Private Link service %q, which is not this cluster's; delete that in Azure",
		link.Name)
}

// LostFrontends returns the names of the frontends that a plan removes, or gives another address.
func (w *World) LostFrontends(side Side, plan BalancerPlan) (names []string) {
	wanted := plan.Wanted.Properties.Frontends
	for _, frontend := range w.Balancers[side].Properties.Frontends {
		if i := named(wanted, frontend.Name); i < 0 || wanted[i].Properties != frontend.Properties {
			names = append(names, frontend.Name)
		}
	}
	return names
}

// WithNewFrontends returns a load balancer with the frontends that the plan adds, and no other change.
func (p BalancerPlan) WithNewFrontends(lb Resource[LoadBalancer]) Resource[LoadBalancer] {
	lb.Properties.Frontends = slices.Clone(lb.Properties.Frontends)
	for _, frontend := range p.Wanted.Properties.Frontends {
		if named(lb.Properties.Frontends, frontend.Name) < 0 {
			lb.Properties.Frontends = append(lb.Properties.Frontends, frontend)
		}
	}
	return lb
}

// Uses reports whether a Service has named a frontend, or has rules on it.
func (w *World) Uses(s *Service, side Side, frontend string) bool {
	return named(w.frontendsOf(side, s), frontend) >= 0
}

// LinksOn returns the Private Link services on these frontends.
func (w *World) LinksOn(side Side, frontends []string) (links []Resource[PrivateLink]) {
	for _, frontend := range frontends {
		if link := w.linkOn(side, frontend); link.Exists() {
			links = append(links, link)
		}
	}
	return links
}

// IsGivenUp reports whether a Private Link service on a Service's frontend is to be deleted. Its owner decides that
// or, once the owner is gone, the Services that shared it. all holds the cluster's Services.
func (w *World) IsGivenUp(link Resource[PrivateLink], s *Service, all []*Service) bool {
	if !s.dropsLink || w.CheckLinkIsOurs(link) != nil {
		return false
	}
	users := slices.DeleteFunc(slices.Clone(all), func(other *Service) bool {
		isIt := func(its Resource[PrivateLink]) bool { return its.ID == link.ID }
		return other.Leaving || !slices.ContainsFunc(w.LinksOf(other), isIt)
	})
	isOwner := func(other *Service) bool { return strings.EqualFold(other.name, tagValue(link.Tags, linkOwnerTag)) }
	if i := slices.IndexFunc(users, isOwner); i >= 0 {
		users = users[i : i+1]
	}
	// cloud-provider-azure keeps one that is no longer asked for, so consumers may still rely on that.
	isMarked := w.markOf(link.Tags) != ""
	return isMarked && !slices.ContainsFunc(users, func(other *Service) bool { return !other.dropsLink })
}

// LinkGroupNote returns the value of LinkGroupAnnotation.
func (w *World) LinkGroupNote(s *Service) string {
	for _, link := range w.LinksOf(s) {
		if w.CheckLinkIsOurs(link) == nil && w.markOf(link.Tags) != "" {
			return GroupOf(link.ID)
		}
	}
	if s.link != nil {
		return w.askedLinkGroup(s)
	}
	return ""
}

// NeedsLinkNote reports whether a Service must get LinkGroupAnnotation before its Private Link service is made.
func (w *World) NeedsLinkNote(s *Service) bool {
	return s.link != nil && w.LinksOf(s) == nil && s.notedLinkGroup() != w.askedLinkGroup(s)
}

// ChooseLink returns the Private Link service that a Service is to shape, which may not exist yet.
// Its ID is empty if there is nothing to do. all holds the cluster's Services.
func (w *World) ChooseLink(s *Service, all []*Service) (none Resource[PrivateLink], _ error) {
	frontend := w.linkFrontend(s)
	if frontend == "" {
		return none, nil
	}
	link, group := w.linkOn(s.Side, frontend), w.askedLinkGroup(s)
	if !link.Exists() {
		link.ID = w.ID(group, "privateLinkServices", cmp.Or(s.link.name, "pls-"+frontend))
		return link, w.checkNewLink(s, link.ID, frontend, all)
	}
	owner := tagValue(link.Tags, linkOwnerTag)
	switch isOwner := strings.EqualFold(owner, s.name); {
	case w.CheckLinkIsOurs(link) != nil:
		return none, w.CheckLinkIsOurs(link)
	case !isOwner && s.link.hasSettings:
		return none, fmt.Errorf("the Service %.200s decides its settings; keep only the annotation %s%s here",
			owner, annotationPrefix, linkCreate)
	case !isOwner:
		return none, nil
	case s.link.name != "" && !strings.EqualFold(s.link.name, link.Name) || GroupOf(link.ID) != group:
		return none, fmt.Errorf("it is %q in the resource group %q, and cannot be renamed or moved; write that, "+
			"or have it deleted first by removing the annotation %s%s",
			link.Name, GroupOf(link.ID), annotationPrefix, linkCreate)
	case !w.allowsLinkGroup(group):
		s.warnf("The Service keeps its Private Link service in the resource group %q; %s.", group, groupFix)
	}
	return link, nil
}

// linkFrontend returns the name of the IPv4 frontend of a Service that asks for a Private Link service, or "".
func (w *World) linkFrontend(s *Service) string {
	frontends := w.Balancers[s.Side].Properties.Frontends
	for _, h := range s.families {
		if i := w.findFrontend(frontends, s, h); i >= 0 && !h.v6 && s.link != nil {
			return frontends[i].Name
		}
	}
	return ""
}

func (c Config) allowsLinkGroup(group string) bool {
	return strings.EqualFold(group, c.LinkGroup) || c.AllowsGroup(group)
}

func (w *World) checkNewLink(s *Service, id, frontend string, all []*Service) error {
	if !w.allowsLinkGroup(GroupOf(id)) {
		return fmt.Errorf("the annotation %s%s names %q, which is not the cluster's; %s",
			annotationPrefix, linkGroup, GroupOf(id), groupFix)
	}
	for _, rule := range w.Balancers[s.Side].Properties.Rules {
		other := ownerOf(all, rule.Name)
		isTrusted := other != nil && (other.object.Namespace == s.object.Namespace || s.owns(frontend))
		if strings.EqualFold(rule.Properties.Frontend.name(), frontend) && !isTrusted {
			return fmt.Errorf("it would also publish the rule %q, which another owner has on this address; "+
				"give the Service an address of its own", rule.Name)
		}
	}
	return w.canCreate()
}

// Link returns a Private Link service as it should be for the Service that ChooseLink gave it to.
func (w *World) Link(present Resource[PrivateLink], s *Service) (Resource[PrivateLink], error) {
	link, frontend := present, Ref{ID: w.frontendID(s.Side, w.linkFrontend(s))}
	isOnIt := slices.ContainsFunc(link.Properties.Frontends, func(ref Ref) bool { return ref.Is(frontend.ID) })
	if !link.Exists() {
		link.Location, link.Properties.Frontends = w.Location, []Ref{frontend}
	} else if !isOnIt {
		return present, fmt.Errorf("the name %q is taken; choose another in the annotation %s%s",
			link.Name, annotationPrefix, linkName)
	}
	subnet := cmp.Or(s.link.subnet, w.Subnet)
	if subnet == "" || w.Network == "" {
		return present, errors.New("it needs `vnetName` and `subnetName`; add them to the cloud-config")
	}
	p, addresses := &link.Properties, s.link.addresses(w.Network+"/subnets/"+subnet, path.Base(link.ID))
	if !sameAddresses(p.Addresses, addresses) {
		p.Addresses = addresses
	}
	p.ProxyProtocol, p.FQDNs = s.link.proxyProtocol, inTheSameOrder(s.link.fqdns, p.FQDNs)
	p.Visibility.IDs = w.vetSubscriptions(s, linkVisible, s.link.visible, p.Visibility.IDs)
	p.AutoApproval.IDs = w.vetSubscriptions(s, linkApproved, s.link.approved, p.AutoApproval.IDs)
	link.Tags = w.marked(w.tagged(link.Tags, map[string]string{clusterTags[0]: w.Cluster, linkOwnerTag: s.name}))
	return link, nil
}

// addresses names each one as cloud-provider-azure does.
func (l *linkConfig) addresses(subnetID, name string) (addresses []Child[LinkAddress]) {
	for i := range l.count {
		address := Frontend{Subnet: Ref{ID: subnetID}, Allocation: "Dynamic", Version: "IPv4"}
		suffix := fmt.Sprint("-dynamic-", i-len(l.static))
		if i < len(l.static) {
			address.Address, address.Allocation = l.static[i], "Static"
			suffix = "-static-" + l.static[i]
		}
		addresses = append(addresses, Child[LinkAddress]{
			Name:       truncate(path.Base(subnetID)+"-"+name, 80-len(suffix)) + suffix,
			Properties: LinkAddress{Frontend: address, Primary: i == 0},
		})
	}
	return addresses
}

// sameAddresses leaves aside their names and order, and the addresses that Azure has picked.
func sameAddresses(a, b []Child[LinkAddress]) bool {
	describe := func(addresses []Child[LinkAddress]) (described []string) {
		for _, child := range addresses {
			address := child.Properties
			if address.Allocation != "Static" {
				address.Address = ""
			}
			subnet := strings.ToLower(address.Subnet.ID)
			described = append(described, fmt.Sprintln(subnet, address.Address, address.Primary))
		}
		return slices.Sorted(slices.Values(described))
	}
	return slices.Equal(describe(a), describe(b))
}

// inTheSameOrder returns present if it has the same items, so that a difference in order causes no write.
func inTheSameOrder(wanted, present []string) []string {
	if sets.New(wanted...).Equal(sets.New(present...)) {
		return present
	}
	return wanted
}

// vetSubscriptions returns those of the asked subscriptions that are allowed, or that were let in before.
func (w *World) vetSubscriptions(s *Service, annotation string, asked, present []string) []string {
	const fix = "add it to loadBalancer.allowedSubscriptions in the cloud-config"
	has := func(ids []string, id string) bool {
		return slices.ContainsFunc(ids, func(other string) bool { return other == "*" || strings.EqualFold(other, id) })
	}
	return inTheSameOrder(slices.DeleteFunc(slices.Clone(asked), func(id string) bool {
		switch {
		case has(w.AllowedSubscriptions, id):
		case has(present, id):
			s.warnf("The Service keeps %q in the annotation %s%s from before; %s.",
				id, annotationPrefix, annotation, fix)
		default:
			s.warnf("The annotation %s%s names %q, which is refused; %s.", annotationPrefix, annotation, id, fix)
			return true
		}
		return false
	}), present)
}

// LinkSubnet returns a subnet as a Private Link service needs it. The setting
// is for all that use the subnet, so only the cluster's own is changed without a key.
func (c Config) LinkSubnet(present Resource[Subnet]) (Resource[Subnet], error) {
	name := path.Base(present.ID)
	isIt := func(other string) bool { return strings.EqualFold(other, name) }
	switch {
	case !present.Exists():
		return present, fmt.Errorf("there is no subnet %q; correct the annotation %s%s",
			name, annotationPrefix, linkSubnet)
	case present.Properties.LinkPolicies == "Disabled":
	case !isIt(c.Subnet) && !slices.ContainsFunc(c.AllowedSubnets, isIt):
		return present, fmt.Errorf("the subnet %q is not the cluster's, and has privateLinkServiceNetworkPolicies on; "+
			"turn that off, or add the subnet to loadBalancer.allowedSubnets in the cloud-config", name)
	}
	present.Properties.LinkPolicies = "Disabled"
	return present, nil
}
