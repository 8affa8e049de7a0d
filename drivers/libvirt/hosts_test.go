package libvirt

import (
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func TestADomainThatRunsOnTwoHostsHasTwoRunningCopies(t *testing.T) {
	l := newLab(t)
	source := l.kvm1.run("web", webUUID)
	target := l.kvm2.define("web", webUUID)
	l.watch()
	l.expect(webRef, "web Running on kvm1, kvm1 Running, kvm2 Stopped spare")

	require.NoError(t, l.kvm2.API.DomainCreate(target))
	l.expect(webRef, "web Running on kvm1, kvm1 Running, kvm2 Running")
	assert.False(t, l.get(webRef).GuestAgent)
	assert.Nil(t, l.get(webRef).Blocked)

	require.NoError(t, l.kvm1.API.DomainDestroy(source))
	l.expect(webRef, "web Running on kvm2, kvm1 Stopped, kvm2 Running")
	assert.True(t, l.get(webRef).GuestAgent)
	require.NoError(t, l.kvm1.Remove(source))
	l.expect(webRef, "web Running on kvm2")
	l.locked(func() { assert.Zero(t, l.removed) })
}

func TestAHostThatIsDownHoldsUpOnlyItsOwnDomainsAndDeletions(t *testing.T) {
	for name, fault := range map[string]libvirtd.Fault{"closed": libvirtd.Down, "silent": libvirtd.Silent} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.kvm1.define("web", webUUID)
			web, other := l.kvm2.run("web", webUUID), l.kvm1.run("other", otherUUID)
			l.watch()
			l.expect(webRef, "web Running on kvm2, kvm1 Stopped spare, kvm2 Running")

			l.kvm2.proxy.Break(fault)
			assert.ErrorAs(t, l.awaitStatus(`host "kvm2"`), &core.PartialError{})
			l.expect(webRef, "web Unknown on kvm2, kvm1 Stopped spare, kvm2 Unknown")
			hosts := l.Hosts(scope)
			assert.Equal(t, core.Host{Name: "kvm1", State: core.HostUp}, hosts[0])
			assert.Equal(t, core.HostUnreachable, hosts[1].State)
			assert.Contains(t, hosts[1].Cause, "; check ")
			l.expect(otherRef, "other Running on kvm1")

			require.NoError(t, l.kvm1.API.DomainDestroy(other))
			l.expect(otherRef, "other Stopped on kvm1, kvm1 Stopped, kvm2 Unknown")
			require.NoError(t, l.kvm1.Remove(other))
			_, err := l.Get(t.Context(), otherRef)
			assert.ErrorContains(t, err, `host "kvm2"`, "it may have moved there")

			// This event is lost.
			require.NoError(t, l.kvm2.API.DomainSuspend(web))
			l.kvm2.proxy.Break(libvirtd.NoFault)
			l.expect(webRef, "web Suspended on kvm2, kvm1 Stopped spare, kvm2 Suspended")
			require.NoError(t, l.awaitStatus(""))
			_, err = l.Get(t.Context(), otherRef)
			assert.ErrorIs(t, err, core.ErrGone)
		})
	}
}

func TestAnOldDefinitionOnAHostThatIsDownHidesNoStop(t *testing.T) {
	l := newLab(t)
	l.kvm1.define("web", webUUID)
	web := l.kvm2.run("web", webUUID)
	l.watch()
	require.NoError(t, l.awaitStatus(""))
	l.kvm1.proxy.Break(libvirtd.Down)
	l.expect(webRef, "web Running on kvm2, kvm1 Unknown, kvm2 Running")
	require.NoError(t, l.kvm2.API.DomainDestroy(web))
	l.expect(webRef, "web Stopped on kvm2, kvm1 Unknown, kvm2 Stopped")
}

func TestWithNoWatchTheLatestReadIsRemembered(t *testing.T) {
	l := newLab(t)
	l.kvm2.run("web", webUUID)
	assert.Equal(t, "web Running on kvm2", summary(l.get(webRef)))
	assert.Equal(t, core.HostUp, l.Hosts(scope)[1].State)

	l.kvm2.proxy.Break(libvirtd.Down)
	assert.Equal(t, "web Unknown on kvm2", summary(l.get(webRef)))
	assert.Equal(t, core.HostUnreachable, l.Hosts(scope)[1].State)

	l.kvm1.proxy.Break(libvirtd.Down)
	_, err := l.Get(t.Context(), webRef)
	assert.ErrorContains(t, err, "2 of the 2 hosts cannot be read")
}

func TestASecondWatchPutsEveryDomainAgain(t *testing.T) {
	l := newLab(t)
	l.kvm2.run("web", webUUID)
	other := l.kvm1.run("other", otherUUID)
	stop := l.watch()
	require.NoError(t, l.awaitStatus(""))
	stop()

	l.kvm2.proxy.Break(libvirtd.Down)
	l.watch()
	l.expect(webRef, "web Unknown on kvm2")
	l.expect(otherRef, "other Running on kvm1")
	require.NoError(t, l.kvm1.API.DomainSuspend(other))
	l.expect(otherRef, "other Suspended on kvm1, kvm1 Suspended, kvm2 Unknown")
}

func TestAChangeToAHostPutsOnlyTheDomainsOnWhichItBears(t *testing.T) {
	l := newLab(t)
	for i := range 50 {
		l.kvm1.run(fmt.Sprint("bystander-", i), uuid.NewString())
	}
	l.kvm1.define("other", otherUUID)
	l.kvm2.run("web", webUUID)
	l.watch()
	require.NoError(t, l.awaitStatus(""))
	putsSince := func() (puts int) {
		l.locked(func() { puts, l.puts = l.puts, 0 })
		return puts
	}
	assert.Equal(t, 52, putsSince())

	// The two are the host's own domain, and the one that does not run elsewhere.
	l.kvm2.proxy.Break(libvirtd.Down)
	require.Error(t, l.awaitStatus("the connection was closed"))
	assert.Equal(t, 2, putsSince())
	l.await(otherRef, "other Stopped on kvm1, kvm1 Stopped spare, kvm2 Unknown")

	l.kvm2.proxy.Break(libvirtd.NotLibvirt)
	require.Error(t, l.awaitStatus("not libvirt's"))
	assert.Zero(t, putsSince(), "only the cause has changed")

	l.kvm2.proxy.Break(libvirtd.NoFault)
	require.NoError(t, l.awaitStatus(""))
	assert.Equal(t, 2, putsSince())
	l.await(otherRef, "other Stopped on kvm1, kvm1 Stopped spare")

	l.reload(l.kvm1.entry("kvm1"))
	assert.Equal(t, 1, putsSince())
}
