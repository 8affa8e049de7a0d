package libvirt

import (
	"net/netip"
	"strings"
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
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
		Ref: webRef, ProviderID: "libvirt://" + webUUID, Name: "web", UUID: webUUID,
		State: core.Running, Booted: true, GuestAgent: true,
		InstanceType: "4VCPU-8GB", Host: "kvm2", Zone: "b", Region: "lab",
		Server: l.Servers(scope)[1], Copies: []core.Copy{{Host: "kvm2", State: core.Running}},
	}, l.get(webRef))

	rename := func(d golibvirt.Domain) error {
		_, err := api.DomainRename(d, []string{"www"}, 0)
		return err
	}
	for _, step := range []struct {
		act  func(golibvirt.Domain) error
		want string
	}{
		{api.DomainSuspend, "web Suspended on kvm2"},
		{api.DomainResume, "web Running on kvm2"},
		{func(d golibvirt.Domain) error { return api.DomainManagedSave(d, 0) }, "web Suspended on kvm2"},
		{api.DomainCreate, "web Running on kvm2"},
		{api.DomainDestroy, "web Stopped on kvm2"},
		{rename, "www Stopped on kvm2"},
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

func TestEveryStateAndReasonIsTranslated(t *testing.T) {
	paused := func(reason golibvirt.DomainPausedReason) activity {
		return activityOf(golibvirt.DomainPaused, int32(reason))
	}
	off := func(reason golibvirt.DomainShutoffReason) activity {
		return activityOf(golibvirt.DomainShutoff, int32(reason))
	}
	const fromALaterVersion = 99
	for want, cases := range map[activity][]activity{
		{state: core.Unknown}: {activityOf(golibvirt.DomainNostate, 0), activityOf(fromALaterVersion, 0)},
		{state: core.Running, booted: true}: {
			activityOf(golibvirt.DomainRunning, 0), activityOf(golibvirt.DomainBlocked, 0),
		},
		{state: core.Changing}: {paused(golibvirt.DomainPausedStartingUp)},
		{state: core.Changing, booted: true}: {
			paused(golibvirt.DomainPausedMigration), paused(golibvirt.DomainPausedPostcopy),
			paused(golibvirt.DomainPausedShuttingDown), activityOf(golibvirt.DomainShutdown, 0),
		},
		{state: core.Changing, idle: true}: {off(golibvirt.DomainShutoffFromSnapshot)},
		{state: core.Suspended, booted: true}: {
			paused(golibvirt.DomainPausedUser), paused(golibvirt.DomainPausedIoerror), paused(fromALaterVersion),
			activityOf(golibvirt.DomainPmsuspended, 0), activityOf(golibvirt.DomainCrashed, 0),
		},
		{state: core.Suspended}: {off(golibvirt.DomainShutoffSaved)},
		{state: core.Stopped}: {
			off(golibvirt.DomainShutoffShutdown), off(golibvirt.DomainShutoffDestroyed),
			off(golibvirt.DomainShutoffDaemon),
		},
		{state: core.Stopped, crashed: true}: {off(golibvirt.DomainShutoffCrashed)},
		{state: core.Stopped, spare: true}: {
			off(golibvirt.DomainShutoffUnknown), off(golibvirt.DomainShutoffMigrated),
			off(golibvirt.DomainShutoffFailed),
		},
	} {
		for i, got := range cases {
			assert.Equal(t, want, got, "case %d", i)
		}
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
	want := core.Address{IP: leased[0].IP, PrefixLength: 24, Network: "default", Device: "eth0", Primary: true}
	assert.Equal(t, want, leased[0])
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
