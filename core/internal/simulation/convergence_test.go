package simulation

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// judgeConvergence is for long after the last fault, when doing nothing can be wrong too.
func (w *world) judgeConvergence() {
	w.judgeFencesEnded()
	for _, n := range w.nodes {
		hasVM := slices.ContainsFunc(w.machines, n.hasAddressOf)
		switch own := w.own(n); {
		case n.guest.lies || n.DeletionTimestamp != nil:
		case !hasVM && n.problem() == "":
			w.fail(n, "has no VM, and does not say why")
		case isLabelled(n):
		case own == nil && w.mustGo(n) && n.problem() != reason.ViewContradicted:
			w.fail(n, "is still there, with the problem %q", n.problem())
		case own != nil && own.on != nil && !n.misled:
			w.judgeLiving(n, own)
		}
	}
}

func (w *world) judgeLiving(n *node, own *machine) {
	rivals := func(other *node) bool {
		return other != n && (other.uuid() == own.uuid || pointsAt(other, own) && !other.guest.lies)
	}
	uniqueUUID := n.uuid() == own.uuid && !w.hasClone(own) && !slices.ContainsFunc(w.nodes, rivals)
	uniqueName := n.Name == own.name && w.find(func(m *machine) bool { return m != own && m.name == own.name }) == nil
	findable := n.Spec.ProviderID == "" && (uniqueUUID || uniqueName && !refuted(n, own))
	followable := uniqueUUID && recordOf(n).Backend == own.on.name && !w.isOlder(n, own)
	recognisable := (findable || followable) && !w.seemsAnothers(n, own, true)
	bound := n.hasAddressOf(own) && isRecorded(n, own)
	shutDown, outOfService := n.hasTaint(cloudapi.TaintNodeShutdown), n.hasTaint(v1.TaintNodeOutOfService)
	// A platform that shows no hosts never confirms the end of a run that it has only declared.
	proven := own.state == core.Stopped && (!own.declared || own.on.kind != harvester)

	switch {
	case own.running() && n.alive() && recognisable && !n.hasAddressOf(own):
		w.fail(n, "lacks the address of %s, with the problem %q", own, n.problem())
	case own.running() && (n.alive() || bound && uniqueUUID) && (shutDown || outOfService):
		w.fail(n, "is still tainted, but %s runs", own)
	case bound && hasProviderID(n, own) && !refuted(n, own) && n.hasTaint(wrongVMTaint):
		w.fail(n, "is still tainted for a wrong VM, but its providerID names %s", own)
	case !proven || !uniqueUUID || !bound:
	case !shutDown && !wouldBeDestroyed(n, own), !outOfService && w.outOfService:
		w.fail(n, "lacks a taint, but %s is stopped; it has the problem %q", own, n.problem())
	}
}

// mustGo reports whether the evidence shows that a Node's machine is no more.
func (w *world) mustGo(n *node) bool {
	recorded := recordOf(n)
	heldByItsOwn := func(m *machine) bool {
		return slices.ContainsFunc(w.nodes, func(other *node) bool {
			backed := other.uuid() == m.uuid || n.uuid() != m.uuid
			return other.alive() && other.guest == m.guest && other.hasAddressOf(m) && hasProviderID(other, m) && backed
		})
	}
	mayKeep := func(m *machine) bool {
		sameUUID := m.uuid == recorded.UUID || m.uuid == n.uuid()
		switch {
		case m.on == nil:
			return false
		case pointsAt(n, m) && recorded.Rule != string(core.BySuccession):
			replaced := m.on.kind == proxmox && !sameUUID && !m.host.down()
			takenOver := refuted(n, m) && heldByItsOwn(m) && !m.guest.noSMBIOS
			return !replaced && !takenOver
		case pointsAt(n, m):
			return recorded.ID != m.id || !heldByItsOwn(m) || !sameUUID
		case m.on.kind == harvester && m.name == recorded.Name:
			return !heldByItsOwn(m)
		}
		older := n.elders[m] && m.name != n.Name && m.name != recorded.Name && len(recorded.Elders) > 0
		return sameUUID && !heldByItsOwn(m) && !older
	}
	return n.Spec.ProviderID != "" && w.find(mayKeep) == nil
}
