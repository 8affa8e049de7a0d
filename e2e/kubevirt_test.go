package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// kubevirtRig is a guest cluster and a namespace of VMs.
type kubevirtRig struct {
	*harness.Guest
	vms *kubevirtsim.Namespace
}

// newKubeVirtRig grants cloud-provider-kubevirt's Role and nothing more.
func newKubeVirtRig(t *testing.T) kubevirtRig {
	t.Helper()
	t.Parallel()
	vms := newNamespace(t)
	return kubevirtRig{Guest: clusters.guest(t), vms: vms}
}

func newNamespace(t testing.TB) *kubevirtsim.Namespace {
	t.Helper()
	cluster, err := kubevirtCluster()
	require.NoError(t, err)
	return kubevirtsim.NewNamespace(t, cluster, kubevirtsim.PeerRole...)
}

// start runs hyperccm with further lines for the `nodes` section.
func (r kubevirtRig) start(nodes string, flags ...string) *harness.Process {
	return r.Start(r.vms.CloudConfig()+quickNodes+nodes, append(quickFlags, flags...)...)
}

// join gives each name a running VM and a Ready Node, and waits until they are bound.
func (r kubevirtRig) join(names ...string) {
	for _, name := range names {
		machine := r.vms.Create(kubevirtsim.Machine{Name: name, IPs: []string{"192.0.2.10"}})
		r.Register(harness.Kubelet{Name: name, UUID: machine.UUID})
	}
	for _, name := range names {
		r.Await(name, harness.Initialised, harness.InternalIPs("192.0.2.10"))
	}
}

func TestKubeVirtConformance(t *testing.T) {
	t.Parallel()
	drivertest.Run(t, func(t *testing.T) drivertest.Platform {
		vms := newNamespace(t)
		vms.Grant(vms.Name, kubevirtsim.AskGuests)
		vms.Grant("", kubevirtsim.ReadHosts)
		return kubevirtPlatform{Namespace: vms, driver: openDriver(t, kubevirt.Open, vms.CloudConfig())}
	})
}

func openDriver(
	t *testing.T, open func(*config.File, core.Instrument) (core.Backend, error), cloudConfig string,
) core.Driver {
	t.Helper()
	file, err := config.Parse("cloud-config", []byte(cloudConfig))
	require.NoError(t, err)
	backend, err := open(file, func(next http.RoundTripper) http.RoundTripper { return next })
	require.NoError(t, err)
	return backend.Driver
}

type kubevirtPlatform struct {
	*kubevirtsim.Namespace
	driver core.Driver
}

func (p kubevirtPlatform) Driver() core.Driver { return p.driver }

func (p kubevirtPlatform) Create(m drivertest.Machine) string {
	p.Namespace.Create(p.onANewHost(m))
	return "kubevirt://" + m.Name
}

func (p kubevirtPlatform) onANewHost(m drivertest.Machine) kubevirtsim.Machine {
	return kubevirtsim.Machine{
		Name: m.Name, UUID: m.UUID, GuestHostname: m.GuestHostname, IPs: []string{m.IP.String()},
		Host: p.AddHost("a", "west"),
	}
}

func (p kubevirtPlatform) CutOff(name string) func() { return p.CutOffHost(p.HostOf(name)) }

func (p kubevirtPlatform) Suspend(name string) { p.Pause(name) }

func (p kubevirtPlatform) Faults() []drivertest.Fault {
	var faults []drivertest.Fault
	for _, fault := range kubevirtsim.Faults {
		faults = append(faults, drivertest.Fault{Name: fault.Name, Begin: func() func() {
			p.Break(fault.Fault)
			return func() { p.Break(nil) }
		}})
	}
	return faults
}
