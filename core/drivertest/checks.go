package drivertest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

const (
	// patience allows for platforms whose lists lag.
	patience = 30 * time.Second
	// faultTimeout is the deadline of a call that may hang.
	faultTimeout = time.Second
)

var checks = []check[Platform]{
	{"ParsesOnlyItsOwnProviderIDs", parsesOnlyItsOwn},
	{"DescribesAVM", describes},
	{"StoppedIsNotGone", stoppedIsNotGone},
	{"SuspendedIsNotStopped", suspendedIsNotStopped},
	{"DeletedIsGone", deletedIsGone},
	{"NoFaultReadsAsGone", survivesFaults},
	{"FeedsAnInventory", feedsInventory},
	{"AsksTheGuest", asksGuest},
	{"ReportsTheHostOfAVM", reportsHost},
	{"AHostThatIsCutOffProvesNothing", cutOffProvesNothing},
	{"NamesItsServers", namesItsServers},
	{"WatchesAgain", watchesAgain},
}

// skipped says why a check does not apply.
type skipped string

func (s skipped) Error() string { return string(s) }

// final is a failure that eventually returns at once, because a later success would not undo the harm.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

var (
	first = Machine{
		Name: "first", UUID: "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d", IP: netip.MustParseAddr("192.0.2.11"),
		GuestHostname: "guest-one",
	}
	second = Machine{
		Name: "second", UUID: "f0e1d2c3-b4a5-4968-8776-655443322110", IP: netip.MustParseAddr("192.0.2.12"),
	}
)

func parsesOnlyItsOwn(ctx context.Context, p Platform) error {
	d := p.Driver()
	if d.Traits().ScopeKind == "" {
		return errors.New("the Traits need a ScopeKind")
	}
	for _, foreign := range []string{
		"", "first", "://", "rke2://first", "k3s://first",
		"aws:///eu-west-1a/i-0abc", "kubermatic://kubevirt/" + first.UUID,
	} {
		if ref, ok := d.Parse(foreign); ok {
			return fmt.Errorf("the foreign providerID %q parses, as %s", foreign, ref)
		}
	}
	_, err := create(ctx, p, first)
	return err
}

func describes(ctx context.Context, p Platform) error {
	providerID := p.Create(first)
	p.Create(second)
	ref, err := locate(ctx, p.Driver(), providerID)
	if err != nil {
		return err
	}
	return eventually(ctx, func() error {
		got, err := p.Driver().Get(ctx, ref)
		if err != nil {
			return err
		}
		listed, err := find(ctx, p.Driver(), ref)
		if err != nil {
			return err
		}
		if completer, ok := p.Driver().(core.Completer); ok {
			if listed, err = completer.Complete(ctx, listed, time.Now()); err != nil {
				return err
			}
		}
		if guests, ok := p.Driver().(core.GuestAddresser); ok {
			if listed.Addresses, err = guests.GuestAddresses(ctx, listed); err != nil {
				return err
			}
		}
		for _, vm := range []core.VM{got, listed} {
			hasItsIDs := vm.Ref == ref && vm.ProviderID == providerID
			if !hasItsIDs || vm.Name != first.Name || !smbios.Same(vm.UUID, first.UUID) {
				return fmt.Errorf("want %+v with providerID %s, got %+v", first, providerID, vm)
			}
		}
		if got.State != core.Running || listed.State == core.Stopped {
			return fmt.Errorf("a running VM is %q in Get and %q in List", got.State, listed.State)
		}
		if !slices.ContainsFunc(listed.Addresses, func(a core.Address) bool { return a.IP == first.IP && a.Primary }) {
			return fmt.Errorf("want %s on the primary network, got %v", first.IP, listed.Addresses)
		}
		return nil
	})
}

func stoppedIsNotGone(ctx context.Context, p Platform) error {
	ref, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	// Get is past every cache, so there is nothing to wait for.
	for _, step := range []struct {
		act  func(string)
		want core.State
	}{{func(string) {}, core.Running}, {p.Stop, core.Stopped}, {p.Start, core.Running}} {
		step.act(first.Name)
		vm, err := p.Driver().Get(ctx, ref)
		if err != nil || vm.State != step.want {
			return errors.Join(fmt.Errorf("want state %q, got %q", step.want, vm.State), err)
		}
		if vm.Idle || vm.Failed {
			return fmt.Errorf("a VM that is %s on request has Idle %t and Failed %t", vm.State, vm.Idle, vm.Failed)
		}
		if err := eventually(ctx, func() error { _, err := find(ctx, p.Driver(), ref); return err }); err != nil {
			return err
		}
	}
	return nil
}

func suspendedIsNotStopped(ctx context.Context, p Platform) error {
	suspender, ok := p.(Suspender)
	if !ok {
		return skipped("the Platform is no Suspender")
	}
	ref, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	suspender.Suspend(first.Name)
	if vm, err := p.Driver().Get(ctx, ref); err != nil || vm.State != core.Suspended {
		return errors.Join(fmt.Errorf("want state %q, got %q", core.Suspended, vm.State), err)
	}
	// A list may lag, or give no state at all.
	return eventually(ctx, func() error {
		vm, err := find(ctx, p.Driver(), ref)
		if vm.State == core.Stopped {
			return final{errors.New("a suspended VM is listed as stopped")}
		}
		if vm.State != core.Suspended && vm.State != core.Unknown {
			return fmt.Errorf("a suspended VM is listed as %q", vm.State)
		}
		return err
	})
}

func deletedIsGone(ctx context.Context, p Platform) error {
	ref, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	p.Create(second)
	if _, err := p.Driver().Get(ctx, ref); err != nil {
		return err
	}
	p.Delete(first.Name)
	if _, err := p.Driver().Get(ctx, ref); !errors.Is(err, core.ErrGone) {
		return errors.Join(errors.New("a deleted VM is not ErrGone"), err)
	}
	return nil
}

