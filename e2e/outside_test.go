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

// buildInAnotherModule builds a folder of this checkout where it can import nothing internal.
func buildInAnotherModule(t *testing.T, folder string) (binary string) {
	module := t.TempDir()
	require.NoError(t, os.CopyFS(module, os.DirFS(filepath.Join(Root(), folder))))
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(Root(), name))
		require.NoError(t, err)
		return string(text)
	}
	// The same workspace, with one more module, has the same versions and so needs no download.
	used := fmt.Sprintf("\t%s\n\t%s\n\t.\n", Root(), filepath.Join(Root(), "e2e"))
	for name, text := range map[string]string{
		"go.mod":      "module example.com/outside\n\ngo 1.26.0\n",
		"go.work":     strings.Replace(read("go.work"), "\t.\n\t./e2e\n", used, 1),
		"go.work.sum": read("go.work.sum"),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(module, name), []byte(text), 0o600))
	}
	build := exec.CommandContext(t.Context(), "go", "build", "-o", "outside", ".")
	build.Dir = module
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return filepath.Join(module, "outside")
}

func TestADriverInAnotherModuleHasItsOwnMain(t *testing.T) {
	t.Parallel()
	binary, guest := buildInAnotherModule(t, "examples/filedriver"), clusters.guest(t)
	const cloudConfig = "provider: file\nvms:\n- {name: vm, uuid: " + someUUID + ", ip: 192.0.2.1}\n"
	guest.Register(Kubelet{Name: "worker", UUID: someUUID})
	guest.Run(binary, "--cloud-config="+WriteFile(t, "c", cloudConfig), "--kubeconfig="+guest.KubeconfigFor("hyperccm"))
	assert.Equal(t, "file://vm", guest.Await("worker", Initialised, InternalIPs("192.0.2.1")).Spec.ProviderID)

	for text, want := range map[string]string{
		strings.Replace(cloudConfig, "192.0.2.1", "192.0.2", 1): "c:3: vms[0].ip: write an IP address",
		"provider: libvirt\n": "file",
	} {
		check := exec.CommandContext(t.Context(), binary, "check", "--offline", "--cloud-config="+WriteFile(t, "c", text))
		output, err := check.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(output), want)
	}
}
