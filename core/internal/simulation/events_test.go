package simulation

import (
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// These events are what people do with VMs. Their names and UUIDs come from small pools, so that they collide.

var (
	vmNames   = []string{"a", "b", "c", "d"}
	nodeNames = []string{"a", "b", "m", "n", "o"}
	lengths   = []time.Duration{6 * time.Second, 20 * time.Second, 70 * time.Second, 2 * time.Minute}
	uuids     = []string{
		"11111111-0000-4000-8000-000000000001", "22222222-0000-4000-8000-000000000002",
		"33333333-0000-4000-8000-000000000003", "44444444-0000-4000-8000-000000000004",
		"55555555-0000-4000-8000-000000000005", "66666666-0000-4000-8000-000000000006",
	}
)

// someVM returns a VM that is in the cloud-config and on a host that can be reached, or nil.
func (t teller) someVM() *machine {
	vms := slices.DeleteFunc(slices.Clone(t.machines), func(m *machine) bool { return m.on == nil || m.host.down() })
	if len(vms) == 0 {
		return nil
	}
	return pick(t.Rand, vms)
}

// newGuest returns the guest of a new VM. It returns nil, which makes a VM that is no
// Node's, at random or if the Node's name is in use.
func (t teller) newGuest(vmName string) *guest {
	g := &guest{
		nodeName: vmName, noSMBIOS: t.chance(6), unhealthy: t.chance(5), finalized: t.chance(6),
		bootTime: pick(t.Rand, []time.Duration{5 * time.Second, 20 * time.Second, 75 * time.Second}),
		skew:     pick(t.Rand, []time.Duration{0, 0, -5 * time.Minute, -time.Hour, time.Hour}),
	}
	if t.chance(3) {
		g.nodeName = pick(t.Rand, nodeNames)
	}
	if t.chance(4) {
		g.labels = map[string]string{managedLabel: "machine"}
	}
	if t.nodeNameInUse(g.nodeName) || t.chance(10) {
		return nil
	}
	return g
}

func (t teller) runningUnless(oneIn int) core.State {
	if t.chance(oneIn) {
		return core.Stopped
	}
	return core.Running
}

func (t teller) announce(how string, m *machine) {
	switch {
	case m == nil || t.log == nil:
	case m.guest == nil:
		t.say("%s %s, a stranger's", how, m)
	default:
		t.say("%s %s with %s", how, m, m.guest)
	}
}

func (t teller) createOn(p *platform, name string, g *guest) *machine {
	onBoot := p.kind == proxmox && t.chance(2)
	m := t.add(machine{on: p, name: name, uuid: pick(t.Rand, uuids), state: core.Running, guest: g, onBoot: onBoot})
	t.announce("create", m)
	return m
}

func (t teller) create() {
	name := pick(t.Rand, vmNames)
	t.createOn(pick(t.Rand, t.platforms), name, t.newGuest(name))
}

func (t teller) clone() {
	if m, name := t.someVM(), pick(t.Rand, vmNames); m != nil {
		clone := machine{on: m.on, name: name, uuid: m.uuid, state: t.runningUnless(4), guest: t.newGuest(name)}
		t.announce("clone as", t.add(clone))
	}
}

func (t teller) destroy(m *machine) {
	if m != nil {
		t.say("delete %s", m)
		t.remove(m)
	}
}

func (t teller) delete() { t.destroy(t.someVM()) }

func (t teller) recreate() {
	if m := t.someVM(); m != nil {
		t.destroy(m)
		t.createOn(m.on, m.name, t.newGuest(m.name))
	}
}

func (t teller) restore() { t.restoreVM(t.someVM()) }

// restoreVM replaces a VM with its backup: in place, under another name or ID, on another
// platform, or outside the cloud-config.
func (t teller) restoreVM(m *machine) *machine {
	if m == nil {
		return nil
	}
	backup := machine{on: m.on, name: m.name, uuid: m.uuid, state: t.runningUnless(5), guest: m.guest}
	switch t.IntN(6) {
	case 0:
		backup.on = nil
	case 1, 2:
		backup.on = pick(t.Rand, t.platforms)
	case 3, 4:
		backup.name = pick(t.Rand, vmNames)
	}
	if backup.on != nil && backup.on.kind == proxmox && !t.chance(3) {
		backup.id = backup.on.newID(backup.name, backup.uuid)
		if t.chance(2) {
			backup.unreadableUntil = time.Now().Add(pick(t.Rand, lengths))
			t.say("for %s, the config of the next VM cannot be read", time.Until(backup.unreadableUntil))
		}
	}
	if name := pick(t.Rand, nodeNames); m.guest != nil && t.chance(4) && !t.nodeNameInUse(name) {
		renamed := *m.guest
		renamed.nodeName, backup.guest = name, &renamed
	}
	t.destroy(m)
	if t.chance(2) {
		t.pass(time.Second, time.Second)
	}
	switch {
	case backup.on == nil:
	case t.chance(3):
		t.say("the watch of %s stalls", backup.on.name)
		backup.on.stalledUntil = time.Now().Add(2 * time.Minute)
	case backup.on != m.on && t.chance(2):
		t.say("the token for %s has expired", backup.on.name)
		backup.on.downUntil = time.Now().Add(2 * time.Minute)
	}
	restored := t.add(backup)
	t.announce("restore it as", restored)
	return restored
}

// restoreBeside makes a copy while the original runs. The copy takes over later.
func (t teller) restoreBeside() {
	m := t.someVM()
	if m == nil {
		return
	}
	copied := t.add(machine{on: m.on, name: pick(t.Rand, vmNames), uuid: m.uuid, state: core.Stopped})
	if copied == nil {
		return
	}
	t.announce("copy "+m.String()+" as", copied)
	t.pass(pick(t.Rand, lengths), time.Second)
	t.destroy(m)
	copied.guest = m.guest
	t.pass(pick(t.Rand, pauses), time.Second)
	t.power(copied, core.Running)
}

func (t teller) undelete() {
	if len(t.deleted) == 0 {
		return
	}
	old := pick(t.Rand, t.deleted)
	if old.guest == nil || !t.nodeNameInUse(old.guest.nodeName) {
		back := machine{on: old.on, name: old.name, uuid: old.uuid, state: core.Running, guest: old.guest}
		t.announce("bring back", t.add(back))
	}
}

// swap restores two VMs into each other's IDs.
func (t teller) swap() {
	a, b := t.someVM(), t.someVM()
	if a == b || a.on != b.on || a.on.kind == harvester || a.on.kind == libvirt {
		return
	}
	t.remove(a)
	t.remove(b)
	for _, pair := range [][2]*machine{{a, b}, {b, a}} {
		from, to := pair[0], pair[1]
		swapped := machine{on: to.on, id: to.id, name: to.name, uuid: from.uuid, state: core.Running, guest: from.guest}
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

func (t teller) power(m *machine, state core.State) {
	if m != nil && m.state != state && !m.host.down() {
		m.set(state)
		t.say("now %s", m)
	}
}

func (t teller) stop() {
	if m := t.someVM(); m != nil && m.running() {
		t.power(m, core.Stopped)
		m.failed = t.chance(3)
	}
}

func (t teller) start() {
	t.power(t.find(func(m *machine) bool { return !m.running() && !m.host.down() }), core.Running)
}

func (t teller) suspend() {
	if m := t.someVM(); m != nil && m.running() {
		t.power(m, core.Suspended)
	}
}

// announceStart stops a VM that the platform is about to start again, which it may never manage.
func (t teller) announceStart() {
	m := t.someVM()
	if m == nil || !m.running() || m.on.kind == libvirt {
		return
	}
	t.power(m, core.Stopped)
	m.announced = true
	if t.chance(2) {
		m.startsAt = time.Now().Add(2 * time.Minute)
	}
	t.say("a start is pending, which succeeds: %t", !m.startsAt.IsZero())
}

// stopBriefly starts a VM again at about the time when its Node is to be tainted, while the API server is slow.
func (t teller) stopBriefly() {
	m := t.someVM()
	t.power(m, core.Stopped)
	t.slowAPIBy = pick(t.Rand, []time.Duration{7 * time.Second, 25 * time.Second})
	t.slowAPIUntil = time.Now().Add(2 * time.Minute)
	t.say("the API server takes %s to answer", t.slowAPIBy)
	t.pass(monitorGrace+time.Duration(8+t.IntN(25))*time.Second, time.Second)
	t.power(m, core.Running)
}

func (t teller) migrate() { t.migrateVM(t.someVM()) }

func (t teller) migrateVM(m *machine) {
	if m == nil || m.host == nil || !m.running() || m.on.hostDown() {
		return
	}
	m.leftOn, m.host = m.host, m.on.otherHost(m.host)
	t.say("migrate to %s", m)
}
