package vsphere

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/core"
)

// setHosts notes the hosts of an inventory. If that is whole, the others are forgotten.
func (v *vCenter) setHosts(inv inventory, whole bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if whole || v.hosts == nil {
		v.hosts = map[string]core.Host{}
	}
	for ref, o := range inv {
		if ref.Type == hostKind && o.name != "" {
			v.hosts[o.name] = o.asHost()
		}
	}
}

func (v *vCenter) knownHosts() []core.Host {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.SortedFunc(maps.Values(v.hosts), func(a, b core.Host) int { return strings.Compare(a.Name, b.Name) })
}

// asHost never gives core.HostFenced. vSphere HA infers that a host is down from its
// silence, and one that has lost both its network and its storage is as silent.
func (o *object) asHost() core.Host {
	host := core.Host{Name: o.name, State: core.HostUnreachable}
	switch {
	case o.connection == connected:
		host.State = core.HostUp
		if o.inMaintenance {
			host.State = core.HostInMaintenance
		}
		if o.booted.Before(time.Now()) {
			host.Since = o.booted
		}
	case o.connection == string(types.HostSystemConnectionStateDisconnected):
		host.Cause = "it is disconnected from vCenter; connect it again"
	case o.haState == string(types.ClusterDasFdmAvailabilityStateHostDown):
		host.Cause = "it does not respond to vCenter, and vSphere HA takes it for dead, " +
			"which is no proof; check its power"
	default:
		host.Cause = "it does not respond to vCenter; check its power and its management network"
	}
	return host
}
