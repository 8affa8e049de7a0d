package peers

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// azureVariable names the binary of cloud-provider-azure.
const azureVariable = "AZURE_PEER"

// TestMain runs the tests in a network namespace, so that the peer can reach no real login or metadata service.
func TestMain(m *testing.M) {
	if os.Getenv(azureVariable) == "" {
		os.Exit(m.Run())
	}
	os.Exit(RunInNamespace(m.Run))
}

func needPeer(t *testing.T) {
	if os.Getenv(azureVariable) == "" {
		t.Skip("needs root and a build of cloud-provider-azure; `make test-peers` runs it")
	}
	RequireIsolation(t)
}

func TestEitherCCMTakesOverFromTheOther(t *testing.T) {
	needPeer(t)
	for name, c := range setups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, err := StartCluster()
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
			guest := NewLastGuest(t, cluster)

			first := newSite(t, guest, c)
			first.runPeer()
			peers := first.read()
			first.runOurs()
			assertOnlyKnown(t, "at the swap", changes(peers, first.read()))

			second := newSite(t, guest, c)
			second.runOurs()
			ours := second.read()
			apart := changes(peers.inAnyOrder(), ours.inAnyOrder())
			assertOnlyKnown(t, "from nothing", apart)
			for _, d := range differences {
				assert.True(t, d.shows == "" || slices.ContainsFunc(apart, d.isShownBy), "no longer so: %s", d.what)
			}
			second.runPeer()
			assertOnlyKnown(t, "on the way back", changes(second.read(), ours))
		})
	}
}

func assertOnlyKnown(t *testing.T, when string, lines []string) {
	t.Helper()
	for _, line := range lines {
		if !slices.ContainsFunc(differences, func(d difference) bool { return d.isShownBy(line) }) {
			t.Errorf("%s: %s", when, line)
		}
	}
}

func TestEachFlagOfThePeerIsKnown(t *testing.T) {
	needPeer(t)
	flagsOf := func(binary string) (flags []string) {
		help, err := exec.CommandContext(t.Context(), binary, "--help").Output()
		require.NoError(t, err)
		flag := regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)`)
		for _, match := range flag.FindAllStringSubmatch(string(help), -1) {
			flags = append(flags, match[1])
		}
		require.NotEmpty(t, flags)
		return flags
	}
	for _, flag := range flagsOf(os.Getenv(azureVariable)) {
		output, _ := Command(t, flag+"=", "--help").CombinedOutput()
		assert.NotContains(t, string(output), "unknown flag")
	}
}
