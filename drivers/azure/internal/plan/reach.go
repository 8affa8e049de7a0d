package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hyperccm/hyperccm/core"
)

// A Service's author is trusted with the Service's own load balancer. The checks here are for what an
// annotation can name beyond that. What a Service has already goes on working with a Warning, unless it
// harms another Service.

const (
	addressFix = "add it to loadBalancer.allowedAddresses in the cloud-config"
	groupFix   = "add it to loadBalancer.allowedResourceGroups in the cloud-config"
)

// AllowsGroup reports whether Services may have public IPs in a resource group.
func (c Config) AllowsGroup(group string) bool {
	isIt := func(other string) bool { return strings.EqualFold(other, group) }
	return isIt(c.Group) || slices.ContainsFunc(c.AllowedGroups, isIt)
}

// CheckGroup fails for a Service that asks for public IPs in a group which is not the cluster's.
func (w *World) CheckGroup(s *Service) error {
	if s.Leaving || s.Side == Internal || w.AllowsGroup(s.Group) {
		return nil
	}
	isThere := func(f Child[Frontend]) bool { return GroupOf(f.Properties.PublicIP.ID) == strings.ToLower(s.Group) }
	if !slices.ContainsFunc(w.frontendsOf(Public, s), isThere) {
		return fmt.Errorf("the annotation %sazure-load-balancer-resource-group names %q, "+
			"which is not the cluster's; %s", annotationPrefix, s.Group, groupFix)
	}
	s.warnf("The Service keeps its address in the resource group %q, but gets no other there; %s.", s.Group, groupFix)
	return nil
}

// CheckReach fails for a Service that asks for an address which it may not use. Choose must have run.
// all holds the cluster's Services, also those that cannot be served, oldest first.
func (w *World) CheckReach(s *Service, all []*Service) error {
	for _, h := range s.families {
		if err := w.checkAddress(s, h, all); err != nil {
			return err
		}
	}
	return nil
}

func (w *World) checkAddress(s *Service, h *familyConfig, all []*Service) error {
	lb := w.Balancers[s.Side].Properties
	var frontend Child[Frontend]
	if i := w.findFrontend(lb.Frontends, s, h); i >= 0 {
		frontend = lb.Frontends[i]
	}
	isIt := func(f Child[Frontend]) bool { return f.Name == frontend.Name }
	hasIt := slices.ContainsFunc(w.frontendsOf(s.Side, s), isIt)
	if err := w.checkPorts(s, h, frontend); err != nil {
		return err
	}
	ip, _ := w.publicIP(h.publicIP)
	if s.Side == Public && !hasIt {
		if err := w.checkPublicIP(s, h, ip); err != nil {
			return err
		}
	}

	why, fix := w.whyNotItsOwn(s, frontend, ip, all)
	switch {
	case why == "":
	case hasIt:
		s.warnf("The Service goes on using an address that %s; %s.", why, fix)
		// The Service keeps the address, but may not change its DNS label or its tags.
		s.dnsLabel, s.tags = nil, nil
	default:
		return fmt.Errorf("the Service asks for an address that %s; %s", why, fix)
	}
	return nil
}

// checkPublicIP vets a public IP on which the Service has no frontend yet.
func (w *World) checkPublicIP(s *Service, h *familyConfig, ip Resource[PublicIP]) error {
	const fix = "add the group to loadBalancer.allowedResourceGroups in the cloud-config"
	switch {
	case w.isAttachedElsewhere(ip):
		return fmt.Errorf("the public IP %q is in use by something other than this cluster's load balancer; "+
			"ask for another", ip.Name)
	case !w.AllowsGroup(s.Group):
		return fmt.Errorf("the Service asks for a further address in the resource group %q; %s", s.Group, fix)
	case !ip.Exists() && h.ipPrefix != "" && !w.AllowsGroup(GroupOf(h.ipPrefix)):
		return fmt.Errorf("the public IP prefix is in the resource group %q, which is not the cluster's; %s",
			GroupOf(h.ipPrefix), fix)
	}
	return nil
}

// whyNotItsOwn returns the end of a sentence that starts with "an address that", or "" if the Service may
// use the address. The frontend or the public IP may be the zero value.
func (w *World) whyNotItsOwn(
	s *Service, frontend Child[Frontend], ip Resource[PublicIP], all []*Service,
) (why, fix string) {
	address, _ := netip.ParseAddr(ip.Properties.Address)
	if s.Side == Internal {
		address = w.addressOf(frontend.Properties)
	}
	holder := w.holderOf(s.Side, frontend, ip, all)
	isOthersFrontend := frontend.Name != "" && holder == nil
	switch {
	case holder != nil && holder.isFormer:
		return "", ""
	case holder != nil && !core.SharesWith(holder.object, s.object.Namespace):
		fix = fmt.Sprintf("add %s to that Service's annotation %s", s.object.Namespace, core.ShareWithAnnotation)
		return "belongs to the Service " + holder.name, fix
	case holder != nil && !w.isForeignFrontend(frontend), core.Within(w.AllowedAddresses, address):
		return "", ""
	case w.isOtherClusters(ip):
		return "is tagged as another cluster's", addressFix
	case isOthersFrontend || w.isForeignFrontend(frontend):
		why = fmt.Sprintf("is on the frontend %q, which no Service of this cluster has made", frontend.Name)
		return why, addressFix
	}
	return "", ""
}

