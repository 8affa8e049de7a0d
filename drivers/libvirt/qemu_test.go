package libvirt

import (
	"path/filepath"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func TestWhatQEMUDomainsAreAfterAKillASaveAndARestartOfTheDaemon(t *testing.T) {
	l := newQEMULab(t)
	host := l.kvm1
	l.watch()

	web := host.runQEMU("web", webUUID, "<on_crash>restart</on_crash><on_poweroff>restart</on_poweroff>")
	require.NoError(t, host.API.DomainSetAutostart(web, 1))
	l.expect(webRef, "web Running on kvm1")
	require.NoError(t, host.KillQEMU("web"))
	l.expect(webRef, "web Stopped on kvm1")
	assert.True(t, l.get(webRef).Failed)

	other := host.runQEMU("other", otherUUID, "")
	require.NoError(t, host.API.DomainManagedSave(other, 0))
	l.expect(otherRef, "other Suspended on kvm1")
	savedRef := core.Ref{Scope: scope, ID: uuid.NewString()}
	require.NoError(t, host.API.DomainSave(host.runQEMU("saved", savedRef.ID, ""), filepath.Join(host.Home, "memory")))
	l.expect(savedRef, "saved Suspended on kvm1")

	// The daemon forgets every reason, and does not start an autostart domain a second time.
	require.NoError(t, host.Restart())
	l.expect(webRef, "web Stopped on kvm1, kvm1 Stopped spare")
	assert.False(t, l.get(webRef).StartsWithHost)
	l.expect(otherRef, "other Suspended on kvm1")
}

func TestWhatAMigrationLeavesBehind(t *testing.T) {
	l := newQEMULab(t)
	web := l.kvm1.runQEMU("web", webUUID, "")
	stop := l.watch()
	require.NoError(t, l.kvm1.Migrate(web, l.kvm2.Daemon))
	l.expect(webRef, "web Running on kvm2, kvm1 Stopped spare, kvm2 Running")
	l.locked(func() { assert.Zero(t, l.removed) })

	l.kvm2.proxy.Break(libvirtd.Down)
	l.expect(webRef, "web Unknown on kvm2, kvm1 Stopped spare, kvm2 Unknown")
	stop()

	// A new process has never seen the target, so only the copies show that this is no proof.
	l = labOf(t, l.kvm1, l.kvm2, "qemu:///session")
	l.watch()
	l.expect(webRef, "web Stopped on kvm1, kvm1 Stopped spare, kvm2 Unknown")

	l.kvm2.proxy.Break(libvirtd.NoFault)
	l.expect(webRef, "web Running on kvm2, kvm1 Stopped spare, kvm2 Running")
	require.NoError(t, l.kvm2.API.DomainDestroy(web))
	l.expect(webRef, "web Stopped on kvm1, kvm1 Stopped spare")
}
