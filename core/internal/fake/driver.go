// Package fake is a polled platform in memory, for the core's own tests.
package fake

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// Driver has providerIDs of the form fake://<scope>/<id>.
type Driver struct {
	// Character is returned by Traits.
	Character core.Traits

	mu        sync.Mutex
	scopes    []core.Scope
	vms       map[core.Ref]core.VM
	hostnames map[core.Ref]string
	hidden    map[core.Ref]bool
	faults    map[core.Scope]func(context.Context) error
	calls     map[string]int
}

// New returns a platform with no VMs.
func New(scopes ...core.Scope) *Driver {
	return &Driver{
		Character: core.Traits{ScopeKind: "region"},
		scopes:    scopes,
		vms:       map[core.Ref]core.VM{},
		hostnames: map[core.Ref]string{},
		hidden:    map[core.Ref]bool{},
		faults:    map[core.Scope]func(context.Context) error{},
		calls:     map[string]int{},
	}
}

// VM returns a running VM whose name is its ID.
func VM(scope core.Scope, id, uuid string) core.VM {
	ref := core.Ref{Scope: scope, ID: id}
	return core.VM{Ref: ref, ProviderID: "fake://" + ref.String(), Name: id, UUID: uuid, State: core.Running}
}

// Put creates or replaces a VM.
func (d *Driver) Put(vm core.VM) { d.locked(func() { d.vms[vm.Ref] = vm }) }

// Remove deletes a VM.
func (d *Driver) Remove(ref core.Ref) { d.locked(func() { delete(d.vms, ref) }) }

// Hide leaves a VM out of every list, as a missing permission does on some platforms.
func (d *Driver) Hide(ref core.Ref) { d.locked(func() { d.hidden[ref] = true }) }

// SetGuestHostname sets what a VM's guest agent answers.
func (d *Driver) SetGuestHostname(ref core.Ref, hostname string) {
	d.locked(func() { d.hostnames[ref] = hostname })
}

// SetFault runs fault before every call about the scope. Nil ends it.
func (d *Driver) SetFault(scope core.Scope, fault func(context.Context) error) {
	d.locked(func() { d.faults[scope] = fault })
}

// Calls counts the calls of "List", "Get" or "GuestHostname".
func (d *Driver) Calls(method string) (count int) {
	d.locked(func() { count = d.calls[method] })
	return count
}

// Traits implements core.Driver.
func (d *Driver) Traits() core.Traits { return d.Character }

// Scopes implements core.Driver.
func (d *Driver) Scopes() []core.Scope { return d.scopes }

// Parse implements core.Driver.
func (d *Driver) Parse(providerID string) (core.Ref, bool) {
	path, ours := strings.CutPrefix(providerID, "fake://")
	scope, id, _ := strings.Cut(path, "/")
	return core.Ref{Scope: core.Scope(scope), ID: id}, ours && id != ""
}

// List implements core.Driver.
func (d *Driver) List(ctx context.Context, scope core.Scope) (vms []core.VM, err error) {
	err = d.call(ctx, "List", scope, func() error {
		vms = slices.DeleteFunc(slices.Collect(maps.Values(d.vms)), func(vm core.VM) bool {
			return vm.Ref.Scope != scope || d.hidden[vm.Ref]
		})
		return nil
	})
	return vms, err
}

// Get implements core.Driver.
func (d *Driver) Get(ctx context.Context, ref core.Ref) (vm core.VM, err error) {
	err = d.call(ctx, "Get", ref.Scope, func() error {
		var exists bool
		vm, exists = d.vms[ref]
		if !exists {
			return core.ErrGone
		}
		return nil
	})
	return vm, err
}

// Crowded is the Driver with lists that give a VM's UUID only once Complete has read it.
type Crowded struct {
	*Driver
	read sync.Map
}

// List implements core.Driver.
func (c *Crowded) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	vms, err := c.Driver.List(ctx, scope)
	for i, vm := range vms {
		if _, read := c.read.Load(vm.Ref); !read {
			vms[i].UUID = ""
			vms[i].UUIDUnread = true
			vms[i].UUIDDue = true
			vms[i].UUIDQueued = true
		}
	}
	return vms, err
}

// Complete implements core.Completer. It takes a second, and counts as a Get.
func (c *Crowded) Complete(ctx context.Context, vm core.VM, _ time.Time) (core.VM, error) {
	time.Sleep(time.Second)
	c.read.Store(vm.Ref, true)
	return c.Get(ctx, vm.Ref)
}

// GuestHostname implements core.GuestNamer.
func (d *Driver) GuestHostname(ctx context.Context, vm core.VM) (hostname string, err error) {
	err = d.call(ctx, "GuestHostname", vm.Ref.Scope, func() error {
		hostname = d.hostnames[vm.Ref]
		return nil
	})
	return hostname, err
}

func (d *Driver) call(ctx context.Context, method string, scope core.Scope, answer func() error) (err error) {
	var fault func(context.Context) error
	d.locked(func() {
		d.calls[method]++
		fault = d.faults[scope]
	})
	// Every call takes a moment, so that time moves on under a fake clock too.
	time.Sleep(time.Millisecond)
	if fault != nil {
		if err := fault(ctx); err != nil {
			return err
		}
	}
	d.locked(func() { err = answer() })
	return err
}

func (d *Driver) locked(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
}
