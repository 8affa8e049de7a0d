package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
)

func TestKubeVirtBalancerConformance(t *testing.T) {
	t.Parallel()
	drivertest.RunBalancer(t, func(t *testing.T) drivertest.BalancerPlatform {
		r := newKubeVirtServiceRig(t)
		r.allocate()
		vms := kubevirtPlatform{Namespace: r.vms}
		return infraServices{balancerPlatform{Platform: vms, rig: r, open: kubevirt.Open}}
	})
}

// Harvester only reserves addresses, so it is no drivertest.PortPlatform.
func TestHarvesterBalancerConformance(t *testing.T) {
	t.Parallel()
	drivertest.RunBalancer(t, func(t *testing.T) drivertest.BalancerPlatform {
		r := newHarvesterServiceRig(t)
		r.allocate()
		vms := harvesterPlatform{kubevirtPlatform{Namespace: r.vms}}
		return balancerPlatform{Platform: vms, rig: r.serviceRig, open: harvester.Open}
	})
}

type balancerPlatform struct {
	drivertest.Platform
	rig  serviceRig
	open func(*config.File, core.Instrument) (core.Backend, error)
}

func (p balancerPlatform) Open() core.Backend {
	file, err := config.Parse("cloud-config", []byte(p.rig.cloudConfig))
	require.NoError(p.rig.t, err)
	backend, err := p.open(file, func(next http.RoundTripper) http.RoundTripper { return next })
	require.NoError(p.rig.t, err)
	return backend
}

func (p balancerPlatform) Writes() int { return p.rig.platformWrites() }

func (p balancerPlatform) Objects() (names []string) {
	for _, object := range p.rig.objects() {
		names = append(names, object.GetName())
	}
	return names
}

// infraServices is KubeVirt's platform, whose objects are Services.
type infraServices struct{ balancerPlatform }

var _ drivertest.PortPlatform = infraServices{}

func (p infraServices) Ports(address string) (ports []int32) {
	for _, object := range p.rig.objects() {
		if infra := object.(*v1.Service); addressOf(infra) == address {
			for _, port := range infra.Spec.Ports {
				ports = append(ports, port.Port)
			}
		}
	}
	return ports
}
