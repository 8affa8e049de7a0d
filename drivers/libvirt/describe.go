package libvirt

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hyperccm/hyperccm/core"
)

// leading returns the copy of a domain that counts. Among equals that is always the same one.
func leading(copies []domain) domain {
	return slices.MaxFunc(copies, func(a, b domain) int {
		return cmp.Or(cmp.Compare(a.presence, b.presence), cmp.Compare(b.host.name, a.host.name))
	})
}

// describe puts together the copies that several hosts may have of one domain.
func (d *driver) describe(copies []domain, down failures) core.VM {
	best := leading(copies)
	vm := core.VM{
		Ref: refOf(best.id), ProviderID: providerIDPrefix + uuidText(best.id), Name: best.name, UUID: best.firmwareUUID,
		InstanceType: best.instanceType, Region: d.region, HostOffline: best.presence == unreachable, Booted: best.presence >= held,
	}
	switch best.presence {
	case running:
		vm.State, vm.GuestAgent = core.Running, best.hasGuestFacts
	case held:
		vm.State, vm.GuestAgent = core.Changing, best.hasGuestFacts
	case comingBack, migratedAway:
		vm.State = core.Changing
	case shutOff:
		vm.State = core.Stopped
	case neverStarted:
		if len(down) == 0 { // Otherwise it may be running on a host that is down.
			vm.State = core.Stopped
		}
	case unreachable:
	}

	rivals := slices.DeleteFunc(slices.Clone(copies), func(other domain) bool { return other.host == best.host || other.presence != best.presence })
	if len(rivals) == 0 {
		vm.Host, vm.Zone = best.host.name, best.host.zone
	} else if best.presence == running {
		vm.GuestAgent = false // There is no telling which of the guests is the Node's.
		vm.Blocked = &core.Problem{Reason: "VMAmbiguous", Message: fmt.Sprintf(
			"A domain with the UUID %s runs on both %q and %q. Give each domain its own UUID.", vm.Ref.ID, best.host.name, leading(rivals).host.name)}
	}
	return vm
}
