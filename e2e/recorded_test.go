package e2e

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func readYAML[T any](t *testing.T, path string) (value T) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, utilyaml.Unmarshal(text, &value))
	return value
}

// KubeVirt's own CRDs must take what our stand-in writes, and the driver must read
// what real clusters have held.
func TestKubeVirtsOwnCRDsAndObjects(t *testing.T) {
	data := sharedPath(t, "data", "kubevirt")
	t.Parallel()
	cluster, err := clusters.keep(harness.StartCluster(
		readYAML[*apiextensionsv1.CustomResourceDefinition](t,
			filepath.Join(data, "crds", "virtualmachines.kubevirt.io.yaml")),
		readYAML[*apiextensionsv1.CustomResourceDefinition](t,
			filepath.Join(data, "crds", "virtualmachineinstances.kubevirt.io.yaml"))))
	require.NoError(t, err)
	vms := kubevirtsim.NewNamespace(t, cluster, kubevirtsim.PeerRole...)
	driver := openDriver(t, kubevirt.Open, vms.CloudConfig())
	get := func(name string) core.VM {
		vm, err := driver.Get(t.Context(), core.Ref{Scope: core.Scope(vms.Name), ID: name})
		require.NoError(t, err)
		return vm
	}

	vms.Create(kubevirtsim.Machine{Name: "ours", UUID: someUUID, Hostname: "web", GuestHostname: "web", IPs: anIP})
	ours := get("ours")
	assert.Equal(t, []string{someUUID, "web", anIP[0]},
		[]string{ours.UUID, ours.Hostname, ours.Addresses[0].IP.String()})
	vms.Stop("ours")
	assert.Equal(t, core.Stopped, get("ours").State)

	for file, want := range map[string]core.State{
		"vm-stopped.yaml": core.Stopped, "vm-machine-controller.yaml": core.Changing, "vm-running.yaml": core.Changing,
		"vmi-running.yaml": core.Running, "vmi-guest-agent.json": core.Running, "vmi-succeeded.yaml": core.Stopped,
		"vmi-paused.yaml": core.Suspended, "vmi-scheduled.yaml": core.Changing, "vmi-no-status.yaml": core.Changing,
	} {
		object := unstructured.Unstructured{Object: readYAML[map[string]any](t, filepath.Join(data, "objects", file))}
		delete(object.Object, "metadata")
		object.SetNamespace(vms.Name)
		object.SetName(file)
		require.NoError(t, cluster.Objects.Create(t.Context(), &object), file)
		assert.Equal(t, want, get(file).State, file)
	}
	withAgent := get("vmi-guest-agent.json")
	assert.True(t, withAgent.GuestAgent)
	address := netip.MustParseAddr("10.128.1.193")
	assert.Equal(t, []core.Address{{IP: address, Network: "default", Device: "eth0", Primary: true}},
		withAgent.Addresses)
}
