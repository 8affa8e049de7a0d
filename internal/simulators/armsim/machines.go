package armsim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Kind is how a VM came to be.
type Kind int

// The kinds of VM.
const (
	Standalone Kind = iota
	Flex
	Uniform
)

// VM describes a virtual machine.
type VM struct {
	Kind Kind
	// Set is the scale set, which is created with its first member.
	Group, Set string
	// Name is made up by ARM for a Uniform instance.
	Name string
	// ComputerName is empty for a VM from a specialised disk, which has no osProfile.
	ComputerName, VMID string
	// Zone is "1", "2" or "3", or empty.
	Zone        string
	FaultDomain int
	// Power is "running" and Provisioning "Succeeded" if empty.
	Power, Provisioning string
	// Hibernated adds a status to the power state, which for such a VM is "deallocated".
	Hibernated bool
	NICs       []NIC
	Tags       map[string]string
	// HostID is the dedicated host, if any.
	HostID string
}

// NIC describes a network interface.
type NIC struct {
	// Group is the VM's if empty.
	Group string
	// Primary is left out of the answer if false.
	Primary bool
	// IPs are its IP configurations. The first is the primary one.
	IPs []IP
}

// IP is one IP configuration. A Public of "-" is not allocated yet.
type IP struct{ Private, Public string }

// timeline is when a resource came and went.
type timeline struct{ created, deleted time.Time }

func (t timeline) existsAt(at time.Time) bool {
	return !t.created.After(at) && (t.deleted.IsZero() || t.deleted.After(at))
}

type vm struct {
	VM
	timeline
	id  string
	set *scaleSet
	// pools holds the IDs of the pools that each IP configuration is in.
	pools map[slot][]string
	// written and writtenNICs keep what PUTs sent beyond the facts above.
	written     object
	writtenNICs map[int]object
	// version and nicVersions count changes, for ETags.
	version     int
	nicVersions map[int]int
}

type scaleSet struct {
	timeline
	id, name, group string
	kind            Kind
	next, version   int
	// firstNICs are those of the first member. They shape the set's model until a PUT writes one.
	firstNICs []NIC
	written   object
}

func groupID(group string) string {
	return "/subscriptions/" + Subscription + "/resourceGroups/" + group
}

// Create makes a VM now, so that lists lack it for a while. It returns its ID.
func (c *Cloud) Create(spec VM) string { return c.create(spec, time.Now()) }

// Seed makes a VM that has been there for a day.
func (c *Cloud) Seed(spec VM) string { return c.create(spec, time.Now().Add(-24*time.Hour)) }

func (c *Cloud) create(spec VM, at time.Time) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	spec.Power, spec.Provisioning = cmp.Or(spec.Power, "running"), cmp.Or(spec.Provisioning, "Succeeded")
	compute := groupID(spec.Group) + "/providers/Microsoft.Compute"
	id := compute + "/virtualMachines/" + spec.Name
	var set *scaleSet
	if spec.Kind != Standalone {
		set = c.findSet(spec.Group, spec.Set)
		if set == nil {
			set = &scaleSet{
				timeline: timeline{created: at}, id: compute + "/virtualMachineScaleSets/" + spec.Set,
				name: spec.Set, group: spec.Group, kind: spec.Kind, firstNICs: spec.NICs,
			}
			c.sets = append(c.sets, set)
		}
		if spec.Kind == Uniform {
			spec.Name = fmt.Sprintf("%s_%d", spec.Set, set.next)
			id = fmt.Sprintf("%s/virtualMachines/%d", set.id, set.next)
			set.next++
		}
	}
	v := &vm{
		VM: spec, timeline: timeline{created: at}, id: id, set: set,
		pools: map[slot][]string{}, writtenNICs: map[int]object{}, nicVersions: map[int]int{},
	}
	c.vms = append(c.vms, v)
	c.index(v)
	if set != nil {
		c.inheritPools(v)
	}
	return id
}

func (c *Cloud) index(v *vm) {
	if c.findVM(v.id) == nil {
		c.vmByID[strings.ToLower(v.id)] = v
	}
	for i, nic := range v.NICs {
		c.vmByPart[strings.ToLower(v.nicID(i))] = v
		for j, ip := range nic.IPs {
			if ip.Public != "" {
				c.vmByPart[strings.ToLower(v.publicIPID(slot{i, j}))] = v
			}
		}
	}
}

func (c *Cloud) findSet(group, name string) *scaleSet {
	return find(c.sets, func(s *scaleSet) bool {
		return s.deleted.IsZero() && strings.EqualFold(s.group, group) && strings.EqualFold(s.name, name)
	})
}

func (c *Cloud) findVM(id string) *vm {
	return c.vmByID[strings.ToLower(id)]
}

func find[T any](items []*T, fits func(*T) bool) *T {
	if i := slices.IndexFunc(items, fits); i >= 0 {
		return items[i]
	}
	return nil
}

// Edit changes a VM.
func (c *Cloud) Edit(id string, change func(*VM)) {
	c.locked(func() {
		v := c.findVM(id)
		change(&v.VM)
		v.version++
		c.index(v)
	})
}

// SetPower sets a VM's power state, such as "deallocated", and ends its hibernation.
func (c *Cloud) SetPower(id, power string) {
	c.Edit(id, func(v *VM) { v.Power, v.Hibernated = power, false })
}

// Hibernate deallocates a VM, and keeps its memory.
func (c *Cloud) Hibernate(id string) {
	c.Edit(id, func(v *VM) { v.Power, v.Hibernated = "deallocated", true })
}

// Delete deletes a VM.
func (c *Cloud) Delete(id string) { c.locked(func() { c.deleteVM(c.findVM(id)) }) }

func (c *Cloud) deleteVM(v *vm) {
	v.deleted = time.Now()
	delete(c.vmByID, strings.ToLower(v.id))
	for at := range v.pools {
		c.setPools(v, at, nil)
	}
}

// DeleteSet deletes a scale set and its members.
func (c *Cloud) DeleteSet(group, name string) {
	c.locked(func() {
		c.findSet(group, name).deleted = time.Now()
		for _, v := range c.vms {
			if v.Group == group && v.Set == name && v.deleted.IsZero() {
				c.deleteVM(v)
			}
		}
	})
}

// DeleteGroup deletes a resource group.
func (c *Cloud) DeleteGroup(group string) {
	c.locked(func() {
		delete(c.groups, strings.ToLower(group))
		for _, r := range c.network {
			if strings.EqualFold(r.group, group) {
				c.drop(r)
			}
		}
	})
}
