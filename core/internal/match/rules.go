package match

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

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
		rules[0].find = s.byClue
	}
	return rules
}

// byClue takes the VM that another CCM's annotations name. They may be left over
// from an earlier VM of that ID, so unlike the label they can be refused.
func (s *search) byClue() []Candidate {
	var found []Candidate
	for _, backend := range s.Backends {
		if vm := backend.Index.Get(backend.Clue(s.node).Ref); vm != nil {
			found = append(found, Candidate{Backend: backend, VM: vm})
		}
	}
	return s.awaitUUIDs(s.eligible(found))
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

// silentGuestWait is how long a match waits for a guest that gives no hostname.
const silentGuestWait = 30 * time.Second

// byGuestHostname answers only once every guest has had its say, or the second of
// two guests with one hostname would go unnoticed.
func (s *search) byGuestHostname() []Candidate {
	asking := reason.New(reason.ReadingPlatform, "Still asking guest agents for their hostnames.")
	var answered []Candidate
	var maySpeakYet bool
	for _, c := range s.gather(core.ByGuestHostname, (*inventory.Index).All) {
		if c.Backend.GuestHostname == nil || !inventory.CanAsk(c.VM) || s.holder(s.node, c) != nil || c.Backend.RefusesByUUID(s.node, c.VM) {
			continue
		}
		s.ask = append(s.ask, c)
		switch answer := c.Backend.GuestHostname(c.VM.Ref); {
		case answer.Denied():
			s.passedOver = append(s.passedOver, fmt.Sprintf("Guest agents cannot be asked: %v", answer.Err))
		case answer.AskedAt.Before(s.registered):
			s.wait = asking
		case answer.Value == "":
			maySpeakYet = maySpeakYet || answer.AskedAt.Sub(s.registered) < silentGuestWait
		default:
			answered = append(answered, c)
		}
	}
	// Among VMs that are tied on better evidence, silence never decides.
	if s.wait != nil || s.tied != nil && len(answered) < len(s.ask) {
		return nil
	}
	found := s.closestHostname(answered, func(c Candidate) string { return c.Backend.GuestHostname(c.VM.Ref).Value })
	if len(found) == 1 && maySpeakYet {
		s.wait = asking
	}
	return found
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
