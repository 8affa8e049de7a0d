package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

const (
	webUUID, otherUUID = "7cdc1f83-c56c-4e5e-9f1f-60b0072ec8e6", "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"
	patience           = time.Minute
)

var webRef, otherRef = core.Ref{Scope: scope, ID: webUUID}, core.Ref{Scope: scope, ID: otherUUID}

func open(text string) (*driver, error) {
	file, err := config.Parse("f", []byte(text))
	if err != nil {
		return nil, err
	}
	backend, err := Open(file, func(next http.RoundTripper) http.RoundTripper { return next })
	return backend.Driver.(*driver), err
}

func mustOpen(t *testing.T, format string, args ...any) *driver {
	d, err := open(fmt.Sprintf(format, args...))
	require.NoError(t, err)
	return d
}

// testHost is a real daemon. The tests with a guest that boots, and its agent, are in e2e/machines.
type testHost struct {
	*libvirtd.Daemon
	proxy *libvirtd.Proxy
	t     *testing.T
}

// startHost starts one with in-memory domains.
func startHost(t *testing.T, pki *libvirtd.PKI, port uint16) testHost {
	if _, err := libvirtd.Find(); err != nil {
		t.Skip(err)
	}
	daemon, err := libvirtd.StartInMemory(pki, port)
	require.NoError(t, err)
	return behindProxy(t, daemon)
}

func startQEMUHost(t *testing.T) testHost {
	if err := libvirtd.FindQEMU(); err != nil {
		t.Skip(err)
	}
	daemon, err := libvirtd.StartQEMU()
	require.NoError(t, err)
	return behindProxy(t, daemon)
}

func behindProxy(t *testing.T, daemon *libvirtd.Daemon) testHost {
	t.Cleanup(func() { assert.NoError(t, daemon.Close()) })
	proxy, err := libvirtd.NewProxy(daemon)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, proxy.Close()) })
	return testHost{Daemon: daemon, proxy: proxy, t: t}
}

// entry is the item of `hosts` for an in-memory host.
func (h testHost) entry(name string) string {
	return fmt.Sprintf("{name: %s, uri: 'test:///default?socket=%s'}", name, h.proxy.Socket)
}

func (h testHost) runQEMU(name, id, more string) golibvirt.Domain {
	domain, err := h.DefineQEMU(name, id, more)
	require.NoError(h.t, err)
	require.NoError(h.t, h.API.DomainCreate(domain))
	return domain
}

func (h testHost) define(name, id string) golibvirt.Domain {
	domain, err := h.Define(name, id, libvirtd.DefaultNIC)
	require.NoError(h.t, err)
	return domain
}

func (h testHost) run(name, id string) golibvirt.Domain {
	domain := h.define(name, id)
	require.NoError(h.t, h.API.DomainCreate(domain))
	return domain
}

// lab is a driver and its hosts, kvm1 and kvm2. It is the sink of the driver's watch.
type lab struct {
	*driver
	kvm1, kvm2 testHost
	t          *testing.T

	mu            sync.Mutex
	vms           map[core.Ref]core.VM
	given         []core.Host
	puts, removed int
	status        error
}

func newLab(t *testing.T) *lab {
	t.Parallel()
	return labOf(t, startHost(t, nil, 0), startHost(t, nil, 0), "test+unix:///default")
}

func newQEMULab(t *testing.T) *lab {
	t.Parallel()
	return labOf(t, startQEMUHost(t), startQEMUHost(t), "qemu:///session")
}

func labOf(t *testing.T, kvm1, kvm2 testHost, uri string) *lab {
	const text = "{region: lab, hosts: [{name: kvm1, uri: '%[1]s?socket=%[2]s'}, " +
		"{name: kvm2, zone: b, uri: '%[1]s?socket=%[3]s'}]}"
	return &lab{driver: mustOpen(t, text, uri, kvm1.proxy.Socket, kvm2.proxy.Socket), kvm1: kvm1, kvm2: kvm2, t: t}
}

