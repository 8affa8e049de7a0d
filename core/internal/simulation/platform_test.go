package simulation

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// kind is how a platform names its VMs, and how it is read.
type kind string

const (
	kubeVirt  kind = "kubevirt"  // Watched. The ID is the name.
	harvester kind = "harvester" // Watched. No ID is used twice, and a restore keeps the name.
	proxmox   kind = "proxmox"   // Polled. A new VM gets the lowest free ID, and a UUID takes a read of its own.
	azure     kind = "azure"     // Polled. The ID is the name, lists have no state, and a Node can name another scope.
)

const (
	home core.Scope = "home"
	// forbidden is a scope that can never be read.
	forbidden core.Scope = "forbidden"
)

const groupLabel = "example.com/group"

var errDown = errors.New("the platform is down")

// machine is one VM, as it really is.
type machine struct {
	// on is nil for a VM that is outside the cloud-config.
	on             *platform
	id, name, uuid string
	// ip is different for each machine, so that it shows where a Node's address came from.
	ip      netip.Addr
	running bool
	// created is when it appeared, and powered when it was last started or stopped.
	created, powered time.Time
	// unreadableUntil is when its config can be read again. One on a dead host never can.
	unreadableUntil time.Time
	hostOffline     bool
	// readBy is the life of hyperccm that has tried to read its config.
	readBy *ccm
	// guest is nil for a stranger's VM.
	guest *guest
}

func (m *machine) ref() core.Ref { return core.Ref{Scope: home, ID: m.id} }

func (m *machine) String() string {
	where := "outside"
	if m.on != nil {
		where = string(m.on.kind) + "/" + m.id
	}
	return fmt.Sprintf("%s (name %s, UUID %.1s)", where, m.name, m.uuid)
}

// platform is a core.Driver that answers at once, from the world.
type platform struct {
	kind  kind
	world *world
	// The faults last until these times.
	downUntil, stalledUntil, slowUntil, laggingUntil time.Time
	downSince                                        time.Time
	// crowded has a list give no UUID of a VM until that has been read on its own, which readBy notes.
	crowded bool
}

type watchedPlatform struct{ *platform }

// Watch only marks the platform as watched. The ccm copies its VMs at each tick.
func (watchedPlatform) Watch(context.Context, core.Sink) {}

type proxmoxPlatform struct{ *platform }

func (p proxmoxPlatform) Complete(ctx context.Context, vm core.VM, _ time.Time) (core.VM, error) {
	return p.Get(ctx, vm.Ref)
}

type azurePlatform struct{ *platform }

func (azurePlatform) Locate(_ string, labels, _ map[string]string) core.Clue {
	return core.Clue{Ref: core.Ref{Scope: core.Scope(labels[groupLabel])}}
}

func (p *platform) backend() core.Backend {
	drivers := map[kind]core.Driver{kubeVirt: watchedPlatform{p}, harvester: watchedPlatform{p}, proxmox: proxmoxPlatform{p}, azure: azurePlatform{p}}
	settings := core.DefaultNodeSettings()
	settings.OutOfService = true
	return core.Backend{Name: string(p.kind), Provider: string(p.kind), Driver: drivers[p.kind], Nodes: settings}
}

func (p *platform) Traits() core.Traits {
	return core.Traits{ScopeKind: "place", ReusesIDs: p.kind == proxmox, RestoresByName: p.kind == harvester, OpenScopes: p.kind == azure}
}

func (p *platform) Scopes() []core.Scope { return []core.Scope{home} }

func (p *platform) Parse(providerID string) (core.Ref, bool) {
	scheme, id, _ := strings.Cut(providerID, "://")
	return core.Ref{Scope: home, ID: id}, scheme == string(p.kind)
}

func (p *platform) down() bool { return p.world.now.Before(p.downUntil) }

func (p *platform) List(_ context.Context, scope core.Scope) (vms []core.VM, _ error) {
	if p.down() || scope == forbidden {
		return nil, errDown
	}
	now := p.world.now
	for _, m := range p.world.machines {
		if m.on != p {
			continue
		}
		vm := p.describe(m)
		switch {
		case p.kind == azure:
			vm.State = core.Unknown
		case m.hostOffline:
			vm.State, vm.UUID, vm.UUIDUnread, vm.HostOffline = core.Unknown, "", true, true
		case p.crowded && m.readBy != p.world.ccm:
			vm.UUID, vm.UUIDUnread, vm.UUIDDue, vm.UUIDQueued = "", true, true, true
		case now.Before(m.unreadableUntil):
			vm.UUID, vm.UUIDUnread = "", true
		case p.kind == proxmox && now.Before(p.laggingUntil) && now.Sub(m.powered) < 45*time.Second:
			vm.State = map[bool]core.State{true: core.Stopped, false: core.Running}[m.running]
		}
		vms = append(vms, vm)
	}
	return vms, nil
}

func (p *platform) Get(_ context.Context, ref core.Ref) (core.VM, error) {
	m := p.machine(ref.ID)
	if m != nil && !p.down() {
		m.readBy = p.world.ccm
	}
	switch {
	case p.down(), m != nil && (m.hostOffline || p.world.now.Before(m.unreadableUntil)):
		return core.VM{}, errDown
	case m == nil:
		return core.VM{}, core.ErrGone
	default:
		return p.describe(m), nil
	}
}

func (p *platform) describe(m *machine) core.VM {
	vm := core.VM{
		Ref: m.ref(), ProviderID: string(p.kind) + "://" + m.id, Name: m.name, UUID: m.uuid, State: core.Stopped,
		Addresses: []core.Address{{IP: m.ip, Primary: true}},
	}
	if m.running {
		vm.State = core.Running
	}
	return vm
}

func (p *platform) machine(id string) *machine {
	return p.world.find(func(m *machine) bool { return m.on == p && m.id == id })
}

// newID returns the ID that a new VM of this name gets, or "" if the name is taken.
func (p *platform) newID(name string) string {
	switch {
	case p.kind == proxmox:
		for id := 100; ; id++ {
			if p.machine(strconv.Itoa(id)) == nil {
				return strconv.Itoa(id)
			}
		}
	case slices.ContainsFunc(p.world.machines, func(m *machine) bool { return m.on == p && m.name == name }):
		return ""
	case p.kind == harvester:
		return fmt.Sprint("uid-", p.world.next())
	}
	return name
}
