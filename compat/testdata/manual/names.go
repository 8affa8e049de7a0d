// Package manual uses each Go name that a release's "Writing a driver" shows, as a driver of that
// time would. If it does not compile, such a driver does not either. Add to it, and change nothing.
package manual

import (
	"context"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/app"
	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
)

// driver has the released methods, so no interface that it implements can gain or change one.
type driver interface {
	Traits() core.Traits
	Scopes() []core.Scope
	Parse(providerID string) (core.Ref, bool)
	List(context.Context, core.Scope) ([]core.VM, error)
	Get(context.Context, core.Ref) (core.VM, error)
}

var _ core.Driver = driver(nil)

var _ core.Watcher = interface {
	Watch(context.Context, core.Sink)
}(nil)

var _ core.GuestNamer = interface {
	GuestHostname(context.Context, core.VM) (string, error)
}(nil)

var _ core.GuestAddresser = interface {
	GuestAddresses(context.Context, core.VM) ([]core.Address, error)
}(nil)

var _ core.Completer = interface {
	Complete(context.Context, core.VM, time.Time) (core.VM, error)
}(nil)

var _ core.ListSharer = interface {
	GetSince(context.Context, core.Ref, time.Time) (core.VM, error)
}(nil)

var _ core.Locator = interface {
	Locate(providerID string, labels, annotations map[string]string) core.Clue
}(nil)

var _ core.NonVMLister = interface {
	NonVMs(core.Scope) []core.NonVM
}(nil)

var _ core.Checker = interface {
	CheckRights(context.Context, core.VM) []core.Right
}(nil)

var _ core.Rotator = interface {
	Probe(context.Context, core.Scope) error
	Rotate(core.Scope, core.Driver)
}(nil)

var _ core.Previewer = interface {
	Preview(context.Context, core.Demand) core.Preview
}(nil)

var _ core.Announcer = interface {
	Requests(*v1.Service) []string
	Ignore() map[string]string
}(nil)

var _ core.HostLister = interface {
	Hosts(core.Scope) []core.Host
}(nil)

var _ core.HostGetter = interface {
	GetHost(context.Context, core.Scope, string) (core.Host, error)
}(nil)

var _ core.ServerLister = interface {
	Servers(core.Scope) []string
}(nil)

var _ core.Fencer = interface {
	CheckFencing(context.Context) error
	CanFence(context.Context, core.VM) error
	PowerOff(context.Context, core.VM) error
	PowerOn(context.Context, core.VM) error
}(nil)

var _ core.VIPReporter = interface {
	VIPAnnotation() string
}(nil)

var (
	_ error                                 = core.ErrUnregistered
	_ func(context.Context) context.Context = core.AsRead
	_                                       = drivertest.RunBalancer
	_                                       = app.Drivers{"mine": {Open: open, Dialect: config.Dialect{}}}
)

// watch calls the Sink, which the core implements, so that one may gain methods.
func watch(sink core.Sink, vm core.VM) {
	sink.Put(vm)
	sink.Remove(vm.Ref)
	sink.Status(vm.Ref.Scope, nil)
}

var _ error = core.ErrGone

func open(file *config.File, _ core.Instrument) (core.Backend, error) {
	var settings struct {
		Token string `yaml:"token" doc:"The API token." live:"yes" secret:"always"`
	}
	config.Decode(file, &settings, &core.NodeSettings{})
	file.Errorf("token", "write the token of %s", "an account")
	return core.Backend{}, file.Err()
}

func run() { app.Main(app.Drivers{"mine": {Open: open}}) }

type platform interface {
	Driver() core.Driver
	Create(drivertest.Machine) (providerID string)
	Stop(name string)
	Start(name string)
	Delete(name string)
	Faults() []drivertest.Fault
}

func conform(t *testing.T, standIn platform) {
	drivertest.Run(t, func(*testing.T) drivertest.Platform { return standIn })
}
