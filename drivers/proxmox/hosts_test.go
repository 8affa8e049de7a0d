package proxmox

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

var vmAuditAlone = map[string][]string{"/": {"VM.Audit"}}

// host returns the zero value for a host that is not reported.
func (l lab) host(name string) core.Host {
	for _, host := range l.driver.Hosts("lab") {
		if host.Name == name {
			return host
		}
	}
	return core.Host{}
}

func (l lab) state(vmid int) core.State {
	l.t.Helper()
	vm, err := l.get(vmid)
	require.NoError(l.t, err)
	return vm.State
}

// age makes the driver's lists and failures older, as if it had waited.
func (l lab) age(by time.Duration) {
	r := l.driver.regions["lab"]
	r.listedAt = r.listedAt.Add(-by)
	for name, failure := range r.api.down {
		r.api.down[name] = hostFailure{failure.err, failure.at.Add(-by)}
	}
}

func TestHostStates(t *testing.T) {
	down := func(l lab) { l.SetHostDown("pve3", 2*time.Minute) }
	maintenance := func(l lab) { l.SetHostHAState("pve3", "maintenance") }
	ha := func(state string) func(lab) {
		return func(l lab) { l.Edit(100, func(g *pvesim.Guest) { g.HAState = state }) }
	}
	type steps []func(lab)
	for name, c := range map[string]struct {
		guest string
		steps steps
		host  core.HostState
		cause string
	}{
		"up":                      {host: core.HostUp},
		"in maintenance":          {steps: steps{maintenance}, host: core.HostInMaintenance},
		"offline":                 {steps: steps{down}, host: core.HostUnreachable, cause: "is offline"},
		"offline, in maintenance": {steps: steps{maintenance, down}, host: core.HostUnreachable, cause: "is offline"},
		"about to be fenced": {
			steps: steps{down, ha("fence"), func(l lab) { l.SetHostHAState("pve3", "fence") }},
			host:  core.HostUnreachable, cause: "is offline",
		},
		"fenced": {steps: steps{down, ha("recovery")}, host: core.HostFenced},
		"its only HA guest was off, so it has no watchdog": {
			guest: "stopped", steps: steps{down, ha("recovery")}, host: core.HostUnreachable, cause: "is offline",
		},
		"back before its guest was recovered": {steps: steps{ha("recovery")}, host: core.HostUp},
		"removed": {
			steps: steps{func(l lab) { l.RemoveHost("pve3", 0) }}, host: core.HostUnreachable, cause: "was removed",
		},
		"its pvedaemon is down": {
			steps: steps{func(l lab) { l.SetDaemonDown("pve3", true) }}, host: core.HostUnreachable, cause: "pvedaemon",
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, pvesim.Options{Version: 9}, withToken)
			l.grant(vmAuditAlone)
			l.Seed(pvesim.Guest{Host: "pve3", Status: c.guest, HAState: "started"})
			neighbour := l.Seed(pvesim.Guest{Host: "pve3", SMBIOS: "uuid=" + someUUID})
			l.list()
			for _, step := range c.steps {
				step(l)
			}

			vm, err := l.get(neighbour)
			require.NoError(t, err)
			assert.Equal(t, []string{"pve3", someUUID}, []string{vm.Host, vm.UUID})
			assert.Equal(t, c.host.Answers(), vm.State != core.Unknown)
			host := l.host("pve3")
			assert.Equal(t, c.host, host.State)
			assert.Contains(t, host.Cause, c.cause)
			l.list()
			assert.Equal(t, host, l.host("pve3"), "a list changes nothing")
			assert.Equal(t, core.HostUp, l.host("pve1").State)
		})
	}
}

func TestFencingLastsAsLongAsItsEvidence(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	vmid := l.Seed(pvesim.Guest{Host: "pve3", HAState: "recovery"})
	l.SetHostDown("pve3", 2*time.Minute)
	l.list()
	l.SetHostDown("pve3", time.Hour)
	l.list()
	assert.Equal(t, core.HostFenced, l.host("pve3").State, "the row has lost its status, but we saw it")
	restarted := l.through(withToken, "pve1")
	restarted.list()
	assert.Equal(t, core.HostUnreachable, restarted.host("pve3").State, "nothing shows that the guest was running")

	l.SetQuorum(false)
	_, err := l.get(vmid)
	require.ErrorContains(t, err, "no quorum")
	l.SetQuorum(true)
	l.list()

	l.Edit(vmid, func(g *pvesim.Guest) { g.Host, g.HAState = "pve2", "started" })
	l.age(2 * fencedFor)
	assert.Equal(t, core.Running, l.state(vmid), "a list that is proof is not kept for long")
	assert.Equal(t, core.HostUnreachable, l.host("pve3").State)
}

