package vspheresim

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// Machine is a VM with 4 CPUs, 8 GiB and Ubuntu.
type Machine struct {
	Name, UUID string
	Host       int
	// Metadata is the document that cloud-init reads.
	Metadata string
	Guest    Guest
	// Template makes it one from the start.
	Template bool
}

// Guest is what VMware Tools report while the VM runs.
type Guest struct {
	Hostname string
	NICs     []NIC
}

// NIC is a device of the guest. One with no Network is no virtual NIC, such as a CNI's bridge.
type NIC struct {
	Network string
	// IPs may each end in a prefix length.
	IPs []string
}

type machine struct {
	Machine
	ref reference
}

// Create makes a VM and starts it. Its providerID is returned.
func (v *VCenter) Create(m Machine) string {
	v.changing.Lock()
	defer v.changing.Unlock()
	host := v.places[HostName(m.Host)]
	cluster, datacenter := "cluster-east", "dc-east"
	if m.Host >= HostsPerCluster {
		cluster, datacenter = "cluster-west", "dc-west"
	}
	v.created++
	spec := types.VirtualMachineConfigSpec{
		Name: m.Name, Uuid: m.UUID, NumCPUs: 4, MemoryMB: 8192, GuestId: "ubuntu64Guest",
		Files: &types.VirtualMachineFileInfo{VmPathName: fmt.Sprintf("[LocalDS_0] vm%d/vm.vmx", v.created)},
	}
	if m.Metadata != "" {
		spec.ExtraConfig = []types.BaseOptionValue{
			&types.OptionValue{Key: "guestinfo.metadata", Value: base64.StdEncoding.EncodeToString([]byte(m.Metadata))},
			&types.OptionValue{Key: "guestinfo.metadata.encoding", Value: "base64"},
		}
	}
	folder := v.model.Map().Get(v.places[datacenter]).(*simulator.Datacenter).VmFolder
	task := must(methods.CreateVM_Task(context.Background(), v.admin, &types.CreateVM_Task{
		This: folder, Config: spec, Pool: v.places[cluster+"/Resources"], Host: &host,
	}))
	ref := v.await(task.Returnval).(reference)
	v.machines[m.Name] = &machine{Machine: m, ref: ref}
	v.guests.Store(ref, m.Guest)
	if m.Template {
		v.set(ref, property("config.template", true))
	} else {
		v.set(ref, property("runtime.powerState", types.VirtualMachinePowerStatePoweredOn))
	}
	return "vsphere://" + strings.ToLower(m.UUID)
}

func (v *VCenter) await(ref reference) types.AnyType {
	task := v.model.Map().Get(ref).(*simulator.Task)
	if task.Wait(); task.Info.Error != nil {
		check(fmt.Errorf("%s: %T", task.Info.DescriptionId, task.Info.Error.Fault))
	}
	return task.Info.Result
}

// SetPower takes poweredOn, poweredOff or suspended.
func (v *VCenter) SetPower(name string, state types.VirtualMachinePowerState) {
	v.set(v.Reference(name), property("runtime.powerState", state))
}

// Power returns the state that vCenter has for a VM.
func (v *VCenter) Power(name string) (state types.VirtualMachinePowerState) {
	v.with(v.Reference(name), func(_ *simulator.Context, vm mo.Reference) {
		state = vm.(*simulator.VirtualMachine).Runtime.PowerState
	})
	return state
}

// Set changes one property of a VM or a place.
func (v *VCenter) Set(name, path string, value types.AnyType) {
	v.set(v.Reference(name), property(path, value))
}

// BeginFailover has vSphere HA about to start a VM that is off. The simulator tells no watch of it.
func (v *VCenter) BeginFailover(name string) {
	v.with(v.Reference(name), func(_ *simulator.Context, vm mo.Reference) {
		vm.(*simulator.VirtualMachine).Runtime.VmFailoverInProgress = new(true)
	})
}

// EditGuest changes what a running VM's guest reports.
func (v *VCenter) EditGuest(name string, edit func(*Guest)) {
	ref := v.Reference(name)
	stored, _ := v.guests.Load(ref)
	guest := stored.(Guest)
	edit(&guest)
	v.guests.Store(ref, guest)
	v.set(ref, guest.properties()...)
}

// Migrate is vMotion within a cluster.
func (v *VCenter) Migrate(name string, host int) {
	v.changing.Lock()
	defer v.changing.Unlock()
	v.machines[name].Host = host
	v.set(v.machines[name].ref, property("runtime.host", v.places[HostName(host)]))
}

// Destroy deletes a VM with its files.
func (v *VCenter) Destroy(name string) {
	v.SetPower(name, types.VirtualMachinePowerStatePoweredOff)
	m := v.forget(name)
	v.await(must(methods.Destroy_Task(context.Background(), v.admin, &types.Destroy_Task{This: m.ref})).Returnval)
}

