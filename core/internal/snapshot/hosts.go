package snapshot

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// staleRows is how far a list may lag. After a host's boot, a list may still show what its VMs did before.
const staleRows = time.Minute

// Host is a host as its driver last reported it. Its Since is always set.
type Host struct {
	core.Host
	// Unlisted is set for a host that a list of all hosts lacks.
	Unlisted bool
	// firstLook says that Since is only when this process first saw the host.
	firstLook bool
}

// Host returns the named host. It is not visible if the platform shows no hosts, or not to these credentials.
func (b *Backend) Host(scope core.Scope, name string) (host Host, visible bool) {
	host, visible = b.hosts[scope][name]
	if visible || name == "" || !b.ListsHosts {
		return host, visible
	}
	const cause = "it is not among the hosts that the cloud-config leads to"
	return Host{Host: core.Host{Name: name, State: core.HostUnreachable, Cause: cause}, Unlisted: true}, true
}

// HostIsDown reports whether a list of hosts shows that the VM cannot be read now.
func (b *Backend) HostIsDown(vm *core.VM) bool {
	host, visible := b.Host(vm.Ref.Scope, vm.Host)
	return b.ListsHosts && visible && !host.State.Answers()
}

// SetHosts replaces the hosts of a scope, and reports whether any has changed its state.
func (b *Backend) SetHosts(scope core.Scope, hosts []core.Host, now time.Time) (changed bool) {
	before := b.hosts[scope]
	b.hosts[scope] = make(map[string]Host, len(hosts))
	for _, host := range hosts {
		b.hosts[scope][host.Name] = before[host.Name].then(host, now)
		changed = changed || before[host.Name].State != host.State || before[host.Name].Cause != host.Cause
	}
	return changed || len(before) != len(hosts)
}

// PutHost takes in a read of one host.
func (b *Backend) PutHost(scope core.Scope, host core.Host, now time.Time) {
	if b.hosts[scope] == nil {
		b.hosts[scope] = map[string]Host{}
	}
	b.hosts[scope][host.Name] = b.hosts[scope][host.Name].then(host, now)
}

// HideHost forgets a host that the credentials may not see.
func (b *Backend) HideHost(scope core.Scope, name string) { delete(b.hosts[scope], name) }

// then returns the host after a new report of it.
func (h Host) then(report core.Host, now time.Time) Host {
	next := Host{Host: report}
	switch known := h.Name != ""; {
	case !report.Since.IsZero():
	case known && h.State.Answers() == report.State.Answers():
		next.Since, next.firstLook = h.Since, h.firstLook
	default:
		next.Since, next.firstLook = now, !known
	}
	return next
}

// RanSinceBoot reports whether a VM that starts with its host has been seen running since that host came up.
func (b *Backend) RanSinceBoot(vm *core.VM, host Host) bool {
	ranAt, seen := b.ranAt[vm.Ref]
	return seen && (host.firstLook || !ranAt.Before(host.Since))
}

// noteRun remembers that a VM which starts with its host was running at the given time or later.
func (b *Backend) noteRun(vm *core.VM, at time.Time) {
	if vm.StartsWithHost && vm.State == core.Running && at.After(b.ranAt[vm.Ref]) {
		b.ranAt[vm.Ref] = at
	}
}

// RunsOn returns the hosts that run a VM, where hosts know nothing of each other.
func RunsOn(vm *core.VM) (hosts []string) {
	for _, one := range vm.Copies {
		if one.State == core.Running {
			hosts = append(hosts, one.Host)
		}
	}
	return hosts
}

// SilentHost returns a host that may have the VM, but did not answer, or "".
func SilentHost(vm *core.VM) string {
	if at := slices.IndexFunc(vm.Copies, func(c core.Copy) bool { return c.State == core.Unknown }); at >= 0 {
		return vm.Copies[at].Host
	}
	return ""
}

// EndedOn reports whether a host saw a run of the VM end, and has not run it since.
func EndedOn(vm *core.VM, host string) bool {
	return slices.Contains(vm.Copies, core.Copy{Host: host, State: core.Stopped})
}

// believed returns a VM without the facts that its source cannot know, such as its state on a host that is down.
func (b *Backend) believed(vm core.VM) core.VM {
	switch {
	case b.HostIsDown(&vm):
		vm.State, vm.UUIDQueued = core.Unknown, false
	case len(RunsOn(&vm)) > 1: // There is no telling which of the guests is the Node's.
		vm.Host, vm.Zone = "", ""
		vm.GuestAgent = false
	case vm.State == core.Stopped && SilentHost(&vm) != "" && !EndedOn(&vm, vm.Host):
		vm.Host, vm.Zone = "", ""
		vm.State = core.Unknown
	}
	return vm
}

// Hosts returns the hosts of a scope that are known, sorted by name.
func (b *Backend) Hosts(scope core.Scope) []Host {
	byName := func(a, b Host) int { return strings.Compare(a.Name, b.Name) }
	return slices.SortedFunc(maps.Values(b.hosts[scope]), byName)
}
