package main

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
)

// result is one driver at one size.
type result struct {
	driver         string
	nodes          int
	floor, elapsed time.Duration
	// cpu is the median of cpus, the process's own time in each run.
	cpu                       time.Duration
	cpus                      []time.Duration
	calls, writes, idleWrites int
	// fileMiB is the part of the memory that is the binary's own pages.
	peakMiB, fileMiB int
	// rested says that the cost at rest was measured.
	rested bool
	// idleCPU is a percentage of one core, and idleCalls per minute.
	idleCPU, idleCalls float64
	// delays is sorted. It is empty if they were not measured.
	delays []time.Duration
}

const tableHead = `| Driver | Nodes | Time | Floor | Ratio | CPU | Calls | Writes | Peak MiB (binary) ` +
	`| Idle CPU | Idle calls/min | Idle writes | Delay p50, p99 |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|
`

func (r result) ratio() float64 { return r.elapsed.Seconds() / r.floor.Seconds() }

func (r result) delay(percent int) time.Duration {
	return r.delays[(len(r.delays)*percent+99)/100-1].Round(time.Millisecond)
}

func (r result) row() string {
	delay := "-"
	if slices.Contains(r.delays, neverFollowed) {
		delay = fmt.Sprint("over ", neverFollowed)
	} else if len(r.delays) > 0 {
		delay = fmt.Sprint(r.delay(50), ", ", r.delay(99))
	}
	idle := "- | - | -"
	if r.rested {
		idle = fmt.Sprintf("%.1f%% | %.0f | %d", r.idleCPU, r.idleCalls, r.idleWrites)
	}
	return fmt.Sprintf("| %s | %d | %.1f s | %.1f s | %.2f | %.2f s | %d | %d | %d (%d) | %s | %s |\n",
		r.driver, r.nodes, r.elapsed.Seconds(), r.floor.Seconds(), r.ratio(), r.cpu.Seconds(), r.calls, r.writes,
		r.peakMiB, r.fileMiB, idle, delay)
}

// target is a limit on the worst of the results that it applies to.
type target struct {
	measure string
	limit   float64
	value   func(result) (value float64, applies bool)
}

func targets(results []result) []target {
	peakAt := func(nodes int) func(result) (float64, bool) {
		return func(r result) (float64, bool) { return float64(r.peakMiB), r.nodes == nodes }
	}
	ratioAt := func(driver string, nodes int) func(result) (float64, bool) {
		return func(r result) (float64, bool) { return r.ratio(), r.driver == driver && r.nodes == nodes }
	}
	// govmomi's simulator reads every VM again for each change, so vSphere's delay is mostly that one's.
	delayOn := func(vSphere bool) func(result) (float64, bool) {
		return func(r result) (float64, bool) {
			if !isWatched(r.driver) || vSphere != (r.driver == "vsphere") {
				return 0, false
			}
			return float64(r.delay(99).Milliseconds()), true
		}
	}
	return []target{
		{"1,000 Nodes on KubeVirt, times the floor", 1.5, ratioAt("kubevirt", 1000)},
		{"5,000 Nodes on Azure, times the floor", 1.3, ratioAt("azure", 5000)},
		{"1,000 Nodes on vSphere, times the floor", 1.3, ratioAt("vsphere", 1000)},
		{"5,000 Nodes on vSphere, times the floor", 1.3, ratioAt("vsphere", 5000)},
		{
			"5,000 Nodes on Azure, percent of a core at rest", 3,
			func(r result) (float64, bool) { return r.idleCPU, r.driver == "azure" && r.nodes == 5000 && r.rested },
		},
		{
			"Calls to KubeVirt, at any size", 25 + estate.Hosts,
			func(r result) (float64, bool) { return float64(r.calls), r.driver == "kubevirt" },
		},
		{"5,000 Nodes, times the CPU of 500", 11, func(r result) (float64, bool) {
			i := slices.IndexFunc(results, func(small result) bool {
				return small.driver == r.driver && small.nodes == 500
			})
			return r.cpu.Seconds() / results[max(i, 0)].cpu.Seconds(), i >= 0 && r.nodes == 5000
		}},
		{"Peak MiB at 1,000 Nodes", 100, peakAt(1000)},
		{"Peak MiB at 5,000 Nodes", 200, peakAt(5000)},
		{"VM change to Node on KubeVirt, Harvester and libvirt, p99 in ms", 250, delayOn(false)},
		{"The same on vSphere", 3000, delayOn(true)},
		{"Writes at rest", 0, func(r result) (float64, bool) { return float64(r.idleWrites), r.rested }},
	}
}

func printTargets(results []result) {
	fmt.Print("\n| Measure | At most | Worst | Verdict |\n|---|--:|--:|---|\n")
	for _, t := range targets(results) {
		var values []float64
		for _, r := range results {
			if value, applies := t.value(r); applies {
				values = append(values, value)
			}
		}
		worst, verdict := "-", "not measured"
		if values != nil {
			if worst, verdict = fmt.Sprint(math.Ceil(100*slices.Max(values))/100), "met"; slices.Max(values) > t.limit {
				verdict = "**missed**"
			}
		}
		fmt.Printf("| %s | %g | %s | %s |\n", t.measure, t.limit, worst, verdict)
	}
}
