package proxmox

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

const (
	movedVM = 100
	newVM   = 102
)

// isolateFirst cuts pve1 off and resets it. The others recover its VM, and make a new one.
func (l lab) isolateFirst(how pvesim.Isolation, ago time.Duration) {
	l.Seed(pvesim.Guest{VMID: movedVM, Host: "pve1"})
	l.Seed(pvesim.Guest{Host: "pve3"})
	l.Isolate("pve1", how, ago)
	l.Reboot("pve1", ago)
	l.Edit(movedVM, func(g *pvesim.Guest) { g.Host = "pve2" })
	l.Seed(pvesim.Guest{VMID: newVM, Host: "pve3"})
}

func TestAMemberThatIsCutOffProvesNothing(t *testing.T) {
	sysAudit := map[string][]string{"/": everything}
	for name, c := range map[string]struct {
		how  pvesim.Isolation
		ago  time.Duration
		acl  map[string][]string
		says string
	}{
		"partitioned":                     {pvesim.Partitioned, time.Minute, sysAudit, "has no quorum"},
		"partitioned, VM.Audit":           {pvesim.Partitioned, time.Minute, vmAuditAlone, "half of its cluster"},
		"no corosync":                     {pvesim.StartedWithoutCorosync, time.Minute, sysAudit, "has no quorum"},
		"no corosync, VM.Audit":           {pvesim.StartedWithoutCorosync, time.Minute, vmAuditAlone, "no other host"},
		"corosync stopped":                {pvesim.CorosyncStopped, time.Minute, sysAudit, "has no quorum"},
		"corosync long stopped, VM.Audit": {pvesim.CorosyncStopped, time.Hour, vmAuditAlone, "half of its cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, pvesim.Options{Version: 9}, withToken)
			l.grant(c.acl)
			l.isolateFirst(c.how, c.ago)

			for _, vmid := range []int{movedVM, newVM} {
				_, err := l.through(withToken, "pve1").get(vmid)
				require.ErrorContains(t, err, c.says)
				require.NotErrorIs(t, err, core.ErrGone)

				// If the first list looked sound, it takes a second read to find where the VM went.
				withFallback := l.through(withToken, "pve1", "pve2")
				assert.NotEqual(t, core.Stopped, withFallback.state(vmid))
				assert.Equal(t, core.Running, withFallback.state(vmid), "the next URL is asked")
			}

			// The driver has known the truth, and then only the host that is cut off answers.
			informed := l.through(withToken, "pve2", "pve1")
			require.Len(t, informed.list(), 3)
			l.SetFilesystemDown("pve2", true)
			for range 2 {
				vms, err := informed.driver.List(t.Context(), "lab")
				require.ErrorContains(t, err, c.says)
				assert.Empty(t, vms)
			}
			truth := map[text]text{"100": "pve2", "101": "pve3", "102": "pve3"}
			assert.Equal(t, truth, informed.driver.regions["lab"].placements())
			assert.Equal(t, core.HostUp, informed.host("pve3").State)

			l.SetHostUp("pve1")
			assert.Len(t, informed.list(), 3)
		})
	}
}

func TestAListComesFromTheNextURLIfTheFirstIsCutOff(t *testing.T) {
	for _, how := range []pvesim.Isolation{pvesim.Partitioned, pvesim.CorosyncStopped, pvesim.StartedWithoutCorosync} {
		l := newLab(t, pvesim.Options{Version: 9}, withToken)
		l.grant(vmAuditAlone)
		l.isolateFirst(how, time.Hour)
		vms := l.list()
		assert.Equal(t, []string{"pve2", "pve3"}, []string{vms[movedVM].Host, vms[newVM].Host})
		assert.Equal(t, core.HostUnreachable, l.host("pve1").State)
	}
}

// A token for one pool may see no VM of another host in the old list.
func TestAHostThatLostItsPeersAndTheirVMsIsInDoubt(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken).through(withToken, "pve2", "pve1")
	l.grant(vmAuditAlone)
	l.Isolate("pve1", pvesim.StartedWithoutCorosync, time.Hour)
	vmid := l.Seed(pvesim.Guest{Host: "pve3"})
	l.list()
	l.SetFilesystemDown("pve2", true)
	l.Intercept(func(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
		if strings.Contains(r.URL.Path, "/qemu/") {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		cluster.ServeHTTP(w, r)
	})
	_, err := l.get(vmid)
	require.ErrorContains(t, err, "no other host")
}

func TestAVMsOwnHostIsCutOffButStillGetsCalls(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	vmid := l.Seed(pvesim.Guest{Host: "pve3"})
	l.list()
	l.Isolate("pve3", pvesim.Partitioned, time.Minute)
	l.Reboot("pve3", 0)
	l.Edit(vmid, func(g *pvesim.Guest) { g.Host = "pve2" })
	assert.Equal(t, core.Unknown, l.state(vmid), "its old host calls it stopped")
	assert.Equal(t, core.Running, l.state(vmid))
}

