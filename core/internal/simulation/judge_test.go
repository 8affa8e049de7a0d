package simulation

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// The judge goes by the world, by the Node objects and by what the platforms have delivered. It calls none of the rules.

const (
	// writeRace is how long before a write the world may change unnoticed.
	writeRace = 3 * time.Second
	// longEnough is how many undisturbed seconds hyperccm gets to notice a clone.
	longEnough = 90
)

type stats struct{ stories, undecidable, decisions, bindings, successions, deletions, taints, untaints int }

func (w *world) fail(n *node, format string, args ...any) {
	if w.wrong == nil {
		w.wrong = fmt.Errorf("the Node %s %s", n.Name, fmt.Sprintf(format, args...))
	}
}

func recordOf(n *node) record.Record {
	if recorded, _ := record.Read(n.Annotations); recorded != nil {
		return *recorded
	}
	return record.Record{}
}

func isRecorded(n *node, m *machine) bool {
	recorded := recordOf(n)
	return m.on != nil && recorded.Backend == string(m.on.kind) && recorded.ID == m.id
}

// pointsAt reports whether a Node's record or providerID has the machine's ID.
func pointsAt(n *node, m *machine) bool {
	return isRecorded(n, m) || m.on != nil && n.Spec.ProviderID == string(m.on.kind)+"://"+m.id
}

// refuted reports whether the Node's own UUID shows that it is not on the machine.
func refuted(n *node, m *machine) bool { return n.uuid() != "" && n.uuid() != m.uuid }

// shown reports whether the platform has shown hyperccm the machine as it now is.
func (w *world) shown(m *machine) bool {
	if m == nil || m.on == nil {
		return false
	}
	backend := w.ccm.snapshot.Backend(string(m.on.kind))
	vm := backend.VMs.Get(m.ref())
	return vm != nil && vm.Addresses[0].IP == m.ip && vm.Name == m.name && backend.Status(home).Err == nil
}

// seemsAnothers reports whether another Node that seems alive points at the machine, and no UUID refutes that.
func (w *world) seemsAnothers(n *node, m *machine) bool {
	return slices.ContainsFunc(w.nodes, func(other *node) bool {
		mayTake := other.Spec.ProviderID == "" && (other.uuid() == m.uuid || other.Name == m.name || other.Labels[snapshot.InstanceIDLabel] == m.id)
		labelled := other.Labels[snapshot.InstanceIDLabel] != ""
		return other != n && other.alive() && (mayTake || pointsAt(other, m)) && (labelled || !refuted(other, m))
	})
}

func (w *world) noteBeside() {
	for _, n := range w.nodes {
		own := w.own(n)
		for _, m := range w.machines {
			if own == nil || m == own || m.uuid != own.uuid || n.beside[m] >= longEnough {
				continue
			}
			calm := n.alive() && own.running && w.shown(own) && w.shown(m) && !own.on.down() && w.now.After(m.unreadableUntil) && w.now.After(own.unreadableUntil)
			if n.beside[m]++; !calm || len(n.Status.Addresses) == 0 || n.Status.Addresses[0].Address != own.ip.String() {
				n.beside[m] = 0
			}
		}
	}
}

func (w *world) judgeUpdate(n *node, d nodeplan.Decision) {
	if d.RemoveTaints != nil {
		w.stats.untaints++
	}
	if d.Addresses == nil {
		return
	}
	all := slices.Concat(w.machines, w.deleted)
	m := all[slices.IndexFunc(all, func(m *machine) bool { return m.ip.String() == d.Addresses[0].Address })]
	right := m.guest == n.guest
	switch {
	case d.Init != nil:
		w.say("Node %s is bound to %s by %s", n.Name, m, d.Rule)
		w.stats.bindings++
		if !right && !w.bindingIsUndecidable(n, m) {
			w.fail(n, "was bound to %s", m)
		}
		w.undecidable = !right
	case !right && pointsAt(n, m) && (!refuted(n, m) || n.Labels[snapshot.InstanceIDLabel] != ""):
		w.say("Node %s takes the address of %s, which has its ID", n.Name, m)
		n.misled = true
	default:
		w.say("Node %s takes the address of %s", n.Name, m)
		if d.NewBinding {
			w.stats.successions++
		}
		// A new VM that has the UUID, or on Harvester the name, looks like a restore for as long as the Node seems alive.
		seemsRestored := n.alive() && !refuted(n, m) && n.beside[m] < longEnough
		if !right && !seemsRestored && !n.misled {
			w.fail(n, "got the address of %s", m)
		}
		n.misled = n.misled || !right
	}
}

// bindingIsUndecidable reports whether all that could be known pointed at the wrong machine.
func (w *world) bindingIsUndecidable(n *node, wrong *machine) bool {
	if n.Labels[snapshot.InstanceIDLabel] != "" { // The label overrides all but another Node's own UUID.
		owns := func(other *node) bool { return other.uuid() == wrong.uuid && isRecorded(other, wrong) }
		return !refuted(n, wrong) || !slices.ContainsFunc(w.nodes, owns)
	}
	own := w.own(n)
	switch {
	case refuted(n, wrong):
		return false
	case !w.shown(own), wrong.name == n.Name && own.name != n.Name:
		return true
	case own.name == n.Name && wrong.name != n.Name:
		return false
	}
	// Their names do not tell them apart, and the Node's own seems not to be free.
	listed := w.ccm.snapshot.Backend(string(own.on.kind)).VMs.Get(own.ref())
	return !own.running || w.seemsAnothers(n, own) || n.uuid() == "" && listed.State == "Stopped" || listed.UUIDUnread && own.name != n.Name
}

