package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

const (
	libvirtHosts = 50
	// overLinear is how much faster than the cluster its cost may grow: 15 times the CPU for 10 times the Nodes.
	overLinear = 1.5
	// newNodeWait is the most seconds that a new Node may wait during an incident.
	newNodeWait = 5
)

// growth is an incident that is measured in a small cluster and in a large one.
type growth struct {
	driver  string
	machine func(i int) estate.Machine
	// incident returns once the CCM has dealt with it.
	incident func(l *lab, size int)
}

// cost is what a growth scenario took at one size.
type cost struct {
	// start is the CPU time until all Nodes were initialised, and incident that of the incident.
	start, incident time.Duration
	// longestWait is the seconds of the slowest Node that registered during the incident.
	longestWait float64
}

func massDeath(t trial) {
	t.compare(growth{"kubevirt", machineOf, func(l *lab, size int) {
		dead := namesOf(0, size*4/10)
		l.each(len(dead), func(i int) { l.platform.Delete(dead[i]) })
		l.each(len(dead), func(i int) { l.guest.SetReady(false, dead[i]) })
		require.True(l, l.reach(l.most, nil, dead...), "not every dead Node was deleted")
	}})
}

// sharedUUID has copies of a template with a fixed UUID. Some of them stop and some go, each of
// which changes the set of VMs that could be any Node's.
func sharedUUID(t trial) {
	copyOf := func(i int) estate.Machine {
		m := machineOf(i)
		m.UUID = machineOf(0).UUID
		return m
	}
	t.compare(growth{"kubevirt", copyOf, func(l *lab, size int) {
		stopped, deleted := namesOf(0, size/50), namesOf(size/50, size/25)
		l.each(len(stopped), func(i int) { l.platform.Stop(stopped[i]) })
		l.each(len(deleted), func(i int) { l.platform.Delete(deleted[i]) })
		l.guest.SetReady(false, slices.Concat(stopped, deleted)...)
		require.True(l, l.reach(l.most, harness.ShutDown, stopped...), "not every stopped VM's Node was tainted")
		require.True(l, l.reach(l.most, nil, deleted...), "not every dead Node was deleted")
	}})
}

// manyHosts cuts one host off, and powers off the domains of another.
func manyHosts(t trial) {
	if _, err := libvirtd.Find(); err != nil {
		t.Logf("Leaving out %s: %v", t.name, err)
		return
	}
	spread := func(i int) estate.Machine {
		m := machineOf(i)
		m.Host = i % libvirtHosts
		if i >= strangers {
			m.Host = libvirtHosts - 1 // A new Node's host is one that works.
		}
		return m
	}
	t.compare(growth{"libvirt", spread, func(l *lab, size int) {
		on := func(host int) (names []string) {
			for i := host; i < size; i += libvirtHosts {
				names = append(names, machineOf(i).Name)
			}
			return names
		}
		cutOff, stopped := on(0), on(1)
		l.platform.(*estate.Libvirt).Proxies[0].Break(libvirtd.Down)
		l.each(len(stopped), func(i int) { l.platform.Stop(stopped[i]) })
		l.guest.SetReady(false, slices.Concat(cutOff, stopped)...)
		require.True(l, l.reach(l.most, harness.ShutDown, stopped...), "not every stopped VM's Node was tainted")
		saysWhy := harness.Problem("PlatformUnreadable")
		require.True(l, l.reach(l.most, saysWhy, cutOff...), "not every Node says why it is kept")
	}})
}

func (t trial) compare(g growth) {
	var costs []cost
	for _, size := range t.sizes {
		t.in(g.driver, 0, func(l *lab) { costs = append(costs, l.measureGrowth(g, size)) })
	}
	small, large := costs[0], costs[1]
	ratio := func(phase string, small, large time.Duration) {
		measure := fmt.Sprintf("%s: %d Nodes, times the CPU of %d (%.2f s and %.2f s)",
			phase, t.sizes[1], t.sizes[0], large.Seconds(), small.Seconds())
		t.report(measure, overLinear*float64(t.sizes[1])/float64(t.sizes[0]), large.Seconds()/small.Seconds())
	}
	ratio("the start", small.start, large.start)
	ratio("the incident", small.incident, large.incident)
	for i, size := range t.sizes {
		t.report(fmt.Sprintf("seconds for the slowest new Node among %d", size), newNodeWait, costs[i].longestWait)
	}
}

func (l *lab) measureGrowth(g growth, size int) (c cost) {
	l.each(size, func(i int) { l.create(g.machine(i)) })
	ccm := l.start("")
	l.nodes.awaitInitialised(l.Stage, size, l.most)
	c.start = l.cpuOnceQuiet(ccm)

	incident, end := context.WithCancel(l.Context())
	var newcomers sync.WaitGroup
	defer newcomers.Wait()
	defer end()
	newcomers.Go(func() { c.longestWait = l.addNodesDuring(incident, g.machine) })
	g.incident(l, size)
	end()
	newcomers.Wait()
	c.incident = l.cpuOnceQuiet(ccm) - c.start
	return c
}

// create makes a VM, and a Node that waits to be initialised.
func (l *lab) create(m estate.Machine) {
	l.platform.Create(m)
	l.guest.Register(harness.Kubelet{Name: m.Name, UUID: m.UUID, NodeIP: m.IPs[0], Bulky: true})
}

// addNodesDuring registers one Node after another, a second apart, and returns the seconds that the slowest waited.
func (l *lab) addNodesDuring(incident context.Context, machine func(i int) estate.Machine) (longest float64) {
	for i := strangers; ; i++ {
		m := machine(i)
		l.create(m)
		longest = max(longest, l.secondsUntil(harness.Initialised, m.Name))
		harness.Elapse(incident, time.Second)
		if incident.Err() != nil {
			return longest
		}
	}
}

// cpuOnceQuiet returns the CCM's CPU time so far, once it uses under 5% of a core. Work that trails
// behind is then counted with its cause. A CCM that is never quiet is waited for for a minute.
func (l *lab) cpuOnceQuiet(ccm *harness.Process) time.Duration {
	used := cpuTime(l.Stage, ccm.PID())
	for range 60 {
		before := used
		l.Elapse(time.Second)
		used = cpuTime(l.Stage, ccm.PID())
		if used-before < 50*time.Millisecond {
			break
		}
	}
	return used
}
