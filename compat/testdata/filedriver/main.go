// Command filedriver is hyperccm with one driver, whose VMs are listed in the cloud-config.
// Copy it into a module of your own to start a driver for a real platform.
//
//	provider: file
//	vms:
//	- {name: worker, uuid: 7cdc1f83-0a52-4c0e-9d3b-5b6f1c2a9e10, ip: 192.0.2.1}
package main

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/hyperccm/hyperccm/app"
	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

const (
	providerIDPrefix = "file://"
	// scope is the only place where this platform has VMs.
	scope core.Scope = "cloud-config"
)

func main() { app.Main(app.Drivers{"file": {Open: open}}) }

type settings struct {
	VMs []vmSettings `yaml:"vms"`
}

type vmSettings struct {
	Name string `yaml:"name"`
	UUID string `yaml:"uuid"`
	IP   string `yaml:"ip"`
}

func open(file *config.File, _ core.Instrument) (core.Backend, error) {
	var s settings
	nodes := core.DefaultNodeSettings()
	config.Decode(file, &s, &nodes)

	var d driver
	for i, vm := range s.VMs {
		ip, err := netip.ParseAddr(vm.IP)
		if err != nil {
			file.Errorf(fmt.Sprintf("vms[%d].ip", i), "write an IP address, such as 192.0.2.1")
		}
		d.vms = append(d.vms, core.VM{
			Ref: core.Ref{Scope: scope, ID: vm.Name}, ProviderID: providerIDPrefix + vm.Name, Name: vm.Name, UUID: vm.UUID,
			State: core.Running, Addresses: []core.Address{{IP: ip, Primary: true}},
		})
	}
	return core.Backend{Driver: d, Nodes: nodes}, file.Err()
}

// driver only reports facts. The core chooses each Node's VM, and decides when a Node may go.
type driver struct{ vms []core.VM }

func (driver) Traits() core.Traits  { return core.Traits{ScopeKind: "file"} }
func (driver) Scopes() []core.Scope { return []core.Scope{scope} }

func (driver) Parse(providerID string) (core.Ref, bool) {
	name, ours := strings.CutPrefix(providerID, providerIDPrefix)
	if !ours || name == "" {
		return core.Ref{}, false
	}
	return core.Ref{Scope: scope, ID: name}, true
}

func (d driver) List(context.Context, core.Scope) ([]core.VM, error) { return d.vms, nil }

func (d driver) Get(_ context.Context, ref core.Ref) (core.VM, error) {
	for _, vm := range d.vms {
		if vm.Ref == ref {
			return vm, nil
		}
	}
	// ErrGone costs a Node, so it needs proof. A real driver returns any other error when in doubt.
	return core.VM{}, core.ErrGone
}
