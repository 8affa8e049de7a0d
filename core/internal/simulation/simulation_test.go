package simulation

import (
	"cmp"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestSimulation makes DECISIONS decisions. The default is small, for the race detector's sake; `make unit` asks for a million.
func TestSimulation(t *testing.T) {
	decisions, err := strconv.Atoi(cmp.Or(os.Getenv("DECISIONS"), "50000"))
	require.NoError(t, err, "DECISIONS")
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("RAPID_SEED"), "1"), 10, 64)
	require.NoError(t, err, "RAPID_SEED")
	seed = cmp.Or(seed, rand.Uint64())

	var total stats
	for number := uint64(0); total.decisions < decisions; number++ {
		if s := newStory(seed, number); s.tell(&total, nil) != nil {
			t.Fatalf("RAPID_SEED=%d, story %d, after %d decisions:\n%s", seed, number, total.decisions, s.shrink())
		}
	}
	t.Logf("RAPID_SEED=%d: %+v", seed, total)
	assert.Positive(t, min(total.bindings, total.successions, total.deletions, total.taints, total.untaints), "a kind of decision was never made")
	assert.Less(t, total.undecidable, total.stories/4, "too many stories end early to prove much")
}
