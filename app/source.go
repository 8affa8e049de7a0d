package app

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/hyperccm/hyperccm/app/internal/stepdown"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// standardInput is the path that stands for standard input.
const standardInput = "-"

var errNoCloudConfig = errors.New("--cloud-config is required; give the path of the file that says where the VMs are")

// readInput reads a file that the command line names, and returns its name for messages.
func readInput(path string) (name string, text []byte, err error) {
	if path == standardInput {
		name = "standard input"
		text, err = cloudconfig.ReadStandardInput()
	} else {
		name = path
		text, err = cloudconfig.ReadOnce(path)
	}
	if err != nil {
		return name, nil, fmt.Errorf("%s: %w", name, err)
	}
	return name, text, nil
}

// opener returns an Opener with these drivers. The flag is the value of --cloud-provider.
func (d Drivers) opener(flag string) cloudconfig.Opener {
	drivers := cloudconfig.Drivers{}
	for name, driver := range d {
		drivers[name] = cloudconfig.Driver{Open: driver.Open, Dialect: driver.Dialect}
	}
	return cloudconfig.Opener{Drivers: drivers, Provider: flag, Instrument: provider.Instrument}
}

// configSource says where a cloud-config is, and opens it as often as it changes.
type configSource struct {
	opener cloudconfig.Opener
	path   string
	secret *secretSource
	// running is set once the controllers have been started.
	running bool
}

// fenceWith puts the drivers' calls behind the fence.
func (s *configSource) fenceWith(fence *stepdown.Fence) {
	s.opener.Instrument = func(backend string) core.Instrument {
		return func(next http.RoundTripper) http.RoundTripper { return fence.Wrap(provider.Instrument(backend)(next)) }
	}
}

func (s *configSource) open() (cloudconfig.Opened, error) {
	sources := cloudconfig.Sources{}
	name, text, err := s.read(sources)
	if err != nil {
		return cloudconfig.Opened{Sources: sources}, err
	}
	opener := s.opener
	opener.Secrets = s.secret.readNamed
	return opener.Open(name, text, sources)
}

// closeDrivers ends the drivers' sessions, of which a platform allows only so many.
func closeDrivers(backends []core.Backend) {
	var closing sync.WaitGroup
	for _, backend := range backends {
		if closer, ok := backend.Driver.(io.Closer); ok {
			closing.Go(func() { _ = closer.Close() }) // A session that cannot be ended runs out by itself.
		}
	}
	closing.Wait()
}

// read prefers the file to the Secret, as cloud-provider-azure does. The name stands for either in messages.
func (s *configSource) read(sources cloudconfig.Sources) (name string, text []byte, err error) {
	what := "the cloud-config"
	switch {
	case s.path == "" && s.secret.name == "":
		return "", nil, errNoCloudConfig
	case s.path == "":
		text, err = s.secret.read()
		return s.secret.String(), text, err
	case s.opener.Pod != nil:
		what = "the installed cloud-config"
		text, err = s.opener.Pod.ReadFile(s.path)
	case s.path == standardInput:
		return readInput(s.path)
	case s.running:
		text, err = sources.ReadRegular(s.path)
	default:
		text, err = sources.Read(s.path)
	}
	if err != nil {
		return "", nil, fmt.Errorf("%s: cannot read %s: %w", s.path, what, err)
	}
	return s.path, text, nil
}
