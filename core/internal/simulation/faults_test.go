package simulation

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// These events are what goes wrong with kubelets, hosts, platforms and hyperccm itself.

func (t teller) upsetKubelet() {
	if m := t.someVM(); m != nil && m.guest != nil {
		m.guest.mute, m.guest.unhealthy = t.chance(3), t.chance(2)
		t.announce("change", m)
	}
}

// mislabel makes a VM whose Node has a label that names another VM.
func (t teller) mislabel() {
	other, name := t.someVM(), pick(t.Rand, vmNames)
	if g := t.newGuest(name); other != nil && g != nil {
		g.labels = map[string]string{snapshot.InstanceIDLabel: other.id}
		t.createOn(other.on, name, g)
	}
}

// squat has a kubelet register with no UUID and the providerID of a VM that has just been made.
func (t teller) squat() {
	name := pick(t.Rand, vmNames)
	victim := t.createOn(pick(t.Rand, t.platforms), name, t.newGuest(name))
	if victim != nil && !t.nodeNameInUse("squatter") {
		g := &guest{nodeName: "squatter", lies: true, noSMBIOS: true, providerID: victim.on.name + "://" + victim.id}
		t.announce("create", t.add(machine{name: "squatter", state: core.Running, guest: g}))
	}
}

// forgeRecord has a kubelet claim another Node's VM as its successor, just as that is restored.
func (t teller) forgeRecord() {
	victim := t.restoreVM(t.someVM())
	if victim == nil || victim.on == nil || t.nodeNameInUse("forger") {
		return
	}
	g := &guest{nodeName: "forger", lies: true, noSMBIOS: true, providerID: victim.on.name + "://forger"}
	if t.chance(2) {
		g.forgedUUID = victim.uuid
	}
	forger := t.add(machine{name: "forger", state: core.Running, guest: g})
	t.announce("its record is forged by", forger)
	t.report(forger)
	forged := record.Record{
		Backend: victim.on.name, Scope: string(home), ID: victim.id, UUID: victim.uuid, Rule: string(core.BySuccession),
	}
	t.edit(t.node("forger"), func(object *v1.Node) {
		object.Spec.Taints = nil
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, record.Annotation, forged.String())
	})
}

func (t teller) breakPlatform() {
	p, length := pick(t.Rand, t.platforms), pick(t.Rand, lengths)
	fault := t.IntN(5)
	ends := []*time.Time{&p.downUntil, &p.stalledUntil, &p.deafUntil, &p.slowUntil, &p.laggingUntil}
	*ends[fault] = time.Now().Add(length)
	what := []string{"is down", "has its watch stall", "has its watch lose events", "lists slowly", "lists old states"}
	t.say("for %s, %s %s", length, p.name, what[fault])
	if t.chance(2) {
		pick(t.Rand, []func(){t.create, t.delete, t.stop})()
	}
}

// breakHost has the host of a VM die or be cut off. The VM may have just moved there, and
// hyperccm may have been running there too.
func (t teller) breakHost() {
	m := t.someVM()
	if m == nil || m.host == nil {
		return
	}
	if t.chance(2) {
		t.migrateVM(m)
		t.pass(pick(t.Rand, pauses), time.Second)
	}
	h, length := m.host, pick(t.Rand, lengths)
	h.cutAt, h.backAt = time.Now(), time.Now().Add(length)
	h.dead, h.mutes = t.chance(2), !t.chance(4)
	h.isFenced = h.dead && m.on.kind == proxmox && t.chance(2)
	t.say("for %s, host %s of %s cannot be reached: dead %t, mutes %t", length, h.name, m.on.name, h.dead, h.mutes)
	for _, other := range t.machines {
		if other.host != h {
			continue
		}
		other.stateAtCut = other.state
		if h.dead && other.state != core.Stopped {
			other.set(core.Stopped)
		}
	}
	if t.chance(2) {
		t.pass(pick(t.Rand, pauses), time.Second)
		t.restart()
	}
}

// silence mutes every kubelet of some platforms for a while.
func (t teller) silence(length time.Duration, platforms ...*platform) {
	var muted []*guest
	for _, m := range t.machines {
		if slices.Contains(platforms, m.on) && m.guest != nil && !m.guest.mute {
			m.guest.mute, muted = true, append(muted, m.guest)
		}
	}
	t.say("for %s, the kubelets of %s and %d other platforms are mute", length, platforms[0].name, len(platforms)-1)
	t.pass(length, time.Second)
	for _, g := range muted {
		g.mute = false
	}
}

// cutOffSite is one cause with several faults: the platform cannot be read, and its kubelets fall silent.
func (t teller) cutOffSite() {
	p, length := pick(t.Rand, t.platforms), pick(t.Rand, lengths)
	p.downUntil = time.Now().Add(length)
	t.say("%s is down", p.name)
	t.silence(length, p)
}

// addLastingTrouble adds what never mends, and must hold up no other Node.
func (t teller) addLastingTrouble() {
	switch p := pick(t.Rand, t.platforms); {
	case p.kind == proxmox && p.machine("900") == nil:
		removed := &host{name: "removed", cutAt: time.Now()}
		const uuid = "99999999-0000-4000-8000-000000000009"
		t.announce("a removed host has", t.add(machine{on: p, host: removed, id: "900", name: "lost", uuid: uuid}))
	case p.kind == azure && !t.nodeNameInUse("far"):
		g := &guest{nodeName: "far", noSMBIOS: true, labels: map[string]string{groupLabel: string(forbidden)}}
		t.announce("a forbidden group has", t.add(machine{name: "far", state: core.Running, guest: g}))
	}
}

func (t teller) restart() { t.restartCCM("as it was") }

func (t teller) changeConfig() {
	if t.chance(2) {
		t.outOfService = !t.outOfService
		t.restartCCM("with outOfService changed")
		t.start()
		return
	}
	p := pick(t.Rand, t.platforms)
	p.misdirectedUntil = time.Now().Add(2 * time.Minute)
	t.restartCCM("with the wrong address for " + p.name)
	if t.chance(2) {
		t.silence(70*time.Second, p)
	}
}
