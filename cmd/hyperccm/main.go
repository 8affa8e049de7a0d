// Command hyperccm is a Kubernetes cloud-controller-manager for clusters whose
// Nodes are virtual machines.
package main

import (
	"errors"
	"fmt"
	"os"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Client and queue metrics.
)

// errReported is a failure that has been printed already.
var errReported = errors.New("reported")

func main() {
	command, err := newCommand(server.SetupSignalHandler())
	if err == nil {
		err = cli.RunNoErrOutput(command)
	}
	if err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(1)
	}
}
