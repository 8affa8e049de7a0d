package libvirt

import (
	"cmp"
	"fmt"
	"slices"

	golibvirt "github.com/digitalocean/go-libvirt"

	"github.com/hyperccm/hyperccm/core"
)

// report is what one host says of its domains.
type report struct {
	name, zone, server string
	// failure says why the host does not answer. Its domains are then the last known ones.
	failure error
	domains domains
}

// liveliness orders the states. If several hosts have a domain, the VM gets the state of the liveliest copy.
var liveliness = []core.State{core.Stopped, core.Unknown, core.Suspended, core.Changing, core.Running}

func (d domain) rank() int {
	if d.spare {
		return -1
	}
	return slices.Index(liveliness, d.state)
}

// leading returns the host whose copy of a domain is the liveliest, or nil if none has one. A host that is down
// competes with what it last said, so an old definition elsewhere does not hide a domain that may still run there.
func leading(reports []*report, id golibvirt.UUID) (best *report) {
	for _, r := range reports {
		one, found := r.domains[id]
		if !found {
			continue
		}
		if best == nil {
			best = r
			continue
		}
		lead := cmp.Compare(one.rank(), best.domains[id].rank())
		if lead > 0 || lead == 0 && best.failure != nil && r.failure == nil {
			best = r
		}
	}
	return best
}

// describe makes one VM of the copies that the hosts have of a domain. host is the report that leading has chosen.
func (d *driver) describe(reports []*report, host *report, id golibvirt.UUID) core.VM {
	best := host.domains[id]
	vm := core.VM{
		Ref: refOf(id), ProviderID: providerIDPrefix + uuidText(id), Name: best.name, UUID: best.firmwareUUID,
		InstanceType: best.instanceType, Booted: best.booted,
		Host: host.name, Zone: host.zone, Region: d.region, Server: host.server,
	}
	var running int
	for _, r := range reports {
		switch one, has := r.domains[id]; {
		case has && r.failure == nil:
			vm.Copies = append(vm.Copies, core.Copy{Host: r.name, State: one.state, Spare: one.spare})
			if one.state == core.Running {
				running++
			}
		case r.failure != nil && (has || best.state != core.Running):
			vm.Copies = append(vm.Copies, core.Copy{Host: r.name, State: core.Unknown})
		}
	}
	if host.failure == nil {
		vm.State = best.state
		vm.Idle = best.idle
		vm.Failed = best.crashed
		if best.failure != nil {
			vm.Awaiting = fmt.Sprintf("the definition of the domain (%v)", best.failure)
		}
		// If the domain runs on two hosts, we cannot tell which guest to ask.
		vm.GuestAgent = best.booted && best.hasGuestFacts && running < 2
	}
	return vm
}

// outage returns an error that names the first host that is down, or nil if none is.
// The error is a PartialError unless all hosts are down.
func outage(reports []*report) error {
	down := slices.DeleteFunc(slices.Clone(reports), func(r *report) bool { return r.failure == nil })
	if len(down) == 0 {
		return nil
	}
	err := onHost(down[0].name, down[0].failure)
	if len(down) > 1 {
		err = fmt.Errorf("%w (%d of the %d hosts cannot be read)", err, len(down), len(reports))
	}
	if len(down) < len(reports) {
		return core.PartialError{Cause: err}
	}
	return err
}