func (w *world) judgeDeletion(n *node) {
	w.say("Node %s is deleted", n.Name)
	w.stats.deletions++
	own, recorded := w.own(n), recordOf(n)
	switch {
	case n.alive():
		w.fail(n, "was deleted while its kubelet reported")
	case own == nil:
	case n.misled, own.on == nil, w.now.Sub(own.created) < writeRace+slowList, w.seemsAnothers(n, own),
		!own.running && own.unreadableUntil.After(w.now.Add(-time.Minute)),
		own.on.downUntil.After(w.now.Add(-writeRace-slowList)) && w.now.Sub(own.on.downSince) >= 10*time.Second && recorded.Backend != string(own.on.kind),
		slices.Contains(recorded.Clones, snapshot.Key{Backend: string(own.on.kind), Ref: own.ref()}.String()) && w.clonesHaveHadIDOf(own),
		own.uuid != n.uuid() && own.uuid != recorded.UUID:
		w.undecidable = true
	default:
		w.fail(n, "was deleted, but lives on %s", own)
	}
}

// clonesHaveHadIDOf reports whether another machine with the same UUID has had this one's ID.
func (w *world) clonesHaveHadIDOf(m *machine) bool {
	return slices.ContainsFunc(w.deleted, func(old *machine) bool { return old.on == m.on && old.id == m.id && old.uuid == m.uuid })
}

func (w *world) judgeTaint(n *node) {
	w.say("Node %s is tainted", n.Name)
	w.stats.taints++
	switch own := w.own(n); {
	case n.alive():
		w.fail(n, "was tainted while its kubelet reported")
	case own == nil || !own.running || w.now.Sub(own.powered) < writeRace:
	case isRecorded(n, own):
		w.fail(n, "was tainted, but %s runs", own)
	default: // Its ID is that of a stopped VM which nothing tells from its own.
		n.misled = true
	}
}

func (w *world) judgeConvergence() {
	for _, n := range w.nodes {
		d := w.ccm.states[n].decision
		switch own := w.own(n); {
		case d.VM == nil && d.Problem == nil:
			w.fail(n, "has no VM, and does not say why")
		case n.Labels[snapshot.InstanceIDLabel] != "":
		case own == nil && w.mustGo(n) && (d.Problem == nil || d.Problem.Reason != reason.ViewContradicted):
			w.fail(n, "is still there, with the problem %v", d.Problem)
		case own != nil && own.on != nil && !n.misled:
			w.judgeLiving(n, own, d)
		}
	}
}

func (w *world) judgeLiving(n *node, own *machine, d nodeplan.Decision) {
	recorded := recordOf(n)
	uniqueUUID := n.uuid() == own.uuid && w.find(func(m *machine) bool { return m != own && m.uuid == own.uuid }) == nil &&
		!slices.ContainsFunc(w.nodes, func(other *node) bool { return other != n && (other.uuid() == own.uuid || pointsAt(other, own)) })
	uniqueName := n.Name == own.name && w.find(func(m *machine) bool { return m != own && m.name == own.name }) == nil
	hasAddress := len(n.Status.Addresses) > 0 && n.Status.Addresses[0].Address == own.ip.String()
	shutDown, outOfService := n.hasTaint(cloudapi.TaintNodeShutdown), n.hasTaint(v1.TaintNodeOutOfService)

	findable := n.Spec.ProviderID == "" && (uniqueUUID || uniqueName && (n.uuid() == "" || n.uuid() == own.uuid))
	followable := uniqueUUID && recorded.Backend == string(own.on.kind) && len(recorded.Clones) == 0
	switch {
	case own.running && n.alive() && (findable || followable) && !w.seemsAnothers(n, own) && !hasAddress:
		w.fail(n, "lacks the address of %s, with the problem %v", own, d.Problem)
	case own.running && (n.alive() || hasAddress) && (shutDown || outOfService):
		w.fail(n, "is still tainted, but %s runs", own)
	case !own.running && uniqueUUID && hasAddress && (!shutDown || !outOfService):
		w.fail(n, "lacks a taint, but %s is stopped", own)
	}
}

// mustGo reports whether the evidence shows that a Node's machine is no more.
func (w *world) mustGo(n *node) bool {
	recorded := recordOf(n)
	heldByItsOwn := func(m *machine) bool {
		return slices.ContainsFunc(w.nodes, func(other *node) bool {
			return other.alive() && other.guest == m.guest && len(other.Status.Addresses) > 0 && other.Status.Addresses[0].Address == m.ip.String()
		})
	}
	mayKeep := func(m *machine) bool {
		sameUUID := m.uuid == recorded.UUID || m.uuid == n.uuid()
		switch {
		case m.on == nil:
			return false
		case pointsAt(n, m) && recorded.Rule != "successor":
			replaced := m.on.kind == proxmox && !sameUUID && !m.hostOffline
			takenOver := refuted(n, m) && heldByItsOwn(m) && !m.guest.noSMBIOS
			return !replaced && !takenOver
		case pointsAt(n, m):
			return recorded.ID != m.id || !heldByItsOwn(m) || !sameUUID || recordOf(w.node(m.guest.nodeName)).Rule == "successor"
		case m.on.kind == harvester && m.name == recorded.Name:
			return !heldByItsOwn(m)
		}
		return sameUUID && !heldByItsOwn(m) && n.beside[m] < longEnough
	}
	return n.Spec.ProviderID != "" && w.find(mayKeep) == nil
}
