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
	NICs                []NIC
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
	id string
}

type scaleSet struct {
	timeline
	id, name, group string
	kind            Kind
	next            int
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
	if spec.Kind != Standalone {
		set := c.findSet(spec.Group, spec.Set)
		if set == nil {
			set = &scaleSet{timeline: timeline{created: at}, id: compute + "/virtualMachineScaleSets/" + spec.Set, name: spec.Set, group: spec.Group, kind: spec.Kind}
			c.sets = append(c.sets, set)
		}
		if spec.Kind == Uniform {
			spec.Name, id = fmt.Sprintf("%s_%d", spec.Set, set.next), fmt.Sprintf("%s/virtualMachines/%d", set.id, set.next)
			set.next++
		}
	}
	c.vms = append(c.vms, &vm{VM: spec, timeline: timeline{created: at}, id: id})
	return id
}

func (c *Cloud) findSet(group, name string) *scaleSet {
	return find(c.sets, func(s *scaleSet) bool {
		return s.deleted.IsZero() && strings.EqualFold(s.group, group) && strings.EqualFold(s.name, name)
	})
}

func (c *Cloud) findVM(id string) *vm {
	return find(c.vms, func(v *vm) bool { return v.deleted.IsZero() && strings.EqualFold(v.id, id) })
}

func find[T any](items []*T, fits func(*T) bool) *T {
	if i := slices.IndexFunc(items, fits); i >= 0 {
		return items[i]
	}
	return nil
}

// Edit changes a VM.
func (c *Cloud) Edit(id string, change func(*VM)) { c.locked(func() { change(&c.findVM(id).VM) }) }

// SetPower sets a VM's power state, such as "deallocated".
func (c *Cloud) SetPower(id, power string) { c.Edit(id, func(v *VM) { v.Power = power }) }

// Delete deletes a VM.
func (c *Cloud) Delete(id string) { c.locked(func() { c.findVM(id).deleted = time.Now() }) }

// DeleteSet deletes a scale set and its members.
func (c *Cloud) DeleteSet(group, name string) {
	c.locked(func() {
		c.findSet(group, name).deleted = time.Now()
		for _, v := range c.vms {
			if v.Group == group && v.Set == name && v.deleted.IsZero() {
				v.deleted = time.Now()
			}
		}
	})
}

// DeleteGroup deletes a resource group.
func (c *Cloud) DeleteGroup(group string) {
	c.locked(func() { delete(c.groups, strings.ToLower(group)) })
}
