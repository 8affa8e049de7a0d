// Package harvester reports the VMs of one namespace of a Harvester cluster.
// Harvester runs KubeVirt, so this package holds only what differs.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package harvester

import (
	"slices"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// Open returns the backend that a cloud-config describes, with the defaults of
// cloud-provider-harvester. It makes no call to the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	nodes := core.DefaultNodeSettings()
	nodes.FollowMigration = true
	nodes.Addresses.OneInternal, nodes.Addresses.AddHostname = true, true
	nodes.Addresses.HideAnnotation = "cloudprovider.harvesterhci.io/additional-internal-ips"

	return virt.Open(file, instrument, virt.Variant{
		Name:    Name,
		Nodes:   nodes,
		IDIsUID: true,
		// Harvester's role may not read hosts, so it copies their labels to the VMI.
		ZoneOnVMI:      true,
		NoInstanceType: true,
		PrimaryNetwork: firstMultusNetwork,
		StaticRanges:   true,
		Balancer:       newBalancer,
	})
}

// firstMultusNetwork skips the pod network, whose addresses mean nothing outside Harvester.
func firstMultusNetwork(networks []virtv1.Network) string {
	if i := slices.IndexFunc(networks, func(n virtv1.Network) bool { return n.Multus != nil }); i >= 0 {
		return networks[i].Name
	}
	return ""
}
