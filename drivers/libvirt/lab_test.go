package libvirt

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/libvirtd"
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

// testHost is a real daemon with in-memory domains. The tests with QEMU and a guest agent are in e2e/machines.
type testHost struct {
	*libvirtd.Daemon
	proxy *libvirtd.Proxy
	t     *testing.T
}

func startHost(t *testing.T, pki *libvirtd.PKI, port uint16) testHost {
	if _, err := libvirtd.Find(); err != nil {
		t.Skip(err)
	}
	daemon, err := libvirtd.StartInMemory(pki, port)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, daemon.Close()) })
	proxy, err := libvirtd.NewProxy(daemon)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, proxy.Close()) })
	return testHost{Daemon: daemon, proxy: proxy, t: t}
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

	mu      sync.Mutex
	vms     map[core.Ref]core.VM
	removed int
	status  error
}

func newLab(t *testing.T) *lab {
	t.Parallel()
	l := &lab{kvm1: startHost(t, nil, 0), kvm2: startHost(t, nil, 0), t: t, vms: map[core.Ref]core.VM{}, status: assert.AnError}
	l.driver = mustOpen(t, "{region: lab, hosts: [{name: kvm1, uri: 'test+unix:///default?socket=%s'}, {name: kvm2, zone: b, uri: 'test:///default?socket=%s'}]}",
		l.kvm1.proxy.Socket, l.kvm2.proxy.Socket)
	return l
}

func (l *lab) watch() {
	ctx, stop := context.WithCancel(l.t.Context())
	var watching sync.WaitGroup
	watching.Go(func() { l.Watch(ctx, l) })
	l.t.Cleanup(func() {
		stop()
		watching.Wait()
	})
}

func (l *lab) locked(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *lab) Put(vm core.VM)                 { l.locked(func() { l.vms[vm.Ref] = vm }) }
func (l *lab) Status(_ core.Scope, err error) { l.locked(func() { l.status = err }) }

func (l *lab) Remove(ref core.Ref) {
	l.locked(func() {
		delete(l.vms, ref)
		l.removed++
	})
}

func summary(vm core.VM) string {
	if vm.HostOffline {
		return fmt.Sprintf("%s on offline %s", vm.Name, vm.Host)
	}
	return fmt.Sprintf("%s %s on %s", vm.Name, vm.State, vm.Host)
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

func (l *lab) SetHosts(core.Scope, []core.Host) {}
