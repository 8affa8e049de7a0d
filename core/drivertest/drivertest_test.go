package drivertest

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

type platform struct {
	fake   *fake.Driver
	driver core.Driver
	vms    map[string]core.VM
}

func (p *platform) Driver() core.Driver { return p.driver }
func (p *platform) Stop(name string)    { p.setState(name, core.Stopped) }
func (p *platform) Start(name string)   { p.setState(name, core.Running) }
func (p *platform) Delete(name string)  { p.fake.Remove(p.vms[name].Ref) }

func (p *platform) Create(m Machine) string {
	vm := fake.VM("eu", m.Name, m.UUID)
	vm.GuestAgent, vm.Addresses = true, []core.Address{{IP: m.IP, Primary: true}}
	p.vms[m.Name] = vm
	p.fake.SetGuestHostname(vm.Ref, m.GuestHostname)
	p.Start(m.Name)
	return vm.ProviderID
}

func (p *platform) setState(name string, state core.State) {
	vm := p.vms[name]
	vm.State = state
	p.fake.Put(vm)
}

func (p *platform) Faults() []Fault {
	return []Fault{{Name: "down", Begin: func() func() {
		p.fake.SetFault("eu", func(context.Context) error { return errors.New("down") })
		return func() { p.fake.SetFault("eu", nil) }
	}}}
}

// flawed passes the answers of a sound driver through its functions.
type flawed struct {
	*fake.Driver
	get    func(core.VM, error) (core.VM, error)
	list   func([]core.VM, error) ([]core.VM, error)
	greedy bool
}

func (f flawed) Parse(providerID string) (core.Ref, bool) {
	ref, ok := f.Driver.Parse(providerID)
	return ref, ok || f.greedy
}

func (f flawed) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	if f.get == nil {
		return f.Driver.Get(ctx, ref)
	}
	return f.get(f.Driver.Get(ctx, ref))
}

func (f flawed) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	if f.list == nil {
		return f.Driver.List(ctx, scope)
	}
	return f.list(f.Driver.List(ctx, scope))
}

// outcome runs every check, and names those that failed and those that were skipped.
func outcome[P any](t *testing.T, checks []check[P], newPlatform func() P) (failed, notRun []string) {
	for _, check := range checks {
		err := check.run(t.Context(), newPlatform())
		if _, skip := errors.AsType[skipped](err); skip {
			notRun = append(notRun, check.name)
		} else if err != nil {
			failed = append(failed, check.name)
		}
	}
	return failed, notRun
}

func TestTheSuiteCatchesWhatHasCostNodes(t *testing.T) {
	goneIf := func(wrong func(core.VM, error) bool) flawed {
		return flawed{get: func(vm core.VM, err error) (core.VM, error) {
			if wrong(vm, err) {
				return core.VM{}, core.ErrGone
			}
			return vm, err
		}}
	}
	for name, c := range map[string]struct {
		driver flawed
		fails  []string
	}{
		"sound":           {},
		"claims every ID": {flawed{greedy: true}, []string{"ParsesOnlyItsOwnProviderIDs"}},
		"error is gone": {
			goneIf(func(_ core.VM, err error) bool { return err != nil }),
			[]string{"NoFaultReadsAsGone"},
		},
		"stopped is gone": {
			goneIf(func(vm core.VM, _ error) bool { return vm.State == core.Stopped }),
			[]string{"StoppedIsNotGone"},
		},
		"error is empty list": {
			flawed{list: func(vms []core.VM, _ error) ([]core.VM, error) { return vms, nil }},
			[]string{"NoFaultReadsAsGone"},
		},
		"never gone": {
			flawed{get: func(vm core.VM, _ error) (core.VM, error) { return vm, nil }},
			[]string{"DeletedIsGone", "NoFaultReadsAsGone"},
		},
		"lists nothing": {
			flawed{list: func(_ []core.VM, err error) ([]core.VM, error) { return nil, err }},
			[]string{"DescribesAVM", "StoppedIsNotGone", "FeedsAnInventory", "AsksTheGuest"},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			failed, _ := outcome(t, checks, func() Platform {
				c.driver.Driver = fake.New("eu")
				return &platform{fake: c.driver.Driver, driver: c.driver, vms: map[string]core.VM{}}
			})
			assert.Equal(t, c.fails, failed, name)
		})
	}
}

