package simulation

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// The judge goes by the world, by the Node objects and by what the platforms have delivered.
// It calls none of the rules.

// excuse is the first column of a row of "What no evidence can decide" in docs/nodes.md. Nothing else is excused.
type excuse string

const (
	sameID     excuse = "Same ID"
	sharedUUID excuse = "Shared UUID"
	lateDeath  excuse = "Dead, but Ready"
	wrongLabel excuse = "Wrong label"
	outOfSight excuse = "Out of sight"
	olderCopy  excuse = "Older copy"
	unseenLoss excuse = "Unseen loss"
	lastMoment excuse = "Last moment"
	slowReboot excuse = "Slow reboot"
)

var excuses = []excuse{
	sameID, sharedUUID, lateDeath, wrongLabel, outOfSight, olderCopy, unseenLoss, lastMoment, slowReboot,
}

const (
	// writeRace is how long before a write the world may change unnoticed. listRace is the same
	// for a change that only a slow list can show.
	writeRace = 3 * time.Second
	listRace  = writeRace + slowList + 10*time.Second
	// longEnough is how many undisturbed seconds hyperccm gets to notice a clone.
	longEnough = 35

	wrongVMTaint = "hyperccm.io/wrong-vm"
)

type stats struct {
	stories, storiesWithAnExcuse, decisions            int
	bindings, successions, deletions, taints, untaints int
	evictions, fences                                  int
	excused                                            map[excuse]int
}

func newStats() *stats { return &stats{excused: map[excuse]int{}} }

func (w *world) fail(n *node, format string, args ...any) {
	if w.wrong == nil {
		w.wrong = fmt.Errorf("the Node %s %s", n.Name, fmt.Sprintf(format, args...))
	}
}

// failUnless fails if there is no excuse, and else counts it.
func (w *world) failUnless(why excuse, n *node, format string, args ...any) {
	if why == "" {
		w.fail(n, format, args...)
		return
	}
	w.say("that is excused: %s", why)
	w.stats.excused[why]++
	w.excused = true
}

func recordOf(n *node) record.Record {
	if recorded, _ := record.Read(n.Annotations); recorded != nil {
		return *recorded
	}
	return record.Record{}
}

func isRecorded(n *node, m *machine) bool {
	recorded := recordOf(n)
	return m.on != nil && recorded.Backend == m.on.name && recorded.ID == m.id
}

func hasProviderID(n *node, m *machine) bool {
	return m.on != nil && n.Spec.ProviderID == m.on.name+"://"+m.id
}

// pointsAt reports whether a Node's record or providerID has the machine's ID.
func pointsAt(n *node, m *machine) bool { return hasProviderID(n, m) || isRecorded(n, m) }

// refuted reports whether the Node's own UUID shows that it is not on the machine.
func refuted(n *node, m *machine) bool { return n.uuid() != "" && n.uuid() != m.uuid }

func isLabelled(n *node) bool { return n.Labels[snapshot.InstanceIDLabel] != "" }

// shown reports whether the platform has shown hyperccm the machine as it now is, with its UUID.
func (w *world) shown(m *machine) bool {
	vm := w.ccm.listed(m)
	return vm != nil && !vm.UUIDUnread
}

func (w *world) hasClone(m *machine) bool {
	return w.find(func(other *machine) bool { return other != m && other.uuid == m.uuid }) != nil
}

// seemsAnothers reports whether another Node that seems alive is bound to the machine, or may be about
// to be, and no UUID refutes that. A record alone counts only if byRecord is set and a UUID backs it.
func (w *world) seemsAnothers(n *node, m *machine, byRecord bool) bool {
	return slices.ContainsFunc(w.nodes, func(other *node) bool {
		fits := other.uuid() == m.uuid || other.Name == m.name || other.Labels[snapshot.InstanceIDLabel] == m.id
		claims := other.Spec.ProviderID == "" && fits || hasProviderID(other, m)
		claims = claims || byRecord && isRecorded(other, m) && (!other.guest.lies || other.uuid() == m.uuid)
		outranked := other.guest.lies && other.uuid() == "" && n.uuid() == m.uuid && !w.hasClone(m)
		return other != n && other.alive() && claims && !outranked && (isLabelled(other) || !refuted(other, m))
	})
}

