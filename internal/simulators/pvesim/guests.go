package pvesim

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Agent is how a guest's agent behaves.
type Agent int

// The kinds of agent.
const (
	NoAgent Agent = iota
	AgentRunning
	// AgentSilent is configured but does not run, and holds a worker at each call.
	AgentSilent
	// AgentRefusing has its commands disabled.
	AgentRefusing
)

// Guest describes a VM or a container.
type Guest struct {
	// VMID is the lowest free one if zero.
	VMID int
	// Host is the first one if empty.
	Host string
	Name string
	// SMBIOS is the value of smbios1, such as "uuid=…". It may be empty.
	SMBIOS string
	// PendingSMBIOS is an edit that takes effect at the next start.
	PendingSMBIOS string
	// Cores and MemoryMiB are left out of the config if zero.
	Cores, MemoryMiB int

	Container, Template bool
	// Status is QEMU's run state, or "stopped". It is "running" if empty.
	Status string
	Lock   string
	// VMState says that the config names a volume with the guest's saved memory.
	VMState bool
	// OnBoot has the guest started with its host.
	OnBoot bool
	// HAState is set if the HA manager has the VM.
	HAState string
	Pool    string
	// Tags are joined by semicolons.
	Tags string

	Agent    Agent
	Hostname string
	// Addresses holds the addresses of each of the guest's devices. One may end in its prefix length, such as /32.
	Addresses map[string][]string
	// Virtual names the devices that the guest made itself. The others have the MAC of the VM's NIC.
	Virtual []string
	// Passthrough names a key of the config that gives the VM a device of its host, such as hostpci0.
	Passthrough string
	// BrokenConfig makes each read of the config fail.
	BrokenConfig bool
}

// vm is a guest, and its past as pvestatd saw it.
type vm struct {
	Guest
	booted  time.Time
	history []sample
}

type sample struct {
	at, booted time.Time
	Guest
}

// Create makes a guest now, so that lists have no statistics of it for a while.
// It returns the VMID.
func (c *Cluster) Create(guest Guest) int { return c.create(guest, time.Now()) }

// Seed makes a guest that has been there for a day.
func (c *Cluster) Seed(guest Guest) int { return c.create(guest, time.Now().Add(-24*time.Hour)) }

func (c *Cluster) create(guest Guest, at time.Time) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	guest.VMID = cmp.Or(guest.VMID, c.lowestFree())
	guest.Host, guest.Status = cmp.Or(guest.Host, c.options.Hosts[0]), cmp.Or(guest.Status, "running")
	if guest.Template {
		guest.Status = "stopped"
	}
	c.vms[guest.VMID] = &vm{Guest: guest, booted: at, history: []sample{{at: at, booted: at, Guest: guest}}}
	return guest.VMID
}

func (c *Cluster) lowestFree() int {
	vmid := 100
	for c.vms[vmid] != nil {
		vmid++
	}
	return vmid
}

// Edit changes a guest. A change of Status from "stopped" is a start.
func (c *Cluster) Edit(vmid int, change func(*Guest)) {
	c.locked(func() { c.vms[vmid].edit(change) })
}

func (v *vm) edit(change func(*Guest)) {
	wasStopped := v.Status == "stopped"
	v.Addresses = maps.Clone(v.Addresses)
	change(&v.Guest)
	if wasStopped && v.Status != "stopped" {
		v.booted = time.Now()
		v.SMBIOS, v.PendingSMBIOS = cmp.Or(v.PendingSMBIOS, v.SMBIOS), ""
	}
	v.history = append(v.history, sample{at: time.Now(), booted: v.booted, Guest: v.Guest})
}

// SetStatus starts, stops or pauses a guest.
func (c *Cluster) SetStatus(vmid int, status string) {
	c.Edit(vmid, func(g *Guest) { g.Status = status })
}

// Hibernate saves a guest's memory to disk, and ends its process.
func (c *Cluster) Hibernate(vmid int) {
	c.Edit(vmid, func(g *Guest) {
		g.Status, g.Lock = "stopped", "suspended"
		g.VMState = true
	})
}

// Delete removes a guest, and with it the ACL entries on its own path.
func (c *Cluster) Delete(vmid int) {
	c.locked(func() {
		delete(c.vms, vmid)
		for _, account := range c.accounts {
			delete(account.ACL, vmPath(vmid))
		}
	})
}

// Find returns the VMID of the guest with that name, or 0.
func (c *Cluster) Find(name string) (vmid int) {
	c.locked(func() {
		for _, v := range c.vms {
			if v.Name == name {
				vmid = v.VMID
			}
		}
	})
	return vmid
}

func (v *vm) clone() *vm {
	return &vm{Guest: v.Guest, booted: v.booted, history: slices.Clone(v.history)}
}

// statisticsAt returns the guest as it was at t, or nil if it did not exist.
func (v *vm) statisticsAt(t time.Time) (latest *sample) {
	for i := range v.history {
		if !v.history[i].at.After(t) {
			latest = &v.history[i]
		}
	}
	return latest
}
