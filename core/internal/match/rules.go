package match

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// rules holds the rules for a Node that has none of our providerIDs, strongest first.
var rules = []core.Rule{core.ByInstanceID, core.ByUUID, core.ByName, core.ByHostname, core.ByGuestHostname}

// apply returns the VMs that one rule points at.
func (s *search) apply(rule core.Rule) []Candidate {
	switch rule {
	case core.ByInstanceID:
		return s.byInstanceID()
	case core.ByUUID:
		return s.byUUID()
	case core.ByName:
		return s.byName()
	case core.ByHostname:
		return s.byHostname()
	default:
		return s.byGuestHostname()
	}
}

// gather looks a rule's evidence up in every backend that uses the rule, and
// keeps to the tied VMs if there are any.
func (s *search) gather(rule core.Rule, lookup func(*snapshot.Index) []*core.VM) []Candidate {
	var found []Candidate
	for _, backend := range s.Backends {
		if rule != core.ByInstanceID && !backend.Uses(rule) {
			continue
		}
		for _, vm := range lookup(backend.VMs) {
			if c := (Candidate{backend, vm}); s.isInPlay(c) {
				found = append(found, c)
			}
		}
	}
	return found
}

// isInPlay reports whether a VM can still be the Node's. It cannot if an earlier rule has ruled
// it out, or if it is in a failing scope that only other Nodes name.
func (s *search) isInPlay(c Candidate) bool {
	return !FailsForOthers(c.Backend, c.VM.Ref.Scope, s.node) && (s.tied == nil || contains(s.tied, c))
}

// skipUnavailable drops the VMs that are not free from a match by name or hostname, as a stopped VM
// often has the name of its replacement. It drops none of the VMs that are tied on better evidence, so
// that a Node waits for its own VM and does not take that VM's clone.
func (s *search) skipUnavailable(found []Candidate) []Candidate {
	if s.tied != nil {
		return found
	}
	return s.available(found)
}

func (s *search) byInstanceID() []Candidate {
	if s.node.InstanceID == "" {
		return s.byClue()
	}
	return s.awaitUUIDs(s.gather(core.ByInstanceID, func(index *snapshot.Index) []*core.VM {
		// An ID comes first, as it is how an operator picks among VMs of one name.
		if vms := index.ByID(s.node.InstanceID); len(vms) > 0 {
			return vms
		}
		return index.ByName(s.node.InstanceID)
	}))
}

// byClue takes the VM that another CCM's annotations name. They may be left over
// from an earlier VM of that ID, so unlike the label they can be refused.
func (s *search) byClue() []Candidate {
	var found []Candidate
	for _, backend := range s.Backends {
		if vm := backend.VMs.Get(backend.Clue(s.node).Ref); vm != nil {
			found = append(found, Candidate{backend, vm})
		}
	}
	return s.awaitUUIDs(s.available(found))
}

// byUUID returns every VM that has the Node's UUID, whether it is free or not.
func (s *search) byUUID() []Candidate {
	found := s.namedInTemplate()
	s.fromTemplate = found != nil
	if found == nil {
		found = s.gather(core.ByUUID, func(index *snapshot.Index) []*core.VM { return index.ByUUID(s.node.SystemUUID) })
	}
	fitsByName := func(c Candidate) bool { return namesFit(s.node, c) }
	queued := s.UUIDsQueued(s.node)
	if len(found) > 0 || queued {
		// A VM with the Node's name may turn out to have this UUID too.
		s.awaitUUIDs(slices.DeleteFunc(s.namesakes(), Candidate.HostIsDown))
	}
	// Any running VM whose UUID is unread may have the Node's. That matters only until a VM is found
	// with both the Node's UUID and its name, as none could fit better.
	if queued && s.wait == nil && !slices.ContainsFunc(found, fitsByName) {
		s.awaitQueue()
	}
	return found
}

// namedInTemplate is a short cut for a UUID that very many VMs have. It returns those of them
// whose name or hostname fits the Node, without a look at the others.
func (s *search) namedInTemplate() []Candidate {
	if !s.IsTemplate(s.node.SystemUUID) {
		return nil
	}
	named := slices.DeleteFunc(s.namesakes(), func(c Candidate) bool {
		return !c.Backend.HasUUID(s.node, c.VM) || !platformNamesFit(s.node, c)
	})
	if len(named) == 0 {
		return nil
	}
	return named
}

