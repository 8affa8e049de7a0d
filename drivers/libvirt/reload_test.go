package libvirt

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func TestANewHostHoldsUpDeletionsUntilItAnswers(t *testing.T) {
	for name, fault := range map[string]libvirtd.Fault{"closed": libvirtd.Down, "silent": libvirtd.Silent} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.reload(l.kvm1.entry("kvm1"))
			web := l.kvm1.run("web", webUUID)
			l.watch()
			l.expect(webRef, "web Running on kvm1")

			l.kvm2.proxy.Break(fault)
			assert.True(t, l.reload(l.kvm1.entry("kvm1"), l.kvm2.entry("kvm2")))
			l.locked(func() {
				assert.Equal(t, core.HostUnreachable, l.given[1].State)
				assert.ErrorAs(t, l.status, &core.PartialError{})
			})
			l.kvm2.run("web", webUUID)
			require.NoError(t, l.kvm1.Remove(web))
			_, err := l.Get(t.Context(), webRef)
			assert.ErrorContains(t, err, `host "kvm2"`)

			l.kvm2.proxy.Break(libvirtd.NoFault)
			l.expect(webRef, "web Running on kvm2")
			require.NoError(t, l.awaitStatus(""))
		})
	}
}

func TestAHostThatIsAddedDuringAReadKeepsItFromProvingADomainGone(t *testing.T) {
	l := newLab(t)
	l.reload(l.kvm1.entry("kvm1"))
	answers := l.askEachHost(t.Context(), func(c *connection) (domains, error) { return c.list(t.Context()) })
	l.reload(l.kvm1.entry("kvm1"), l.kvm2.entry("kvm2"))
	assert.ErrorContains(t, outage(l.takeIn(answers, func(domains) {})), `host "kvm2": it has not been read yet`)
}

func TestAHostIsRenamedRedirectedAndRemoved(t *testing.T) {
	l := newLab(t)
	l.reload(l.kvm1.entry("kvm1"))
	l.kvm1.run("web", webUUID)
	l.kvm2.run("other", otherUUID)
	l.watch()
	l.expect(webRef, "web Running on kvm1")
	first := l.get(webRef)
	assert.False(t, l.reload(l.kvm1.entry("kvm1")))

	assert.True(t, l.reload(l.kvm1.entry("renamed, zone: c")))
	l.expect(webRef, "web Running on renamed")
	l.locked(func() {
		assert.Equal(t, "c", l.vms[webRef].Zone)
		assert.Zero(t, l.removed)
	})
	assert.Equal(t, []string{first.Server}, l.Servers(scope))

	old := l.hosts[0]
	reads, err := old.connect(t.Context())
	require.NoError(t, err)
	assert.True(t, l.reload(l.kvm2.entry("renamed")))
	assert.NotContains(t, l.Servers(scope), first.Server)
	assert.Error(t, reads.lifetime.Err(), "the connection to the old server is closed")
	l.await(webRef, "")
	l.expect(otherRef, "other Running on renamed")
	_, err = l.GuestAddresses(t.Context(), first)
	assert.ErrorContains(t, err, "no longer in the cloud-config")
}

func TestRemovingAHostThatIsDownEndsTheOutage(t *testing.T) {
	l := newLab(t)
	l.kvm1.define("web", webUUID)
	l.kvm2.proxy.Break(libvirtd.Down)
	l.watch()
	l.expect(webRef, "web Stopped on kvm1, kvm1 Stopped spare, kvm2 Unknown")
	l.reload(l.kvm1.entry("kvm1"))
	require.NoError(t, l.awaitStatus(""))
	l.expect(webRef, "web Stopped on kvm1, kvm1 Stopped spare")
}