func (w *World) isForeignFrontend(frontend Child[Frontend]) bool {
	return frontend.Name != "" && !anyPrefix.MatchString(frontend.Name)
}

// holderOf returns the Service that decides who shares an address, or nil. That is the Service that the
// address was made for, else the oldest that has it, else the oldest that asks for it.
func (w *World) holderOf(side Side, frontend Child[Frontend], ip Resource[PublicIP], all []*Service) *Service {
	isIt := func(f Child[Frontend]) bool { return f.Name == frontend.Name }
	for _, fits := range []func(*Service) bool{
		func(s *Service) bool { return s.owns(frontend.Name) },
		func(s *Service) bool { return frontend.Name != "" && slices.ContainsFunc(w.frontendsOf(side, s), isIt) },
		func(s *Service) bool { return slices.Contains(w.owningServices(ip), s.name) },
		func(s *Service) bool {
			return frontend.Name == "" && !w.isOtherClusters(ip) && s.familyOn(ip.ID) != nil
		},
	} {
		if i := slices.IndexFunc(all, fits); i >= 0 {
			return all[i]
		}
	}
	return nil
}

// checkPorts fails for a port on which another owner has a rule, and the Service asks for none.
// The Service's security rule would open the other owner's port.
func (w *World) checkPorts(s *Service, h *familyConfig, frontend Child[Frontend]) error {
	for _, child := range w.Balancers[s.Side].Properties.Rules {
		rule := child.Properties
		isOthers := !s.owns(child.Name) && rule.Frontend.name() == strings.ToLower(frontend.Name)
		isOpened := slices.Contains(h.ports[securityProtocol(rule.Protocol)], strconv.Itoa(int(rule.BackendPort)))
		if isOthers && isOpened && h.floating && !h.asksFor(rule) {
			return fmt.Errorf("port %d of this address is taken by the rule %q; choose another port or address",
				rule.BackendPort, child.Name)
		}
	}
	return nil
}

// VetAdditional drops the additional addresses that the Service may not have, because its security
// rules would open its ports on them.
func (w *World) VetAdditional(s *Service, all []*Service) {
	const name = annotationPrefix + "azure-additional-public-ips"
	s.Additional = slices.DeleteFunc(s.Additional, func(ip netip.Addr) bool {
		hadIt := s.hadInStatus(ip)
		switch other := w.otherUserOf(ip, s, all); {
		case other != "":
			s.warnf("The annotation %s names %s, which is %s, so that is refused. Remove it.", name, ip, other)
			return true
		case core.Within(w.AllowedAddresses, ip):
		case hadIt && !ip.IsPrivate():
			s.warnf("The Service keeps the address %s of the annotation %s from before; %s.", ip, name, addressFix)
		default:
			s.warnf("The annotation %s names %s, which is refused; %s.", name, ip, addressFix)
			return true
		}
		s.addresses.Insert(ip.String())
		return false
	})
}

// otherUserOf says whose an address is, if that is not the Service's, or returns "".
func (w *World) otherUserOf(ip netip.Addr, s *Service, all []*Service) string {
	for _, member := range w.Members {
		if slices.Contains(member.IPs, ip) || member.VM != nil && member.VM.HasAddress(ip) {
			return "a Node's"
		}
	}
	isIt := func(f Child[Frontend]) bool { return w.addressOf(f.Properties) == ip }
	for side, lb := range w.Balancers {
		isItsOwn := slices.ContainsFunc(w.frontendsOf(Side(side), s), isIt)
		if !isItsOwn && slices.ContainsFunc(lb.Properties.Frontends, isIt) {
			return "another frontend's"
		}
	}
	for _, public := range w.PublicIPs {
		isTagged := tagValue(public.Tags, serviceTagsOf(public.Tags)...) != ""
		isAServices := isTagged && !slices.Contains(w.owningServices(public), s.name)
		if public.Properties.Address == ip.String() && isAServices {
			return "another Service's"
		}
	}
	// A Service that has the address comes before one that asks for it, and then the older before the newer.
	first := slices.IndexFunc(all, func(other *Service) bool { return other.hadInStatus(ip) })
	if first < 0 {
		first = slices.IndexFunc(all, func(other *Service) bool { return slices.Contains(other.Additional, ip) })
	}
	if first >= 0 && all[first] != s && !core.SharesWith(all[first].object, s.object.Namespace) {
		return "the Service " + all[first].name + "'s"
	}
	return ""
}
