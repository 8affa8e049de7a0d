package plan

import (
	"crypto/md5" //nolint:gosec // It only names a rule, as cloud-provider-azure does.
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	securityPrefix = "k8s-azure-lb"
	// Our rules have priorities in this range. Those that allow count up from the first, and those that deny
	// count down from the last.
	firstPriority, lastPriority = 500, 4096
	// anyNode stands for the address of every Node.
	anyNode = "node"
)

// NeedsSecurityRules reports whether the Service is of no use without a security group.
func (s *Service) NeedsSecurityRules() bool {
	return len(s.access.tags)+len(s.access.ranges) > 0 || s.access.denyRest
}

// Security plans the security group for the load balancers as they are. Services
// share a rule, and so may other clusters, so an address leaves a rule only if it
// is known to be that of one of the Services, or of a Node.
func (w *World) Security(present Resource[SecurityGroup], services []*Service) (Resource[SecurityGroup], error) {
	g := w.newSecurityRules(services)
	group := present
	group.Properties.Rules = nil
	taken := sets.New[int32]()
	for _, rule := range present.Properties.Rules {
		if g.revise(&rule) {
			group.Properties.Rules = append(group.Properties.Rules, rule)
			taken.Insert(rule.Properties.Priority)
		}
	}

	for _, name := range slices.Sorted(maps.Keys(g.wanted)) {
		rule := g.wanted[name].SecurityRule
		if named(group.Properties.Rules, name) >= 0 || len(g.wanted[name].destinations) == 0 {
			continue
		}
		step := int32(1)
		rule.Priority = firstPriority
		if rule.Access == "Deny" {
			rule.Priority, step = lastPriority-1, -1
		}
		for taken.Has(rule.Priority) {
			rule.Priority += step
		}
		if rule.Priority < firstPriority || rule.Priority > lastPriority {
			return present, errors.New("the security group has no free priority; remove some of its rules")
		}
		taken.Insert(rule.Priority)
		rule.Destination, rule.Destinations = oneOrMany(sets.List(g.wanted[name].destinations))
		group.Properties.Rules = append(group.Properties.Rules, Child[SecurityRule]{Name: name, Properties: rule})
	}
	if len(g.wanted) > 0 {
		group.Tags = w.taggedIfConfigured(group.Tags)
	}
	return group, nil
}

// securityRules is what the security rules must let in.
type securityRules struct {
	services []*Service
	wanted   map[string]wantedRule
	// addresses and nodePorts are those that the Services have, or have had.
	addresses, nodePorts sets.Set[string]
	// nodes holds the Nodes' addresses, and unseen those of the Nodes whose VMs are not known.
	nodes, unseen sets.Set[string]
	// others holds the load balancing rules that belong to none of the Services, by destination.
	others map[string][]Rule
	// lingering holds the addresses on which a Service still has a rule that it no longer wants.
	lingering sets.Set[string]
}

type wantedRule struct {
	SecurityRule
	destinations sets.Set[string]
}

