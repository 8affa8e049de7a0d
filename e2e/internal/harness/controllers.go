package harness

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"
)

// InBackground runs a stand-in for one of a platform's controllers, five times a second.
func InBackground(t T, round func(context.Context)) {
	var group sync.WaitGroup
	group.Go(func() { wait.UntilWithContext(t.Context(), round, 200*time.Millisecond) })
	t.Cleanup(group.Wait)
}

// ControllerManager returns the path of a kube-controller-manager: the one that `make kubernetes` has installed, else any in PATH.
func ControllerManager() (string, error) {
	const name = "kube-controller-manager"
	if installed, err := exec.LookPath(filepath.Join(Root(), "bin", "kubernetes", "bin", name)); err == nil {
		return installed, nil
	}
	return exec.LookPath(name)
}

// RunControllers runs Kubernetes' own controllers of these names, joined by commas, until the test ends.
func (c *Cluster) RunControllers(t T, controllers string) {
	t.Helper()
	binary, err := ControllerManager()
	require.NoError(t, err)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	command := exec.CommandContext(t.Context(), binary, "--kubeconfig="+WriteFile(t, "kubeconfig", c.AdminKubeconfig()),
		"--controllers="+controllers, "--leader-elect=false", "--secure-port=0")
	command.Env, command.Stdout, command.Stderr = []string{}, log, log
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait() // The end of the test has killed it.
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("kube-controller-manager's log:\n%s", text)
		}
	})
}
