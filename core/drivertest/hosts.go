package drivertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

func reportsHost(ctx context.Context, p Platform) error {
	if _, err := withHosts(p); err != nil {
		return err
	}
	_, err := createOnHost(ctx, p)
	return err
}

// cutOffProvesNothing follows a running VM while its host is lost and found again.
func cutOffProvesNothing(ctx context.Context, p Platform) error {
	hosts, err := withHosts(p)
	if err != nil {
		return err
	}
	vm, err := createOnHost(ctx, p)
	if err != nil {
		return err
	}
	d := p.Driver()
	watchSays := func(bool) error { return nil }
	if watcher, ok := d.(hostWatcher); ok {
		sink, stop := watch(ctx, watcher, vm.Ref.Scope)
		defer stop()
		watchSays = func(answers bool) error { return sink.hostIs(vm.Host, answers) }
	}
	if err := eventually(ctx, func() error { return watchSays(true) }); err != nil {
		return err
	}

	end := hosts.CutOff(first.Name)
	err = eventually(ctx, func() error { return errors.Join(isCutOff(ctx, d, vm), watchSays(false)) })
	end()
	if err != nil {
		return fmt.Errorf("while host %q is cut off: %w", vm.Host, err)
	}
	return eventually(ctx, func() error {
		_, err := runsOnHost(ctx, d, vm.Ref)
		return errors.Join(err, watchSays(true))
	})
}

// isCutOff checks what is said of a running VM whose host is cut off. A driver may
// take a while to notice, but meanwhile it must say nothing that could cost the Node.
func isCutOff(ctx context.Context, d core.Driver, running core.VM) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	listed, _ := d.List(ctx, running.Ref.Scope) // A list may be partial now.
	vm, getErr := d.Get(ctx, running.Ref)
	if errors.Is(getErr, core.ErrGone) {
		return final{errors.New("a running VM is reported gone")}
	}
	for _, seen := range append(listed, vm) {
		if seen.Ref != running.Ref || seen.State != core.Stopped {
			continue
		}
		if host, err := readHost(ctx, d, seen); err == nil && host.State.Answers() {
			return final{fmt.Errorf("a running VM is reported stopped on host %q, which is %s", host.Name, host.State)}
		}
	}

	host, err := readHost(ctx, d, running)
	_, knowsHosts := d.(core.HostLister)
	switch {
	case err != nil:
		return err
	case host.State == core.HostFenced:
		return final{errors.New("the host is reported fenced, although a VM runs there")}
	case host.State != core.HostUnreachable || host.Cause == "":
		return fmt.Errorf("want an unreachable host with a Cause, got %+v", host)
	case getErr != nil:
		return fmt.Errorf("want the last known facts of the VM: %w", getErr)
	case vm.Host != running.Host:
		return fmt.Errorf("want the VM on its last known host, got %q", vm.Host)
	case knowsHosts && vm.State != core.Unknown:
		return fmt.Errorf("want the state Unknown, got %q", vm.State)
	}
	return nil
}

func namesItsServers(ctx context.Context, p Platform) error {
	lister, ok := p.Driver().(core.ServerLister)
	if !ok {
		return skipped("the driver is no ServerLister")
	}
	ref, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	servers := slices.Clone(lister.Servers(ref.Scope))
	if len(servers) == 0 || slices.Contains(servers, "") {
		return fmt.Errorf("want one or more servers, each with a name, got %q", servers)
	}
	vm, err := p.Driver().Get(ctx, ref)
	if err != nil {
		return err
	}
	if vm.Server != "" && !slices.Contains(servers, vm.Server) {
		return fmt.Errorf("the VM's server %q is none of %q", vm.Server, servers)
	}
	if err := eventually(ctx, func() error { _, err := find(ctx, p.Driver(), ref); return err }); err != nil {
		return err
	}
	if later := lister.Servers(ref.Scope); !slices.Equal(later, servers) {
		return fmt.Errorf("the servers changed from %q to %q", servers, later)
	}
	return nil
}

// withHosts returns the platform if its hosts can be tested.
func withHosts(p Platform) (HostPlatform, error) {
	_, lists := p.Driver().(core.HostLister)
	_, gets := p.Driver().(core.HostGetter)
	hosts, cuts := p.(HostPlatform)
	switch {
	case cuts && (lists || gets):
		return hosts, nil
	case cuts:
		return nil, errors.New("the Platform is a HostPlatform, but the driver is no HostLister or HostGetter")
	case lists || gets:
		return nil, skipped("the driver reports hosts, but the Platform is no HostPlatform; give it a method CutOff")
	}
	return nil, skipped("the driver reports no hosts")
}

// createOnHost makes a VM, and waits until it runs on a host that answers.
func createOnHost(ctx context.Context, p Platform) (vm core.VM, err error) {
	ref, err := create(ctx, p, first)
	if err != nil {
		return vm, err
	}
	err = eventually(ctx, func() (err error) {
		vm, err = runsOnHost(ctx, p.Driver(), ref)
		return err
	})
	return vm, err
}

func runsOnHost(ctx context.Context, d core.Driver, ref core.Ref) (core.VM, error) {
	if _, err := find(ctx, d, ref); err != nil {
		return core.VM{}, err
	}
	vm, err := d.Get(ctx, ref)
	if err != nil {
		return vm, err
	}
	if vm.State != core.Running || vm.Host == "" {
		return vm, fmt.Errorf("want a running VM on a host, got state %q on %q", vm.State, vm.Host)
	}
	host, err := readHost(ctx, d, vm)
	if err != nil {
		return vm, err
	}
	if host.Name != vm.Host || !host.State.Answers() || host.Since.After(time.Now()) {
		return vm, fmt.Errorf("want host %q to answer, since no later than now, got %+v", vm.Host, host)
	}
	return vm, nil
}

func readHost(ctx context.Context, d core.Driver, vm core.VM) (core.Host, error) {
	if lister, ok := d.(core.HostLister); ok {
		return hostNamed(lister.Hosts(vm.Ref.Scope), vm.Host)
	}
	return d.(core.HostGetter).GetHost(ctx, vm.Ref.Scope, vm.Host)
}

func hostNamed(hosts []core.Host, name string) (core.Host, error) {
	if i := slices.IndexFunc(hosts, func(host core.Host) bool { return host.Name == name }); i >= 0 {
		return hosts[i], nil
	}
	return core.Host{}, fmt.Errorf("host %q is not among %+v", name, hosts)
}
