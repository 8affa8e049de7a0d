package libvirt

import (
	"strings"
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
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

func TestADomainThatCannotBeReadHoldsUpNoOther(t *testing.T) {
	l := newLab(t)
	describe := func(domain golibvirt.Domain, text string) {
		const description = int32(golibvirt.DomainMetadataDescription)
		const both = golibvirt.DomainAffectLive | golibvirt.DomainAffectConfig
		require.NoError(t, l.kvm1.API.DomainSetMetadata(domain, description, []string{text}, nil, nil, both))
	}
	describe(l.kvm1.run("web", webUUID), "Z\xfcrich")
	other := l.kvm1.run("other", otherUUID)
	// This is valid UTF-8, but XML does not allow it.
	describe(other, "\uffff")
	l.watch()
	require.NoError(t, l.awaitStatus(""))
	l.expect(webRef, "web Running on kvm1")

	l.await(otherRef, "other Unknown on kvm1")
	l.locked(func() { assert.Contains(t, l.vms[otherRef].Awaiting, "virsh dumpxml") })
	_, err := l.Get(t.Context(), otherRef)
	assert.ErrorContains(t, err, `host "kvm1": its XML cannot be parsed`)

	describe(other, "mended")
	l.expect(otherRef, "other Running on kvm1")
}

func TestTheInstanceTypeTellsSmallDomainsApart(t *testing.T) {
	for mebibytes, want := range map[uint64]string{
		256: "2VCPU-256MB", 512: "2VCPU-512MB", 1024: "2VCPU-1GB", 1536: "2VCPU-1GB", 8192: "2VCPU-8GB",
	} {
		d := definition{Memory: mebibytes << 10}
		d.VCPU.Most, d.VCPU.Current = 4, 2
		assert.Equal(t, want, d.instanceType())
	}
}

func TestTheNewestLeaseOfEachFamilyCounts(t *testing.T) {
	const v4, v6, never = 0, 1, 0
	of := func(family int32, ip string, expiry int64) lease {
		return lease{Type: family, Ipaddr: ip, Expirytime: expiry}
	}
	for want, leases := range map[string][]lease{
		"new":      {of(v4, "old", 100), of(v4, "new", 200)},
		"renewed":  {of(v4, "renewed", 300), of(v4, "other", 200)},
		"last":     {of(v4, "first", never), of(v4, "last", never)},
		"four six": {of(v4, "old", 100), of(v6, "six", 150), of(v4, "four", 200)},
	} {
		var got []string
		for _, l := range newest(leases) {
			got = append(got, l.Ipaddr)
		}
		assert.Equal(t, want, strings.Join(got, " "))
	}
}
