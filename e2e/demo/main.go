// Command demo shows the built hyperccm at work, against real API servers on
// loopback. Each step waits for its outcome, so the demo fails if hyperccm does.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func main() {
	keep := flag.Bool("keep", false, "keep everything running afterwards, and print the kubeconfigs")
	name := flag.String("platform", "", "the one platform to show; by default KubeVirt, and then five at once")
	flag.Parse()
	driver := cmp.Or(*name, "kubevirt")
	if !slices.Contains(estate.AllDrivers, driver) {
		fmt.Fprintf(os.Stderr, "No platform %q; choose from %v.\n", driver, estate.AllDrivers)
		os.Exit(2)
	}
	if _, err := libvirtd.Find(); err != nil && driver == "libvirt" {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}

	succeeded := harness.Perform(func(s *harness.Stage) { perform(&stage{Stage: s}, driver, *name == "", *keep) })
	fmt.Println("\nEverything is stopped and removed.")
	if !succeeded {
		os.Exit(1)
	}
}