// noteWhatWasShown keeps what hyperccm has had the chance to remember about each Node's VM.
func (w *world) noteWhatWasShown(tick time.Duration) {
	for _, n := range w.nodes {
		own := w.own(n)
		if own == nil {
			continue
		}
		vm := w.ccm.listed(own)
		bound := vm != nil && !vm.UUIDUnread && n.hasAddressOf(own)
		if bound && vm.State == core.Running && vm.Host != "" && vm.Host == own.host.name {
			n.seenOn, n.seenDeclared = own.host, false
		}
		n.seenDeclared = n.seenDeclared || bound && vm.Unwitnessed
		for _, m := range w.machines {
			switch {
			case m == own || m.uuid != own.uuid || n.beside[m] >= longEnough:
			case bound && n.alive() && vm.State == core.Running && w.shown(m):
				n.beside[m] += int(tick.Seconds())
			default:
				n.beside[m] = 0
			}
		}
	}
}

func (w *world) machineWith(address string) *machine {
	all := slices.Concat(w.machines, w.deleted)
	return all[slices.IndexFunc(all, func(m *machine) bool { return m.ip.String() == address })]
}

func (w *world) judgeBinding(n *node, bound *v1.Node) {
	m := w.machineWith(bound.Status.Addresses[0].Address)
	w.say("Node %s is bound to %s as %s", n.Name, m, bound.Annotations[record.Annotation])
	w.stats.bindings++
	n.elders = map[*machine]bool{}
	for _, other := range slices.Concat(w.machines, w.deleted) {
		if other != m && other.uuid == m.uuid {
			n.elders[other] = w.shown(other)
		}
	}
	if m.guest != n.guest && !n.guest.lies {
		w.failUnless(w.excuseBinding(n, m), n, "was bound to %s", m)
		n.misled = true
	}
}

// excuseBinding applies if all that could be known pointed at the wrong machine.
func (w *world) excuseBinding(n *node, wrong *machine) excuse {
	own := w.own(n)
	switch {
	case isLabelled(n): // The label overrides all but another Node's own UUID.
		owns := func(other *node) bool { return other.uuid() == wrong.uuid && isRecorded(other, wrong) }
		if refuted(n, wrong) && slices.ContainsFunc(w.nodes, owns) {
			return ""
		}
		return wrongLabel
	case refuted(n, wrong):
		return ""
	case w.ccm.listed(own) == nil, own.host.down():
		return outOfSight
	case wrong.name == n.Name && own.name != n.Name:
		return sharedUUID
	case own.name == n.Name && wrong.name != n.Name:
		return ""
	}
	// Their names do not tell them apart, and the Node's own seems not to be free.
	listed := w.ccm.listed(own)
	seemsStopped := !own.running() || n.uuid() == "" && listed.State == core.Stopped
	if seemsStopped || w.seemsAnothers(n, own, true) || listed.UUIDUnread && own.name != n.Name {
		return sharedUUID
	}
	return ""
}

func (w *world) judgeAddress(n *node, address string) {
	m, own := w.machineWith(address), w.own(n)
	w.say("Node %s takes the address of %s", n.Name, m)
	if !pointsAt(n, m) {
		w.stats.successions++
		n.elders = nil
	}
	if m.guest == n.guest {
		n.misled = false
	}
	if m.guest == n.guest || n.guest.lies || n.misled {
		return
	}
	var why excuse
	switch {
	case pointsAt(n, m) && (!refuted(n, m) || isLabelled(n)):
		why = sameID
	case !n.alive() || refuted(n, m):
	case n.beside[m] < longEnough:
		why = lateDeath
	case own != nil && (!w.shown(own) || own.host.down()):
		why = outOfSight
	case own != nil && (w.seemsAnothers(n, own, true) || m.name == n.Name || m.name == recordOf(n).Name):
		why = sharedUUID
	case own != nil && w.isOlder(n, own):
		why = olderCopy
	}
	w.failUnless(why, n, "got the address of %s", m)
	n.misled = true
}

// isOlder reports whether the machine, or one with its ID and UUID, was there when the Node was bound.
func (w *world) isOlder(n *node, m *machine) bool {
	for elder := range n.elders {
		if elder.on == m.on && elder.id == m.id {
			return true
		}
	}
	return false
}

