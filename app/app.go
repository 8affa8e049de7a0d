// Package app is hyperccm's command, with all its flags and subcommands. It is for a
// program that builds hyperccm with drivers of its own choice, and needs only to call Main.
package app

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Client and queue metrics.

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

// Drivers holds a program's drivers by the names that `provider:` gives them, in lower case.
type Drivers map[string]Driver

// Driver is one platform.
type Driver struct {
	// Open returns the backend that a cloud-config describes. It makes no call to the platform.
	Open func(*config.File, core.Instrument) (core.Backend, error)
	// Dialect recognises the cloud-config of the platform's own CCM. Without one, users write `provider:`.
	Dialect config.Dialect
	// Lease names the leader lease of the platform's own CCM, if that is not the framework's default.
	// Sharing it keeps the two from ever running at once.
	Lease string
}

var (
	// errReported is a failure that has been printed already.
	errReported = errors.New("reported")
	// errFindings ends a subcommand that ran, and found something wrong.
	errFindings = fmt.Errorf("findings %w", errReported)
)

// gcPercent is a quarter of Go's default. A CCM is mostly cache and mostly idle, so memory is dearer than collections.
const gcPercent = 25

// Main runs the command line in os.Args. If that fails, it ends the process.
func Main(drivers Drivers) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	root, err := newCommand(filepath.Base(os.Args[0]), drivers)
	if err == nil {
		err = cli.RunNoErrOutput(root)
	}
	if err == nil {
		return
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, err)
	}
	// A script must tell a subcommand that could not run from one with findings.
	if root != nil && !errors.Is(err, errFindings) {
		if called, _, _ := root.Find(os.Args[1:]); called != root {
			os.Exit(2)
		}
	}
	os.Exit(1)
}
