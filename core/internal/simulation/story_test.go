package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

var (
	vmNames   = []string{"a", "b", "c", "d"}
	nodeNames = []string{"a", "b", "m", "n", "o"}
	pauses    = []time.Duration{0, 0, time.Second, 4 * time.Second, 12 * time.Second, 30 * time.Second, 53 * time.Second, 2 * time.Minute}
	lengths   = []time.Duration{6 * time.Second, 20 * time.Second, 70 * time.Second, 2 * time.Minute}
	uuids     = []string{
		"11111111-0000-4000-8000-000000000001", "22222222-0000-4000-8000-000000000002", "33333333-0000-4000-8000-000000000003",
		"44444444-0000-4000-8000-000000000004", "55555555-0000-4000-8000-000000000005", "66666666-0000-4000-8000-000000000006",
	}
)

// story is what happens in one world. Each step has a seed of its own, so that it does much the same when others are left out.
type story struct {
	kinds []kind
	// crowded makes the UUIDs of Proxmox VE slow to read.
	crowded bool
	steps   []step
}

type step struct {
	event func(teller)
	seed  uint64
	pause time.Duration
}

// teller carries out one step. An event that is not possible just then does nothing.
type teller struct {
	*world
	*rand.Rand
}

var events = []func(teller){
	teller.create, teller.create, teller.clone, teller.clone, teller.delete, teller.delete, teller.recreate,
	teller.restore, teller.restore, teller.restore, teller.undelete, teller.swap, teller.rename,
	teller.stop, teller.stopBriefly, teller.start, teller.upsetKubelet, teller.upsetKubelet, teller.mislabel,
	teller.breakPlatform, teller.breakPlatform, teller.addLastingTrouble, teller.restartCCM,
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func newStory(seed, number uint64) story {
	random := rand.New(rand.NewPCG(seed, number))
	kinds := []kind{kubeVirt, harvester, proxmox, azure}
	random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	s := story{kinds: kinds[:1+random.IntN(2)], crowded: random.IntN(3) == 0}
	for i := range 5 + random.IntN(12) {
		event := pick(random, events)
		if i < 3 {
			event = teller.create
		}
		s.steps = append(s.steps, step{event: event, seed: random.Uint64(), pause: pick(random, pauses)})
	}
	return s
}

// tell returns the first wrong decision, or else how the Nodes are wrong long after the last step.
func (s story) tell(stats *stats, log *[]string) error {
	w := newWorld(s.kinds, stats, log)
	for _, p := range w.platforms {
		p.crowded = s.crowded && p.kind == proxmox
	}
	for _, step := range s.steps {
		if !w.over() {
			step.event(teller{w, rand.New(rand.NewPCG(step.seed, 0))})
			w.pass(step.pause)
		}
	}
	w.pass(6 * time.Minute)
	if !w.over() {
		w.judgeConvergence()
	}
	if stats.stories++; w.undecidable {
		stats.undecidable++
	}
	return w.wrong
}

// shrink leaves out each step that a failing story can do without, and tells what is left.
func (s story) shrink() string {
	for shorter := true; shorter; {
		shorter = false
		for i := len(s.steps) - 1; i >= 0; i-- {
			without := story{kinds: s.kinds, crowded: s.crowded, steps: slices.Delete(slices.Clone(s.steps), i, i+1)}
			if without.tell(&stats{}, nil) != nil {
				s, shorter = without, true
			}
		}
	}
	var log []string
	err := s.tell(&stats{}, &log)
	return fmt.Sprintf("%s\nWRONG: %v", strings.Join(log, "\n"), err)
}

func (t teller) chance(oneIn int) bool { return t.IntN(oneIn) == 0 }

// someVM returns a VM that is in the cloud-config and on a living host, or nil.
func (t teller) someVM() *machine {
	vms := slices.DeleteFunc(slices.Clone(t.machines), func(m *machine) bool { return m.on == nil || m.hostOffline })
	if len(vms) == 0 {
		return nil
	}
	return pick(t.Rand, vms)
}

// newGuest returns nil, for a stranger's VM, now and then or if the Node's name is in use.
func (t teller) newGuest(vmName string) *guest {
	g := &guest{nodeName: vmName, noSMBIOS: t.chance(6), unhealthy: t.chance(5), bootTime: pick(t.Rand, []time.Duration{5 * time.Second, 20 * time.Second, 75 * time.Second})}
	if t.chance(3) {
		g.nodeName = pick(t.Rand, nodeNames)
	}
	if t.nodeNameInUse(g.nodeName) || t.chance(10) {
		return nil
	}
	return g
}

func (t teller) announce(how string, m *machine) {
	switch {
	case m == nil || t.log == nil:
	case m.guest == nil:
		t.say("%s %s, a stranger's, running=%t", how, m, m.running)
	default:
		t.say("%s %s, running=%t, with %s", how, m, m.running, m.guest)
	}
}

func (t teller) create() {
	name := pick(t.Rand, vmNames)
	t.announce("create", t.add(machine{on: pick(t.Rand, t.platforms), name: name, uuid: pick(t.Rand, uuids), running: true, guest: t.newGuest(name)}))
}

func (t teller) clone() {
	if m, name := t.someVM(), pick(t.Rand, vmNames); m != nil {
		t.announce("clone as", t.add(machine{on: m.on, name: name, uuid: m.uuid, running: !t.chance(4), guest: t.newGuest(name)}))
	}
}

func (t teller) delete() {
	if m := t.someVM(); m != nil {
		t.say("delete %s", m)
		t.remove(m)
	}
}

func (t teller) recreate() {
	if m := t.someVM(); m != nil {
		t.remove(m)
		t.announce("delete "+m.String()+" and create", t.add(machine{on: m.on, name: m.name, uuid: pick(t.Rand, uuids), running: true, guest: t.newGuest(m.name)}))
	}
}

// restore replaces a VM with its backup: in place, under another name or ID, on another platform, or outside the cloud-config.
func (t teller) restore() {
	m := t.someVM()
	if m == nil {
		return
	}
	restored := machine{on: m.on, name: m.name, uuid: m.uuid, running: !t.chance(5), guest: m.guest}
	switch t.IntN(6) {
	case 0:
		restored.on = nil
	case 1, 2:
		restored.on = pick(t.Rand, t.platforms)
	case 3, 4:
		restored.name = pick(t.Rand, vmNames)
	}
	if restored.on != nil && restored.on.kind == proxmox && !t.chance(3) {
		restored.id = restored.on.newID(restored.name)
		if t.chance(2) {
			restored.unreadableUntil = t.now.Add(pick(t.Rand, lengths))
			t.say("for %s, the config of the next VM cannot be read", restored.unreadableUntil.Sub(t.now))
		}
	}
	if name := pick(t.Rand, nodeNames); m.guest != nil && t.chance(4) && !t.nodeNameInUse(name) {
		renamed := *m.guest
		renamed.nodeName, restored.guest = name, &renamed
	}
	if restored.on != nil && t.chance(4) {
		t.say("the watch of %s stalls", restored.on.kind)
		restored.on.stalledUntil = t.now.Add(2 * time.Minute)
	}
	t.remove(m)
	t.say("delete %s", m)
	t.announce("restore it as", t.add(restored))
}

func (t teller) undelete() {
	if len(t.deleted) == 0 {
		return
	}
	old := pick(t.Rand, t.deleted)
	if old.guest == nil || !t.nodeNameInUse(old.guest.nodeName) {
		t.announce("bring back", t.add(machine{on: old.on, name: old.name, uuid: old.uuid, running: true, guest: old.guest}))
	}
}

// swap restores two VMs into each other's IDs.
func (t teller) swap() {
	a, b := t.someVM(), t.someVM()
	if a == b || a.on != b.on || a.on.kind == harvester {
		return
	}
	t.remove(a)
	t.remove(b)
	for _, pair := range [][2]*machine{{a, b}, {b, a}} {
		from, to := pair[0], pair[1]
		swapped := machine{on: to.on, id: to.id, name: to.name, uuid: from.uuid, running: true, guest: from.guest}
		if to.on.kind == proxmox {
			swapped.name = from.name
		}
		t.announce("restore "+from.String()+" as", t.add(swapped))
	}
}

func (t teller) rename() {
	if m := t.someVM(); m != nil && m.on.kind == proxmox {
		m.name = pick(t.Rand, vmNames)
		t.say("rename to %s", m)
	}
}

func (t teller) power(m *machine, running bool) {
	if m != nil && m.running != running {
		t.say("set running=%t on %s", running, m)
		m.running, m.powered = running, t.now
	}
}

func (t teller) stop() { t.power(t.someVM(), false) }
func (t teller) start() {
	t.power(t.find(func(m *machine) bool { return !m.running && !m.hostOffline }), true)
}

// stopBriefly starts a VM again at about the time when its Node is to be tainted, while the API server is slow.
func (t teller) stopBriefly() {
	m := t.someVM()
	t.power(m, false)
	t.frozenFor, t.frozenUntil = pick(t.Rand, []time.Duration{7 * time.Second, 30 * time.Second}), t.now.Add(2*time.Minute)
	t.say("the API server takes %s to answer", t.frozenFor)
	t.pass(monitorGrace + time.Duration(8+t.IntN(25))*time.Second)
	t.power(m, true)
}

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
		t.announce("create", t.add(machine{on: other.on, name: name, uuid: pick(t.Rand, uuids), running: true, guest: g}))
	}
}