func (w *World) newSecurityRules(services []*Service) *securityRules {
	g := &securityRules{
		services: services, wanted: map[string]wantedRule{}, others: map[string][]Rule{},
		addresses: sets.New[string](), nodePorts: sets.New[string](),
		nodes: sets.New[string](), unseen: sets.New[string](), lingering: sets.New[string](),
	}
	for _, member := range w.Members {
		for _, ip := range member.IPs {
			g.nodes.Insert(ip.String())
			if member.VM == nil && w.serves(member) {
				g.unseen.Insert(ip.String())
			}
		}
	}
	for _, lb := range w.Balancers {
		for _, rule := range lb.Properties.Rules {
			destination := anyNode
			frontend := named(lb.Properties.Frontends, rule.Properties.Frontend.name())
			if frontend >= 0 && rule.Properties.FloatingIP {
				destination = w.addressOf(lb.Properties.Frontends[frontend].Properties).String()
			}
			isDestination := func(ip netip.Addr) bool { return ip.String() == destination }
			if owner := ownerOf(services, rule.Name); owner == nil {
				g.others[destination] = append(g.others[destination], rule.Properties)
			} else if wanted, _ := w.Addresses(owner); !slices.ContainsFunc(wanted, isDestination) {
				g.lingering.Insert(destination)
			}
		}
	}
	// One Service's mistake must not shut the virtual network out of another on its address.
	mistaken, meant := sets.New[netip.Addr](), sets.New[netip.Addr]()
	for _, s := range services {
		if addresses, _ := w.Addresses(s); s.access.denyRest && s.access.byMistake {
			mistaken.Insert(addresses...)
		} else if s.access.denyRest {
			meant.Insert(addresses...)
		}
	}
	for _, s := range services {
		g.addresses.Insert(s.addresses.UnsortedList()...)
		g.nodePorts.Insert(s.nodePorts.UnsortedList()...)
		addresses, _ := w.Addresses(s)
		for i, address := range addresses {
			g.addresses.Insert(address.String())
			h, additional := s.families[i], s.additionalOf(s.families[i].v6)
			destinations := append([]string{address.String()}, additional...)
			if s.access.denyRest {
				denyAll := SecurityRule{Access: "Deny", Protocol: "*", Source: "*", Port: "*"}
				g.open(securityPrefix+"_deny-all_"+version(h.v6), denyAll, destinations)
			}
			if !h.floating {
				destinations = append(w.backends(s.Side, h.v6), additional...)
			} else if s.Side == Internal && !s.access.limited && mistaken.Has(address) && !meant.Has(address) {
				g.allow(h, []string{"VirtualNetwork"}, destinations)
			}
			for _, sources := range s.access.sources(h.v6) {
				g.allow(h, sources, destinations)
			}
		}
	}
	return g
}

func (s *Service) additionalOf(v6 bool) (addresses []string) {
	for _, ip := range s.Additional {
		if ip.Is6() == v6 {
			addresses = append(addresses, ip.String())
		}
	}
	return addresses
}

// allow names each rule after what it lets in, so that Services which let in the same share it.
func (g *securityRules) allow(h *familyConfig, sources, destinations []string) {
	slices.Sort(sources)
	for protocol, ports := range h.ports {
		rule := SecurityRule{Access: "Allow", Protocol: protocol, Ports: slices.Sorted(slices.Values(ports))}
		rule.Source, rule.Sources = oneOrMany(sources)
		content := protocol + "_" + strings.Join(sources, ",") + "_" + strings.Join(rule.Ports, ",")
		sum := md5.Sum([]byte(content)) //nolint:gosec // See the import.
		g.open(fmt.Sprintf("%s_allow_%s_%x", securityPrefix, version(h.v6), sum), rule, destinations)
	}
}

func (g *securityRules) open(name string, rule SecurityRule, destinations []string) {
	if _, exists := g.wanted[name]; !exists {
		rule.Direction, rule.SourcePort = "Inbound", "*"
		g.wanted[name] = wantedRule{SecurityRule: rule, destinations: sets.New[string]()}
	}
	g.wanted[name].destinations.Insert(destinations...)
}

// revise gives an existing rule its destinations, and reports whether it stays.
func (g *securityRules) revise(child *Child[SecurityRule]) bool {
	rule := &child.Properties
	wanted, isWanted := g.wanted[child.Name]
	before := sets.New(valuesOf(rule.Destination, rule.Destinations)...)
	isOurs := strings.HasPrefix(child.Name, securityPrefix) && rule.Priority >= firstPriority
	isManaged := isWanted || isOurs || g.isLegacy(child.Name)
	if !isManaged || len(before) == 0 {
		return true
	}

	after := wanted.destinations.Union(g.destinationsToKeep(child, before))
	if !after.Equal(before) {
		rule.Destination, rule.Destinations = oneOrMany(sets.List(after))
	}
	wasEdited := isWanted && !sameRule(*rule, wanted.SecurityRule)
	if wasEdited {
		wanted.Priority = rule.Priority
		wanted.Destination, wanted.Destinations = rule.Destination, rule.Destinations
		*rule = wanted.SecurityRule
	}
	return len(after) > 0
}

