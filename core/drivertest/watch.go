package drivertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

type hostWatcher interface {
	core.Watcher
	core.HostLister
}

// watchesAgain changes the platform between two watches, as when the first has missed events.
func watchesAgain(ctx context.Context, p Platform) error {
	watcher, ok := p.Driver().(core.Watcher)
	if !ok {
		return skipped("the driver is no Watcher")
	}
	before, err := create(ctx, p, first)
	if err != nil {
		return err
	}
	if err := watchShowsOnly(ctx, p.Driver(), watcher, before); err != nil {
		return fmt.Errorf("in the first watch: %w", err)
	}
	p.Delete(first.Name)
	after, err := create(ctx, p, second)
	if err != nil {
		return err
	}
	if err := watchShowsOnly(ctx, p.Driver(), watcher, after); err != nil {
		return fmt.Errorf("in the second watch: %w", err)
	}
	// The core drops a VM that a new watch does not put, even if it has not changed.
	if err := watchShowsOnly(ctx, p.Driver(), watcher, after); err != nil {
		return fmt.Errorf("in the third watch: %w", err)
	}
	return nil
}

// watchShowsOnly runs one watch from its start to its end. Of our two machines, it must show the one.
func watchShowsOnly(ctx context.Context, d core.Driver, watcher core.Watcher, ref core.Ref) error {
	shows := func(vms []core.VM) error {
		var refs []core.Ref
		for _, vm := range vms {
			if vm.Name == first.Name || vm.Name == second.Name {
				refs = append(refs, vm.Ref)
			}
		}
		if !slices.Equal(refs, []core.Ref{ref}) {
			return fmt.Errorf("want VM %s alone, got %v", ref, refs)
		}
		return nil
	}
	// A watch may lag as the list does, so the list comes first.
	err := eventually(ctx, func() error {
		vms, err := d.List(ctx, ref.Scope)
		return errors.Join(err, shows(vms))
	})
	if err != nil {
		return err
	}

	sink, stop := watch(ctx, watcher, ref.Scope)
	select {
	case vms := <-sink.synced:
		err = shows(vms)
	case <-time.After(patience):
		err = errors.New("there is no good Status")
	}
	if !stop() {
		return errors.New("the watch outlives its context")
	}
	return err
}

// watch starts a watch. Stop ends it, and reports whether Watch has returned.
func watch(ctx context.Context, watcher core.Watcher, scope core.Scope) (sink *mirror, stop func() bool) {
	sink = &mirror{scope: scope, vms: map[core.Ref]core.VM{}, synced: make(chan []core.VM, 1)}
	ctx, cancel := context.WithCancel(ctx)
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		watcher.Watch(ctx, sink)
	}()
	return sink, func() bool {
		cancel()
		select {
		case <-returned:
			return true
		case <-time.After(patience):
			return false
		}
	}
}

// mirror is a core.Sink for one scope.
type mirror struct {
	scope core.Scope
	// synced gets the VMs as they stood at the first good Status.
	synced chan []core.VM
	once   sync.Once

	mu    sync.Mutex
	vms   map[core.Ref]core.VM
	hosts []core.Host
}

func (m *mirror) Put(vm core.VM) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.vms[vm.Ref] = vm
}

func (m *mirror) Remove(ref core.Ref) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.vms, ref)
}

func (m *mirror) SetHosts(scope core.Scope, hosts []core.Host) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if scope == m.scope {
		m.hosts = hosts
	}
}

func (m *mirror) Status(scope core.Scope, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if scope == m.scope && err == nil {
		m.once.Do(func() { m.synced <- slices.Collect(maps.Values(m.vms)) })
	}
}

func (m *mirror) hostIs(name string, answers bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	host, err := hostNamed(m.hosts, name)
	if err != nil {
		return fmt.Errorf("in Sink.SetHosts: %w", err)
	}
	if host.State.Answers() != answers {
		return fmt.Errorf("in Sink.SetHosts, host %q is still %s", name, host.State)
	}
	return nil
}
