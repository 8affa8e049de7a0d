package vsphere

import (
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/hyperccm/hyperccm/core"
)

// reference is a managed object reference, such as VirtualMachine:vm-357.
type reference = types.ManagedObjectReference

const (
	vmKind         = "VirtualMachine"
	hostKind       = "HostSystem"
	datacenterKind = "Datacenter"
	folderKind     = "Folder"
	entityKind     = "ManagedEntity"
)

// object holds the properties that we read of a VM, of a host, or of what contains them.
type object struct {
	name   string
	parent reference
	// connection is what vCenter knows of a host or a VM. The other facts are current only while it is "connected".
	connection string

	// These are a host's.
	inMaintenance bool
	booted        time.Time
	haState       string

	// These are a VM's.
	uuid, guestID, power  string
	template, failingOver bool
	cpus, memoryMB        int32
	host, pool, vApp      reference
	addresses             []core.Address
	metadata              metadata
	metadataEncoding      string
}

// inventory is what has been read of one vCenter.
type inventory map[reference]*object

const (
	metadataPath = `config.extraConfig["guestinfo.metadata"]`
	encodingPath = `config.extraConfig["guestinfo.metadata.encoding"]`
	failoverPath = "runtime.vmFailoverInProgress"
)

// properties says what to read of each kind of object. All of `config` would be a hundred times as much.
func (s *session) properties(forZones bool) []types.PropertySpec {
	ofVMs := []string{
		"name", "config.uuid", "config.template", metadataPath, encodingPath, "guest.net",
		"summary.config.numCpu", "summary.config.memorySizeMB", "summary.config.guestId",
		"runtime.connectionState", "runtime.powerState", "runtime.host",
	}
	if forZones {
		ofVMs = append(ofVMs, "parent", "resourcePool", "parentVApp")
	}
	// An older vCenter refuses the whole call if it is asked for this property.
	api, err := version.ParseGeneric(s.ServiceContent.About.ApiVersion)
	if err == nil && api.AtLeast(version.MustParseGeneric("7.0.2")) {
		ofVMs = append(ofVMs, failoverPath)
	}
	ofHosts := []string{
		"runtime.connectionState", "runtime.inMaintenanceMode", "runtime.bootTime", "runtime.dasHostState",
	}
	return []types.PropertySpec{
		{Type: vmKind, PathSet: ofVMs},
		{Type: hostKind, PathSet: slices.Concat(placePaths, ofHosts)},
		{Type: folderKind, PathSet: placePaths},
		{Type: datacenterKind, PathSet: placePaths},
		{Type: "ComputeResource", PathSet: placePaths},
		{Type: "ResourcePool", PathSet: placePaths},
	}
}

var placePaths = []string{"name", "parent"}

// at returns an object, which it adds if it is new.
func (inv inventory) at(ref reference) *object {
	if inv[ref] == nil {
		inv[ref] = &object{}
	}
	return inv[ref]
}

// set takes the value of one property. That is nil if the property has been unset.
func (o *object) set(path string, value types.AnyType) {
	switch path {
	case "name":
		o.name = as[string](value)
	case "parent":
		o.parent = as[reference](value)
	case "runtime.connectionState":
		o.connection = string(as[types.VirtualMachineConnectionState](value)) +
			string(as[types.HostSystemConnectionState](value))
	case "runtime.inMaintenanceMode":
		o.inMaintenance = as[bool](value)
	case "runtime.bootTime":
		o.booted = as[time.Time](value)
	case "runtime.dasHostState":
		o.haState = as[types.ClusterDasFdmHostState](value).State
	case "runtime.powerState":
		o.power = string(as[types.VirtualMachinePowerState](value))
	case "runtime.host":
		o.host = as[reference](value)
	case failoverPath:
		o.failingOver = as[bool](value)
	case "resourcePool":
		o.pool = as[reference](value)
	case "parentVApp":
		o.vApp = as[reference](value)
	case "config.uuid":
		o.uuid = as[string](value)
	case "config.template":
		o.template = as[bool](value)
	case "summary.config.numCpu":
		o.cpus = as[int32](value)
	case "summary.config.memorySizeMB":
		o.memoryMB = as[int32](value)
	case "summary.config.guestId":
		o.guestID = as[string](value)
	case "guest.net":
		o.addresses = addressesOf(as[types.ArrayOfGuestNicInfo](value).GuestNicInfo)
	case metadataPath:
		o.metadata = parseMetadata(as[string](as[types.OptionValue](value).Value))
	case encodingPath:
		o.metadataEncoding = as[string](as[types.OptionValue](value).Value)
	}
}

// as returns the zero value for a property that is unset, or of another type than the API gives it.
func as[T any](value types.AnyType) T {
	typed, _ := value.(T)
	return typed
}

// lineage returns an object and all that contain it, the nearest first.
func (inv inventory) lineage(ref reference) (refs []reference) {
	for ref.Value != "" && !slices.Contains(refs, ref) {
		refs = append(refs, ref)
		o := inv[ref]
		if o == nil {
			break
		}
		if ref = o.parent; ref.Value == "" {
			ref = o.vApp
		}
	}
	return refs
}
