// Package vspheresim is a vCenter for tests: govmomi's simulator, wrapped wherever that is kinder than the real thing.
//
// It checks passwords and locks the account, ends sessions, enforces a role, refuses a stale watch version, and marks
// the VMs of a lost host. Its inventory has the datacenters /dc-east and /europe/dc-west, each with one cluster.
// Its methods panic if the simulator refuses them, as that is a fault of the test.
package vspheresim

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/vmware/govmomi"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vapi/rest"
	_ "github.com/vmware/govmomi/vapi/simulator" // This adds the REST API, which has the tags.
	"github.com/vmware/govmomi/vapi/tags"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// HostsPerCluster hosts are in dc-east, and as many after them in dc-west.
const HostsPerCluster = 4

// User is the account of the program under test. It has the Read-only role.
const User = "hyperccm@vsphere.local"

type reference = types.ManagedObjectReference

// VCenter is one running stand-in.
type VCenter struct {
	model *simulator.Model
	inner *simulator.Server
	front *httptest.Server
	// The administrator's clients reach the simulator directly, so they are neither counted nor cut off.
	admin *govmomi.Client
	tags  *tags.Manager
	// places holds the hosts, clusters, pools, datacenters and folders by their names.
	places     map[string]reference
	apiVersion string

	// changing is held while the test changes the inventory.
	changing sync.Mutex
	machines map[string]*machine
	tagIDs   map[Tag]string
	created  int
	// guests holds the NICs of each VM by its reference, for whenever it runs.
	guests sync.Map

	mu sync.Mutex
	access
	traffic
}

// creating is held while a simulator is made, as each writes to a global variable of govmomi then.
var creating sync.Mutex

// Start starts a vCenter on loopback. An empty API version stands for that of vSphere 8.
func Start(apiVersion string) *VCenter {
	v := &VCenter{
		model: simulator.VPX(), apiVersion: cmp.Or(apiVersion, "8.0.3.0"),
		places: map[string]reference{}, machines: map[string]*machine{}, tagIDs: map[Tag]string{},
	}
	v.password, v.hidden = rand.Text(), map[reference]bool{}
	v.traffic = newTraffic()
	v.model.ServiceContent.About.ApiVersion = v.apiVersion
	v.model.Datacenter, v.model.Folder, v.model.ClusterHost = 2, 1, HostsPerCluster
	v.model.Host, v.model.Machine, v.model.Portgroup = 0, 0, 0
	creating.Lock()
	err := v.model.Create()
	creating.Unlock()
	check(err)
	v.model.Service.RegisterEndpoints = true
	v.model.Map().Handler = v.authorize
	v.model.Map().AddHandler(tools{v})
	v.inner = v.model.Service.NewServer()
	v.nameThePlaces()

	ctx := context.Background()
	v.admin = must(govmomi.NewClient(ctx, v.inner.URL, false))
	api := rest.NewClient(v.admin.Client)
	check(api.Login(ctx, v.inner.URL.User))
	v.tags = tags.NewManager(api)
	v.front = httptest.NewUnstartedServer(v)
	v.front.Config.ErrorLog = quiet
	v.front.StartTLS()
	return v
}

// Close stops the vCenter.
func (v *VCenter) Close() {
	v.Break(nil)
	v.front.CloseClientConnections()
	v.front.Close()
	v.inner.CloseClientConnections()
	v.inner.Close()
	v.model.Remove()
}

// HostName is what vCenter calls a host.
func HostName(host int) string { return fmt.Sprintf("esx%d.example.com", host+1) }

func (v *VCenter) nameThePlaces() {
	names := map[string]string{
		"F0": "europe", "DC0": "dc-east", "DC1": "dc-west", "DC0_C0": "cluster-east", "DC1_C0": "cluster-west",
	}
	for host := range 2 * HostsPerCluster {
		names[fmt.Sprintf("DC%d_C0_H%d", host/HostsPerCluster, host%HostsPerCluster)] = HostName(host)
	}
	registry := v.model.Map()
	for _, entity := range registry.All("") {
		name, ref := names[entity.Entity().Name], entity.Reference()
		if name == "" || ref.Type == "Folder" && *entity.Entity().Parent != v.model.RootFolder.Self {
			continue
		}
		v.places[name] = ref
		v.set(ref, property("name", name))
		switch place := entity.(type) {
		case *simulator.HostSystem:
			v.set(ref, property("runtime.bootTime", time.Now().Add(-time.Hour)))
		case *simulator.ClusterComputeResource:
			v.places[name+"/Resources"] = *place.ResourcePool
		}
	}
}

// Reference returns that of a VM, host, cluster, pool, datacenter or folder, such as Datacenter:datacenter-2.
func (v *VCenter) Reference(name string) types.ManagedObjectReference {
	v.changing.Lock()
	defer v.changing.Unlock()
	if m := v.machines[name]; m != nil {
		return m.ref
	}
	return v.places[name]
}

func property(path string, value types.AnyType) types.PropertyChange {
	return types.PropertyChange{Name: path, Val: value}
}

// set changes an object's properties at once, in a way that reaches each watch.
func (v *VCenter) set(ref reference, changes ...types.PropertyChange) {
	v.with(ref, func(ctx *simulator.Context, object mo.Reference) { ctx.Update(object, changes) })
}

func (v *VCenter) with(ref reference, do func(*simulator.Context, mo.Reference)) {
	ctx := &simulator.Context{Context: context.Background(), Map: v.model.Map()}
	object := ctx.Map.Get(ref)
	ctx.WithLock(object, func() { do(ctx, object) })
}

func check(err error) {
	if err != nil {
		panic(fmt.Errorf("the vCenter simulator: %w", err))
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
