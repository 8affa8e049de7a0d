package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// joinAs binds a Node to a VM of its own, and returns the VMID.
func (r proxmoxRig) joinAs(name string, guest pvesim.Guest) int {
	vmid, _ := r.add(name, guest, anIP[0])
	r.Await(name, Initialised, Recorded)
	return vmid
}

func (r proxmoxRig) startWithOutOfService() {
	r.Start(quickNodes+"  pollInterval: 1s\n  outOfService: true\nclusters:\n"+r.pve.entry(), quickFlags...)
}

func (p pve) fallback(host string) string { return fmt.Sprintf("  fallback_urls: [%s]\n", p.URL(host)) }

// witnessATaint shows that the Nodes which fell silent before have had their turn.
func (r proxmoxRig) witnessATaint() {
	vmid := r.joinAs("witness", pvesim.Guest{Host: "pve2"})
	r.pve.SetStatus(vmid, "stopped")
	r.SetReady(false, "witness")
	r.Await("witness", ShutDown)
}

func TestProxmoxOnbootVMWaitsForItsHost(t *testing.T) {
	t.Parallel()
	for name, privileges := range map[string][]string{"UptimeVisible": {"Sys.Audit"}, "VMAuditAlone": nil} {
		t.Run(name, func(t *testing.T) {
			r := newProxmoxRig(t, 9)
			r.pve.grant(privileges...)
			first := r.start("")
			r.joinAs("onboot", pvesim.Guest{Host: "pve3", OnBoot: true})
			r.joinAs("by-hand", pvesim.Guest{Host: "pve3"})
			longUp := r.joinAs("long-up", pvesim.Guest{Host: "pve2", OnBoot: true})
			first.Stop()

			spare(t, r.Guest, "onboot")
			r.pve.Reboot("pve3", 40*time.Second)
			r.pve.SetStatus(longUp, "stopped")
			r.SetReady(false, "onboot", "by-hand", "long-up")
			r.pve.AwaitStatistics()
			r.start("")
			r.Await("by-hand", ShutDown)
			r.Await("onboot", Problem("VMStopped"), NotShutDown)
			if privileges != nil {
				r.Await("long-up", ShutDown)
			} else {
				r.Await("long-up", Problem("VMStopped"), NotShutDown)
			}
		})
	}
}

func TestProxmoxHostRebootsWhileItIsWatched(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.start("")
	onboot := r.joinAs("onboot", pvesim.Guest{Host: "pve3", OnBoot: true})
	r.joinAs("by-hand", pvesim.Guest{Host: "pve3"})
	end := spare(t, r.Guest, "onboot")
	r.pve.SetHostDown("pve3", time.Second)
	r.SetReady(false, "onboot", "by-hand")
	r.Await("onboot", Problem("PlatformUnreadable"), ProblemSays("is offline"))
	r.pve.Reboot("pve3", 0)
	r.pve.SetHostUp("pve3")
	r.Await("by-hand", ShutDown)
	r.Await("onboot", Problem("VMStopped"), NotShutDown)

	// Once the host has started the VM, a later stop counts like any other.
	r.pve.SetStatus(onboot, "running")
	r.Await("onboot", Problem(""))
	end()
	r.pve.SetStatus(onboot, "stopped")
	r.Await("onboot", ShutDown)
}

func TestProxmoxStoppedVMInTheHAStateError(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.start("")
	startFailed := r.joinAs("start-failed", pvesim.Guest{HAState: "started"})
	restarting := r.joinAs("restarting", pvesim.Guest{HAState: "started"})
	r.joinAs("stop-failed", pvesim.Guest{HAState: "error"})
	spare(t, r.Guest, "restarting", "stop-failed")
	r.pve.SetStatus(restarting, "stopped")
	r.pve.Edit(startFailed, func(g *pvesim.Guest) { g.Status, g.HAState = "stopped", "error" })
	r.SetReady(false, "restarting", "stop-failed", "start-failed")
	r.Await("start-failed", ShutDown)
	r.Await("restarting", Problem("VMStopped"), NotShutDown)
	r.witnessATaint()
}

func TestProxmoxHostThatIsCutOffProvesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		how        pvesim.Isolation
		privileges []string
	}{
		"WithoutCorosync":         {pvesim.StartedWithoutCorosync, nil},
		"WithoutCorosyncSysAudit": {pvesim.StartedWithoutCorosync, []string{"Sys.Audit"}},
		"InTheMinority":           {pvesim.Partitioned, nil},
		"CorosyncStopped":         {pvesim.CorosyncStopped, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newProxmoxRig(t, 9)
			r.pve.grant(c.privileges...)
			first := r.startWith(strings.Replace(r.pve.entry(), r.pve.URL("pve1"), r.pve.URL("pve2"), 1))
			recovered := r.joinAs("recovered", pvesim.Guest{Host: "pve1"})
			dead := r.joinAs("dead", pvesim.Guest{Host: "pve3"})
			r.joinAs("ready", pvesim.Guest{Host: "pve3"})

			// pve1 is reset, and misses that its VM now runs elsewhere and that there is a new one.
			r.pve.Isolate("pve1", c.how, time.Hour)
			r.pve.Reboot("pve1", time.Hour)
			r.pve.Edit(recovered, func(g *pvesim.Guest) { g.Host = "pve2" })
			r.joinAs("newer", pvesim.Guest{Host: "pve2"})
			r.Await("recovered", Label(pveZone, "pve2"))
			first.Stop()

			spare(t, r.Guest, "recovered", "newer")
			r.SetReady(false, "recovered", "newer")
			second := r.start("")
			for _, name := range []string{"recovered", "newer"} {
				r.Await(name, Problem("PlatformUnreadable"), ProblemSays("no quorum"), Label(pveZone, "pve2"))
			}
			second.Stop()

			r.pve.Delete(dead)
			r.SetReady(false, "dead")
			r.start(r.pve.fallback("pve2"))
			r.AwaitDeleted("dead")
			r.Await("recovered", Problem(""), Label(pveZone, "pve2"))
			r.Await("newer", Problem(""))
		})
	}
}

