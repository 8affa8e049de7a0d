package state

import (
	"iter"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Change says whom a change to the snapshot concerns.
type Change struct {
	// Nodes names the Nodes whose plans may have changed.
	Nodes []string
	// Candidates names further Nodes, whose plans may have changed only if they are not settled.
	Candidates []string
	// Unsettled is set if the plan of any Node that is not settled may have changed.
	Unsettled bool

	// Members names the Nodes that have changed, or whose VMs have, in a way that may matter
	// to load balancers and routes. AllMembers is set if any of them may have.
	Members    []string
	AllMembers bool
	// VMs names the backend in which some VM has changed, which need not be a Node's.
	VMs string
}

// HasMembers reports whether the change may matter to pools and routes.
func (c Change) HasMembers() bool { return c.AllMembers || len(c.Members) > 0 }

// addVM adds the Nodes that a change to one version of a VM concerns. All are found through an index.
func (c *Change) addVM(s *snapshot.Snapshot, backend *snapshot.Backend, vm *core.VM) {
	key := snapshot.Key{Backend: backend.Name, Ref: vm.Ref}
	c.VMs = backend.Name
	for _, node := range s.Nodes.Claiming(key) {
		c.Nodes, c.Members = append(c.Nodes, node.Name), append(c.Members, node.Name)
	}
	for _, node := range s.Nodes.ListingClone(key) {
		c.Nodes = append(c.Nodes, node.Name)
	}
	for _, node := range s.Nodes.MayBe(backend, vm) {
		mayNoteClone := node.Record != nil && !node.Record.ManyClones
		switch {
		case node.Claim == key:
		case mayNoteClone:
			c.Nodes = append(c.Nodes, node.Name)
		default:
			c.Candidates = append(c.Candidates, node.Name)
		}
		// Traffic also goes to the VM of a Node that another provider initialised, which claims none.
		if node.Claim.IsZero() {
			c.Members = append(c.Members, node.Name)
		}
	}
	// A VM whose UUID could not be read may be any Node's.
	unreadable := (vm.UUIDUnread || vm.UUIDDue) && !vm.UUIDQueued
	// So may a guest that has appeared since the others were asked for their hostnames.
	unasked := len(backend.Surveys) > 0 && backend.CanAskGuest(vm) && backend.GuestHostname(vm.Ref).Began.IsZero()
	c.Unsettled = c.Unsettled || unreadable || unasked && s.Nodes.CountOn("") > 0
}

// addClaimants adds those of the Nodes that claim a VM in a scope.
func (c *Change) addClaimants(nodes iter.Seq[*snapshot.Node], backend *snapshot.Backend, scope core.Scope) {
	for node := range nodes {
		if node.Claim.Backend == backend.Name && node.Claim.Ref.Scope == scope {
			c.Nodes = append(c.Nodes, node.Name)
		}
	}
}

// addNode adds what a change to one Node means to the others. Either version may be nil.
func (c *Change) addNode(s *snapshot.Snapshot, before, after *snapshot.Node) {
	var name string
	for _, version := range []*snapshot.Node{before, after} {
		if version == nil {
			continue
		}
		name = version.Name
		for _, other := range s.Nodes.Claiming(version.Claim) {
			if other.Name != name {
				c.Nodes = append(c.Nodes, other.Name)
			}
		}
	}
	if before == nil || after == nil || !sameMember(before, after) {
		c.Members = append(c.Members, name)
	}
	// A VM that is recognised on a new server ends the doubt about the other Nodes from the old one.
	c.Unsettled = before != nil && after != nil && before.FormerServer() != after.FormerServer()
	if before == nil || !letsGo(before, after) {
		return
	}
	waiting := s.Nodes.WithUUID(before.SystemUUID)
	if len(waiting) > snapshot.MaxClones+1 { // So many Nodes share only a template's UUID.
		waiting = nil
	}
	if backend := s.Backend(before.Claim.Backend); backend != nil && backend.VMs.Get(before.Claim.Ref) != nil {
		waiting = append(s.Nodes.MayBe(backend, backend.VMs.Get(before.Claim.Ref)), waiting...)
	}
	for _, other := range waiting {
		c.Candidates = append(c.Candidates, other.Name)
	}
}

// letsGo reports whether a Node may have stopped keeping others from a VM.
func letsGo(before, after *snapshot.Node) bool {
	if after == nil || after.UID != before.UID {
		return true
	}
	now := time.Now()
	fellSilent := before.Reports(now) && !after.Reports(now)
	moved := after.Claim != before.Claim || after.SystemUUID != before.SystemUUID
	return !before.Claim.IsZero() && (moved || fellSilent)
}