// watch starts with an empty sink, and returns what ends the watch.
func (l *lab) watch() (stop func()) {
	l.locked(func() { l.vms, l.status = map[core.Ref]core.VM{}, assert.AnError })
	ctx, cancel := context.WithCancel(l.t.Context())
	var watching sync.WaitGroup
	watching.Go(func() { l.Watch(ctx, l) })
	stop = func() {
		cancel()
		watching.Wait()
	}
	l.t.Cleanup(stop)
	return stop
}

// reload gives the driver these items of `hosts`.
func (l *lab) reload(entries ...string) (changed bool) {
	return l.ReloadHosts(mustOpen(l.t, "hosts: [%s]", strings.Join(entries, ", ")))
}

func (l *lab) locked(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *lab) Status(_ core.Scope, err error) { l.locked(func() { l.status = err }) }

func (l *lab) SetHosts(_ core.Scope, hosts []core.Host) {
	// The core may ask for these while the driver waits for its sink.
	assert.Equal(l.t, hosts, l.Hosts(scope))
	assert.Len(l.t, l.Servers(scope), len(hosts))
	l.locked(func() { l.given = hosts })
}

func (l *lab) Put(vm core.VM) {
	l.locked(func() {
		assert.True(l.t, slices.ContainsFunc(l.given, func(host core.Host) bool {
			wasAsked := vm.State != core.Unknown || vm.Awaiting != ""
			return host.Name == vm.Host && host.State.Answers() == wasAsked
		}), "the hosts %v must be set before %s", l.given, summary(vm))
		l.vms[vm.Ref] = vm
		l.puts++
	})
}

func (l *lab) Remove(ref core.Ref) {
	l.locked(func() {
		delete(l.vms, ref)
		l.removed++
	})
}

// summary gives the copies too, unless they add nothing.
func summary(vm core.VM) string {
	text := fmt.Sprintf("%s %s on %s", vm.Name, cmp.Or(vm.State, "Unknown"), vm.Host)
	if slices.Equal(vm.Copies, []core.Copy{{Host: vm.Host, State: vm.State}}) {
		return text
	}
	for _, one := range vm.Copies {
		text += fmt.Sprintf(", %s %s", one.Host, cmp.Or(one.State, "Unknown"))
		if one.Spare {
			text += " spare"
		}
	}
	return text
}

// expect waits until the watch shows a VM so, and checks that Get and List agree.
func (l *lab) expect(ref core.Ref, want string) {
	l.t.Helper()
	l.await(ref, want)
	assert.Equal(l.t, want, summary(l.get(ref)))
	listed, _ := l.List(l.t.Context(), scope) // It is partial while a host is down.
	assert.Contains(l.t, listed, l.get(ref))
}

// await waits until the watch shows a VM so. An empty summary is for none.
func (l *lab) await(ref core.Ref, want string) {
	l.t.Helper()
	require.EventuallyWithT(l.t, func(c *assert.CollectT) {
		var got string
		l.locked(func() {
			if vm, seen := l.vms[ref]; seen {
				got = summary(vm)
			}
		})
		assert.Equal(c, want, got)
	}, patience, 10*time.Millisecond)
}

// awaitStatus waits for one that holds the text, or with "" for none, and returns it.
func (l *lab) awaitStatus(text string) (status error) {
	l.t.Helper()
	require.EventuallyWithT(l.t, func(c *assert.CollectT) {
		if l.locked(func() { status = l.status }); text == "" {
			assert.NoError(c, status)
		} else {
			assert.ErrorContains(c, status, text)
		}
	}, patience, 10*time.Millisecond)
	return status
}

func (l *lab) get(ref core.Ref) core.VM {
	l.t.Helper()
	vm, err := l.Get(l.t.Context(), ref)
	require.NoError(l.t, err)
	return vm
}
