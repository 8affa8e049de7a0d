// Package core is the contract between hyperccm and a platform.
//
// A driver reports facts: which VMs exist, and what each looks like. It never
// chooses a Node's VM and never decides that a Node may go. Those rules live
// once, in the packages below this one, and package provider serves them to
// Kubernetes. Package drivertest holds a driver to this contract.
//
// It is for those who write a driver. The example shows the smallest one.
package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var (
	// ErrGone is proof from the platform that a VM no longer exists. It can
	// cost a Node, so a driver in any doubt returns another error.
	ErrGone = errors.New("the VM is gone")

	// ErrUnregistered is ErrGone for a VM that has left the platform's inventory, but whose
	// files may remain. The core gives it some minutes to be registered again.
	ErrUnregistered = fmt.Errorf("%w from the inventory", ErrGone)

	// ErrDenied marks a failure that only a change of permissions can fix.
	ErrDenied = errors.New("permission denied")
)

// PartialError comes from List with the VMs of those parts of a scope that could be
// read. Their Nodes can be bound, but the scope counts as unread for all else.
type PartialError struct{ Cause error }

func (e PartialError) Error() string { return e.Cause.Error() }
func (e PartialError) Unwrap() error { return e.Cause }

// Driver reports facts about one platform. Its methods are called
// concurrently, and with a deadline.
//
// Errors are shown to operators in Events. They name the cause and the fix,
// read the same when they recur, and hold no secret.
//
// A driver that has sessions to end is an io.Closer too. It is closed before the process exits.
type Driver interface {
	// Traits describes the platform. The answer never changes.
	Traits() Traits
	// Scopes returns the places where the driver is configured to look.
	Scopes() []Scope
	// Parse reports whether a providerID is this driver's, and what it points
	// at. It makes no call. The Ref is zero for an ID that only a Locator can read.
	Parse(providerID string) (Ref, bool)
	// List asks the platform for the VMs of one scope. A list that fails
	// midway is an error, which may be a PartialError. A VM missing from the
	// list is not thereby gone.
	List(ctx context.Context, scope Scope) ([]VM, error)
	// Get reads one VM past every cache. It returns ErrGone only if the platform says so. A VM that is
	// known, but whose host does not answer, has its last known facts and the state Unknown. An answer
	// from a member that is cut off from its cluster is an error.
	Get(ctx context.Context, ref Ref) (VM, error)
}

// Traits are the ways in which platforms differ that the core's rules heed.
type Traits struct {
	// ScopeKind is the platform's word for a scope, such as "namespace".
	ScopeKind string
	// ProviderIDs shows each form that Parse takes, such as "example://<name>", for the Node that has another.
	ProviderIDs []string
	// ReusesIDs says that a deleted VM's ID soon goes to another, so that a
	// different UUID under the same ID proves the first one gone.
	ReusesIDs bool
	// RestoresByName says that a restored VM keeps its name but not its ID.
	RestoresByName bool
	// OpenScopes says that any scope which a Node names can be listed, and not
	// only the configured ones.
	OpenScopes bool
	// ScopePrefix starts each open scope that the driver's credentials are for.
	ScopePrefix string
	// CallPause is the least time between two lists of a scope, or two reads of
	// a VM, that the platform's quotas bear.
	CallPause time.Duration
	// Hidden is a sentence that says how permissions can hide a VM from a list, if they can.
	Hidden string
	// DestroyerLabel is a label on the Nodes of a machine manager that destroys
	// this platform's VM when its Node has the shutdown taint.
	DestroyerLabel string
}

// Watcher is a Driver whose platform announces changes. Other drivers are
// polled.
type Watcher interface {
	// Watch keeps sink current until ctx ends, and retries every failure. It puts every VM before the first
	// good Status. The core lists now and then, and if the watch has missed a change, ends it and calls Watch again.
	Watch(ctx context.Context, sink Sink)
}

// Sink receives what a Watcher sees. Its methods do not block.
type Sink interface {
	// Put adds or replaces a VM.
	Put(vm VM)
	// Remove drops a VM that is no longer seen.
	Remove(ref Ref)
	// SetHosts replaces the hosts of a HostLister.
	SetHosts(scope Scope, hosts []Host)
	// Status says that the sink now mirrors the scope (nil), or why it does not.
	// A PartialError says that it mirrors all but the VMs of hosts that are offline.
	Status(scope Scope, err error)
}

// GuestNamer is a Driver that can ask a guest for its hostname.
type GuestNamer interface {
	// GuestHostname asks the guest agent. It wraps ErrDenied if the credentials
	// may not ask.
	GuestHostname(ctx context.Context, vm VM) (string, error)
}