func (t teller) breakPlatform() {
	p, length := pick(t.Rand, t.platforms), pick(t.Rand, lengths)
	fault := t.IntN(4)
	if fault == 0 && !p.down() {
		p.downSince = t.now
	}
	*[]*time.Time{&p.downUntil, &p.stalledUntil, &p.slowUntil, &p.laggingUntil}[fault] = t.now.Add(length)
	t.say("for %s, %s %s", length, p.kind, []string{"is down", "has its watch stall", "lists slowly", "lists old states"}[fault])
}

// addLastingTrouble adds what never mends, and must hold up no other Node.
func (t teller) addLastingTrouble() {
	switch p := pick(t.Rand, t.platforms); {
	case p.kind == proxmox && p.machine("900") == nil:
		t.announce("a dead host has", t.add(machine{on: p, id: "900", name: "lost", uuid: "99999999-0000-4000-8000-000000000009", hostOffline: true}))
	case p.kind == azure && !t.nodeNameInUse("far"):
		g := &guest{nodeName: "far", noSMBIOS: true, labels: map[string]string{groupLabel: string(forbidden)}}
		t.announce("a forbidden group has", t.add(machine{name: "far", running: true, guest: g}))
	}
}

func (t teller) restartCCM() {
	t.say("hyperccm restarts")
	t.ccm = newCCM(t.world)
}
