package app

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/hyperccm/hyperccm/app/internal/reload"
	"github.com/hyperccm/hyperccm/app/internal/stepdown"
	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// standardInput stands for it in the place of a path.
const standardInput = "-"

var errNoCloudConfig = errors.New("--cloud-config is required; give the path of the file that says where the VMs are")

// readInput reads a file that the command line names, and returns its name for messages.
func readInput(path string) (name string, text []byte, err error) {
	name = path
	if path == standardInput {
		name = "standard input"
		text, err = cloudconfig.ReadStandardInput()
	} else {
		text, err = cloudconfig.ReadLimited(path)
	}
	if err != nil {
		return name, nil, fmt.Errorf("%s: %w", name, err)
	}
	return name, text, nil
}

// platform is what a cloud-config describes.
type platform struct {
	reload.Opened
	file     *config.File
	keys     cloudconfig.Command
	warnings []string
}

// provider is the first backend's. It names the lease, and the provider to the framework.
func (p platform) provider() string {
	if len(p.Blocks) == 0 {
		return ""
	}
	return p.Blocks[0].Provider
}

// opener opens one cloud-config, as often as it changes.
type opener struct {
	drivers        Drivers
	path, provider string
	secret         *secretSource
	offline        bool
	// pod is nil if the cloud-config is for this process.
	pod *cloudconfig.Pod
	// running is set once the controllers have been started.
	running bool
	// fence is nil unless the controllers run.
	fence *stepdown.Fence
}

func (o opener) open() (opened platform, err error) {
	opened.Sources = cloudconfig.Sources{}
	file, err := o.read(opened.Sources)
	if err != nil {
		return opened, err
	}
	return o.decode(file, opened.Sources)
}

// read prefers the file to the Secret, as cloud-provider-azure does.
func (o opener) read(sources cloudconfig.Sources) (*config.File, error) {
	switch {
	case o.path != "" && o.pod != nil:
		text, err := o.pod.ReadFile(o.path)
		if err != nil {
			return nil, fmt.Errorf("%s: cannot read the installed cloud-config: %w", o.path, err)
		}
		return sources.Parse(o.path, text)
	case o.path == standardInput:
		name, text, err := readInput(o.path)
		if err != nil {
			return nil, err
		}
		return sources.Parse(name, text)
	case o.path != "" && o.running:
		return sources.Reread(o.path)
	case o.path != "":
		return sources.Read(o.path)
	case o.secret.name == "":
		return nil, errNoCloudConfig
	}
	text, err := o.secret.read()
	if err != nil {
		return nil, err
	}
	return sources.Parse(o.secret.String(), text)
}

func (o opener) decode(file *config.File, sources cloudconfig.Sources) (opened platform, err error) {
	opened.Sources = sources
	opened.Again = func(sources cloudconfig.Sources) reload.Opened {
		again, _ := o.decode(file.Again(sources), sources) // Each block has its own errors.
		return again.Opened
	}
	file.Offline, file.Pod = o.offline, o.pod
	dialects := map[string]config.Dialect{}
	for name, driver := range o.drivers {
		dialects[name] = driver.Dialect
	}
	blocks, err := file.Blocks(dialects, o.provider)
	// A block that is sound is read all the same, so that every error is given at once.
	for _, block := range blocks {
		if block.Provider == "" {
			continue
		}
		backend, openErr := o.drivers[block.Provider].Open(block.File, o.instrument(block.Name))
		backend.Name, backend.Provider = block.Name, block.Provider
		opened.Blocks, opened.Backends, err = append(opened.Blocks, block), append(opened.Backends, backend), cmp.Or(err, openErr)
	}
	file.Reconcile(opened.Backends)
	opened.file, opened.keys, opened.warnings = file, file.Command, file.Warnings()
	err = cmp.Or(file.Err(), err)
	if err == nil {
		opened.Settings = file.Settings(opened.Backends)
	}
	return opened, err
}

func (o opener) instrument(backend string) core.Instrument {
	if o.fence == nil {
		return provider.Instrument(backend)
	}
	return func(next http.RoundTripper) http.RoundTripper {
		return o.fence.Wrap(provider.Instrument(backend)(next))
	}
}
