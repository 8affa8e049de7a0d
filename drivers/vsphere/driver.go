// Package vsphere reports the VMs of one or more vCenters. It takes the cloud-config of
// cloud-provider-vsphere, and gives Nodes the same providerIDs, addresses and labels.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package vsphere

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/kubevip"
)

const providerIDPrefix = "vsphere://"

type driver struct{ vCenters map[core.Scope]*vCenter }

var (
	_ core.Watcher      = (*driver)(nil)
	_ core.GuestNamer   = (*driver)(nil)
	_ core.Checker      = (*driver)(nil)
	_ core.Fencer       = (*driver)(nil)
	_ core.Rotator      = (*driver)(nil)
	_ core.Locator      = (*driver)(nil)
	_ core.HostLister   = (*driver)(nil)
	_ core.ServerLister = (*driver)(nil)
	_ core.VIPReporter  = (*driver)(nil)
	_ io.Closer         = (*driver)(nil)
)

func (d *driver) Traits() core.Traits {
	return core.Traits{
		ScopeKind:   "vCenter",
		ProviderIDs: []string{providerIDPrefix + "<UUID>"},
		Hidden:      "The user sees only the VMs on which it has a role, and only those in `datacenters` are listed.",
	}
}

func (d *driver) Scopes() []core.Scope { return slices.Sorted(maps.Keys(d.vCenters)) }

func (d *driver) VIPAnnotation() string { return kubevip.Addresses }

// Parse gives no Ref, as the providerID names no vCenter.
func (d *driver) Parse(providerID string) (core.Ref, bool) {
	return core.Ref{}, uuidOf(providerID) != ""
}

func (d *driver) Locate(providerID string, _, _ map[string]string) core.Clue {
	return core.Clue{UUID: uuidOf(providerID)}
}

func uuidOf(providerID string) string {
	if rest, ours := strings.CutPrefix(providerID, providerIDPrefix); ours && uuid.Validate(rest) == nil {
		return rest
	}
	return ""
}

func referenceOf(ref core.Ref) reference { return reference{Type: vmKind, Value: ref.ID} }

func (d *driver) vCenter(scope core.Scope) (*vCenter, error) {
	if v := d.vCenters[scope]; v != nil {
		return v, nil
	}
	return nil, fmt.Errorf("the cloud-config has no vCenter %q; add it under `vcenter`", scope)
}

func (d *driver) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	v, err := d.vCenter(scope)
	if err != nil {
		return nil, err
	}
	return v.list(ctx)
}

func (d *driver) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	v, err := d.vCenter(ref.Scope)
	if err != nil {
		return core.VM{}, err
	}
	return v.get(ctx, ref)
}

func (d *driver) Watch(ctx context.Context, sink core.Sink) {
	d.each(func(v *vCenter) { v.watch(ctx, sink) })
}

func (d *driver) GuestHostname(ctx context.Context, vm core.VM) (string, error) {
	return d.vCenters[vm.Ref.Scope].guestHostname(ctx, vm.Ref)
}

func (d *driver) Hosts(scope core.Scope) []core.Host {
	if v := d.vCenters[scope]; v != nil {
		return v.knownHosts()
	}
	return nil
}

func (d *driver) Servers(scope core.Scope) []string {
	if v := d.vCenters[scope]; v != nil {
		return []string{v.server}
	}
	return nil
}

func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	v := d.vCenters[vm.Ref.Scope]
	hosts := core.Right{Name: "read hosts", Loses: "hosts are not shown, and give no zones"}
	if len(v.knownHosts()) == 0 {
		hosts.Err = fmt.Errorf("%w; grant the user the Read-only role on the hosts", core.ErrDenied)
	}
	if !v.tags.isNeeded() {
		return []core.Right{hosts}
	}
	tags := core.Right{
		Name: "read tags", Loses: "Nodes get no labels from tags", Err: v.tags.refresh(ctx, v.link.Load(), 0),
	}
	return []core.Right{hosts, tags}
}

// Probe looks for the datacenters. One of several that is missing is not the credentials' fault.
func (d *driver) Probe(ctx context.Context, scope core.Scope) error {
	v, err := d.vCenter(scope)
	if err != nil {
		return err
	}
	return v.read(ctx, func(ctx context.Context, s *session) error {
		if found, err := v.containers(ctx, s, inventory{}); len(found) == 0 {
			return err
		}
		return nil
	})
}

// Rotate takes over the session that the other driver has proven. Closing the old one makes the watch move over.
func (d *driver) Rotate(scope core.Scope, from core.Driver) {
	next := from.(*driver).vCenters[scope].link.Load()
	if old := d.vCenters[scope].link.Swap(next); old != next {
		old.close()
	}
}

func (d *driver) Close() error {
	d.each(func(v *vCenter) { v.link.Load().close() })
	return nil
}

func (d *driver) each(do func(*vCenter)) {
	var all sync.WaitGroup
	for _, v := range d.vCenters {
		all.Go(func() { do(v) })
	}
	all.Wait()
}
