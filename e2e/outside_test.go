package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// These folders hold the example driver as it is now, and the copy of the released one, which is never edited.
const (
	exampleDriver  = "examples/filedriver"
	releasedDriver = "compat/testdata/filedriver"
)

func readInCheckout(t *testing.T, elements ...string) string {
	text, err := os.ReadFile(filepath.Join(Root(), filepath.Join(elements...)))
	require.NoError(t, err)
	return string(text)
}

// buildInAnotherModule builds a folder of this checkout where it can import nothing internal.
func buildInAnotherModule(t *testing.T, folder string) (output string) {
	module := t.TempDir()
	require.NoError(t, os.CopyFS(module, os.DirFS(filepath.Join(Root(), folder))))
	// The same workspace, with one more module, has the same versions and so needs no download.
	used := fmt.Sprintf("\t%s\n\t%s\n\t.\n", Root(), filepath.Join(Root(), "e2e"))
	for name, text := range map[string]string{
		"go.mod":      "module example.com/outside\n\ngo 1.26.0\n",
		"go.work":     strings.Replace(readInCheckout(t, "go.work"), "\t.\n\t./e2e\n", used, 1),
		"go.work.sum": readInCheckout(t, "go.work.sum"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(module, name), []byte(text), 0o600))
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-o", "outside", ".")
	build.Dir = module
	// The Makefile builds without cgo, and so has filled the build cache for that.
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOPROXY=off")
	printed, err := build.CombinedOutput()
	require.NoError(t, err, "%s", printed)
	return filepath.Join(module, "outside")
}

func TestReleasedGoNamesStay(t *testing.T) {
	t.Parallel()
	buildInAnotherModule(t, "compat/testdata/manual")
}

func TestADriverInAnotherModuleHasItsOwnMain(t *testing.T) {
	t.Parallel()
	t.Run("released", func(t *testing.T) { runFileDriver(t, releasedDriver) })
	// Linking is slow, so the same source is not built twice.
	if readInCheckout(t, exampleDriver, "main.go") != readInCheckout(t, releasedDriver, "main.go") {
		t.Run("current", func(t *testing.T) { runFileDriver(t, exampleDriver) })
	}
}

func runFileDriver(t *testing.T, folder string) {
	binary, guest := buildInAnotherModule(t, folder), clusters.guest(t)
	start := func(cloudConfig string) *Process {
		file := "--cloud-config=" + WriteFile(t, "c", quickNodes+cloudConfig)
		return guest.Run(binary, append(quickFlags, file, "--kubeconfig="+guest.KubeconfigFor("hyperccm"))...)
	}
	const cloudConfig = "provider: file\nvms:\n- {name: vm, uuid: " + someUUID + ", ip: 192.0.2.1}\n"
	guest.Register(Kubelet{Name: "worker", UUID: someUUID})
	guest.Register(Kubelet{Name: "spare"})
	first := start(cloudConfig + "- {name: spare, ip: 192.0.2.2}\n")
	assert.Equal(t, "file://vm", guest.Await("worker", Initialised, InternalIPs("192.0.2.1")).Spec.ProviderID)
	guest.Await("spare", Initialised, Recorded)
	first.Stop()

	// A driver that knows nothing of hosts can still prove that a VM is gone.
	guest.SetReady(false, "spare")
	start(cloudConfig)
	guest.AwaitDeleted("spare")

	for text, want := range map[string]string{
		strings.Replace(cloudConfig, "192.0.2.1", "192.0.2", 1): "c:3: vms[0].ip: write an IP address",
		"provider: libvirt\n": "file",
	} {
		check := exec.CommandContext(t.Context(), binary, "check", "--offline",
			"--cloud-config="+WriteFile(t, "c", text))
		output, err := check.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(output), want)
	}
}
