package libvirt

import (
	"net/netip"
	"strings"
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"libvirt.org/go/libvirtxml"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/libvirtd"
)

func TestBothFormsOfProviderIDAreRead(t *testing.T) {
	for providerID, ours := range map[string]bool{
		"libvirt://" + webUUID: true, "libvirt:///" + strings.ToUpper(webUUID): true,
		"libvirt://web": false, "libvirt://kvm1/" + webUUID: false, "proxmox://" + webUUID: false, webUUID: false,
	} {
		ref, ok := new(driver).Parse(providerID)
		assert.Equal(t, ours, ok && ref == webRef, providerID)
	}
}

func TestADomainIsFollowedThroughItsLife(t *testing.T) {
	l := newLab(t)
	l.watch()
	require.NoError(t, l.awaitStatus(""))
	api, web := l.kvm2.API, l.kvm2.run("web", webUUID)
	l.await(webRef, "web Running on kvm2")
	assert.Equal(t, core.VM{
		Ref: webRef, ProviderID: "libvirt://" + webUUID, Name: "web", UUID: webUUID, State: core.Running, Booted: true, GuestAgent: true,
		InstanceType: "4VCPU-8GB", Host: "kvm2", Zone: "b", Region: "lab",
	}, l.get(webRef))

	for _, step := range []struct {
		act  func(golibvirt.Domain) error
		want string
	}{
		{api.DomainSuspend, "web Changing on kvm2"},
		{api.DomainResume, "web Running on kvm2"},
		{func(d golibvirt.Domain) error { return api.DomainManagedSave(d, 0) }, "web Changing on kvm2"},
		{api.DomainCreate, "web Running on kvm2"},
		{api.DomainDestroy, "web Stopped on kvm2"},
		{func(d golibvirt.Domain) error { _, err := api.DomainRename(d, []string{"www"}, 0); return err }, "www Stopped on kvm2"},
	} {
		require.NoError(t, step.act(web))
		assert.Equal(t, step.want, summary(l.get(webRef)))
		l.await(webRef, step.want)
	}
	l.locked(func() { assert.Zero(t, l.removed, "a rename is no deletion") })

	require.NoError(t, l.kvm2.Remove(web))
	l.await(webRef, "")
	_, err := l.Get(t.Context(), webRef)
	assert.ErrorIs(t, err, core.ErrGone)
}

func TestADomainThatMovesStaysOneVM(t *testing.T) {
	l := newLab(t)
	source := l.kvm1.run("web", webUUID)
	target := l.kvm2.define("web", webUUID)
	l.watch()
	l.await(webRef, "web Running on kvm1")

	require.NoError(t, l.kvm2.API.DomainCreate(target))
	l.await(webRef, "web Running on ")
	both := l.get(webRef)
	assert.Contains(t, both.Blocked.Message, `both "kvm1" and "kvm2"`)
	assert.False(t, both.GuestAgent)

	require.NoError(t, l.kvm1.API.DomainDestroy(source))
	l.await(webRef, "web Running on kvm2")
	require.NoError(t, l.kvm1.Remove(source))
	assert.Equal(t, "web Running on kvm2", summary(l.get(webRef)))
	l.locked(func() { assert.Zero(t, l.removed) })
}

func TestAHostThatIsDownHoldsUpOnlyItsOwnDomainsAndDeletions(t *testing.T) {
	for name, fault := range map[string]libvirtd.Fault{"closed": libvirtd.Down, "silent": libvirtd.Silent} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.kvm1.define("web", webUUID) // A spare definition.
			web, other := l.kvm2.run("web", webUUID), l.kvm1.run("other", otherUUID)
			l.watch()
			l.await(webRef, "web Running on kvm2")

			l.kvm2.proxy.Break(fault)
			assert.ErrorAs(t, l.awaitStatus(`host "kvm2"`), &core.PartialError{})
			l.await(webRef, "web on offline kvm2")
			_, err := l.Get(t.Context(), webRef)
			assert.ErrorContains(t, err, `host "kvm2"`)

			require.NoError(t, l.kvm1.API.DomainDestroy(other))
			l.await(otherRef, "other Stopped on kvm1")
			assert.Equal(t, core.Stopped, l.get(otherRef).State)
			require.NoError(t, l.kvm1.Remove(other))
			_, err = l.Get(t.Context(), otherRef)
			assert.ErrorContains(t, err, `host "kvm2"`, "it may have moved there")

			// This event is lost.
			require.NoError(t, l.kvm2.API.DomainSuspend(web))
			l.kvm2.proxy.Break(libvirtd.NoFault)
			l.await(webRef, "web Changing on kvm2")
			require.NoError(t, l.awaitStatus(""))
			_, err = l.Get(t.Context(), otherRef)
			assert.ErrorIs(t, err, core.ErrGone)
		})
	}
}

