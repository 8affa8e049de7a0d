package e2e

import (
	"cmp"
	"debug/buildinfo"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// modulesOf returns the version of each module that is linked into a program.
func modulesOf(t *testing.T, program string) map[string]string {
	info, err := buildinfo.ReadFile(filepath.Join(Root(), "bin", program))
	require.NoError(t, err)
	versions := map[string]string{}
	for _, module := range info.Deps {
		versions[module.Path] = cmp.Or(module.Replace, module).Version
	}
	return versions
}

// If one module has another version, Go compiles every package above it a second time, which costs a first run minutes.
func TestToolsShareTheProductsModuleVersions(t *testing.T) {
	t.Parallel()
	product, tools := modulesOf(t, "hyperccm"), map[string]string{"helm": "tools/helm"}
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		tools["controlplane/kube-apiserver"], tools["controlplane/etcd"] = "tools/controlplane", "tools/controlplane"
	}
	for program, folder := range tools {
		for module, version := range modulesOf(t, program) {
			if ours, shared := product[module]; shared {
				assert.Equal(t, ours, version, "%s: require or replace it in %s/go.mod", module, folder)
			}
		}
	}
}
