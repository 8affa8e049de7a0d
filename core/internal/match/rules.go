package match

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/inventory"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

type rule struct {
	name core.Rule
	find func() []Candidate
}

// rules returns rules 2 to 6, strongest first.
func (s *search) rules() []rule {
	rules := []rule{
		{core.ByInstanceID, s.byInstanceID},
		{core.ByUUID, s.byUUID},
		{core.ByName, s.byName},
		{core.ByHostname, s.byHostname},
		{core.ByGuestHostname, s.byGuestHostname},
	}
	if s.node.InstanceID == "" {
		return rules[1:]
	}
	return rules
}

func (s *search) byInstanceID() []Candidate {
	return s.gather(core.ByInstanceID, func(index *inventory.Index) []*core.VM {
		// An ID comes first, as it is how an operator picks among VMs of one name.
		if vms := index.ByID(s.node.InstanceID); len(vms) > 0 {
			return vms
		}
		return index.ByName(s.node.InstanceID)
	})
}

func (s *search) byUUID() []Candidate {
	return s.eligible(s.gather(core.ByUUID, func(index *inventory.Index) []*core.VM {
		return index.ByUUID(s.node.SystemUUID)
	}))
}

func (s *search) byName() []Candidate {
	for _, name := range nodeNames(s.node.Name) {
		found := s.eligible(s.gather(core.ByName, func(index *inventory.Index) []*core.VM { return index.ByName(name) }))
		if len(found) > 0 {
			return s.awaitUUIDs(found)
		}
	}
	return nil
}

func (s *search) byHostname() []Candidate {
	found := s.gather(core.ByHostname, func(index *inventory.Index) []*core.VM { return index.ByHostname(s.node.Name) })
	return s.closestHostname(found, func(c Candidate) string { return c.VM.Hostname })
}

// byGuestHostname answers only once every guest has been asked, or the second
// of two guests with one hostname would go unnoticed.
func (s *search) byGuestHostname() []Candidate {
	var answered []Candidate
	for _, c := range s.gather(core.ByGuestHostname, (*inventory.Index).All) {
		if !inventory.CanAsk(c.VM) || s.holder(s.node, c) != nil || c.Backend.RefusesByUUID(s.node, c.VM) {
			continue
		}
		s.ask = append(s.ask, c)
		switch denied := c.Backend.Guests.Denied(); {
		case denied != nil:
			s.passedOver = append(s.passedOver, fmt.Sprintf("Guest agents cannot be asked: %v", denied))
		case c.Backend.Guests.Answer(c.VM.Ref).AskedAt.Before(s.registered):
			s.wait = reason.New(reason.ReadingPlatform, "Still asking guest agents for their hostnames.")
		default:
			answered = append(answered, c)
		}
	}
	if s.wait != nil {
		return nil
	}
	return s.closestHostname(answered, func(c Candidate) string { return c.Backend.Guests.Answer(c.VM.Ref).Hostname })
}

// closestHostname prefers the Node's whole name to its first label, and that to
// a hostname that only adds a domain. Two different domains never fit.
func (s *search) closestHostname(candidates []Candidate, hostnameOf func(Candidate) string) []Candidate {
	names := nodeNames(s.node.Name)
	tiers := make([][]Candidate, len(names)+1)
	for _, c := range candidates {
		hostname := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(hostnameOf(c))), ".")
		if i := slices.Index(names, hostname); i >= 0 {
			tiers[i] = append(tiers[i], c)
		} else if label, _, _ := strings.Cut(hostname, "."); label == names[0] {
			tiers[len(names)] = append(tiers[len(names)], c)
		}
	}
	for _, tier := range tiers {
		if found := s.eligible(tier); len(found) > 0 {
			return s.awaitUUIDs(found)
		}
	}
	return nil
}

// awaitUUIDs makes the Node wait for a VM whose UUID could still refuse it.
func (s *search) awaitUUIDs(found []Candidate) []Candidate {
	unread := slices.DeleteFunc(slices.Clone(found), func(c Candidate) bool {
		return !c.VM.UUIDUnread || !c.Backend.weighsUUID(s.node)
	})
	if len(unread) > 0 {
		s.wait = reason.New(reason.ReadingPlatform,
			"VM %s fits this Node by name, but its UUID could not be read yet. Check that its host is reachable.", describe(unread))
	}
	return found
}

// nodeNames returns a Node's name, then its first DNS label if that differs.
func nodeNames(name string) []string {
	name = strings.ToLower(name)
	label, _, dotted := strings.Cut(name, ".")
	if _, err := netip.ParseAddr(name); !dotted || err == nil {
		return []string{name}
	}
	return []string{name, label}
}
