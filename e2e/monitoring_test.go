package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// needTool returns the path of a program, or skips the test.
func needTool(t *testing.T, program string) string {
	t.Helper()
	if _, err := os.Stat(Tool(program)); err != nil {
		t.Skipf("needs %s, which `make tools` installs", program)
	}
	return Tool(program)
}

// monitoring renders the one object that a value under `metrics` turns on.
func monitoring(t *testing.T, value string) (object struct {
	Spec json.RawMessage
	Data map[string]string
}) {
	text, err := helmTemplate(t, "hyperccm", chartDir, "--set=cloudConfig.inline=a,metrics."+value+"=true",
		"--show-only=templates/monitoring.yaml")
	require.NoError(t, err, text)
	require.NoError(t, utilyaml.Unmarshal([]byte(text), &object))
	return object
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	promtool, folder := needTool(t, "promtool"), t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS("testdata")))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "rules.yaml"), monitoring(t, "alerts").Spec, 0o600))
	tests := filepath.Join(folder, "alerts_test.yaml")
	output, err := exec.CommandContext(t.Context(), promtool, "test", "rules", tests).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestDashboardHasValidQueriesOfDocumentedMetrics(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(monitoring(t, "dashboard").Data["hyperccm.json"]), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	page, err := os.ReadFile(filepath.Join(Root(), "docs", "monitoring.md"))
	require.NoError(t, err)
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		query := panel.Targets[0].Expr
		for _, metric := range regexp.MustCompile(`hyperccm_\w+`).FindAllString(query, -1) {
			assert.Contains(t, string(page), "`"+strings.TrimSuffix(metric, "_bucket")+"`")
		}
		rules += "  - {record: panel, expr: '" + query + "'}\n"
	}
	file := WriteFile(t, "rules.yaml", rules)
	promtool := needTool(t, "promtool")
	output, err := exec.CommandContext(t.Context(), promtool, "check", "rules", "--lint=none", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
