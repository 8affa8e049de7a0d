package simulation

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/klog/v2"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func setting(t *testing.T, name, fallback string) uint64 {
	number, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fallback), 10, 64)
	require.NoError(t, err, name)
	return number
}

// TestSimulation makes DECISIONS decisions, from the story FIRST_STORY on.
// The default is small, for the race detector's sake; `make unit` asks for a million.
func TestSimulation(t *testing.T) {
	decisions, seed := int(setting(t, "DECISIONS", "20000")), cmp.Or(setting(t, "RAPID_SEED", "1"), rand.Uint64())
	total := newStats()
	for number := setting(t, "FIRST_STORY", "0"); total.decisions < decisions; number++ {
		if s := newStory(seed, number); s.tell(t, total, nil) != nil {
			t.Fatalf("RAPID_SEED=%d FIRST_STORY=%d, after %d decisions:\n%s",
				seed, number, total.decisions, s.shrink(t))
		}
	}
	t.Logf("RAPID_SEED=%d: %+v", seed, *total)
	assert.Positive(t, min(total.bindings, total.successions, total.deletions, total.taints, total.untaints,
		total.evictions),
		"a kind of decision was never made")
	if decisions >= 100_000 {
		assert.Positive(t, total.fences, "no VM was ever fenced")
	}
}

func TestAStoryRepeatsExactly(t *testing.T) {
	for number := range uint64(30) {
		var first, second []string
		_ = newStory(1, number).tell(t, newStats(), &first)
		_ = newStory(1, number).tell(t, newStats(), &second)
		require.Equal(t, first, second, "story %d", number)
	}
}

func TestTheJudgeExcusesOnlyWhatTheManualCallsUndecidable(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/nodes.md")
	require.NoError(t, err)
	for _, why := range excuses {
		assert.True(t, bytes.Contains(manual, []byte("\n| "+why+" |")), why)
	}
}
