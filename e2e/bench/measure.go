package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// workers is hyperccm's default for --concurrent-node-syncs. The floor uses as many, so that the two compare.
const workers = 16

func machineOf(i int) estate.Machine {
	name := fmt.Sprint("node-", i)
	return estate.Machine{
		Name: name, UUID: uuid.NewSHA1(uuid.NameSpaceDNS, []byte(name)).String(), Host: i % estate.Hosts, InSet: true,
		IPs: []string{fmt.Sprintf("10.1.%d.%d", i/250, i%250+1), fmt.Sprintf("2001:db8::%x", i+1)},
	}
}

// newGuest starts a cluster in which every Node waits.
func newGuest(stage *harness.Stage, r *result) *harness.Guest {
	guest := harness.NewLastGuest(stage, stage.StartCluster())
	workqueue.ParallelizeUntil(stage.Context(), workers, r.nodes, func(i int) {
		m := machineOf(i)
		kubelet := harness.Kubelet{Name: m.Name, UUID: m.UUID, Bulky: true}
		// Proxmox's own CCM demands this, and libvirt's in-memory domains cannot be given addresses.
		if r.driver == "proxmox" || r.driver == "libvirt" {
			kubelet.NodeIP = m.IPs[0] + "," + m.IPs[1]
		}
		guest.Register(kubelet)
	})
	return guest
}

// measure gives the floor and the CCM a new cluster each time, so that neither has a warmer one.
func (s settings) measure(stage *harness.Stage, r *result) {
	var infra *harness.Cluster
	if estate.IsKubernetes(r.driver) {
		infra = stage.StartCluster(kubevirtsim.CRDs()...)
	}
	var trust harness.Guest // The platform outlives each guest, and leaves its environment here.
	platform := estate.NewVMs(stage, r.driver, &trust, infra)
	workqueue.ParallelizeUntil(stage.Context(), workers, r.nodes, func(i int) { platform.Create(machineOf(i)) })

	// One run is at the mercy of whatever else the machine does.
	// Long ones are repeated only where a target rests on their time.
	runs := 3
	if r.nodes > 2000 && r.driver != "azure" && r.driver != "vsphere" {
		runs = 1
	}
	var floors, times []time.Duration
	for run := 1; run <= runs; run++ {
		require.True(stage, harness.Perform(func(stage *harness.Stage) {
			floors = append(floors, floor(stage, newGuest(stage, r), r.nodes, s.most))
		}))
		require.True(stage, harness.Perform(func(stage *harness.Stage) {
			guest := newGuest(stage, r)
			guest.Env = trust.Env
			times = append(times, s.runCCM(stage, guest, platform, r, run == runs))
		}))
	}
	slices.Sort(floors)
	slices.Sort(times)
	slices.Sort(r.cpus)
	r.floor = floors[runs/2]
	r.elapsed = times[runs/2]
	r.cpu = r.cpus[runs/2]
}

// runCCM returns the time until all Nodes were initialised. The last run goes on to measure the rest.
func (s settings) runCCM(
	stage *harness.Stage, guest *harness.Guest, platform estate.VMs, r *result, last bool,
) (elapsed time.Duration) {
	nodes := watchNodes(stage, guest)
	args := append([]string{
		"--cloud-provider=" + r.driver,
		"--cloud-config=" + cloudConfigFile(stage, platform, r.driver),
		"--kubeconfig=" + allRights(guest),
	}, s.args...)
	writes, callsBefore := countWrites(stage, guest), platform.Calls()
	start := time.Now()
	ccm := guest.Run(s.binary, args...)
	defer ccm.Kill() // Another CCM may not end well on SIGTERM.
	nodes.awaitInitialised(stage, r.nodes, s.most)
	elapsed, r.calls = time.Since(start), max(r.calls, platform.Calls()-callsBefore)
	r.cpus = append(r.cpus, cpuTime(stage, ccm.PID()))
	if last {
		s.observeRest(stage, guest, platform, ccm, r, writes)
		if isWatched(r.driver) {
			r.delays = watchedDelays(nodes, platform, r)
		} else if r.nodes == s.pollAt {
			r.delays = polledDelays(stage, nodes, platform, r)
		}
		slices.Sort(r.delays)
	}
	if peak := memory(stage, ccm.PID(), "VmHWM"); peak > r.peakMiB {
		r.peakMiB, r.fileMiB = peak, memory(stage, ccm.PID(), "RssFile")
	}
	return elapsed
}