func (w *world) judgeDeletion(n *node) {
	w.say("Node %s is deleted", n.Name)
	w.stats.deletions++
	switch own := w.own(n); {
	case n.DeletionTimestamp != nil:
		w.fail(n, "was deleted twice")
	case n.alive():
		w.fail(n, "was deleted while its kubelet reported")
	case own != nil && !n.guest.lies && !n.misled:
		w.failUnless(w.excuseDeletion(n, own), n, "was deleted, but lives on %s", own)
	}
}

func (w *world) excuseDeletion(n *node, own *machine) excuse {
	recorded, now := recordOf(n), time.Now()
	elsewhere := own.on != nil && own.on.name != recorded.Backend
	otherDriver := elsewhere && !slices.ContainsFunc(w.platforms, func(p *platform) bool {
		return p.name == recorded.Backend && p.kind == own.on.kind
	})
	switch {
	case own.on == nil, elsewhere && !own.on.misdirectedUntil.IsZero():
		return outOfSight
	case now.Sub(own.created) < listRace:
		return lastMoment
	case otherDriver && (own.on.downUntil.After(now.Add(-listRace)) || own.on.kind == libvirt && own.on.hostDown()):
		return outOfSight
	case !w.shown(own) && own.on.kind == proxmox && (own.host.down() || own.state == core.Stopped):
		return outOfSight
	case w.seemsAnothers(n, own, false):
		return sharedUUID
	case w.isOlder(n, own):
		return olderCopy
	case own.uuid != n.uuid() && own.uuid != recorded.UUID:
		return sameID
	}
	return ""
}

func (w *world) judgeTaints(n *node, taints []v1.Taint) {
	if len(taints) < len(n.Spec.Taints) {
		w.say("Node %s loses a taint", n.Name)
		w.stats.untaints++
	}
	for _, taint := range taints {
		if n.hasTaint(taint.Key) {
			continue
		}
		w.say("Node %s gets the taint %s", n.Name, taint.Key)
		w.stats.taints++
		if own := w.own(n); taint.Key != wrongVMTaint && w.reports(n) {
			w.fail(n, "was tainted while its kubelet reported")
		} else if own != nil && !n.guest.lies && !n.misled {
			w.judgeTaint(n, own, taint.Key)
		}
	}
}

func (w *world) judgeTaint(n *node, own *machine, key string) {
	itsVM := isRecorded(n, own) && n.hasAddressOf(own)
	switch {
	case key == wrongVMTaint:
		if hasProviderID(n, own) && itsVM && w.shown(own) && !refuted(n, own) {
			w.fail(n, "was tainted for a wrong VM, but its providerID names %s", own)
		}
	case own.state != core.Stopped:
		w.failUnless(w.excuseTaint(n, own), n, "was tainted, but %s keeps its memory", own)
	case !itsVM || own.host.down() || time.Since(own.powered) < writeRace:
	case key == cloudapi.TaintNodeShutdown && wouldBeDestroyed(n, own) && !own.declared:
		w.fail(n, "was tainted, so that its machine manager destroys %s", own)
	case !own.startsAt.IsZero() && own.announced:
		w.fail(n, "was tainted, but %s is about to start", own)
	case !own.startsAt.IsZero() && time.Since(own.host.bootedAt) > writeRace:
		w.fail(n, "was tainted, but %s starts with its host", own)
	}
}

func wouldBeDestroyed(n *node, m *machine) bool {
	return m.on.kind == kubeVirt && n.Labels[managedLabel] != "" && !m.failed
}

func (w *world) excuseTaint(n *node, own *machine) excuse {
	switch listed := w.ccm.listed(own); {
	case time.Since(own.powered) < writeRace:
		return lastMoment
	case own.declared && !n.seenDeclared && (own.on.kind == harvester || n.seenOn != own.host):
		return unseenLoss
	case isRecorded(n, own):
		return ""
	case listed == nil || listed.State == core.Stopped || listed.UUIDUnread && !listed.UUIDQueued:
		return outOfSight
	case w.seemsAnothers(n, own, false):
		return sharedUUID
	case own.uuid != recordOf(n).UUID:
		return sameID
	}
	return ""
}
