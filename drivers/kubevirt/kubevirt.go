// Package kubevirt reports the VMs of one namespace of a KubeVirt cluster, and gives Services load
// balancers there. It needs no permission beyond those of cloud-provider-kubevirt.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package kubevirt

import (
	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// Open returns the backend that a cloud-config describes. It makes no call to
// the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	return virt.Open(file, instrument, virt.KubeVirt(newBalancer))
}