func (s settings) observeRest(
	stage *harness.Stage, guest *harness.Guest, platform estate.VMs, ccm *harness.Process, r *result, writes int,
) {
	r.writes = writesOnceQuiet(stage, guest) - writes
	// The cost at rest is highest in the largest cluster.
	if r.rested = r.nodes == slices.Max(s.sizes); !r.rested {
		return
	}
	calls, cpu := platform.Calls(), cpuTime(stage, ccm.PID())
	stage.Elapse(s.idle) // This is the period over which the cost at rest is measured.
	r.idleCPU = 100 * (cpuTime(stage, ccm.PID()) - cpu).Seconds() / s.idle.Seconds()
	r.idleCalls = float64(platform.Calls()-calls) / s.idle.Minutes()
	r.idleWrites = countWrites(stage, guest) - writes - r.writes
}

// cloudConfigFile is in the dialect of the platform's own CCM, so that either can read it.
func cloudConfigFile(stage *harness.Stage, platform estate.VMs, driver string) string {
	text := platform.CloudConfig()
	// cloud-provider-kubevirt takes its kubeconfig only as a path.
	if vms, ok := platform.(*estate.KubeVirt); ok && driver == "kubevirt" {
		text = fmt.Sprintf("kubeconfig: %s\nnamespace: %s\n",
			harness.WriteFile(stage, "infra.kubeconfig", vms.Kubeconfig()), vms.Name)
	}
	return harness.WriteFile(stage, "cloud-config", text)
}

func allRights(guest *harness.Guest) string {
	return guest.KubeconfigWith(harness.Rule("*", "*", "*"))
}

// neverFollowed is how long a Node is waited for, and so the delay of one that does not follow.
const neverFollowed = 3 * time.Minute

func delayOf(nodes *nodeWatch, name string, change func(), shown harness.Check) time.Duration {
	start := time.Now()
	change()
	if !nodes.await(neverFollowed, func() bool { return shown(nodes.seen[name]) == "" }) {
		return neverFollowed
	}
	return time.Since(start)
}

func isWatched(driver string) bool { return driver != "proxmox" && driver != "azure" }

// changeDelay gives a VM a new address. Where the addresses are the kubelet's, it moves the VM instead.
func changeDelay(nodes *nodeWatch, platform estate.VMs, r *result, number int) time.Duration {
	m := machineOf(number % r.nodes)
	hostLabels := map[string]string{"proxmox": "topology.proxmox.sinextra.dev/zone", "libvirt": "hyperccm.io/host"}
	if label := hostLabels[r.driver]; label != "" {
		to := (m.Host + 1 + number/r.nodes) % estate.Hosts
		return delayOf(nodes, m.Name, func() { platform.Migrate(m.Name, to) },
			harness.Label(label, platform.HostName(to)))
	}
	ip := fmt.Sprint("10.2.0.", number+1)
	change := func() { platform.(estate.Platform).SetIPs(m.Name, ip, m.IPs[1]) }
	return delayOf(nodes, m.Name, change, func(node harness.Node) string {
		if slices.Contains(node.Addresses(v1.NodeInternalIP), ip) {
			return ""
		}
		return "it has the old address"
	})
}

// watchedDelays changes one VM after another, for half a minute at most.
func watchedDelays(nodes *nodeWatch, platform estate.VMs, r *result) (delays []time.Duration) {
	for i, start := 0, time.Now(); i < 200 && time.Since(start) < 30*time.Second; i++ {
		delays = append(delays, changeDelay(nodes, platform, r, i))
	}
	return delays
}

// polledDelays changes one VM each second for a minute, so that the changes fall all over a poll.
func polledDelays(stage *harness.Stage, nodes *nodeWatch, platform estate.VMs, r *result) []time.Duration {
	delays := make([]time.Duration, min(60, r.nodes))
	workqueue.ParallelizeUntil(stage.Context(), len(delays), len(delays), func(i int) {
		stage.Elapse(time.Duration(i) * time.Second)
		delays[i] = changeDelay(nodes, platform, r, i)
	})
	return delays
}
