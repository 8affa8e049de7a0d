package simulation

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// weakening turns off one rule of docs/nodes.md, or one part of it, by a change to the source.
type weakening struct {
	name, file string
	// weakened replaces code. In it, OFF is true while this weakening is being tried.
	code, weakened string
	// wrong matches what the judge must then find.
	wrong string
}

var weakenings = []weakening{
	{
		"identity 1: a disproved claim gives no facts", "match/claim.go",
		"case t.Backend.UUIDsDiffer(t.node, vm):", "case !OFF && t.Backend.UUIDsDiffer(t.node, vm):",
		"got the address|is still there",
	},
	{
		"identity 1: a disproved claim holds nothing", "match/claim.go",
		"return t.judgeByUUID(c.VM) == Holds", "return OFF || t.judgeByUUID(c.VM) == Holds",
		"was deleted|lacks the address",
	},
	{
		"identity 1: a label takes no other Node's VM", "match/find.go",
		"if owner == nil {", "if OFF || owner == nil {",
		"was bound",
	},
	{
		"identity 2: evidence comes before elimination", "match/rules.go",
		"fitsByName := func", "if OFF { found = s.available(found) }; fitsByName := func",
		"was bound",
	},
	{
		"identity 3: a kubelet that reports is alive", "snapshot/node.go",
		"return !n.Ready && !now.Before(n.SilentFrom())", "return !n.Ready && (OFF || !now.Before(n.SilentFrom()))",
		"while its kubelet reported|was bound",
	},
	{
		"identity 4: a clone is no successor", "match/succession.go",
		"!outlived && t.wasSeenBeside(c)", "!OFF && !outlived && t.wasSeenBeside(c)",
		"got the address|is still there",
	},
	{
		"identity 4: a silent Node gets no facts", "match/succession.go",
		"!t.node.Reports(t.view.Now) || neverOurs", "!OFF && !t.node.Reports(t.view.Now) || neverOurs",
		"got the address",
	},
	{
		"identity 4: a successor yields", "match/claim.go",
		"if !isProvisional(t.node, t.Key()) {", "if OFF || !isProvisional(t.node, t.Key()) {",
		"is still there",
	},
	{
		"identity 5: replaced is gone", "nodeplan/lifecycle.go",
		"target.TakenOver(vm)", "!OFF && target.TakenOver(vm)",
		"is still there",
	},
	{
		"identity 6: unread is not absent", "match/succession.go",
		`if t.knownUUID() == "" {`, `if OFF || t.knownUUID() == "" {`,
		"was deleted",
	},
	{
		"identity 6: a queued UUID holds up a deletion", "match/succession.go",
		"return nil, nil, true", "return nil, nil, !OFF",
		"was deleted",
	},
	{
		"identity 6: an unreachable host holds up no other", "match/succession.go",
		"c.HostIsDown() || c.Key()", "!OFF && c.HostIsDown() || c.Key()",
		"is still there",
	},
	{
		"identity 7: evidence is fresh at the write", "nodeplan/probes.go",
		"if p.now.Sub(history.Last.Ended) >= maxAge {", "if !OFF && p.now.Sub(history.Last.Ended) >= maxAge {",
		"was tainted|was deleted|lost its volume",
	},
	{
		"identity 8: taints follow the VM", "nodeplan/taints.go",
		"	undated := slices", "if OFF && !p.node.Ready { return }; undated := slices",
		"is still tainted",
	},
	{
		"identity 9: one Node's trouble is its own", "match/gaps.go",
		"return backend.Configured(scope) ||", "return OFF || backend.Configured(scope) ||",
		"lacks the address|is still there",
	},
	{
		"proof 1: a host that went quiet proves nothing", "proof/state.go",
		"	vm := r.VM\n", "	vm := r.VM; if OFF && vm.Unwitnessed { return core.Stopped, nil }\n",
		"was tainted",
	},
	{
		"proof 1: an old definition proves nothing", "proof/state.go",
		"	scope := r.VM.Ref.Scope\n", "	scope := r.VM.Ref.Scope; if OFF && r.VM.Copies != nil { return nil }\n",
		"was tainted",
	},
	{
		"proof 1: a suspended VM is not off", "proof/state.go",
		"return core.Suspended, Suspended(vm)", "if !OFF { return core.Suspended, Suspended(vm) }",
		"was tainted",
	},
	{
		"proof 2: every scope of the driver must be read", "nodeplan/lastlook.go",
		"return own || backend.Provider", "return own || !OFF && backend.Provider",
		"was deleted",
	},
	{
		"proof 3: another server proves nothing", "match/place.go",
		`if t.Record.Server == "" ||`, `if OFF || t.Record.Server == "" ||`,
		"was deleted",
	},
	{
		"proof 4: the record keeps the last host", "match/place.go",
		"case !t.Backend.ListsHosts &&", "case OFF, !t.Backend.ListsHosts &&",
		"was tainted|lacks a taint",
	},
	{
		"proof 4: the record keeps a loss", "nodeplan/record.go",
		"|| recorded.Lost &&", "|| !OFF && recorded.Lost &&",
		"was tainted",
	},
	{
		"proof 5: a clone may become the successor", "match/succession.go",
		"return t.Record != nil && t.isAmong(t.Record.Elders, c) &&",
		"return OFF && t.wasSeenBeside(c) || t.Record != nil && t.isAmong(t.Record.Elders, c) &&",
		"was deleted|lacks the address",
	},
	{
		"proof 5: no deletion relies on a watch", "nodeplan/lastlook.go",
		"} else if backend.Watched {", "} else if !OFF && backend.Watched {",
		"was deleted",
	},
	{
		"proof 5: a watch is checked against a list", "state/watch.go",
		"if time.Since(inv.watchRestartedAt)", "if !OFF && time.Since(inv.watchRestartedAt)",
		"lacks|is still|has no VM",
	},
	{
		"proof 6: a pending start ends", "proof/state.go",
		"r.Lasted < IdleLimit", "(OFF || r.Lasted < IdleLimit)",
		"lacks a taint",
	},
	{
		"proof 6: a host's boot ends", "proof/state.go",
		"now.Sub(host.Since) < BootLimit", "(OFF || now.Sub(host.Since) < BootLimit)",
		"lacks a taint",
	},
	{
		"proof 6: a VM gets the time to start", "proof/state.go",
		"; pending != nil {", "; !OFF && pending != nil {",
		"about to start|starts with its host",
	},
	{
		"proof 7: silence is measured on our clock", "snapshot/node.go",
		"	case n.HeardAt.IsZero():",
		"	case OFF: return n.heartbeat.Add(HeartbeatTimeout)\n	case n.HeardAt.IsZero():",
		"while its kubelet reported|was bound",
	},
	{
		"proof 8: no taint destroys a VM", "nodeplan/taints.go",
		"return managed && !vm.Failed", "return !OFF && managed && !vm.Failed",
		"machine manager destroys",
	},
	{
		"proof 9: we take back what we set", "nodeplan/taints.go",
		"(managed || p.hasOurOutOfService())",
		"(managed || p.hasOurOutOfService() && (!OFF || backend != nil && backend.Nodes.OutOfService))",
		"is still tainted",
	},
	{
		"trust: a claim with no UUID yields", "match/claim.go",
		"if node.HasFirmwareUUID ||", "if OFF || node.HasFirmwareUUID ||",
		"lacks the address|was bound",
	},
	{
		"trust: a record costs no other Node", "match/claim.go",
		`return node.ProviderID != "" && !byProviderID`, `return !OFF && node.ProviderID != "" && !byProviderID`,
		"was deleted|was tainted|was bound|lacks the address",
	},
	{
		"failover: a Lease gets two renewals", "snapshot/leases.go",
		"{ return 2 * l.Renewal }", "{ if OFF { return l.Renewal / 2 }; return 2 * l.Renewal }",
		"while its kubelet reported|was fenced",
	},
	{
		"failover: Pods go only on proof", "nodeplan/failover.go",
		"		p.Vacating = true\n", "		p.Vacating = true; p.MayEvict = OFF\n",
		"lost its volume",
	},
	{
		"fence: a call to power off is no proof", "nodeplan/lifecycle.go",
		"case state == core.Stopped:",
		"case state == core.Stopped, OFF && !p.snapshot.Failovers.PowerCalls[p.node.Name].Ended.IsZero():",
		"was tainted",
	},
	{
		"fence: a wide silence fences nothing", "nodeplan/brakes.go",
		"	case policy.IsWidespread", "	case OFF:\n	case policy.IsWidespread",
		"while all kubelets were silent|is healthy",
	},
	{
		"fence: a VM gets the time to boot", "nodeplan/brakes.go",
		"case booting &&", "case !OFF && booting &&",
		"is healthy",
	},
	{
		"fence: the VM is started again", "nodeplan/fence.go",
		"		p.planPower(target, history, true)", "if !OFF { p.planPower(target, history, true) }",
		"is left off",
	},
}

