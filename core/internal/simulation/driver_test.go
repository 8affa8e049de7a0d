package simulation

import (
	"context"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// slowList is how long a list takes on a platform that is slow.
const slowList = 7 * time.Second

var errDown = errors.New("the platform is down")

// driver is one process's view of a platform. It reports what the platform says, at its worst.
type driver struct {
	*platform
	// misdirected says that the cloud-config leads to another server, which has no VMs.
	misdirected bool
	// read holds the machines whose config this process has read.
	read map[*machine]bool
	// calling counts the calls that are on their way to the platform.
	calling int

	sink core.Sink
	// sent holds what the watch has given the sink, or believes that it has.
	sent       map[string]core.VM
	sentHosts  []core.Host
	sentStatus *error
}

type (
	watchedDriver  struct{ *driver }
	kubeVirtDriver struct{ watchedDriver }
	libvirtDriver  struct {
		watchedDriver
		fencer
	}
	proxmoxDriver struct {
		*driver
		fencer
	}
	azureDriver struct{ *driver }
)

func newDriver(p *platform) *driver {
	return &driver{platform: p, misdirected: !p.misdirectedUntil.IsZero(), read: map[*machine]bool{}}
}

func (d *driver) backend(outOfService, fences bool) core.Backend {
	watched := watchedDriver{d}
	drivers := map[kind]core.Driver{
		kubeVirt: kubeVirtDriver{watched}, harvester: watched, libvirt: libvirtDriver{watched, fencer{d}},
		proxmox: proxmoxDriver{d, fencer{d}}, azure: azureDriver{d},
	}
	settings := core.DefaultNodeSettings()
	settings.OutOfService = outOfService
	settings.Fencing.On = fences && outOfService && (d.kind == proxmox || d.kind == libvirt)
	settings.Fencing.After = core.MinFenceAfter
	return core.Backend{Name: d.name, Provider: string(d.kind), Driver: drivers[d.kind], Nodes: settings}
}

func (d *driver) Traits() core.Traits {
	traits := core.Traits{
		ScopeKind:      "place",
		ReusesIDs:      d.kind == proxmox,
		RestoresByName: d.kind == harvester,
		OpenScopes:     d.kind == azure,
	}
	if d.kind == kubeVirt {
		traits.DestroyerLabel = managedLabel
	}
	return traits
}

func (d *driver) Scopes() []core.Scope { return []core.Scope{home} }

func (d *driver) Servers(core.Scope) []string {
	if d.misdirected {
		return []string{"elsewhere"}
	}
	return []string{d.name}
}

func (d *driver) Parse(providerID string) (core.Ref, bool) {
	scheme, id, _ := strings.Cut(providerID, "://")
	return core.Ref{Scope: home, ID: id}, scheme == d.name
}

// call answers from the world as it is now, and returns after the delay that answer gives.
// Each question takes a different time to arrive, so that calls which begin together always act in the same order.
func (d *driver) call(ctx context.Context, question string, answer func() (delay time.Duration)) {
	d.world.mu.Lock()
	d.calling++
	d.world.mu.Unlock()
	pause(ctx, time.Duration(1+crc32.ChecksumIEEE([]byte(d.name+question))%400_000))

	d.world.mu.Lock()
	d.calling--
	delay := answer()
	d.world.mu.Unlock()
	if delay > 0 {
		pause(ctx, delay)
	}
}

func (d *driver) List(ctx context.Context, scope core.Scope) (vms []core.VM, err error) {
	d.call(ctx, string(scope), func() time.Duration {
		vms, err = d.list(scope)
		if time.Now().Before(d.slowUntil) {
			return slowList
		}
		return 0
	})
	return vms, err
}

func (d *driver) list(scope core.Scope) (vms []core.VM, _ error) {
	if d.down() || scope == forbidden {
		return nil, errDown
	}
	if d.misdirected {
		return nil, nil
	}
	now := time.Now()
	for _, m := range d.world.machines {
		if m.on != d.platform {
			continue
		}
		vm, visible := d.describe(m)
		switch {
		case d.kind == azure:
			vm.State, vm.Idle = core.Unknown, false
		case d.kind != proxmox:
		case !d.read[m] && (d.crowded || m.host.down()):
			vm.UUID, vm.UUIDUnread = "", true
			vm.UUIDDue, vm.UUIDQueued = true, true
		case now.Before(m.unreadableUntil):
			vm.UUID, vm.UUIDUnread = "", true
		case now.Before(d.laggingUntil) && now.Sub(m.powered) < 45*time.Second:
			vm.State = map[bool]core.State{true: core.Stopped, false: core.Running}[m.running()]
		default:
			d.read[m] = true
		}
		if visible {
			vms = append(vms, vm)
		}
	}
	if d.kind == libvirt && d.hostDown() {
		return vms, core.PartialError{Cause: errDown}
	}
	return vms, nil
}

func (d *driver) Get(ctx context.Context, ref core.Ref) (vm core.VM, err error) {
	d.call(ctx, "get "+ref.ID, func() time.Duration {
		vm, err = d.get(ref)
		return 0
	})
	return vm, err
}

func (d *driver) get(ref core.Ref) (core.VM, error) {
	m := d.machine(ref.ID)
	switch {
	case d.down():
		return core.VM{}, errDown
	case d.misdirected, m == nil && (d.kind != libvirt || !d.hostDown()):
		return core.VM{}, core.ErrGone
	case m == nil:
		return core.VM{}, errDown
	}
	vm, visible := d.describe(m)
	if d.kind == proxmox && m.host.down() {
		vm.State, vm.Idle = core.Unknown, false
		if !d.read[m] {
			vm.UUID, vm.UUIDUnread = "", true
		}
		return vm, nil
	}
	d.read[m] = true
	if !visible || time.Now().Before(m.unreadableUntil) {
		return core.VM{}, errDown
	}
	return vm, nil
}

// describe returns what the platform says of a machine, if any host that answers has it.
func (d *driver) describe(m *machine) (vm core.VM, visible bool) {
	vm = core.VM{
		Ref: m.ref(), ProviderID: d.name + "://" + m.id, Name: m.name, UUID: m.uuid, State: m.state,
		Addresses: []core.Address{{IP: m.ip, Primary: true}}, StartsWithHost: m.onBoot, Failed: m.failed,
	}
	if m.host == nil {
		return withPendingStart(vm, m), true
	}
	vm.Host = m.host.name
	if m.host.down() {
		vm.State = m.stateAtCut
	}
	switch {
	case d.kind == libvirt:
		return d.withCopies(vm, m)
	case m.declared && m.host.down() && time.Since(m.host.cutAt) < removedAfter:
		vm.State, vm.Unwitnessed = core.Stopped, true
		vm.Failed = true
	case m.declared:
		vm.State, vm.Host = core.Stopped, ""
	}
	return withPendingStart(vm, m), true
}

func withPendingStart(vm core.VM, m *machine) core.VM {
	if m.announced && vm.State == core.Stopped {
		vm.State, vm.Idle = core.Changing, true
	}
	return vm
}

func (d *driver) withCopies(vm core.VM, m *machine) (_ core.VM, visible bool) {
	if !m.host.down() {
		vm.Copies = []core.Copy{{Host: m.host.name, State: m.state, Spare: m.forgotten}}
	}
	if m.leftOn != nil && !m.leftOn.down() {
		vm.Copies = append(vm.Copies, core.Copy{Host: m.leftOn.name, State: core.Stopped, Spare: true})
	}
	if len(vm.Copies) == 0 {
		return vm, false
	}
	vm.Host, vm.State = vm.Copies[0].Host, vm.Copies[0].State
	for _, h := range d.hosts {
		if h.down() && vm.State != core.Running {
			vm.Copies = append(vm.Copies, core.Copy{Host: h.name})
		}
	}
	return vm, true
}

func (d *driver) describeHosts() (hosts []core.Host) {
	for _, h := range d.hosts {
		described := core.Host{Name: h.name, State: core.HostUp, Since: h.bootedAt}
		if h.down() {
			described.State, described.Since = core.HostUnreachable, h.cutAt
		}
		if h.isFenced && time.Since(h.cutAt) > 80*time.Second {
			described.State = core.HostFenced
		}
		hosts = append(hosts, described)
	}
	return hosts
}

func (d *driver) lockedHosts() []core.Host {
	d.world.mu.Lock()
	defer d.world.mu.Unlock()
	return d.describeHosts()
}

func (d proxmoxDriver) Hosts(core.Scope) []core.Host { return d.lockedHosts() }
func (d libvirtDriver) Hosts(core.Scope) []core.Host { return d.lockedHosts() }

func (d kubeVirtDriver) GetHost(_ context.Context, _ core.Scope, name string) (core.Host, error) {
	hosts := d.lockedHosts()
	return hosts[slices.IndexFunc(hosts, func(h core.Host) bool { return h.Name == name })], nil
}

// Complete is slow, as if many VMs of other clusters were in line too, unless a Node waits for it.
func (d proxmoxDriver) Complete(ctx context.Context, vm core.VM, since time.Time) (core.VM, error) {
	if since.IsZero() {
		pause(ctx, 40*time.Second+time.Duration(crc32.ChecksumIEEE([]byte(vm.Ref.ID))%1000))
	}
	whole, err := d.Get(ctx, vm.Ref)
	if err == nil && whole.UUIDUnread {
		return core.VM{}, errDown
	}
	return whole, err
}

func (azureDriver) Locate(_ string, labels, _ map[string]string) core.Clue {
	return core.Clue{Ref: core.Ref{Scope: core.Scope(labels[groupLabel])}}
}

// Watch only takes the sink, to which deliver gives the changes.
func (d watchedDriver) Watch(_ context.Context, sink core.Sink) {
	d.world.mu.Lock()
	defer d.world.mu.Unlock()
	d.sink, d.sent = sink, map[string]core.VM{}
	d.sentHosts, d.sentStatus = nil, nil
}

// deliver gives the sink what has changed. A stalled watch does that later, and a deaf one never.
func (d *driver) deliver() {
	working := d.sentStatus != nil && *d.sentStatus == nil
	if d.sink == nil || working && time.Now().Before(d.stalledUntil) {
		return
	}
	if hosts := d.describeHosts(); d.kind == libvirt && !slices.Equal(hosts, d.sentHosts) {
		d.sentHosts = hosts
		d.sink.SetHosts(home, hosts)
	}
	vms, err := d.list(home)
	if err == nil || errors.As(err, &core.PartialError{}) {
		d.deliverVMs(vms, working && time.Now().Before(d.deafUntil))
	}
	if d.sentStatus == nil || *d.sentStatus != err { //nolint:errorlint // A partial outage wraps a whole one.
		d.sentStatus = &err
		d.sink.Status(home, err)
	}
}

func (d *driver) deliverVMs(vms []core.VM, deaf bool) {
	if !slices.ContainsFunc(vms, d.isNews) && len(vms) == len(d.sent) {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(d.sent)) {
		last := d.sent[id]
		switch m := d.machine(id); {
		case slices.ContainsFunc(vms, func(vm core.VM) bool { return vm.Ref.ID == id }):
		case m != nil && m.host.down() && !d.misdirected:
			last.State, last.Host = core.Unknown, m.host.name
			last.Copies = nil
			vms = append(vms, last)
		case deaf:
			delete(d.sent, id)
		default:
			delete(d.sent, id)
			d.sink.Remove(last.Ref)
		}
	}
	for _, vm := range vms {
		if d.isNews(vm) && !deaf {
			d.sink.Put(vm)
		}
		d.sent[vm.Ref.ID] = vm
	}
}

func (d *driver) isNews(vm core.VM) bool {
	sent, known := d.sent[vm.Ref.ID]
	same := known && sent.Addresses[0] == vm.Addresses[0] && sent.State == vm.State && sent.Host == vm.Host
	return !same || !slices.Equal(sent.Copies, vm.Copies)
}
