package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// The periods that elapse in these scenarios are those over which a rate or a cost is measured.

const (
	slowCall     = 200 * time.Millisecond
	confirmAfter = 10
	// machineID is what a Node without SMBIOS reports in place of a UUID. With it, no UUID can rule a VM out.
	machineID = "3d1219c7c4c5404aaa1f6d2a48adfda4"
)

// notReady changes two VMs just after a poll, which is the worst time.
func notReady(t trial) {
	for _, c := range []struct {
		driver, title string
		lag           time.Duration
	}{{"proxmox", "proxmox", listLag}, {"azure", "azure", 0}, {"azure", "azure, with lists 12 s behind", listLag}} {
		t.in(c.driver, c.lag, func(l *lab) {
			names := namesOf(0, 3)
			for i := range names {
				l.join(machineOf(i), true)
			}
			l.Elapse(c.lag) // The stand-in's lists show the new VMs only after their lag.
			l.start("")
			l.secondsUntil(harness.HasIP, names...)
			l.platform.Stop(names[0])
			l.platform.Delete(names[1])
			l.guest.SetReady(false, names[:2]...)
			tainted := l.secondsUntil(harness.ShutDown, names[0])
			l.report(c.title+": seconds until tainted", confirmAfter+10, tainted)
			l.report(c.title+": seconds until deleted", confirmAfter+10, tainted+l.secondsUntil(nil, names[1]))
		})
	}
}

// longNotReady changes the VMs of two Nodes that have not been Ready for a while, just after both were read.
func longNotReady(t trial) {
	for _, driver := range []string{"proxmox", "azure"} {
		t.in(driver, listLag, func(l *lab) {
			names := namesOf(0, 3)
			for i := range names {
				l.join(machineOf(i), true)
			}
			l.Elapse(listLag) // The stand-in's lists show the new VMs only after their lag.
			l.start("")
			l.secondsUntil(harness.HasIP, names...)
			l.guest.SetReady(false, names[:2]...)
			l.Elapse(time.Minute)
			harness.AwaitGrowth(l, 2, "calls", l.platform.Calls)
			l.Elapse(slowCall)
			l.platform.Stop(names[0])
			l.platform.Delete(names[1])
			tainted := l.secondsUntil(harness.ShutDown, names[0])
			l.report(driver+": seconds until tainted", 30, tainted)
			l.report(driver+": seconds until deleted", 30, tainted+l.secondsUntil(nil, names[1]))
		})
	}
}

func firstNode(t trial) {
	t.in("proxmox", 0, func(l *lab) {
		l.addStrangers(2000)
		l.slowDown("", slowCall)
		for i, evidence := range []string{"a providerID", "a label", "a name"} {
			m := machineOf(i)
			providerID := l.platform.Create(m)
			kubelet := []harness.Kubelet{
				{Name: "preset", ProviderID: providerID},
				{Name: "labelled", Labels: map[string]string{"node.kubernetes.io/instance-id": m.Name}}, {Name: m.Name},
			}[i]
			kubelet.UUID, kubelet.NodeIP = m.UUID, m.IPs[0]
			l.guest.Register(kubelet)
			ccm := l.start("")
			l.report("seconds from the start, with "+evidence, 5, l.secondsUntil(harness.Initialised, kubelet.Name))
			ccm.Terminate()
		}
	})
}

func stoppedStrangers(t trial) {
	t.in("proxmox", 0, func(l *lab) {
		l.addStrangers(600)
		for _, name := range namesOf(strangers, strangers+600) {
			l.platform.Stop(name)
		}
		dead := machineOf(0)
		l.join(dead, false)
		l.join(machineOf(1), true) // Its VM shows that this is the cluster in which the other was.
		l.platform.Delete(dead.Name)
		l.slowDown("", slowCall)
		l.start("")
		l.report("seconds until deleted", 100, l.secondsUntil(nil, dead.Name))
	})
}

