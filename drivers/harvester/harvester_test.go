package harvester

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

func TestEverySampleLoads(t *testing.T) {
	const samples = "../../../shared/samples/harvester/"
	if _, err := os.Stat(samples); err != nil {
		t.Skip("needs the samples of other projects' cloud-configs, which are not part of this one")
	}
	for name, namespace := range map[string]core.Scope{
		"rancher": "guests", "generate-addon": "guests", "generate-addon-proxy-path": "guests",
		"no-namespace": "default",
	} {
		text, err := os.ReadFile(samples + name + ".yaml")
		require.NoError(t, err)
		file, err := config.Parse(name, text)
		require.NoError(t, err)
		backend, err := Open(file, func(next http.RoundTripper) http.RoundTripper { return next })
		require.NoError(t, err, name)
		assert.Equal(t, []core.Scope{namespace}, backend.Driver.Scopes(), name)
		for _, warning := range file.Warnings() {
			assert.NotContains(t, warning, "unknown key", name)
		}
	}
}