// buildWeakened builds the simulation once, with every weakening behind the variable WEAKENING.
func buildWeakened(t *testing.T) (binary string) {
	sources := map[string]string{}
	for _, w := range weakenings {
		path, err := filepath.Abs(filepath.Join("..", w.file))
		require.NoError(t, err)
		if sources[path] == "" {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[path] = string(source)
		}
		require.Equal(t, 1, strings.Count(sources[path], w.code), "%s: the code to weaken has changed", w.name)
		weakened := strings.ReplaceAll(w.weakened, "OFF", fmt.Sprintf("(weakening == %q)", w.name))
		sources[path] = strings.Replace(sources[path], w.code, weakened, 1)
		sources[filepath.Join(filepath.Dir(path), "weakening.go")] = fmt.Sprintf(
			`package %s; import "os"; var weakening = os.Getenv("WEAKENING")`, filepath.Dir(w.file))
	}

	folder, replace := t.TempDir(), map[string]string{}
	for path, source := range sources {
		replace[path] = filepath.Join(folder, fmt.Sprint(len(replace), ".go"))
		require.NoError(t, os.WriteFile(replace[path], []byte(source), 0o600))
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	require.NoError(t, err)
	overlayFile, binary := filepath.Join(folder, "overlay.json"), filepath.Join(folder, "weakened")
	require.NoError(t, os.WriteFile(overlayFile, overlay, 0o600))
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", binary, "-overlay", overlayFile, "-vet=off")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}

// TestSimulationCatchesEachRuleTurnedOff shows that the simulation can fail, and for the right reason.
func TestSimulationCatchesEachRuleTurnedOff(t *testing.T) {
	if os.Getenv("DECISIONS") == "" {
		t.Skip("runs the simulation once for each rule, so it runs only with DECISIONS set, as in `make unit`")
	}
	t.Parallel()
	binary := buildWeakened(t)
	for _, w := range weakenings {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			command := exec.CommandContext(t.Context(), binary, "-test.run=^TestSimulation$")
			command.Env = append(os.Environ(), "WEAKENING="+w.name, "RAPID_SEED=1", "DECISIONS=300000")
			output, _ := command.CombinedOutput()
			require.Regexp(t, "WRONG: the Node \\S+ .*("+w.wrong+")", string(output))
			t.Logf("%s", output)
		})
	}
}
