package core

import (
	"context"
	"time"
)

// HostState is what a physical host is doing.
type HostState string

// The states of a host.
const (
	HostUp HostState = "Up"
	// HostBooting answers, but may yet start its VMs. The core also counts a host that came up lately as booting.
	HostBooting HostState = "Booting"
	// HostInMaintenance answers, but the platform is moving VMs off it.
	HostInMaintenance HostState = "Maintenance"
	// HostUnreachable says nothing of its VMs, which may well be running.
	HostUnreachable HostState = "Unreachable"
	// HostFenced is unreachable, and the platform vouches that nothing runs there.
	HostFenced HostState = "Fenced"
)

// Answers reports whether a host in this state can say what its VMs are doing.
func (s HostState) Answers() bool { return s == HostUp || s == HostBooting || s == HostInMaintenance }

// Host is what a driver knows about one physical host.
type Host struct {
	// Name is the one in VM.Host.
	Name  string
	State HostState
	// Since is when the host booted or, for one that does not answer, when it entered its state. It is on
	// our clock. If it is zero, the core counts from when it first saw the state.
	Since time.Time
	// Cause says why a host is unreachable, or what is wrong with one that answers, and names the fix.
	// It reads the same when it recurs.
	Cause string
}

// HostLister is a Driver whose lists show every host. A host that it leaves out counts as unreachable.
//
// A platform whose driver is neither a HostLister nor a HostGetter has one host, which is always up.
type HostLister interface {
	// Hosts returns the hosts as the latest List or Get showed them. It makes no call.
	// A Watcher also gives each change to Sink.SetHosts, before it puts the VMs that the change affects.
	Hosts(scope Scope) []Host
}

// HostReloader is a HostLister whose hosts are those of the cloud-config, and can change while it runs.
type HostReloader interface {
	// ReloadHosts takes the hosts of a driver that was opened from the changed cloud-config, and reports whether they
	// differ. It makes no call: a new host is unreachable until it answers. A host that stays keeps its credentials.
	ReloadHosts(from Driver) (changed bool)
}

// HostLag is how old the answer of a HostGetter may be.
const HostLag = 2 * time.Second

// HostGetter is a Driver that cannot list its hosts, but can read one.
type HostGetter interface {
	// GetHost reads a host as it stood within the last HostLag. It wraps ErrDenied
	// if the credentials may not see hosts. A host that was removed is unreachable.
	GetHost(ctx context.Context, scope Scope, name string) (Host, error)
}

// ServerLister is a Driver that can say where the cloud-config leads. A scope's name may be
// the same on another server, where the absence of a Node's VM proves nothing.
type ServerLister interface {
	// Servers returns the address or identity of each server that answers for a scope, the main one first.
	// Each is spelt in one way only, and does not change with the credentials.
	// It makes no call, and may be called from within a Sink's methods.
	Servers(scope Scope) []string
}
