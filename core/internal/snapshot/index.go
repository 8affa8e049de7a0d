package snapshot

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/smbios"
)

// Index holds VMs by every key that a rule looks up. Names and IDs match in any case.
// The caller must neither modify nor keep a slice that it returns.
type Index struct {
	vms        map[core.Ref]*core.VM
	byUUID     multimap[smbios.Key, *core.VM]
	byID       multimap[string, *core.VM]
	byName     multimap[string, *core.VM]
	byHostname multimap[string, *core.VM]
	uuidUnread multimap[bool, *core.VM]
	counts     Counts
}

// Counts holds the number of VMs of several kinds, so that no plan needs to look at every VM.
type Counts struct {
	// UUIDQueued is how many wait for a first read of their UUID, and RunningQueued how many of those may be running.
	UUIDQueued, RunningQueued int
	// Guests is how many have a guest agent that could answer now.
	// GuestsWithoutUUID is how many of those have no UUID.
	Guests, GuestsWithoutUUID int
}

func (c *Counts) add(vm *core.VM, step int) {
	count := func(counter *int, counts bool) {
		if counts {
			*counter += step
		}
	}
	count(&c.UUIDQueued, vm.UUIDQueued)
	count(&c.RunningQueued, vm.UUIDQueued && vm.State != core.Stopped)
	count(&c.Guests, AllGuests.Has(vm))
	count(&c.GuestsWithoutUUID, GuestsWithoutUUID.Has(vm))
}

// NewIndex returns an empty Index.
func NewIndex() *Index {
	return &Index{
		vms:        map[core.Ref]*core.VM{},
		byUUID:     multimap[smbios.Key, *core.VM]{},
		byID:       multimap[string, *core.VM]{},
		byName:     multimap[string, *core.VM]{},
		byHostname: multimap[string, *core.VM]{},
		uuidUnread: multimap[bool, *core.VM]{},
	}
}

// Get returns the VM, or nil if it is not seen.
func (x *Index) Get(ref core.Ref) *core.VM { return x.vms[ref] }

// All yields every VM, in no order.
func (x *Index) All() iter.Seq[*core.VM] { return maps.Values(x.vms) }

// ByUUID returns the VMs with this UUID, in any spelling and either byte order.
func (x *Index) ByUUID(uuid string) []*core.VM { return x.byUUID[smbios.KeyOf(uuid)] }

// UUIDUnread returns the VMs whose UUID has not been read, or is about to change.
func (x *Index) UUIDUnread() []*core.VM { return x.uuidUnread[true] }

// Counts returns the number of VMs of several kinds.
func (x *Index) Counts() Counts { return x.counts }

// MaxClones is how many other VMs may have a VM's UUID before it counts as a template's.
const MaxClones = 8

// IsTemplate reports whether so many VMs have the UUID that it says nothing of any of them.
// Rules then go by names, so that their cost does not grow with the number of clones.
func (x *Index) IsTemplate(uuid string) bool { return len(x.ByUUID(uuid)) > MaxClones+1 }

// ByID returns the VMs with this platform ID, across scopes.
func (x *Index) ByID(id string) []*core.VM { return x.byID[strings.ToLower(id)] }

// ByName returns the VMs with this name.
func (x *Index) ByName(name string) []*core.VM { return x.byName[strings.ToLower(name)] }

// ByHostname returns the VMs whose declared hostname has the same first DNS label as this one.
func (x *Index) ByHostname(hostname string) []*core.VM { return x.byHostname[firstLabel(hostname)] }

// Put adds or replaces a VM, and reports whether that changed anything.
func (x *Index) Put(vm core.VM) bool {
	if reflect.DeepEqual(x.vms[vm.Ref], &vm) {
		return false
	}
	x.add(&vm)
	return true
}

func (x *Index) add(vm *core.VM) {
	x.Remove(vm.Ref)
	x.vms[vm.Ref] = vm
	x.setIndexed(vm, true)
	x.counts.add(vm, 1)
}

// Remove drops a VM, and reports whether it was there.
func (x *Index) Remove(ref core.Ref) bool {
	vm, ok := x.vms[ref]
	if ok {
		delete(x.vms, ref)
		x.setIndexed(vm, false)
		x.counts.add(vm, -1)
	}
	return ok
}

// setIndexed adds a VM under each of its keys, or removes it from there.
func (x *Index) setIndexed(vm *core.VM, present bool) {
	x.byUUID.set(smbios.KeyOf(vm.UUID), vm, present)
	x.byID.set(strings.ToLower(vm.Ref.ID), vm, present)
	x.byName.set(strings.ToLower(vm.Name), vm, present)
	x.byHostname.set(firstLabel(vm.Hostname), vm, present)
	x.uuidUnread.set(vm.UUIDUnread || vm.UUIDDue, vm, present)
}

func firstLabel(hostname string) string {
	label, _, _ := strings.Cut(hostname, ".")
	return strings.ToLower(strings.TrimSpace(label))
}

// multimap maps a key to the values that have it. The zero key is never stored.
type multimap[K, V comparable] map[K][]V

// set adds a value under a key, or removes it from there.
func (m multimap[K, V]) set(key K, value V, present bool) {
	var none K
	if key == none {
		return
	}
	if present {
		m[key] = append(m[key], value)
	} else if at := slices.Index(m[key], value); at >= 0 {
		m[key] = slices.Delete(m[key], at, at+1)
	}
	if len(m[key]) == 0 {
		delete(m, key)
	}
}
