// Package kubevirt reports the VMs of one namespace of a KubeVirt cluster, and gives Services load
// balancers there. It needs no permission beyond those of cloud-provider-kubevirt.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package kubevirt

import (
	"slices"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// Open returns the backend that a cloud-config describes. It makes no call to
// the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	return virt.Open(file, instrument, virt.Variant{
		Name:           Name,
		Nodes:          core.DefaultNodeSettings(),
		PrimaryNetwork: primaryNetwork,
		Balancer:       newBalancer,
	})
}

// primaryNetwork is the one named "default", as for cloud-provider-kubevirt, and
// otherwise the one that KubeVirt itself treats as primary.
func primaryNetwork(networks []virtv1.Network) string {
	const conventional = "default"
	for _, fits := range []func(virtv1.Network) bool{
		func(n virtv1.Network) bool { return n.Name == conventional },
		func(n virtv1.Network) bool { return n.Pod != nil || n.Multus != nil && n.Multus.Default },
		func(virtv1.Network) bool { return true },
	} {
		if i := slices.IndexFunc(networks, fits); i >= 0 {
			return networks[i].Name
		}
	}
	return conventional
}