func survivesFaults(ctx context.Context, p Platform) error {
	ref, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	if len(p.Faults()) == 0 {
		return errors.New("the platform offers no fault to test with")
	}
	get := func(ctx context.Context) error { _, err := p.Driver().Get(ctx, ref); return err }
	list := func(ctx context.Context) error { _, err := p.Driver().List(ctx, ref.Scope); return err }
	for _, fault := range p.Faults() {
		if err := eventually(ctx, func() error { return errors.Join(get(ctx), list(ctx)) }); err != nil {
			return fmt.Errorf("before fault %s: %w", fault.Name, err)
		}
		end := fault.Begin()
		err := errors.Join(mustFail(ctx, "Get", get), mustFail(ctx, "List", list))
		end()
		if err != nil {
			return fmt.Errorf("under fault %s: %w", fault.Name, err)
		}
	}
	return nil
}

func mustFail(ctx context.Context, name string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, faultTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- call(ctx) }()
	select {
	case <-time.After(patience):
		return fmt.Errorf("%s ignores its deadline", name)
	case err := <-result:
		if err == nil {
			return fmt.Errorf("%s gives no error", name)
		}
		if errors.Is(err, core.ErrGone) {
			return fmt.Errorf("%s says that a living VM is gone", name)
		}
		return nil
	}
}

// feedsInventory follows a VM through the core's own inventory, by watch or by poll.
func feedsInventory(ctx context.Context, p Platform) error {
	before, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	const name = "conformance"
	store := state.New(core.Backend{Name: name, Driver: p.Driver(), Nodes: core.DefaultNodeSettings()})
	store.SetNodesSynced()
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() { store.Run(ctx); close(stopped) }()
	defer func() { cancel(); <-stopped }()

	await := func(ref core.Ref, present bool) error {
		return eventually(ctx, func() (err error) {
			if _, watched := p.Driver().(core.Watcher); !watched {
				scope := snapshot.Key{Backend: name, Ref: core.Ref{Scope: ref.Scope}}
				store.Request("", snapshot.Read{Kind: snapshot.ScopeList, Key: scope, Since: time.Now()})
			}
			store.Read(func(s *snapshot.Snapshot) {
				backend := s.Backend(name)
				if status := backend.Status(ref.Scope); status.Err != nil || (backend.VMs.Get(ref) != nil) != present {
					err = errors.Join(fmt.Errorf("VM %s in the inventory: want %t", ref, present), status.Err)
				}
			})
			return err
		})
	}
	if err := await(before, true); err != nil {
		return err
	}
	after, err := create(ctx, p, second)
	if err != nil {
		return err
	}
	p.Delete(first.Name)
	return errors.Join(await(after, true), await(before, false))
}

func asksGuest(ctx context.Context, p Platform) error {
	ref, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	return eventually(ctx, func() error {
		vm, err := find(ctx, p.Driver(), ref)
		if err != nil {
			return err
		}
		namer, canAsk := p.Driver().(core.GuestNamer)
		if vm.GuestAgent != canAsk {
			return fmt.Errorf("VM.GuestAgent is %t, but being a GuestNamer is %t", vm.GuestAgent, canAsk)
		}
		if !canAsk {
			return nil
		}
		if hostname, err := namer.GuestHostname(ctx, vm); hostname != first.GuestHostname {
			return errors.Join(fmt.Errorf("want guest hostname %q, got %q", first.GuestHostname, hostname), err)
		}
		return nil
	})
}

func create(ctx context.Context, p Platform, machine Machine) (core.Ref, error) {
	return locate(ctx, p.Driver(), p.Create(machine))
}

// locate returns the Ref of a providerID. One that holds only a UUID is looked for in each scope, as the core does.
func locate(ctx context.Context, d core.Driver, providerID string) (core.Ref, error) {
	ref, ok := d.Parse(providerID)
	if locator, locates := d.(core.Locator); ok && locates && ref == (core.Ref{}) {
		uuid := locator.Locate(providerID, nil, nil).UUID
		err := eventually(ctx, func() (err error) {
			ref, err = withUUID(ctx, d, uuid)
			return err
		})
		return ref, err
	}
	if scopes := d.Scopes(); !ok || !slices.Contains(scopes, ref.Scope) {
		return ref, fmt.Errorf("the providerID %q does not parse into one of the scopes %q", providerID, scopes)
	}
	return ref, nil
}

func withUUID(ctx context.Context, d core.Driver, uuid string) (core.Ref, error) {
	failure := fmt.Errorf("no VM has the UUID %q, which Locate gives for its providerID", uuid)
	for _, scope := range d.Scopes() {
		vms, err := d.List(ctx, scope)
		if i := slices.IndexFunc(vms, func(vm core.VM) bool { return smbios.Same(vm.UUID, uuid) }); i >= 0 {
			return vms[i].Ref, nil
		}
		failure = errors.Join(failure, err)
	}
	return core.Ref{}, failure
}

func find(ctx context.Context, d core.Driver, ref core.Ref) (core.VM, error) {
	vms, err := d.List(ctx, ref.Scope)
	if i := slices.IndexFunc(vms, func(vm core.VM) bool { return vm.Ref == ref }); i >= 0 && err == nil {
		return vms[i], nil
	}
	return core.VM{}, errors.Join(fmt.Errorf("VM %s is not listed", ref), err)
}

func eventually(ctx context.Context, try func() error) error {
	deadline := time.After(patience)
	for {
		err := try()
		if _, isFinal := errors.AsType[final](err); err == nil || isFinal {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-deadline:
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}
