package e2e

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	scratch := t.TempDir()
	demo := exec.CommandContext(t.Context(), "make", "-s", "-C", harness.Root(), "-o", "build", "-o", "controlplane", "demo")
	demo.Env = append(os.Environ(), "TMPDIR="+scratch)
	output, err := demo.CombinedOutput()
	require.NoError(t, err, "%s", output)

	for _, rule := range []string{"providerID", "instanceID", "uuid", "name", "hostname", "guestHostname"} {
		assert.Regexp(t, `://\S+ +`+rule+` `, string(output))
	}
	left, err := os.ReadDir(scratch)
	require.NoError(t, err)
	assert.Empty(t, left, "the demo cleans up after itself")
}