// hosted is a watched driver with one host. It has the flaw that it names, if any.
type hosted struct {
	flaw string
	vms  *fake.Driver

	cutOff, wasCutOff atomic.Bool
	// gets counts the reads since the host was cut off.
	gets, watches, namings atomic.Int32
}

func (h *hosted) Traits() core.Traits              { return h.vms.Traits() }
func (h *hosted) Scopes() []core.Scope             { return h.vms.Scopes() }
func (h *hosted) Parse(id string) (core.Ref, bool) { return h.vms.Parse(id) }

func (h *hosted) describe(vm core.VM, call string) core.VM {
	vm.Host, vm.GuestAgent = "a", false
	vm.Failed = h.flaw == "every stop is a failure" && vm.State == core.Stopped
	switch cutOff := h.cutOff.Load(); {
	case h.flaw == "VM has no host", cutOff && h.flaw == "cut off forgets the host":
		vm.Host, vm.State = "", core.Unknown
	case h.flaw == "VM on another server":
		vm.Server = "elsewhere"
	case vm.State == core.Suspended && h.flaw == "suspended is stopped in "+call:
		vm.State = core.Stopped
	case vm.State == core.Suspended && h.flaw == "suspended is running in "+call:
		vm.State = core.Running
	case cutOff && h.flaw == "at first stopped in "+call && h.gets.Load() < 3:
		vm.State = core.Stopped
	case cutOff && h.flaw == "cut off is running":
		return vm
	}
	if h.cutOff.Load() && vm.State == core.Running {
		vm.State = core.Unknown
	}
	return vm
}

func (h *hosted) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	vms, err := h.vms.List(ctx, scope)
	for i := range vms {
		vms[i] = h.describe(vms[i], "List")
	}
	return vms, err
}

func (h *hosted) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	if h.cutOff.Load() {
		if h.gets.Add(1) == 1 && h.flaw == "at first gone" {
			return core.VM{}, core.ErrGone
		}
		if h.flaw == "cut off is an error" {
			return core.VM{}, errors.New("no route")
		}
	}
	vm, err := h.vms.Get(ctx, ref)
	return h.describe(vm, "Get"), err
}

// Hosts takes three reads to notice that the host is cut off.
func (h *hosted) Hosts(core.Scope) []core.Host {
	host := core.Host{Name: "a", State: core.HostUp}
	noticed := h.cutOff.Load() && h.gets.Load() >= 3
	switch {
	case h.flaw == "lists no host":
		return nil
	case h.flaw == "boots tomorrow":
		host.Since = time.Now().Add(24 * time.Hour)
	case h.flaw == "host is always up":
	case h.flaw == "at first fenced" && h.cutOff.Load() && !noticed:
		host.State = core.HostFenced
	case h.flaw == "no cause" && noticed:
		host.State = core.HostUnreachable
	case noticed, h.flaw == "host is never up", h.flaw == "host never returns" && h.wasCutOff.Load():
		host.State, host.Cause = core.HostUnreachable, "no route"
	}
	return []core.Host{host}
}

func (h *hosted) Servers(core.Scope) []string {
	switch h.flaw {
	case "no servers":
		return nil
	case "servers change":
		return []string{strconv.Itoa(int(h.namings.Add(1)))}
	}
	return []string{"main"}
}

func (h *hosted) Watch(ctx context.Context, sink core.Sink) {
	again := h.watches.Add(1) > 1
	if again && h.flaw == "watches once" {
		return
	}
	if again && h.flaw == "good status comes first" {
		sink.Status("eu", nil)
	}
	var before []core.VM
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		if h.flaw != "watch has no hosts" && (h.flaw != "watch keeps the first hosts" || before == nil) {
			sink.SetHosts("eu", h.Hosts("eu"))
		}
		vms, err := h.List(ctx, "eu")
		for _, vm := range before {
			if !slices.ContainsFunc(vms, func(now core.VM) bool { return now.Ref == vm.Ref }) {
				sink.Remove(vm.Ref)
			}
		}
		for _, vm := range vms {
			sink.Put(vm)
		}
		sink.Status("eu", err)
		before = vms
	}
	if h.flaw == "watch lingers" {
		time.Sleep(2 * patience)
	}
}

// hostReader shows the hosts of a driver one at a time, and hides its other abilities.
type hostReader struct {
	core.Driver
	lister core.HostLister
}