// Unregister takes a VM out of the inventory. The function registers it again, which gives it a new reference.
func (v *VCenter) Unregister(name string) (register func()) {
	v.SetPower(name, types.VirtualMachinePowerStatePoweredOff)
	m := v.forget(name)
	must(methods.UnregisterVM(context.Background(), v.admin, &types.UnregisterVM{This: m.ref}))
	return func() { v.Create(m.Machine) }
}

// Hide takes the user's role on a VM away for good. Lists and watches then lack it, with no error.
func (v *VCenter) Hide(name string) {
	m := v.forget(name)
	v.mu.Lock()
	v.hidden[m.ref] = true
	v.mu.Unlock()
	// The simulator unregisters only a VM that is off. No watch is told of that.
	v.with(m.ref, func(_ *simulator.Context, vm mo.Reference) {
		vm.(*simulator.VirtualMachine).Runtime.PowerState = types.VirtualMachinePowerStatePoweredOff
	})
	must(methods.UnregisterVM(context.Background(), v.admin, &types.UnregisterVM{This: m.ref}))
}

func (v *VCenter) forget(name string) *machine {
	v.changing.Lock()
	defer v.changing.Unlock()
	m := v.machines[name]
	delete(v.machines, name)
	return m
}

// SetConnection puts a VM into a state such as inaccessible, in which it reads as off and has no config, or back.
func (v *VCenter) SetConnection(name string, state types.VirtualMachineConnectionState) {
	v.changing.Lock()
	defer v.changing.Unlock()
	m := v.machines[name]
	uuid, power := m.UUID, types.VirtualMachinePowerStatePoweredOff
	switch state {
	case types.VirtualMachineConnectionStateConnected:
		power = types.VirtualMachinePowerStatePoweredOn
	case types.VirtualMachineConnectionStateInaccessible, types.VirtualMachineConnectionStateInvalid:
		uuid = ""
	default:
	}
	v.set(m.ref, property("runtime.connectionState", state), property("runtime.powerState", power),
		property("config.uuid", uuid))
}

// LoseHost has a host stop responding. At its worst, vCenter then has each of its VMs as off, though they run on.
// The function brings it back.
func (v *VCenter) LoseHost(name string) (restore func()) {
	v.changing.Lock()
	defer v.changing.Unlock()
	host := v.places[name]
	v.set(host, property("runtime.connectionState", types.HostSystemConnectionStateNotResponding))
	before := map[reference]types.VirtualMachinePowerState{}
	for _, m := range v.machines {
		if HostName(m.Host) != name {
			continue
		}
		v.with(m.ref, func(ctx *simulator.Context, vm mo.Reference) {
			before[m.ref] = vm.(*simulator.VirtualMachine).Runtime.PowerState
			ctx.Update(vm, []types.PropertyChange{
				property("runtime.connectionState", types.VirtualMachineConnectionStateDisconnected),
				property("runtime.powerState", types.VirtualMachinePowerStatePoweredOff),
			})
		})
	}
	return func() {
		v.set(host, property("runtime.connectionState", types.HostSystemConnectionStateConnected))
		for ref, power := range before {
			if v.model.Map().Get(ref) != nil {
				v.set(ref, property("runtime.connectionState", types.VirtualMachineConnectionStateConnected),
					property("runtime.powerState", power))
			}
		}
	}
}

func (g Guest) properties() []types.PropertyChange {
	nics := []types.GuestNicInfo{}
	for i, nic := range g.NICs {
		info := types.GuestNicInfo{Network: nic.Network, DeviceConfigId: -1, IpConfig: &types.NetIpConfigInfo{}}
		if nic.Network != "" {
			info.DeviceConfigId = 4000 + int32(i)
		}
		for _, address := range nic.IPs {
			ip, length, _ := strings.Cut(address, "/")
			bits := int32(must(strconv.ParseInt(cmp.Or(length, "24"), 10, 32))) //nolint:gosec // It fits.
			info.IpAddress = append(info.IpAddress, ip)
			info.IpConfig.IpAddress = append(info.IpConfig.IpAddress, types.NetIpConfigInfoIpAddress{
				IpAddress: ip, PrefixLength: bits,
			})
		}
		nics = append(nics, info)
	}
	return []types.PropertyChange{property("guest.hostName", g.Hostname), property("guest.net", nics)}
}

// tools plays VMware Tools, which report only while the VM runs, whoever has started it.
type tools struct{ v *VCenter }

func (tools) Reference() reference                       { return reference{Type: "Tools", Value: "tools"} }
func (tools) PutObject(*simulator.Context, mo.Reference) {}
func (tools) RemoveObject(*simulator.Context, reference) {}

func (t tools) UpdateObject(ctx *simulator.Context, vm mo.Reference, changes []types.PropertyChange) {
	for _, change := range changes {
		guest, known := t.v.guests.Load(vm.Reference())
		switch {
		case change.Name != "runtime.powerState" || !known:
		case change.Val == types.VirtualMachinePowerStatePoweredOn:
			ctx.Update(vm, guest.(Guest).properties())
		default:
			ctx.Update(vm, Guest{}.properties())
		}
	}
}
