package harness

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"github.com/stretchr/testify/require"
)

// insideVariable is set for the process that runs in the namespace.
const insideVariable = "E2E_INSIDE_NAMESPACE"

// RunInNamespace runs the tests in a network namespace that has only loopback, and returns their exit code.
// Loopback gets these addresses too. It starts the program again to do that, which needs root and iproute2.
func RunInNamespace(run func() int, addresses ...string) int {
	if os.Getenv(insideVariable) != "" {
		return run()
	}
	script := "ip link set lo up"
	for _, address := range addresses {
		script += " && ip address add " + address + "/32 dev lo"
	}
	args := append([]string{"-c", script + ` && exec "$0" "$@"`}, os.Args...)
	again := exec.CommandContext(context.Background(), "sh", args...)
	again.Env = append(os.Environ(), insideVariable+"=yes")
	again.Stdout, again.Stderr = os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := again.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "running in a network namespace, which needs root and iproute2:", err)
		return 1
	}
	return 0
}

// RequireIsolation fails if any device leads out of the network namespace.
func RequireIsolation(t T) {
	devices, err := net.Interfaces()
	require.NoError(t, err)
	for _, device := range devices {
		require.True(t, device.Flags&net.FlagLoopback != 0 || device.Flags&net.FlagUp == 0,
			"%s leads out of the namespace", device.Name)
	}
}
