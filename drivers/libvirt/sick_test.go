package libvirt

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
)

// hangOnStorage starts a domain whose disk is a pipe, so that the daemon waits with the domain's lock held.
func (h testHost) hangOnStorage(name, id string) (release func()) {
	disk := filepath.Join(h.Home, "disk")
	require.NoError(h.t, syscall.Mkfifo(disk, 0o600))
	require.NoError(h.t, h.Own(disk))
	const text = `<domain type='qemu'><name>%s</name><uuid>%s</uuid><memory unit='MiB'>32</memory>
		<os><type arch='x86_64' machine='pc'>hvm</type></os><devices><disk type='file'>
		<driver name='qemu' type='qcow2'/><source file='%s'/><target dev='vda'/></disk></devices></domain>`
	domain, err := h.API.DomainDefineXML(fmt.Sprintf(text, name, id, disk))
	require.NoError(h.t, err)
	var starting sync.WaitGroup
	starting.Go(func() { assert.Error(h.t, h.API.DomainCreate(domain)) })
	release = sync.OnceFunc(func() {
		pipe, err := os.OpenFile(disk, os.O_RDWR, 0)
		require.NoError(h.t, err)
		require.NoError(h.t, os.Remove(disk))
		require.NoError(h.t, pipe.Close())
		starting.Wait()
	})
	h.t.Cleanup(release)
	return release
}

func TestAStartThatHangsCostsTheHostOnlyAFewWorkers(t *testing.T) {
	l := newQEMULab(t)
	host := l.kvm1
	web := host.runQEMU("web", webUUID, "")
	stop := l.watch()
	l.await(webRef, "web Running on kvm1")
	release := host.hangOnStorage("other", otherUUID)

	// More is asked than the daemon has workers.
	retry := func() {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, _ = l.List(ctx, scope)
		ctx, cancel = context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, _ = l.Get(ctx, otherRef)
	}
	require.Eventually(t, func() bool {
		retry()
		return l.Hosts(scope)[0].Cause != ""
	}, patience, time.Millisecond)
	assert.Equal(t, core.Host{Name: "kvm1", State: core.HostUp, Cause: errHangs.Error()}, l.Hosts(scope)[0])
	assert.ErrorContains(t, listErr(t, l.driver), "on its storage")

	virsh := golibvirt.NewWithDialer(dialers.NewLocal(dialers.WithSocket(host.Socket())))
	require.NoError(t, virsh.ConnectToURI(golibvirt.QEMUSession))
	require.NoError(t, virsh.DomainSuspend(web))
	l.await(webRef, "web Suspended on kvm1")
	assert.Equal(t, core.Suspended, l.get(webRef).State)

	// A watch that starts anew cannot list the host, and does not try on a new connection.
	stop()
	l.watch()
	require.Error(t, l.awaitStatus("on its storage"))
	assert.Equal(t, core.HostUnreachable, l.Hosts(scope)[0].State)
	assert.LessOrEqual(t, host.proxy.MostUnanswered(), callsAtOnce+1)

	release()
	require.NoError(t, l.awaitStatus(""))
	require.Eventually(t, func() bool { return l.Hosts(scope)[0].Cause == "" }, patience, time.Millisecond)
}

// A daemon that is asked for a URI with a socket passes every call on to that, with the code of virtproxyd.
func TestADaemonThatRestartsBehindAProxyIsConnectedToAgain(t *testing.T) {
	t.Parallel()
	front, back := startHost(t, nil, 0), startHost(t, nil, 0)
	name := url.QueryEscape("test+unix:///default?socket=" + back.Socket())
	const text = "hosts: [{name: kvm1, uri: 'test:///default?socket=%s&name=%s'}]"
	l := &lab{driver: mustOpen(t, text, front.Socket(), name), t: t}
	back.run("web", webUUID)
	l.watch()
	l.expect(webRef, "web Running on kvm1")

	require.NoError(t, back.Restart())
	back.run("other", otherUUID)
	l.expect(otherRef, "other Running on kvm1")
	l.await(webRef, "")
}

func TestWhichCallsWaitForWhich(t *testing.T) {
	about := func(k kind, domain byte) subject { return subject{k, golibvirt.UUID{domain}} }
	full := []subject{about(listing, 0), about(reading, 1), about(reading, 2), about(askingGuest, 3)}
	guests := []subject{about(askingGuest, 1), about(askingGuest, 2)}
	for name, c := range map[string]struct {
		unanswered []subject
		next       subject
		want       error
	}{
		"the same domain again":    {full[1:2], about(reading, 1), errHangs},
		"another domain":           {full[:3], about(reading, 9), nil},
		"a fifth call":             {full, about(reading, 9), errHangs},
		"a ping beside four":       {full, about(pinging, 0), nil},
		"a third guest":            {guests, about(askingGuest, 3), errGuestHangs},
		"a domain of a sick guest": {guests, about(reading, 1), nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := newBudget()
			for _, sent := range c.unanswered {
				require.NoError(t, b.take(t.Context(), sent))
			}
			assert.Equal(t, c.want, b.take(t.Context(), c.next), name)
			if c.want != nil {
				b.release(c.unanswered[0])
				assert.NoError(t, b.take(t.Context(), c.next), name)
			}
		})
	}
}
