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

// Kubernetes returns the path of one of its programs that `make kubernetes` has installed.
func Kubernetes(program string) string {
	return filepath.Join(Root(), "bin", "kubernetes", "bin", program)
}

// Tool returns the path of a program that `make tools` installs.
func Tool(program string) string { return filepath.Join(Root(), "bin", "tools", "bin", program) }

// ControllerManager returns the path of a kube-controller-manager. It prefers the one that
// `make kubernetes` has installed to any in PATH.
func ControllerManager() (string, error) {
	const name = "kube-controller-manager"
	if installed, err := exec.LookPath(Kubernetes(name)); err == nil {
		return installed, nil
	}
	return exec.LookPath(name)
}

// RunControllers runs Kubernetes' own controllers of these names, joined by commas, until the test ends.
func (c *Cluster) RunControllers(t T, controllers string, flags ...string) {
	t.Helper()
	binary, err := ControllerManager()
	require.NoError(t, err)
	c.RunComponent(t, binary, append(flags, "--controllers="+controllers)...)
}

// RunComponent runs the controller manager or the scheduler with every permission, until the test ends.
func (c *Cluster) RunComponent(t T, binary string, flags ...string) {
	t.Helper()
	kubeconfig := WriteFile(t, "kubeconfig", c.AdminKubeconfig())
	Serve(t, binary, append(flags, "--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0")...)
}

// Serve runs a program until the test ends, and shows its log if that fails.
func Serve(t T, binary string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	command := exec.CommandContext(t.Context(), binary, args...)
	command.Env = []string{}
	command.Stdout, command.Stderr = log, log
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait() // The end of the test has killed it.
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s's log:\n%s", filepath.Base(binary), text)
		}
	})
}
