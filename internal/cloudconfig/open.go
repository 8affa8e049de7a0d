// Package cloudconfig turns the text of a cloud-config into backends. It parses the text, finds the driver of each
// backend, and has that driver decode its settings. Every error is given together, each with its line. No message
// quotes a value, as any value may be a secret.
//
// Package config makes File public, so File has only the methods that a driver needs.
package cloudconfig

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hyperccm/hyperccm/core"
)

// Driver is what this package needs of an app.Driver.
type Driver struct {
	Open    func(*File, core.Instrument) (core.Backend, error)
	Dialect Dialect
}

// Drivers holds a program's drivers by name.
type Drivers map[string]Driver

func (d Drivers) names() []string { return slices.Sorted(maps.Keys(d)) }

// Opener opens cloud-configs with a program's drivers.
type Opener struct {
	Drivers Drivers
	// Provider is the value of --cloud-provider.
	Provider string
	// Instrument returns the wrapper for the transports of one backend.
	Instrument func(backend string) core.Instrument
	// Offline and Pod are passed on to each File.
	Offline bool
	Pod     *Pod
	// Secrets is nil if there is no cluster to read from.
	Secrets SecretReader
}

// Opened is a cloud-config that has been read, with a backend for each of its blocks.
type Opened struct {
	// Sources is set even if the cloud-config is bad.
	Sources  Sources
	Blocks   []Block
	Backends []core.Backend
	Command  Command
	// Settings holds the values of a valid cloud-config, before any flag overrides them.
	Settings []Key
	Warnings []string
	// Mistyped holds those Warnings that are about an unknown key in a section which only hyperccm reads.
	Mistyped []string
	// Again opens the same text with what the files that it names hold now, and adds those to the sources.
	Again func(Sources) Opened

	file *File
}

// Open returns the backends of a cloud-config. The name stands for it in messages.
// Each file that it names is noted in the sources, which may be nil.
func (o Opener) Open(name string, text []byte, sources Sources) (Opened, error) {
	opened := Opened{Sources: sources}
	file, err := Parse(name, text, o.Drivers)
	if err != nil {
		return opened, err
	}
	file.Offline, file.Pod = o.Offline, o.Pod
	file.sources, file.secrets = sources, o.Secrets
	opened.file = file
	opened.Again = func(sources Sources) Opened {
		again, _ := o.Open(name, text, sources) // Each block has its own errors.
		return again
	}

	// A sound block is opened even if another is not, so that every error is given at once.
	for _, block := range file.split(o.Drivers, o.Provider) {
		if block.Provider == "" {
			continue
		}
		backend, openErr := o.Drivers[block.Provider].Open(block.File, o.Instrument(block.Name))
		backend.Name, backend.Provider = block.Name, block.Provider
		block.checkFencing(&backend)
		opened.Blocks = append(opened.Blocks, block)
		opened.Backends = append(opened.Backends, backend)
		err = cmp.Or(err, openErr)
	}
	file.checkBlocksAgree()
	file.markServicesBackend(opened.Backends)
	opened.Command = file.command
	opened.Warnings, opened.Mistyped = file.Warnings(), file.mistypedKeys()
	if err := cmp.Or(file.Err(), err); err != nil {
		return opened, err
	}
	opened.Settings = opened.CurrentSettings()
	return opened, nil
}

// CurrentSettings is Settings with the changes that have since been made to the Backends.
func (o Opened) CurrentSettings() []Key { return o.file.allKeys(o.Backends) }

// Provider returns the driver of the first backend. It names the lease, and the provider to the framework.
func (o Opened) Provider() string {
	if len(o.Blocks) == 0 {
		return ""
	}
	return o.Blocks[0].Provider
}
