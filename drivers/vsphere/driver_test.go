package vsphere_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/vspheresim"
)

const anID = "4201A1B2-C3D4-E5F6-0718-293A4B5C6D7E"

// only lists the one VM that there is.
func only(t *testing.T, d core.Driver) core.VM {
	t.Helper()
	vms, err := d.List(t.Context(), scope)
	require.NoError(t, err)
	require.Len(t, vms, 1)
	return vms[0]
}

func TestStates(t *testing.T) {
	t.Parallel()
	host := vspheresim.HostName(0)
	type change struct {
		of, path string
		to       types.AnyType
	}
	off := change{"a", "runtime.powerState", types.VirtualMachinePowerStatePoweredOff}
	silent := change{host, "runtime.connectionState", types.HostSystemConnectionStateNotResponding}
	ha := func(state string) change {
		return change{host, "runtime.dasHostState", &types.ClusterDasFdmHostState{State: state}}
	}
	for name, c := range map[string]struct {
		changes []change
		vm      core.State
		host    core.HostState
		cause   string
	}{
		"off":          {[]change{off}, core.Stopped, core.HostUp, ""},
		"HA starts it": {[]change{off}, core.Changing, core.HostUp, ""},
		"disconnected": {
			[]change{off, {"a", "runtime.connectionState", types.VirtualMachineConnectionStateDisconnected}},
			core.Unknown, core.HostUp, "",
		},
		"maintenance": {
			[]change{off, {host, "runtime.inMaintenanceMode", true}},
			core.Stopped, core.HostInMaintenance, "",
		},
		"an isolated host": {[]change{ha("networkIsolated")}, core.Running, core.HostUp, ""},
		"a silent host":    {[]change{off, silent}, core.Unknown, core.HostUnreachable, "does not respond"},
		"a host that HA gave up": {
			[]change{off, silent, ha("hostDown")},
			core.Unknown, core.HostUnreachable, "no proof",
		},
		"a disconnected host": {
			[]change{off, {host, "runtime.connectionState", types.HostSystemConnectionStateDisconnected}},
			core.Unknown, core.HostUnreachable, "connect it again",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			vc := start(t)
			vc.Create(vspheresim.Machine{Name: "a", UUID: anID})
			d := open(t, cloudConfig(vc))
			ref := only(t, d).Ref
			for _, change := range c.changes {
				vc.Set(change.of, change.path, change.to)
			}
			if name == "HA starts it" {
				vc.BeginFailover("a")
			}
			got, err := d.Get(t.Context(), ref)
			require.NoError(t, err)
			assert.Equal(t, c.vm, got.State)
			assert.Equal(t, c.vm == core.Changing, got.Idle)
			first := d.(core.HostLister).Hosts(scope)[0]
			assert.Equal(t, c.host, first.State)
			assert.Contains(t, first.Cause, c.cause)
			assert.Equal(t, got, only(t, d))
		})
	}
}

func TestOnlyADestroyedVMIsGoneAtOnce(t *testing.T) {
	t.Parallel()
	vc := start(t)
	d := open(t, cloudConfig(vc))
	getAfter := func(act func(string)) error {
		name := uuid.NewString()
		vc.Create(vspheresim.Machine{Name: name, UUID: name})
		ref := core.Ref{Scope: scope, ID: vc.Reference(name).Value}
		act(name)
		_, err := d.Get(t.Context(), ref)
		return err
	}
	assert.Equal(t, core.ErrGone, getAfter(vc.Destroy))
	assert.Equal(t, core.ErrUnregistered, getAfter(func(name string) { vc.Unregister(name) }))
	assert.ErrorIs(t, getAfter(vc.Hide), core.ErrDenied)
}

func TestDatacenters(t *testing.T) {
	t.Parallel()
	vc := start(t)
	vc.Create(vspheresim.Machine{Name: "east", UUID: uuid.NewString()})
	vc.Create(vspheresim.Machine{Name: "west", UUID: uuid.NewString(), Host: vspheresim.HostsPerCluster})
	for datacenters, want := range map[string]string{
		"[]": "east west", "dc-east": "east", "dc-west": "west", "/europe/dc-west": "west", "europe/dc-west": "west",
		"['dc-east, /europe/dc-west']": "east west", "[dc-west, /europe/dc-west]": "west",
		vc.Reference("dc-east").String(): "east",
		"[dc-east, dc-north]": `east partial: the user sees no datacenter "dc-north", ` +
			`but only ["/dc-east" "/europe/dc-west"]`,
	} {
		vms, err := open(t, cloudConfig(vc)+"    datacenters: "+datacenters).List(t.Context(), scope)
		var got []string
		for _, vm := range vms {
			got = append(got, vm.Name)
		}
		slices.Sort(got)
		if err != nil {
			require.ErrorAs(t, err, &core.PartialError{})
			cause, _, _ := strings.Cut(err.Error(), ";")
			got = append(got, "partial: "+cause)
		}
		assert.Equal(t, want, strings.Join(got, " "), datacenters)
	}

	// A VM that has left the datacenters is no longer listed, but it is not gone.
	east := open(t, cloudConfig(vc)+"    datacenters: dc-east")
	vm, err := east.Get(t.Context(), core.Ref{Scope: scope, ID: vc.Reference("west").Value})
	require.NoError(t, err)
	assert.Equal(t, core.Running, vm.State)
}