// namesakes returns the VMs whose name, hostname or guest's hostname is known to fit the Node.
func (s *search) namesakes() (found []Candidate) {
	for _, backend := range s.Backends {
		for _, vm := range namedLike(s.node, backend, backend.VMs) {
			if c := (Candidate{backend, vm}); s.isInPlay(c) && namesFit(s.node, c) && !contains(found, c) {
				found = append(found, c)
			}
		}
	}
	return found
}

// namedLike returns the VMs of an index whose names or hostnames may fit the Node's, some of them twice.
func namedLike(node *snapshot.Node, backend *snapshot.Backend, index *snapshot.Index) []*core.VM {
	vms := slices.Concat(index.ByHostname(node.Name), backend.ByGuestHostname(node.Name))
	for _, name := range nodeNames(node.Name) {
		vms = append(vms, index.ByName(name)...)
	}
	return vms
}

func (s *search) byName() []Candidate {
	for _, name := range nodeNames(s.node.Name) {
		named := s.gather(core.ByName, func(index *snapshot.Index) []*core.VM { return index.ByName(name) })
		found := s.skipUnavailable(named)
		if len(found) > 0 {
			return s.awaitUUIDs(found)
		}
	}
	return nil
}

func (s *search) byHostname() []Candidate {
	found := s.gather(core.ByHostname, func(index *snapshot.Index) []*core.VM { return index.ByHostname(s.node.Name) })
	return s.closestHostname(found, func(c Candidate) string { return c.VM.Hostname })
}

// closestHostname returns the VMs whose hostnames are the closest fit that there is.
func (s *search) closestHostname(candidates []Candidate, hostnameOf func(Candidate) string) []Candidate {
	names := nodeNames(s.node.Name)
	tiers := make([][]Candidate, len(names)+1)
	for _, c := range candidates {
		if tier := hostnameTier(names, hostnameOf(c)); tier >= 0 {
			tiers[tier] = append(tiers[tier], c)
		}
	}
	for _, tier := range tiers {
		if found := s.skipUnavailable(tier); len(found) > 0 {
			return s.awaitUUIDs(found)
		}
	}
	return nil
}

// hostnameTier ranks the Node's whole name before its first label, and that before a hostname
// that only adds a domain. It returns -1 for no fit, which two different domains always are.
func hostnameTier(names []string, hostname string) int {
	hostname = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(hostname)), ".")
	if tier := slices.Index(names, hostname); tier >= 0 {
		return tier
	}
	if label, _, _ := strings.Cut(hostname, "."); label == names[0] {
		return len(names)
	}
	return -1
}

// namesFit reports whether the VM's name, its hostname or its guest's hostname is known to fit the Node.
func namesFit(node *snapshot.Node, c Candidate) bool {
	if platformNamesFit(node, c) {
		return true
	}
	guest := c.Backend.GuestHostname(c.VM.Ref).Value
	return c.Backend.Uses(core.ByGuestHostname) && hostnameTier(nodeNames(node.Name), guest) >= 0
}

// platformNamesFit is like namesFit, but leaves out the hostname that the guest reports.
func platformNamesFit(node *snapshot.Node, c Candidate) bool {
	names := nodeNames(node.Name)
	return c.Backend.Uses(core.ByName) && slices.Contains(names, strings.ToLower(c.VM.Name)) ||
		c.Backend.Uses(core.ByHostname) && hostnameTier(names, c.VM.Hostname) >= 0
}

// awaitUUIDs makes the Node wait for a VM whose UUID could still change the answer.
func (s *search) awaitUUIDs(found []Candidate) []Candidate {
	var unread []Candidate
	for _, c := range found {
		if c.VM.UUIDUnread && c.Backend.WeighsUUID(s.node) {
			unread = append(unread, c)
		}
	}
	s.wanted.UUIDs = append(s.wanted.UUIDs, unread...)
	if slices.ContainsFunc(unread, func(c Candidate) bool { return !c.VM.UUIDQueued }) {
		s.wait = reason.New(reason.ReadingPlatform,
			"VM %s fits this Node by name, but its UUID could not be read yet. Check that its host is reachable.",
			describe(unread))
	} else if len(unread) > 0 {
		s.awaitQueue()
	}
	return found
}

func (s *search) awaitQueue() {
	s.wait = StillReadingUUIDs()
	s.wanted.Queue = true
}

// nodeNames returns a Node's name, then its first DNS label if that differs.
func nodeNames(name string) []string {
	name = strings.ToLower(name)
	label, _, dotted := strings.Cut(name, ".")
	if !dotted {
		return []string{name}
	}
	if _, err := netip.ParseAddr(name); err == nil {
		return []string{name}
	}
	return []string{name, label}
}