func (r hostReader) GetHost(_ context.Context, scope core.Scope, name string) (core.Host, error) {
	return hostNamed(r.lister.Hosts(scope), name)
}

type hostPlatform struct {
	*platform
	hosted *hosted
}

func newHostPlatform(flaw string) hostPlatform {
	d := &hosted{flaw: flaw, vms: fake.New("eu")}
	return hostPlatform{&platform{fake: d.vms, driver: d, vms: map[string]core.VM{}}, d}
}

func (p hostPlatform) Suspend(name string) { p.setState(name, core.Suspended) }

func (p hostPlatform) CutOff(string) func() {
	p.hosted.cutOff.Store(true)
	p.hosted.wasCutOff.Store(true)
	return func() { p.hosted.cutOff.Store(false) }
}

const (
	suspendedCheck = "SuspendedIsNotStopped"
	hostCheck      = "ReportsTheHostOfAVM"
	cutOffCheck    = "AHostThatIsCutOffProvesNothing"
	serversCheck   = "NamesItsServers"
	watchCheck     = "WatchesAgain"
)

func TestTheSuiteCatchesWhatIsNoProof(t *testing.T) {
	for flaw, fails := range map[string][]string{
		"":                             nil,
		"every stop is a failure":      {"StoppedIsNotGone"},
		"suspended is stopped in Get":  {suspendedCheck},
		"suspended is stopped in List": {suspendedCheck},
		"suspended is running in List": {suspendedCheck},
		"VM has no host":               {"DescribesAVM", "StoppedIsNotGone", suspendedCheck, hostCheck, cutOffCheck},
		"lists no host":                {hostCheck, cutOffCheck},
		"host is never up":             {hostCheck, cutOffCheck},
		"boots tomorrow":               {hostCheck, cutOffCheck},
		"at first gone":                {cutOffCheck},
		"at first stopped in Get":      {cutOffCheck},
		"at first stopped in List":     {cutOffCheck},
		"at first fenced":              {cutOffCheck},
		"host is always up":            {cutOffCheck},
		"host never returns":           {cutOffCheck},
		"no cause":                     {cutOffCheck},
		"cut off is an error":          {cutOffCheck},
		"cut off is running":           {cutOffCheck},
		"cut off forgets the host":     {cutOffCheck},
		"watch has no hosts":           {cutOffCheck},
		"watch keeps the first hosts":  {cutOffCheck},
		"no servers":                   {serversCheck},
		"servers change":               {serversCheck},
		"VM on another server":         {serversCheck},
		"watches once":                 {watchCheck},
		"good status comes first":      {watchCheck},
		"watch lingers":                {watchCheck},
	} {
		synctest.Test(t, func(t *testing.T) {
			failed, notRun := outcome(t, checks, func() Platform { return newHostPlatform(flaw) })
			assert.Equal(t, fails, failed, flaw)
			assert.Empty(t, notRun, flaw)
			time.Sleep(2 * patience) // On the fake clock, this lets a lingering watch end.
		})
	}
}

func TestChecksFollowTheOptionalInterfaces(t *testing.T) {
	with := func(flaw string, wrap func(*hosted) core.Driver) func() Platform {
		return func() Platform {
			p := newHostPlatform(flaw)
			p.driver = wrap(p.hosted)
			return p
		}
	}
	getter := func(d *hosted) core.Driver { return hostReader{d, d} }
	bare := func(d *hosted) core.Driver { return struct{ core.Driver }{d} }
	for name, c := range map[string]struct {
		platform     func() Platform
		fails, skips []string
	}{
		"a plain Platform": {
			platform: func() Platform { return newHostPlatform("").platform },
			skips:    []string{suspendedCheck, hostCheck, cutOffCheck},
		},
		"a HostGetter may pass on a stale state": {
			platform: with("cut off is running", getter),
			skips:    []string{serversCheck, watchCheck},
		},
		"a HostGetter that notices nothing": {
			platform: with("host is always up", getter),
			fails:    []string{cutOffCheck},
			skips:    []string{serversCheck, watchCheck},
		},
		"a HostPlatform whose driver has no hosts": {
			platform: with("", bare),
			fails:    []string{hostCheck, cutOffCheck},
			skips:    []string{serversCheck, watchCheck},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			failed, notRun := outcome(t, checks, c.platform)
			assert.Equal(t, c.fails, failed, name)
			assert.Equal(t, c.skips, notRun, name)
		})
	}
}