func TestOneHostsQuorumDoesNotVouchForAnothersAnswer(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	l.isolateFirst(pvesim.Partitioned, time.Minute)
	l.Intercept(func(w http.ResponseWriter, r *http.Request, cluster http.Handler) {
		if r.FormValue("type") == "node" && strings.HasSuffix(l.URL("pve1"), r.Host) {
			panic(http.ErrAbortHandler) // The host dies just after it has called the VMID free.
		}
		cluster.ServeHTTP(w, r)
	})
	assert.Equal(t, core.Running, l.state(newVM))
}

func TestReadsAtOnceAreAllKeptFromAMemberThatIsCutOff(t *testing.T) {
	l := newLab(t, pvesim.Options{Version: 9}, withToken)
	l.grant(vmAuditAlone)
	l.isolateFirst(pvesim.Partitioned, time.Minute)
	var group sync.WaitGroup
	for i := range 40 {
		group.Go(func() {
			vm, err := l.get([]int{movedVM, newVM}[i%2])
			assert.NoError(t, err)
			assert.Equal(t, core.Running, vm.State)
		})
	}
	group.Wait()
}

func TestSmallClustersStillGiveProof(t *testing.T) {
	one, two := []string{"pve1"}, []string{"pve1", "pve2"}
	remove := func(l lab) { l.RemoveHost("pve2", time.Hour) }
	leaveVM := func(l lab) { l.Seed(pvesim.Guest{Host: "pve2"}) }
	lose := func(l lab) { l.SetHostDown("pve2", time.Minute) }
	for name, c := range map[string]struct {
		options pvesim.Options
		steps   []func(lab)
		// needsQuorum says that a host which is cut off looks the same, but for its quorum.
		needsQuorum bool
	}{
		"a lone host":                   {options: pvesim.Options{Hosts: one}},
		"the last host":                 {options: pvesim.Options{Hosts: two}, steps: []func(lab){remove}},
		"the last host, with a VM left": {pvesim.Options{Hosts: two}, []func(lab){leaveVM, remove}, true},
		"one of two, with a QDevice": {
			pvesim.Options{Hosts: two, QuorumDevice: true}, []func(lab){leaveVM, lose}, true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.Version = 9
			l := newLab(t, c.options, withToken)
			running := l.Seed(pvesim.Guest{SMBIOS: "uuid=" + someUUID})
			stopped := l.Seed(pvesim.Guest{Status: "stopped"})
			for _, step := range c.steps {
				step(l)
			}
			givesProof := func(l lab) {
				assert.Subset(t, slices.Collect(maps.Keys(l.list())), []int{running, stopped})
				assert.Equal(t, core.Stopped, l.state(stopped))
				_, err := l.get(999)
				require.ErrorIs(t, err, core.ErrGone)
			}
			givesProof(l)

			l.grant(vmAuditAlone)
			l = l.through(withToken, c.options.Hosts...)
			if !c.needsQuorum {
				givesProof(l)
				return
			}
			vms, err := l.driver.List(t.Context(), "lab")
			_, partial := errors.AsType[core.PartialError](err)
			assert.True(t, partial, "new Nodes can still be bound")
			require.Len(t, vms, 1)
			assert.Equal(t, []any{someUUID, core.Running}, []any{vms[0].UUID, vms[0].State})
			assert.Equal(t, core.HostUp, l.host("pve1").State)
			for _, vmid := range []int{stopped, 999} {
				_, err = l.get(vmid)
				require.ErrorContains(t, err, "grant Sys.Audit")
			}
		})
	}
}

func TestFallbackURLsCoverADaemonThatIsDown(t *testing.T) {
	for name, fail := range map[string]func(*pvesim.Cluster, string, bool){
		"pvedaemon":   (*pvesim.Cluster).SetDaemonDown,
		"pve-cluster": (*pvesim.Cluster).SetFilesystemDown,
	} {
		for kind, credentials := range map[string]string{"token": withToken, "login": "username: a@b, password: c"} {
			t.Run(name+", "+kind, func(t *testing.T) {
				l := newLab(t, pvesim.Options{Version: 9}, credentials)
				l.SetAccount(pvesim.Account{ID: "a@b", Secret: "c", ACL: map[string][]string{"/": everything}})
				vmid := l.Seed(pvesim.Guest{Host: "pve3", Status: "stopped"})
				fail(l.Cluster, "pve1", true)
				assert.Equal(t, core.Stopped, l.state(vmid))
				assert.Equal(t, core.HostUp, l.host("pve3").State)
				_, err := l.get(999)
				require.ErrorIs(t, err, core.ErrGone)
			})
		}
	}
}