// Two hosts and a QDevice are a common cluster, and VM.Audit does not show that one of them has quorum.
func TestProxmoxNewNodeJoinsHalfACluster(t *testing.T) {
	t.Parallel()
	options := pvesim.Options{Version: 9, Hosts: []string{"pve1", "pve2"}, QuorumDevice: true}
	p := pve{region: "lab", Cluster: pvesim.Start(options)}
	t.Cleanup(p.Close)
	p.grant()
	p.SetHostDown("pve2", time.Hour)
	r := proxmoxRig{pve: p, Guest: clusters.guest(t)}
	r.start("")
	vmid := r.joinAs("worker", pvesim.Guest{})

	end := spare(t, r.Guest, "worker")
	p.SetStatus(vmid, "stopped")
	r.SetReady(false, "worker")
	r.Await("worker", Problem("PlatformUnreadable"), ProblemSays("grant Sys.Audit"))
	end()
	p.grant("Sys.Audit")
	r.Await("worker", ShutDown)
}

func TestProxmoxVMLeftOfARemovedHostHoldsUpNoDeletion(t *testing.T) {
	r := newProxmoxRig(t, 9)
	first := r.start("")
	r.joinAs("left", pvesim.Guest{Host: "pve3"})
	gone := r.joinAs("gone", pvesim.Guest{Host: "pve2"})
	r.joinAs("ready", pvesim.Guest{Host: "pve2"})
	first.Stop()

	spare(t, r.Guest, "left")
	r.pve.Seed(pvesim.Guest{Host: "pve3", SMBIOS: "uuid=" + otherUUID})
	r.pve.RemoveHost("pve3", time.Hour)
	r.pve.Delete(gone)
	r.SetReady(false, "left", "gone")
	calls := r.pve.Requests("/pve3/")
	r.start("")
	r.AwaitDeleted("gone")
	r.Await("left", Problem("PlatformUnreadable"), ProblemSays(`"pve3" was removed`))
	assert.Equal(t, calls, r.pve.Requests("/pve3/"))
}

func TestProxmoxUsesFallbackURLsWhenPvedaemonIsDown(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Token", "Login"} {
		t.Run(kind, func(t *testing.T) {
			r := newProxmoxRig(t, 9)
			r.pve.grant("Sys.Audit")
			entry := r.pve.entry()
			if kind == "Login" {
				acl := map[string][]string{"/": {"VM.Audit"}}
				r.pve.SetAccount(pvesim.Account{ID: "ccm@pve", Secret: pveSecret, ACL: acl})
				entry = strings.Replace(entry, "token_id: "+pveToken, "username: ccm@pve", 1)
				entry = strings.Replace(entry, "token_secret", "password", 1)
			}
			r.pve.SetDaemonDown("pve1", true)
			r.startWith(entry + r.pve.fallback("pve2"))
			r.join("stopped", "gone", "ready")
			r.pve.SetStatus(100, "stopped")
			r.pve.Delete(101)
			r.SetReady(false, "stopped", "gone")
			r.Await("stopped", ShutDown)
			r.AwaitDeleted("gone")
		})
	}
}

func TestProxmoxHibernatedVMIsSuspended(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.startWithOutOfService()
	all := []string{"hibernated", "unlocked", "paused"}
	r.join(all...)
	end := spare(t, r.Guest, all...)
	r.pve.Hibernate(100)
	r.pve.Edit(101, func(g *pvesim.Guest) { g.Status, g.VMState = "stopped", true })
	r.pve.SetStatus(102, "paused")
	r.SetReady(false, all...)
	for _, name := range all {
		r.Await(name, Problem("VMSuspended"))
		r.AwaitWarning(name, "VMSuspended")
	}
	r.witnessATaint()

	// With its saved memory discarded, the VM is plainly off.
	end()
	r.pve.Edit(100, func(g *pvesim.Guest) { g.Lock, g.VMState = "", false })
	r.Await("hibernated", ShutDown, outOfService(true))
}

func TestProxmoxFencedHostIsProof(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.startWithOutOfService()
	managed := r.joinAs("managed", pvesim.Guest{Host: "pve3", HAState: "started"})
	r.joinAs("neighbour", pvesim.Guest{Host: "pve3"})
	both := []string{"managed", "neighbour"}

	end := spare(t, r.Guest, both...)
	r.pve.SetHostDown("pve3", time.Minute)
	r.pve.SetHostHAState("pve3", "fence")
	r.pve.Edit(managed, func(g *pvesim.Guest) { g.HAState = "fence" })
	r.SetReady(false, both...)
	for _, name := range both {
		r.Await(name, Problem("PlatformUnreadable"), ProblemSays(`"pve3"`))
	}
	r.witnessATaint()
	end()

	r.pve.SetHostHAState("pve3", "unknown")
	r.pve.Edit(managed, func(g *pvesim.Guest) { g.HAState = "recovery" })
	for _, name := range both {
		r.Await(name, ShutDown, outOfService(true))
	}

	r.pve.Edit(managed, func(g *pvesim.Guest) { g.Host, g.HAState = "pve2", "started" })
	r.SetReady(true, "managed")
	r.Await("managed", NotShutDown, outOfService(false), Label(pveZone, "pve2"))
}
