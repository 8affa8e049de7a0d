package simulation

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// kind is how a platform names its VMs, how it is read, and what it says when a host cannot be reached.
type kind string

const (
	// kubeVirt is watched, and the ID is the name. It takes the VMs of a quiet host for failed, and then removes them.
	kubeVirt kind = "kubevirt"
	// harvester does that too, but shows no hosts. No ID is used twice, and a restore keeps the name.
	harvester kind = "harvester"
	// proxmox is polled, and a new VM gets the lowest free ID. A UUID takes a read of its own.
	// It keeps the last rows of a host that is cut off, and may fence one.
	proxmox kind = "proxmox"
	// azure is polled, and the ID is the name. Its lists have no state, and a Node can name another scope.
	azure kind = "azure"
	// libvirt is watched, and the ID is the UUID. A migration leaves a definition behind.
	libvirt kind = "libvirt"
)

const (
	home core.Scope = "home"
	// forbidden is a scope that can never be read.
	forbidden core.Scope = "forbidden"

	groupLabel = "example.com/group"
	// managedLabel is on the Nodes of a machine manager that destroys a KubeVirt VM for its shutdown taint.
	managedLabel = "example.com/owned-by"
)

// These are the times after which KubeVirt declares the VMs of a quiet host dead, and removes them.
const declaredAfter, removedAfter = 30 * time.Second, 75 * time.Second

// platform is one cluster or set of hosts, as it really is.
type platform struct {
	name  string
	kind  kind
	world *world
	hosts []*host
	// The faults last until these times.
	downUntil, stalledUntil, deafUntil, slowUntil, laggingUntil, misdirectedUntil time.Time
	// crowded has a list give no UUID of a VM until that has been read on its own.
	crowded bool
}

type host struct {
	name string
	// The host cannot be reached from cutAt until backAt. If it is dead, its VMs ended at cutAt.
	cutAt, backAt, bootedAt time.Time
	dead                    bool
	// mutes says that the kubelets on it are cut off as well.
	mutes bool
	// isFenced has the platform vouch, after a while, that the dead host runs nothing.
	isFenced bool
}

func (h *host) down() bool { return h != nil && !h.cutAt.IsZero() }

// machine is one VM, as it really is.
type machine struct {
	// on is nil for a VM that is outside the cloud-config, and host is nil where there are no hosts.
	on             *platform
	host           *host
	id, name, uuid string
	// ip is different for each machine, so that it shows where a Node's address came from.
	ip netip.Addr
	// state is Running, Suspended or Stopped, and stateAtCut what that was when its host was last reached.
	state, stateAtCut core.State
	// created is when it appeared, and powered when its state last changed.
	created, powered time.Time
	// startsAt is when it is started, if that is pending. The platform says so if announced is set.
	startsAt  time.Time
	announced bool
	// stopsAt is when a stop that hyperccm has asked for takes effect.
	stopsAt time.Time
	onBoot  bool
	failed  bool
	// leftOn is the host that has an old definition of the VM. forgotten says that the VM's own
	// host has restarted since the VM ran.
	leftOn    *host
	forgotten bool
	// declared says that the platform took its last run for over without the host's word.
	declared bool
	// fenced says that hyperccm has powered it off, and that it has not run since.
	fenced bool
	// unreadableUntil is when its config can be read again.
	unreadableUntil time.Time
	// guest is nil for a stranger's VM.
	guest *guest
}

func (m *machine) ref() core.Ref { return core.Ref{Scope: home, ID: m.id} }
func (m *machine) running() bool { return m.state == core.Running }

func (m *machine) String() string {
	where := "outside"
	if m.on != nil {
		where = m.on.name + "/" + m.id
	}
	if m.host != nil {
		where += " on " + m.host.name
	}
	return fmt.Sprintf("%s (name %s, UUID %.1s, %s)", where, m.name, m.uuid, m.state)
}

func (m *machine) set(state core.State) {
	m.state, m.powered = state, time.Now()
	m.startsAt, m.announced = time.Time{}, false
	m.stopsAt = time.Time{}
	if state == core.Stopped && m.guest != nil && m.guest.hangs {
		m.guest.mute, m.guest.hangs = false, false
	}
	if state == core.Running {
		m.failed = false
		m.fenced = false
		m.forgotten = false
		m.declared = false
	}
}

func newPlatform(w *world, kind kind) *platform {
	p := &platform{name: string(kind), kind: kind, world: w}
	if slices.ContainsFunc(w.platforms, func(other *platform) bool { return other.kind == kind }) {
		p.name += "2"
	}
	if kind != azure {
		booted := time.Now().Add(-time.Hour)
		p.hosts = []*host{{name: "x", bootedAt: booted}, {name: "y", bootedAt: booted}}
	}
	return p
}

func (p *platform) down() bool { return time.Now().Before(p.downUntil) }

func (p *platform) hostDown() bool { return slices.ContainsFunc(p.hosts, (*host).down) }

func (p *platform) otherHost(h *host) *host { return p.hosts[1-max(slices.Index(p.hosts, h), 0)] }

func (p *platform) machine(id string) *machine {
	return p.world.find(func(m *machine) bool { return m.on == p && m.id == id })
}

// newID returns the ID that a new VM gets, or "" if its name or its UUID is taken.
func (p *platform) newID(name, uuid string) string {
	switch {
	case p.kind == proxmox:
		for id := 100; ; id++ {
			if p.machine(strconv.Itoa(id)) == nil {
				return strconv.Itoa(id)
			}
		}
	case p.world.find(func(m *machine) bool { return m.on == p && (m.name == name || m.id == uuid) }) != nil:
		return ""
	case p.kind == harvester:
		return fmt.Sprint("uid-", p.world.next())
	case p.kind == libvirt:
		return uuid
	}
	return name
}

// advance lets the hosts and the pending starts take their course.
func (p *platform) advance() {
	now := time.Now()
	for _, m := range p.world.machines {
		switch {
		case m.on != p:
		case m.host.down():
			declares := p.kind == kubeVirt || p.kind == harvester
			overdue := m.stateAtCut != core.Stopped && now.Sub(m.host.cutAt) >= declaredAfter
			m.declared = m.declared || declares && overdue
		case !m.stopsAt.IsZero() && !now.Before(m.stopsAt):
			m.set(core.Stopped)
			m.fenced = true
		case !m.startsAt.IsZero() && !now.Before(m.startsAt):
			m.set(core.Running)
			p.world.say("%s has been started", m)
		}
	}
	for _, h := range p.hosts {
		if h.down() && !h.backAt.IsZero() && !now.Before(h.backAt) {
			p.bringBack(h)
		}
	}
}

func (p *platform) bringBack(h *host) {
	p.world.say("host %s of %s is back", h.name, p.name)
	for _, m := range p.world.machines {
		if m.host != h {
			continue
		}
		m.forgotten = m.forgotten || h.dead
		// The host ends what the platform has given up.
		if m.declared {
			m.set(core.Stopped)
		}
		if h.dead && m.onBoot && m.stateAtCut == core.Running {
			m.startsAt = time.Now().Add(100 * time.Second)
		}
	}
	booted := h.bootedAt
	if h.dead {
		booted = time.Now()
	}
	*h = host{name: h.name, bootedAt: booted}
}
