package plan

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A Service that cannot be served keeps what it has. These functions take away the part of that
// which it no longer asks for.

// asksFor reports whether one of the family's rules takes the traffic that this one does.
func (h *familyConfig) asksFor(rule Rule) bool {
	return slices.ContainsFunc(h.rules, func(asked Child[Rule]) bool {
		port, protocol := asked.Properties.FrontendPort, asked.Properties.Protocol
		allPorts := port == 0
		return allPorts || port == rule.FrontendPort && protocol == rule.Protocol
	})
}

// WithoutUnaskedRules returns a load balancer without the rules that the Services no longer ask for.
// Their frontends stay.
func (w *World) WithoutUnaskedRules(side Side, services []*Service) Resource[LoadBalancer] {
	lb := w.Balancers[side]
	lb.Properties.Rules = slices.DeleteFunc(slices.Clone(lb.Properties.Rules), func(rule Child[Rule]) bool {
		s := ownerOf(services, rule.Name)
		if s == nil {
			return false
		}
		isV6 := strings.HasSuffix(rule.Properties.Pool.name(), "-ipv6")
		isAsked := slices.ContainsFunc(s.families, func(h *familyConfig) bool {
			return (!isV6 || h.v6) && h.asksFor(rule.Properties)
		})
		return !isAsked || side == Public && s.Side == Internal
	})
	return lb
}

// AsItStands returns a Service with the frontends and the rules that it has on one side, and with the
// sources that it now asks for. It returns nil unless the security group lets in more than those.
func (w *World) AsItStands(s *Service, side Side, group SecurityGroup) *Service {
	stands := *s
	stands.Side, stands.families = side, nil
	isNew := func(ip netip.Addr) bool { return !s.hadInStatus(ip) }
	stands.Additional = slices.DeleteFunc(slices.Clone(s.Additional), isNew)
	if side == Internal && !s.access.limited {
		stands.access = access{}
	}
	var isWider bool
	for _, frontend := range w.frontendsOf(side, s) {
		h, isShared := w.familyAsItStands(s, side, frontend)
		if len(h.ports) == 0 {
			continue
		}
		stands.families = append(stands.families, h)
		denies := hasDenyRule(group, h.ip)
		// One Service's mistake must not shut the virtual network out of another on its address.
		mustDeny := s.access.denyRest && h.floating && (!isShared || !s.access.byMistake)
		stands.access.denyRest, stands.access.byMistake = mustDeny || denies, false
		isWider = isWider || mustDeny && !denies || stands.isOpenWider(h, group)
	}
	if !isWider {
		return nil
	}
	return &stands
}

func (w *World) familyAsItStands(s *Service, side Side, frontend Child[Frontend]) (h *familyConfig, isShared bool) {
	address := w.addressOf(frontend.Properties)
	h = &familyConfig{
		v6: address.Is6(), ip: address, publicIP: frontend.Properties.PublicIP.ID, ports: map[string][]string{},
	}
	for _, child := range w.Balancers[side].Properties.Rules {
		rule := child.Properties
		switch {
		case rule.Frontend.name() != strings.ToLower(frontend.Name) || !address.IsValid():
		case !s.owns(child.Name):
			isShared = true
		case rule.FrontendPort == 0 && len(s.families) > 0: // The security rules of HA ports name the Service's ports.
			h.floating, h.ports = rule.FloatingIP, s.families[0].ports
		default:
			protocol := securityProtocol(rule.Protocol)
			h.floating = rule.FloatingIP
			h.ports[protocol] = append(h.ports[protocol], strconv.Itoa(int(rule.BackendPort)))
		}
	}
	return h, isShared
}

func hasDenyRule(group SecurityGroup, address netip.Addr) bool {
	return slices.ContainsFunc(group.Rules, func(child Child[SecurityRule]) bool {
		rule := child.Properties
		isOurs := strings.HasPrefix(child.Name, securityPrefix) && rule.Access == "Deny"
		return isOurs && slices.Contains(valuesOf(rule.Destination, rule.Destinations), address.String())
	})
}

// isOpenWider reports whether a security rule for one of the family's ports lets in a source,
// or names an address, that the Service does not ask for.
func (s *Service) isOpenWider(h *familyConfig, group SecurityGroup) bool {
	isDropped := func(destination string) bool {
		ip, _ := netip.ParseAddr(destination) // What is no address is in no status.
		return ip != h.ip && ip.Is6() == h.v6 && s.hadInStatus(ip) && !slices.Contains(s.Additional, ip)
	}
	return slices.ContainsFunc(group.Rules, func(child Child[SecurityRule]) bool {
		rule := child.Properties
		destinations := valuesOf(rule.Destination, rule.Destinations)
		isOurs := strings.HasPrefix(child.Name, securityPrefix) || s.owns(child.Name) || isSharedLegacy(child.Name)
		hasPort := slices.ContainsFunc(rule.ports(), func(port string) bool {
			return slices.Contains(h.ports[rule.Protocol], port)
		})
		isForAddress := !h.floating || slices.Contains(destinations, h.ip.String())
		if !isOurs || rule.Access != "Allow" || !hasPort || !isForAddress {
			return false
		}
		isUnasked := func(source string) bool { return !s.access.admits(source) }
		return slices.ContainsFunc(rule.sources(), isUnasked) ||
			slices.ContainsFunc(destinations, isDropped)
	})
}

// admits reports whether a security rule's source is within what is asked for.
func (a access) admits(source string) bool {
	cidr, err := netip.ParsePrefix(source)
	covers := func(asked netip.Prefix) bool {
		return asked.Bits() == 0 || err == nil && asked.Bits() <= cidr.Bits() && asked.Overlaps(cidr)
	}
	return !a.limited || slices.Contains(a.tags, source) || slices.ContainsFunc(a.ranges, covers)
}

// AdmitNobody drops all of a Service's sources. That closes a Service whose sources ARM has refused.
func (s *Service) AdmitNobody() { s.access.ranges, s.access.tags = nil, nil }
