package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// weakenings each turn off one principle of docs/nodes.md, or one part of it, by a change to the source.
var weakenings = []struct{ name, file, code, weakened, wrong string }{
	{"1 a disproved claim gives no facts", "match/claim.go", "case t.Backend.UUIDsDiffer(t.node, vm):", "case false:", "got the address|is still there"},
	{"1 a disproved claim holds nothing", "match/claim.go", "return t.judgeByUUID(c.VM) == Holds", "return true", "was deleted|lacks the address"},
	{"1 a label takes no other Node's VM", "match/find.go", "if owner == nil {", "if true {", "was bound"},
	{"2 evidence first", "match/rules.go", "	return found\n}\n\n// namesakes", "	return s.available(found)\n}\n\n// namesakes", "was bound"},
	{"3 a kubelet that reports is alive", "snapshot/node.go", "return n.Ready || now.Before(n.ReportsUntil())", "return n.Ready", "while its kubelet reported|was bound|lacks the address"},
	{"4 a clone is no successor", "match/succession.go", " && !t.wasSeenBeside(c)", "", "is still there"},
	{"4 a silent Node gets no facts", "match/succession.go", "!t.node.Reports(t.view.Now) || neverOurs", "neverOurs", "got the address"},
	{"4 a successor yields", "match/claim.go", "if !isProvisional(t.node, t.Key()) {", "if true {", "is still there"},
	{"5 replaced is gone", "nodeplan/lifecycle.go", "target.TakenOver(vm)", "false", "is still there"},
	{"6 unread is not absent", "match/succession.go", `if t.knownUUID() == "" {`, "if true {", "was deleted"},
	{"6 a queued UUID holds up a deletion", "match/succession.go", "return nil, nil, true", "return nil, nil, false", "was deleted"},
	{"6 an offline host holds up no other", "match/succession.go", "vm.HostOffline || c.Key()", "c.Key()", "is still there"},
	{"6 no deletion relies on a watch", "nodeplan/deletion.go", "RestoreCandidates(look.watched...)", "RestoreCandidates()", "was deleted"},
	{"7 evidence is fresh at the write", "nodeplan/probes.go", "history.ProbeIsFresh(p.now)", "true", "was tainted|was deleted"},
	{"8 taints follow the VM", "nodeplan/lifecycle.go", "	p.RemoveTaints = nil\n", "	if !p.node.Ready {\nreturn\n}\n", "is still tainted"},
	{"9 one Node's trouble is its own", "match/gaps.go", "return backend.Configured(scope) || backend.NamedScope(node) == scope", "return true", "lacks the address"},
}

// TestSimulationCatchesEachWeakenedPrinciple shows that the simulation can fail, and for the right reason.
func TestSimulationCatchesEachWeakenedPrinciple(t *testing.T) {
	if os.Getenv("DECISIONS") == "" {
		t.Skip("builds the simulation once for each principle, so it runs only with DECISIONS set, as in `make unit`")
	}
	for _, w := range weakenings {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			path, err := filepath.Abs(filepath.Join("..", w.file))
			require.NoError(t, err)
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), w.code), "the code to weaken has changed")

			weakened, overlay := filepath.Join(t.TempDir(), "weakened.go"), filepath.Join(t.TempDir(), "overlay.json")
			replace, err := json.Marshal(map[string]map[string]string{"Replace": {path: weakened}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))
			require.NoError(t, os.WriteFile(weakened, []byte(strings.Replace(string(source), w.code, w.weakened, 1)), 0o600))

			command := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-run", "^TestSimulation$", ".")
			command.Env = append(os.Environ(), "RAPID_SEED=1", "DECISIONS=1000000")
			output, _ := command.CombinedOutput()
			require.Regexp(t, "WRONG: the Node \\S+ .*("+w.wrong+")", string(output))
			t.Logf("%s", output)
		})
	}
}