func TestSinceComesFromTheUptime(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	vmid := l.Seed(pvesim.Guest{Host: "pve3", OnBoot: true})
	l.list()
	before := l.host("pve3").Since
	assert.WithinDuration(t, time.Now().Add(-48*time.Hour), before, time.Minute)

	l.Reboot("pve3", 40*time.Second)
	assert.Equal(t, core.Stopped, l.state(vmid))
	assert.WithinDuration(t, time.Now().Add(-40*time.Second), l.host("pve3").Since, 30*time.Second, "without a list")

	l.grant(vmAuditAlone)
	blind := l.through(withToken, "pve1")
	blind.list()
	assert.Equal(t, core.Host{Name: "pve3", State: core.HostUp}, blind.host("pve3"))
}

func TestSinceIsSteady(t *testing.T) {
	boot := time.Now()
	var h host
	for _, c := range []struct {
		why               string
		at, uptime, since int
	}{
		{"the first row is 5 s old", 1005, 1000, 5},
		{"a later one is 14 s old", 1044, 1030, 5},
		{"pvestatd stalls", 1300, 1030, 5},
		{"its statistics expire", 1400, 0, 5},
		{"it goes on", 1501, 1500, 5},
		{"a reboot", 1700, 20, 1680},
		{"another, while we could not look", 9000, 600, 8400},
	} {
		row := resource{Type: "node", Node: "a", Status: "online", Uptime: text(strconv.Itoa(c.uptime))}
		h = h.updated(row, boot.Add(time.Duration(c.at)*time.Second))
		assert.Equal(t, time.Duration(c.since)*time.Second, h.upSince.Sub(boot), c.why)
	}
}

func TestAHostThatFailedACallIsUnreachableUntilItAnswersOne(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	vmid := l.Seed(pvesim.Guest{Host: "pve3"})
	l.SetDaemonDown("pve3", true)
	assert.Equal(t, core.Unknown, l.state(vmid))
	l.age(hostDownFor)
	l.list()
	assert.Equal(t, core.HostUnreachable, l.host("pve3").State)

	l.SetDaemonDown("pve3", false)
	l.age(hostDownFor)
	l.list()
	assert.Equal(t, core.HostUp, l.host("pve3").State)
}

func TestAVMThatIsLeftOfARemovedHost(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	l.grant(vmAuditAlone)
	left, other := l.Seed(pvesim.Guest{Host: "pve3", Agent: pvesim.AgentRunning}), l.Seed(pvesim.Guest{})
	l.RemoveHost("pve3", time.Hour)
	vm := l.list()[left]
	assert.Equal(t, []bool{true, false, false}, []bool{vm.UUIDUnread, vm.UUIDDue, vm.UUIDQueued})
	assert.Equal(t, core.Unknown, l.state(left))
	_, err := l.driver.Complete(t.Context(), vm, time.Now())
	require.ErrorContains(t, err, "was removed")
	_, err = l.driver.GuestAddresses(t.Context(), vm)
	require.ErrorContains(t, err, "was removed")
	assert.Zero(t, l.Requests("/pve3/"))

	l.Delete(other)
	_, err = l.get(other)
	require.ErrorIs(t, err, core.ErrGone)
	l.Delete(left)
	l.list()
	assert.Len(t, l.driver.Hosts("lab"), 2)
}

func TestEachServerIsSpeltInOneWay(t *testing.T) {
	backend, _, err := open(`clusters: [{region: lab, url: "https://PVE1.example.com:8006/#v1:0", ` + withToken + `,
  fallback_urls: ["https://pve1.example.com:8006/api2/json/", "https://[fd00::1]", "https://proxy:443/site-a/api2"]}]`)
	require.NoError(t, err)
	assert.Equal(t, []string{"pve1.example.com:8006", "pve1.example.com:8006", "[fd00::1]:443", "proxy:443/site-a"},
		backend.Driver.(core.ServerLister).Servers("lab"))
}
