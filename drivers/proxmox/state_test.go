package proxmox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

func TestStates(t *testing.T) {
	type facts struct {
		state                core.State
		idle, startsWithHost bool
	}
	const off = "stopped"
	stopped, suspended := facts{state: core.Stopped}, facts{state: core.Suspended}
	changing, idle := facts{state: core.Changing}, facts{state: core.Changing, idle: true}
	onBoot := facts{state: core.Stopped, startsWithHost: true}

	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	for name, c := range map[string]struct {
		guest pvesim.Guest
		want  facts
	}{
		"paused":                     {pvesim.Guest{Status: "paused"}, suspended},
		"asleep":                     {pvesim.Guest{Status: "suspended"}, suspended},
		"paused by a full disk":      {pvesim.Guest{Status: "io-error"}, suspended},
		"hibernated":                 {pvesim.Guest{Status: off, Lock: "suspended", VMState: true}, suspended},
		"hibernated, lock alone":     {pvesim.Guest{Status: off, Lock: "suspended"}, suspended},
		"hibernated and unlocked":    {pvesim.Guest{Status: off, VMState: true}, suspended},
		"hibernated, in a backup":    {pvesim.Guest{Status: off, Lock: "backup", VMState: true}, suspended},
		"hibernated, HA in error":    {pvesim.Guest{Status: off, HAState: "error", VMState: true}, suspended},
		"hibernating":                {pvesim.Guest{Status: "paused", Lock: "suspending"}, changing},
		"starting":                   {pvesim.Guest{Status: "prelaunch"}, changing},
		"paused by a migration":      {pvesim.Guest{Status: "paused", Lock: "migrate"}, changing},
		"left by a remote migration": {pvesim.Guest{Status: off, Lock: "migrate"}, changing},
		"off, in a backup":           {pvesim.Guest{Status: off, Lock: "backup"}, idle},
		"HA starts it":               {pvesim.Guest{Status: off, HAState: "started"}, idle},
		"HA is asked to start it":    {pvesim.Guest{Status: off, HAState: "request_start"}, idle},
		"HA relocates it":            {pvesim.Guest{Status: off, HAState: "relocate"}, idle},
		"HA waits for its host":      {pvesim.Guest{Status: off, HAState: "freeze"}, idle},
		"HA stops it":                {pvesim.Guest{Status: off, HAState: "request_stop"}, stopped},
		"HA keeps it off":            {pvesim.Guest{Status: off, HAState: "stopped"}, stopped},
		"HA failed to start it":      {pvesim.Guest{Status: off, HAState: "error"}, stopped},
		"HA failed to stop it":       {pvesim.Guest{HAState: "error"}, facts{state: core.Running}},
		"onboot":                     {pvesim.Guest{Status: off, OnBoot: true}, onBoot},
		"onboot, ignored by HA":      {pvesim.Guest{Status: off, OnBoot: true, HAState: "ignored"}, onBoot},
		"onboot, but an HA guest":    {pvesim.Guest{Status: off, OnBoot: true, HAState: "stopped"}, stopped},
	} {
		vmid := l.Seed(c.guest)
		listed := l.list()[vmid]
		live, err := l.get(vmid)
		require.NoError(t, err)
		for _, vm := range []core.VM{listed, live} {
			assert.Equal(t, c.want, facts{vm.State, vm.Idle, vm.StartsWithHost}, name)
		}
	}
}

func TestAListFollowsAVMThroughHibernation(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	vmid := l.Seed(pvesim.Guest{})
	l.list()
	l.Hibernate(vmid)
	assert.Equal(t, core.Suspended, l.list()[vmid].State)
	l.Edit(vmid, func(g *pvesim.Guest) { g.Lock = "" })
	assert.Equal(t, core.Suspended, l.list()[vmid].State, "qm unlock leaves the saved memory")
}

func TestAHostThatIsBackDoesNotVouchForItsOldRows(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9, Lag: time.Minute}, withToken)
	rebooted, other := l.Seed(pvesim.Guest{Host: "pve3"}), l.Seed(pvesim.Guest{})
	l.SetHostDown("pve3", 2*time.Minute)
	l.list()
	l.Reboot("pve3", 0)
	l.SetHostUp("pve3")
	vms := l.list()
	assert.Equal(t, []core.State{core.Unknown, core.Running}, []core.State{vms[rebooted].State, vms[other].State})
	assert.WithinDuration(t, time.Now(), l.host("pve3").Since, time.Minute, "its old uptime counts for nothing")
	assert.Equal(t, core.Stopped, l.state(rebooted))
}