func TestZonesComeFromTheFirstWalkThatFindsBoth(t *testing.T) {
	t.Parallel()
	host := vspheresim.HostName(vspheresim.HostsPerCluster)
	type tagged = map[string][]vspheresim.Tag
	for want, tags := range map[string]tagged{
		"host/dc":        {host: {zone("host"), region("dc")}, "cluster-west": {zone("cluster")}},
		"cluster/folder": {host: {zone("host")}, "cluster-west": {zone("cluster")}, "europe": {region("folder")}},
		"pool/dc":        {"cluster-west/Resources": {zone("pool")}, "dc-west": {region("dc")}, "a": {zone("vm")}},
		"vm/dc":          {"a": {zone("vm")}, "dc-west": {region("dc")}},
		"/":              {host: {zone("host")}, "a": {region("vm")}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			vc := start(t)
			vc.Create(vspheresim.Machine{Name: "a", UUID: anID, Host: vspheresim.HostsPerCluster})
			for name, some := range tags {
				vc.SetTags(name, some...)
			}
			d := open(t, cloudConfig(vc)+"    datacenters: dc-west\n"+zoneKeys)
			listed := only(t, d)
			assert.Equal(t, want, listed.Zone+"/"+listed.Region)
			assert.Equal(t, want == "/", listed.Blocked != nil)
			got, err := d.Get(t.Context(), listed.Ref)
			require.NoError(t, err)
			assert.Equal(t, listed, got)
		})
	}
}

func TestTagsThatCannotBeReadAreNotTakenForNone(t *testing.T) {
	t.Parallel()
	vc := start(t)
	vc.Create(vspheresim.Machine{Name: "a", UUID: anID})
	vc.SetTags("a", zone("a"), region("east"))
	noREST := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path, "/rest") {
			http.Error(w, "Some text of the server's", http.StatusServiceUnavailable)
		} else {
			next.ServeHTTP(w, r)
		}
	}
	d := open(t, cloudConfig(vc)+zoneKeys+"nodes: {labels: {tags: [k8s-zone]}}")
	vc.Break(noREST)
	vm := only(t, d)
	assert.Contains(t, vm.Awaiting, "HTTP status 503")
	assert.Nil(t, vm.Blocked)
	assert.Nil(t, vm.NodeTags)

	vc.Break(nil)
	vm = only(t, d)
	assert.Equal(t, map[string]string{"k8s-zone": "a"}, vm.NodeTags)
	vc.Break(noREST)
	assert.ErrorContains(t, d.(core.Checker).CheckRights(t.Context(), vm)[1].Err, "503")
	assert.Equal(t, vm, only(t, d), "the last good read stands")
}

func TestAListHasEveryPageOfAnOldVCenter(t *testing.T) {
	t.Parallel()
	vc := vspheresim.Start("6.7.3")
	defer vc.Close()
	const count = 510
	for i := range count {
		vc.Create(vspheresim.Machine{Name: fmt.Sprint(i), UUID: uuid.NewString()})
	}
	vms, err := open(t, cloudConfig(vc)).List(t.Context(), scope)
	require.NoError(t, err)
	assert.Len(t, vms, count)
	assert.Positive(t, vc.Calls("ContinueRetrievePropertiesEx"))
}

func TestInstanceTypes(t *testing.T) {
	t.Parallel()
	vc := start(t)
	vc.Create(vspheresim.Machine{Name: "a", UUID: anID})
	vc.Set("a", "summary.config.memorySizeMB", int32(4095))
	d := open(t, cloudConfig(vc))
	for id, system := range map[string]string{
		"ubuntu64Guest": "ubuntu", "rhel9_64Guest": "rhel9", "debian10_64Guest": "debian10", "otherGuest64": "other",
		"vmwarePhoton64Guest": "photon", "other3xLinux64Guest": "linux", "centos64Guest": "centos64",
		"centosGuest": "centos", "sles64Guest": "sles64", "oracleLinux7_64Guest": "oracleLinux7",
		"windows9Server64Guest": "win10server", "winXPPro64Guest": "winxppro", "darwin16_64Guest": "darwin",
		"debian11_64Guest": "unknown", "sles15_64Guest": "unknown", "rockylinux_64Guest": "unknown",
		"other4xLinux64Guest": "unknown", "centos8_64Guest": "unknown", "windows2019srv_64Guest": "unknown",
	} {
		vc.Set("a", "summary.config.guestId", id)
		assert.Equal(t, "vsphere-vm.cpu-4.mem-3gb.os-"+system, only(t, d).InstanceType, id)
	}
	assert.Equal(t, "vsphere://"+strings.ToLower(anID), only(t, d).ProviderID)
}
