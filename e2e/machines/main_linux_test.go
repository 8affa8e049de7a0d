package machines

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const (
	// packagesVariable names the folder with the guest's Debian packages.
	packagesVariable = "GUEST_PACKAGES"

	// hostIP is where QEMU's user network shows a guest the loopback of its host. It is on loopback here too.
	hostIP = "10.0.2.2"
	// patience is generous, as the guest is emulated in software on a busy machine.
	patience = 6 * time.Minute
)

// TestMain runs the tests again in a network namespace that has only loopback,
// as their guests and servers ask for no credentials.
func TestMain(m *testing.M) {
	if os.Getenv(packagesVariable) == "" {
		os.Exit(m.Run())
	}
	os.Exit(harness.RunInNamespace(m.Run, hostIP))
}

func needMachines(t *testing.T) {
	if os.Getenv(packagesVariable) == "" {
		t.Skip("needs root, libvirt, QEMU and conda-forge's Kubernetes; `make test-machines` runs it")
	}
	harness.RequireIsolation(t)
}

// run returns a program's output, and fails the test with it if the program fails.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, "%s %q:\n%s", program, args, output)
	return string(output)
}
