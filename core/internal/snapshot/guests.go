package snapshot

import (
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
)

// GuestSet names the guests that could be a Node's, when no VM has that Node's UUID.
type GuestSet string

// The sets of guests. A Node with a firmware UUID needs only the second, as it cannot be a VM with another UUID.
const (
	AllGuests         GuestSet = "all"
	GuestsWithoutUUID GuestSet = "without a UUID"
)

// Has reports whether a VM is in the set, and its guest could answer now.
func (g GuestSet) Has(vm *core.VM) bool {
	return vm.GuestAgent && vm.State == core.Running && (g == AllGuests || !smbios.KeyOf(vm.UUID).Known())
}

// Survey is a round of questions to all the guests of a set that no Node holds. All unmatched Nodes share it.
type Survey struct {
	// Since is the time at or after which each guest was asked.
	Since time.Time
	// Denied is set if the platform refused to ask any of them.
	Denied error
}

// GuestsFor returns the guests that could be the Node's, and whether there are any to ask.
func (b *Backend) GuestsFor(node *Node) (set GuestSet, exist bool) {
	set, count := AllGuests, b.VMs.Counts().Guests
	if b.WeighsUUID(node) {
		set, count = GuestsWithoutUUID, b.VMs.Counts().GuestsWithoutUUID
	}
	return set, count > 0 && b.HasGuestHostnames && b.Uses(core.ByGuestHostname)
}

// CanAskGuest reports whether a VM's guest could give its hostname now.
func (b *Backend) CanAskGuest(vm *core.VM) bool { return b.HasGuestHostnames && AllGuests.Has(vm) }

// GuestHostname returns a guest's latest answer.
func (b *Backend) GuestHostname(ref core.Ref) Result[string] { return b.guestHostnames[ref] }

// ByGuestHostname returns the VMs whose guests gave a hostname with the same first DNS label as this one.
func (b *Backend) ByGuestHostname(hostname string) (vms []*core.VM) {
	for _, ref := range b.byGuestHostname[firstLabel(hostname)] {
		vms = append(vms, b.VMs.Get(ref))
	}
	return vms
}

// SetGuestHostname stores a guest's answer. The inventory must have its VM.
func (b *Backend) SetGuestHostname(ref core.Ref, result Result[string]) {
	b.forgetGuestHostname(ref)
	b.guestHostnames[ref] = result
	b.byGuestHostname.set(firstLabel(result.Value), ref, true)
}

func (b *Backend) forgetGuestHostname(ref core.Ref) {
	b.byGuestHostname.set(firstLabel(b.guestHostnames[ref].Value), ref, false)
	delete(b.guestHostnames, ref)
}