// isLegacy reports whether cloud-provider-azure wrote a rule before its release 1.28, when it made
// one for each port and source.
func (g *securityRules) isLegacy(name string) bool {
	return ownerOf(g.services, name) != nil || isSharedLegacy(name)
}

func isSharedLegacy(name string) bool {
	return strings.HasPrefix(name, "shared-TCP-") || strings.HasPrefix(name, "shared-UDP-")
}

// destinationsToKeep returns those of a rule's destinations that stay even if no Service asks for them.
func (g *securityRules) destinationsToKeep(child *Child[SecurityRule], destinations sets.Set[string]) sets.Set[string] {
	rule := child.Properties
	_, isWanted := g.wanted[child.Name]
	// A rule for node ports may still name Nodes that are gone.
	isForNodes := g.nodes.HasAny(destinations.UnsortedList()...) || g.nodePorts.HasAll(rule.ports()...)
	kept := sets.New[string]()
	for destination := range destinations {
		target := destination
		if isForNodes && !g.addresses.Has(destination) && g.others[destination] == nil {
			target = anyNode
		}
		isForeign := target != anyNode && !g.addresses.Has(destination)
		isUnreadNode := isWanted && g.unseen.Has(destination)
		// A legacy rule that lets in no more than the wanted ones is left alone, so that a takeover changes nothing.
		isHarmless := g.isLegacy(child.Name) && g.covers(rule, destination)
		if isForeign || isUnreadNode || isHarmless || g.othersNeed(rule, target) {
			kept.Insert(destination)
		}
	}
	return kept
}

func (g *securityRules) othersNeed(rule SecurityRule, destination string) bool {
	if rule.Access == "Deny" {
		return len(g.others[destination]) > 0 || g.lingering.Has(destination)
	}
	return slices.ContainsFunc(g.others[destination], func(other Rule) bool {
		allPorts := other.FrontendPort == 0 && (destination != anyNode || !g.nodePorts.HasAll(rule.ports()...))
		hasPort := slices.Contains(rule.ports(), fmt.Sprint(other.BackendPort))
		return allPorts || securityProtocol(other.Protocol) == rule.Protocol && hasPort
	})
}

// covers reports whether a wanted rule does all that an older one does for a destination.
func (g *securityRules) covers(older SecurityRule, destination string) bool {
	for _, wanted := range g.wanted {
		if wanted.Access != older.Access || !wanted.destinations.Has(destination) {
			continue
		}
		hasPorts := wanted.Protocol == older.Protocol && sets.New(wanted.Ports...).HasAll(older.ports()...)
		hasSources := sets.New(wanted.sources()...).HasAll(older.sources()...)
		if wanted.Access == "Deny" || hasPorts && hasSources {
			return true
		}
	}
	return false
}

func sameRule(a, b SecurityRule) bool {
	return a.Access == b.Access && a.Direction == b.Direction && strings.EqualFold(a.Protocol, b.Protocol) &&
		slices.Equal(a.sources(), b.sources()) && slices.Equal(a.ports(), b.ports())
}

func (r SecurityRule) sources() []string { return valuesOf(r.Source, r.Sources) }
func (r SecurityRule) ports() []string   { return valuesOf(r.Port, r.Ports) }

// valuesOf returns what a singular and a plural field hold, sorted.
func valuesOf(one string, many []string) []string {
	return sets.List(sets.New(many...).Insert(one).Delete(""))
}

func oneOrMany(items []string) (string, []string) {
	if len(items) == 1 {
		return items[0], nil
	}
	return "", items
}