func TestASpareDefinitionIsNotStoppedWhileAHostWasNeverRead(t *testing.T) {
	l := newLab(t)
	l.kvm1.define("web", webUUID)
	l.kvm2.run("web", webUUID)
	l.kvm2.proxy.Break(libvirtd.Down)
	vms, err := l.List(t.Context(), scope)
	require.ErrorAs(t, err, &core.PartialError{})
	require.Len(t, vms, 1)
	assert.Equal(t, core.Unknown, vms[0].State)
	assert.Equal(t, core.Unknown, l.get(webRef).State)
}

func TestWhichShutOffDomainsStayOff(t *testing.T) {
	restarting := libvirtxml.Domain{OnPoweroff: "restart", OnCrash: "coredump-restart"}
	for _, c := range []struct {
		definition       libvirtxml.Domain
		reason           golibvirt.DomainShutoffReason
		saved, autostart bool
		want             presence
	}{
		{reason: golibvirt.DomainShutoffShutdown, want: shutOff},
		{reason: golibvirt.DomainShutoffShutdown, autostart: true, want: shutOff},
		{reason: golibvirt.DomainShutoffCrashed, want: shutOff},
		{reason: golibvirt.DomainShutoffDestroyed, definition: restarting, want: shutOff},
		{reason: golibvirt.DomainShutoffShutdown, definition: restarting, want: comingBack},
		{reason: golibvirt.DomainShutoffCrashed, definition: restarting, want: comingBack},
		{reason: golibvirt.DomainShutoffUnknown, saved: true, want: comingBack},
		{reason: golibvirt.DomainShutoffUnknown, autostart: true, want: comingBack},
		{reason: golibvirt.DomainShutoffUnknown, want: neverStarted},
		{reason: golibvirt.DomainShutoffMigrated, want: migratedAway},
	} {
		assert.Equal(t, c.want, shutOffPresence(&c.definition, c.reason, c.saved, c.autostart), "%+v", c.reason)
	}
}

func TestAReadOnlyConnectionGivesAllButTheAgent(t *testing.T) {
	l := newLab(t)
	l.kvm1.proxy.Break(libvirtd.ReadOnly)
	l.watch()
	l.kvm1.run("web", webUUID)
	l.await(webRef, "web Running on kvm1")
	leased, err := l.GuestAddresses(t.Context(), l.get(webRef))
	require.NoError(t, err)
	require.Len(t, leased, 1)
	assert.Equal(t, core.Address{IP: leased[0].IP, PrefixLength: 24, Network: "default", Device: "eth0", Primary: true}, leased[0])
	assert.True(t, netip.MustParsePrefix("192.168.122.0/24").Contains(leased[0].IP))

	noLeases, err := l.kvm1.Define("other", otherUUID, "")
	require.NoError(t, err)
	require.NoError(t, l.kvm1.API.DomainCreate(noLeases))
	_, err = l.GuestAddresses(t.Context(), l.get(otherRef))
	assert.ErrorIs(t, err, core.ErrDenied)
	_, err = l.GuestHostname(t.Context(), l.get(otherRef))
	assert.ErrorIs(t, err, core.ErrDenied)
}

func TestLeasesDoNotStandInForAnAgentThatHasAnswered(t *testing.T) {
	l := newLab(t)
	l.kvm1.run("web", webUUID)
	vm := l.get(webRef)
	_, err := l.GuestAddresses(t.Context(), vm)
	require.NoError(t, err)

	l.kvm1.proxy.Break(libvirtd.ReadOnly)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := l.GuestAddresses(t.Context(), vm)
		assert.ErrorIs(c, err, core.ErrDenied)
	}, patience, patience/1000)
}
