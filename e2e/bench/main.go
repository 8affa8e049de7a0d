// Command bench measures any CCM binary on real control planes, beside the floor
// that the API server itself sets. docs/performance.md gives the method.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

const (
	clusterSizes = "500,1000,5000"
	growthSizes  = "500,5000"
)

// settings holds the values of the flags.
type settings struct {
	binary     string
	args       []string
	idle, most time.Duration
	// pollAt is the one size at which the delay of a polled platform is measured, as that takes minutes.
	pollAt int
	// sizes are numbers of Nodes.
	sizes []int
}

func main() {
	var s settings
	flag.StringVar(&s.binary, "ccm", harness.Binary(), "the CCM to measure")
	args := flag.String("args", "", "further arguments for it")
	available := estate.Drivers
	if _, err := libvirtd.Find(); err == nil {
		available = estate.AllDrivers
	}
	drivers := flag.String("drivers", strings.Join(available, ","), "the platforms; libvirt needs libvirtd")
	nodes := flag.String("nodes", "", "the sizes (default "+clusterSizes+"; for scenarios "+growthSizes+")")
	flag.DurationVar(&s.idle, "idle", time.Minute, "how long to watch it at rest, at the largest size")
	flag.DurationVar(&s.most, "timeout", 15*time.Minute, "how long to wait for all Nodes")
	flag.IntVar(&s.pollAt, "poll-at", 1000, "the size at which to measure the delay of a polled platform")
	named := flag.String("scenarios", "",
		"run these scenarios, or \"all\", in place of whole clusters: "+strings.Join(scenarioNames(), ", "))
	flag.Parse()
	s.args = strings.Fields(*args)
	if _, err := os.Stat(s.binary); err != nil {
		refuse("-ccm: %v", err)
	}
	if *named != "" {
		s.sizes = parseSizes(cmp.Or(*nodes, growthSizes))
		s.runScenarios(*named)
		return
	}

	s.sizes = parseSizes(cmp.Or(*nodes, clusterSizes))
	for driver := range strings.SplitSeq(*drivers, ",") {
		if !slices.Contains(available, driver) {
			refuse("-drivers has %q; choose from %v (libvirt needs libvirtd)", driver, available)
		}
	}

	fmt.Print(tableHead)
	var results []result
	for driver := range strings.SplitSeq(*drivers, ",") {
		for _, size := range s.sizes {
			r := result{driver: driver, nodes: size}
			if !harness.Perform(func(stage *harness.Stage) { s.measure(stage, &r) }) {
				os.Exit(1)
			}
			fmt.Print(r.row())
			results = append(results, r)
		}
	}
	printTargets(results)
}

func parseSizes(list string) (sizes []int) {
	for text := range strings.SplitSeq(list, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size < 1 {
			refuse("-nodes has %q; write numbers such as 100,1000", text)
		}
		sizes = append(sizes, size)
	}
	return sizes
}

func refuse(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(2)
}
