package machines

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// kubeadmFunction has `kubeadm init` write its certificates, kubeconfigs and static Pods into a folder.
// The other phases need images, which a test cannot pull.
const kubeadmFunction = `
kubeadm() {
	for phase in "certs all" "kubeconfig all" "etcd local" "control-plane all"; do
		command kubeadm "$@" phase $phase --rootfs="$KUBEADM_ROOT" --config=/kubeadm.yaml
	done
}
`

// kubeadm would find these three out by itself on a real machine. All else is left at its defaults.
const kubeadmConfig = `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: ` + hostIP + `}
nodeRegistration: {name: ` + nodeName + `}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
`

// kubeadmRoot stands for the file system of the control-plane machine.
type kubeadmRoot string

func newKubeadmRoot(t *testing.T) kubeadmRoot {
	root := t.TempDir()
	version := strings.TrimSpace(run(t, Kubernetes("kubeadm"), "version", "--output=short"))
	config := strings.Replace(kubeadmConfig, "VERSION", version, 1)
	require.NoError(t, os.WriteFile(filepath.Join(root, "kubeadm.yaml"), []byte(config), 0o600))
	return kubeadmRoot(root)
}

func (r kubeadmRoot) path(name string) string {
	return filepath.Join(string(r), "etc", "kubernetes", name)
}

func (r kubeadmRoot) phase(t *testing.T, name string) {
	run(t, Kubernetes("kubeadm"), "init", "phase", name, "--rootfs="+string(r), "--config=/kubeadm.yaml")
}

// start runs the command of each static Pod beside the guest, which is too slow for them.
func (r kubeadmRoot) start(t *testing.T) lab {
	within := strings.NewReplacer("=/etc/", "="+string(r)+"/etc/", "=/var/", "="+string(r)+"/var/")
	for _, manifest := range glob(t, r.path("manifests"), "*.yaml") {
		text, err := os.ReadFile(manifest)
		require.NoError(t, err)
		var pod v1.Pod
		require.NoError(t, utilyaml.Unmarshal([]byte(within.Replace(string(text))), &pod))
		command := pod.Spec.Containers[0].Command
		program, args := Kubernetes(command[0]), command[1:]
		switch command[0] {
		case "etcd":
			program = filepath.Join(Root(), "bin", "controlplane", "etcd")
		case "kube-controller-manager":
			args = append(args, "--flex-volume-plugin-dir="+t.TempDir())
		}
		Serve(t, program, args...)
	}
	kubeconfig, err := os.ReadFile(r.path("admin.conf"))
	require.NoError(t, err)
	cluster, err := Connect(kubeconfig)
	require.NoError(t, err)
	slowly.Eventually(t, func() error {
		return cluster.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error()
	})
	// This phase also gives admin.conf its rights.
	r.phase(t, "bootstrap-token")
	return lab{Guest: NewBareGuest(t, cluster), t: t}
}