func deadHost(t trial) {
	t.in("proxmox", listLag, func(l *lab) {
		pve := l.platform.(*estate.Proxmox)
		host, dead := pve.HostName(3), machineOf(100)
		for i := range 100 {
			m := machineOf(i)
			m.Host = 3
			l.join(m, true)
		}
		l.join(dead, true)
		l.Elapse(listLag) // The stand-in's lists show the new VMs only after their lag.
		l.start("")
		l.secondsUntil(harness.HasIP, namesOf(0, 101)...)

		l.slowDown("/nodes/"+host+"/", 3*time.Second) // That is how long the other hosts try to reach it.
		pve.SetHostDown(host, 0)
		l.platform.Delete(dead.Name)
		lists, start := pve.Lists(), time.Now()
		l.guest.SetReady(false, namesOf(0, 101)...)
		l.report("seconds until the dead Node on another host is deleted", 40,
			time.Since(start).Seconds()+l.secondsUntil(nil, dead.Name))
		l.Elapse(time.Until(start.Add(time.Minute)))
		l.report("lists in the first minute", 10, float64(pve.Lists()-lists))
		silent := slices.DeleteFunc(namesOf(0, 100), func(name string) bool {
			return strings.Contains(l.guest.Node(name).Problem().Message, host)
		})
		l.report("Nodes that do not name their host", 0, float64(len(silent)))
	})
}

// deadNodes deletes the VMs while no CCM runs, so that it has never seen them.
func deadNodes(t trial) {
	for _, driver := range []string{"harvester", "kubevirt"} {
		t.in(driver, 0, func(l *lab) {
			vms, dead := l.platform.(*estate.KubeVirt), namesOf(0, 200)
			l.addStrangers(2000)
			l.each(len(dead), func(i int) { l.join(machineOf(i), true) })
			first := l.start("")
			l.secondsUntil(harness.Recorded, dead...)
			first.Terminate()
			l.each(len(dead), func(i int) {
				l.platform.Delete(dead[i])
				l.guest.SetReady(false, dead[i])
			})
			lists := vms.Lists()
			l.start("")
			l.report(driver+": seconds from the start until all are deleted", 60, l.secondsUntil(nil, dead...))
			l.report(driver+": lists", 10, float64(vms.Lists()-lists))
		})
	}
}

func unmatched(t trial) {
	var cpu []time.Duration
	for _, size := range []int{250, 1000} {
		t.in("proxmox", 0, func(l *lab) {
			l.addStrangers(2 * size)
			l.each(size, func(i int) {
				l.guest.Register(harness.Kubelet{Name: fmt.Sprint("lost-", i), UUID: machineOf(i).UUID})
			})
			ccm, start := l.start(""), time.Now()
			l.secondsUntil(harness.Problem("VMNotFound"), "lost-0")
			good := machineOf(size)
			l.platform.Create(good)
			l.guest.Register(harness.Kubelet{Name: good.Name, UUID: good.UUID, NodeIP: good.IPs[0]})
			waited := l.secondsUntil(harness.Initialised, good.Name)
			l.Elapse(time.Until(start.Add(30 * time.Second)))
			cpu = append(cpu, cpuTime(l.Stage, ccm.PID()))
			if size == 1000 {
				l.report("seconds for a good Node that registers among them", 3, waited)
				l.Elapse(30 * time.Second)
				l.report("percent of a core in the second half minute", 5,
					(cpuTime(l.Stage, ccm.PID())-cpu[1]).Seconds()/30*100)
			}
		})
	}
	t.report("1,000 Nodes and 2,000 VMs, times the CPU of a quarter", 5, cpu[1].Seconds()/cpu[0].Seconds())
}

func foreignGuests(t trial) {
	t.in("proxmox", 0, func(l *lab) {
		const guests = 1000
		l.addStrangers(guests)
		l.guest.Register(harness.Kubelet{Name: "lost", UUID: machineID})
		l.start("")
		l.Elapse(time.Minute)
		asked := l.platform.(*estate.Proxmox).Requests("/agent/")
		require.GreaterOrEqual(l, asked, guests, "not every guest was asked")
		l.report("questions to each guest in a minute", 3, float64(asked)/guests)
	})
}

// azureNotReady has standalone VMs, as lists give no power state for those.
func azureNotReady(t trial) {
	t.in("azure", 0, func(l *lab) {
		names := namesOf(0, 300)
		l.each(len(names), func(i int) {
			m := machineOf(i)
			m.InSet = false
			l.join(m, true)
		})
		l.start("")
		l.secondsUntil(harness.Recorded, names...)
		l.guest.SetReady(false, names...)
		l.Elapse(100 * time.Second)
		calls := l.platform.Calls()
		l.Elapse(time.Minute)
		l.report("reads a second, from 100 s on", 6, float64(l.platform.Calls()-calls)/60)
	})
}
