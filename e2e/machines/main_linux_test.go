package machines

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// packagesVariable names the folder with the guest's Debian packages.
	packagesVariable = "GUEST_PACKAGES"
	// insideVariable is set for the process that runs in the namespace.
	insideVariable = "MACHINES_INSIDE_NAMESPACE"

	// hostIP is where QEMU's user network shows a guest the loopback of its host. It is on loopback here too.
	hostIP = "10.0.2.2"
	// patience is generous, as the guest is emulated in software on a busy machine.
	patience = 6 * time.Minute
)

// TestMain runs the tests again in a network namespace that has only loopback,
// as their guests and servers ask for no credentials.
func TestMain(m *testing.M) {
	if os.Getenv(packagesVariable) == "" || os.Getenv(insideVariable) != "" {
		os.Exit(m.Run())
	}
	const script = `ip link set lo up && ip address add ` + hostIP + `/32 dev lo && exec "$0" "$@"`
	again := exec.CommandContext(context.Background(), "sh", append([]string{"-c", script}, os.Args...)...)
	again.Env = append(os.Environ(), insideVariable+"=yes")
	again.Stdout, again.Stderr = os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := again.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "running in a network namespace, which needs root and iproute2:", err)
		os.Exit(1)
	}
}

func needMachines(t *testing.T) {
	if os.Getenv(packagesVariable) == "" {
		t.Skip("needs root, libvirt, QEMU and conda-forge's Kubernetes; `make test-machines` runs it")
	}
	devices, err := net.Interfaces()
	require.NoError(t, err)
	for _, device := range devices {
		require.True(t, device.Flags&net.FlagLoopback != 0 || device.Flags&net.FlagUp == 0,
			"%s leads out of the namespace", device.Name)
	}
}

// run returns a program's output, and fails the test with it if the program fails.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, "%s %q:\n%s", program, args, output)
	return string(output)
}