// GuestAddresser is a Driver whose VMs' addresses only their guests know. It is
// asked about the VMs of Nodes alone.
type GuestAddresser interface {
	// GuestAddresses asks the guest agent. It wraps ErrDenied if the credentials
	// may not ask.
	GuestAddresses(ctx context.Context, vm VM) ([]Address, error)
}

// Completer is a Driver whose lists leave facts out, or repeat them from an
// earlier read. It is asked before a Node is bound for good.
type Completer interface {
	// Complete returns the VM with those facts as they stood at since or later.
	Complete(ctx context.Context, vm VM, since time.Time) (VM, error)
}

// ListSharer is a Driver whose Get may have to list a whole scope.
type ListSharer interface {
	// GetSince is Get, but may use any list that began at since or later, so that many
	// reads share one. The VM's ID was issued before since.
	GetSince(ctx context.Context, ref Ref, since time.Time) (VM, error)
}

// NonVMLister is a polled Driver whose lists also show things that are no VMs.
type NonVMLister interface {
	// NonVMs returns those that the last List of the scope showed. It makes no call.
	NonVMs(scope Scope) []NonVM
}

// Checker is a Driver that can test the permissions that List, Get and GuestHostname leave untried.
type Checker interface {
	// CheckRights reports which permissions the credentials have. It changes nothing on
	// the platform. The VM is one of the scope's.
	CheckRights(ctx context.Context, vm VM) []Right
}

// ClusterNameChecker is a Balancer that finds VMs by the cluster's name.
type ClusterNameChecker interface {
	// CheckClusterName says whether the name is among those that the VMs are labelled with. It makes no call.
	CheckClusterName(name string, vms []VM) Right
}

// Rotator is a Driver whose credentials can be replaced while it runs.
type Rotator interface {
	// Probe makes one cheap call that shows whether the credentials can read a scope.
	Probe(ctx context.Context, scope Scope) error
	// Rotate takes a scope's credentials from a driver that was opened for the same place.
	Rotate(scope Scope, from Driver)
}

// Right is the outcome of trying one permission.
type Right struct {
	Name string
	// Err names the fix. It is nil if the credentials have the permission.
	Err error
	// Loses says what is lost without it. It is empty if nothing works then.
	Loses string
}

// Locator is a Driver that finds further clues on a Node.
type Locator interface {
	// Locate makes no call. The providerID may be empty, or another driver's.
	Locate(providerID string, labels, annotations map[string]string) Clue
}

// Clue says where to look for a Node's VM. Any part may be empty.
type Clue struct {
	// UUID is the one that a providerID gives in place of a Ref.
	UUID string
	// Ref is what labels and annotations give. It may be a Scope alone.
	Ref Ref
}

// BackendKey names a backend: as a Node's label the only one to look in, and as a
// Service's annotation the one to serve it.
const BackendKey = "hyperccm.io/backend"

// Backend is one configured platform.
type Backend struct {
	// Name is stored in the record on each of the backend's Nodes.
	Name string
	// Provider names its driver.
	Provider string
	Driver   Driver
	Nodes    NodeSettings
	// At most one of these is set, and none if the backend serves no LoadBalancer Services.
	Balancer       Balancer
	SharedBalancer SharedBalancer
	// Services says which Services the backend's balancer serves.
	Services ServiceSettings
	// ServesByDefault marks the backend of the Services that name none. If none is marked, it is the first.
	ServesByDefault bool
	// Router is nil if the backend has no routes.
	Router Router
	Routes RouteSettings
	// AssignsPodCIDRs says that the platform's own CCM does so under --allocate-node-cidrs. Elsewhere
	// that flag has always been ignored, and kube-controller-manager may well be assigning them.
	AssignsPodCIDRs bool
	// NetworkErr names the settings with which Services and routes cannot be served.
	// It stops start-up if either controller is on.
	NetworkErr error
	// HandoverLease names a Lease in kube-system. While that exists, Services and routes are
	// left to the CCM that it belongs to. It is empty if the platform's CCM cannot be split that way.
	HandoverLease string
	// IgnoreNodes turns off all work on Nodes for this backend.
	IgnoreNodes bool
}

// FailsOver reports whether the backend's Nodes are taken out of service when their VMs die.
func (b Backend) FailsOver() bool { return b.Nodes.OutOfService && !b.IgnoreNodes }

// ServesServices reports whether the backend has a balancer of either kind.
func (b Backend) ServesServices() bool { return b.Balancer != nil || b.SharedBalancer != nil }
