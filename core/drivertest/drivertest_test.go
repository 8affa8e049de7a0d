package drivertest

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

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

func TestTheSuiteCatchesWhatHasCostNodes(t *testing.T) {
	goneIf := func(wrong func(core.VM, error) bool) func(core.VM, error) (core.VM, error) {
		return func(vm core.VM, err error) (core.VM, error) {
			if wrong(vm, err) {
				return core.VM{}, core.ErrGone
			}
			return vm, err
		}
	}
	for name, c := range map[string]struct {
		driver flawed
		fails  []string
	}{
		"sound":               {},
		"claims every ID":     {flawed{greedy: true}, []string{"ParsesOnlyItsOwnProviderIDs"}},
		"error is gone":       {flawed{get: goneIf(func(_ core.VM, err error) bool { return err != nil })}, []string{"NoFaultReadsAsGone"}},
		"stopped is gone":     {flawed{get: goneIf(func(vm core.VM, _ error) bool { return vm.State == core.Stopped })}, []string{"StoppedIsNotGone"}},
		"error is empty list": {flawed{list: func(vms []core.VM, _ error) ([]core.VM, error) { return vms, nil }}, []string{"NoFaultReadsAsGone"}},
		"never gone":          {flawed{get: func(vm core.VM, _ error) (core.VM, error) { return vm, nil }}, []string{"DeletedIsGone", "NoFaultReadsAsGone"}},
		"lists nothing": {
			flawed{list: func(_ []core.VM, err error) ([]core.VM, error) { return nil, err }},
			[]string{"DescribesAVM", "StoppedIsNotGone", "FeedsAnInventory", "AsksTheGuest"},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var failed []string
			for _, check := range checks {
				c.driver.Driver = fake.New("eu")
				if check.run(t.Context(), &platform{fake: c.driver.Driver, driver: c.driver, vms: map[string]core.VM{}}) != nil {
					failed = append(failed, check.name)
				}
			}
			assert.Equal(t, c.fails, failed, name)
		})
	}
}
