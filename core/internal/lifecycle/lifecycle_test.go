package lifecycle

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

func provenGone() Case { return Case{Settings: core.DefaultNodeSettings(), Recorded: true} }

// obstacles each break one condition. The tests of nodeplan cover the conditions on reads and lists.
var obstacles = []struct {
	name, reason string
	apply        func(*Case)
}{
	{"a kubelet that reports", "VMNotFound", func(c *Case) { c.Reporting = true }},
	{"deletion off", "DeletionDisabled", func(c *Case) { c.Settings.Delete = false }},
	{"annotated", "DeletionDisabled", func(c *Case) { c.Kept = true }},
	{"a possible successor", "PossibleRestore", func(c *Case) { c.RestoreCandidates = []string{"clone"} }},
	{"UUIDs unread", "ReadingPlatform", func(c *Case) { c.ReadingUUIDs = true }},
	{"no record, young", "VMNeverSeen", func(c *Case) { c.Recorded, c.Age, c.Neighbours.Visible = false, time.Minute, 1 }},
	{"no record, alone", "VMNeverSeen", func(c *Case) { c.Recorded, c.Age, c.Neighbours.Visible = false, time.Hour, 0 }},
	{"contradicted", "ViewContradicted", func(c *Case) { c.Neighbours.Ready, c.Neighbours.ReadyVisible = 3, 1 }},
}

func TestEachConditionAloneKeepsTheNode(t *testing.T) {
	require.Nil(t, RefuseDeletion(provenGone()))
	for _, obstacle := range obstacles {
		c := provenGone()
		obstacle.apply(&c)
		if refusal := RefuseDeletion(c); assert.NotNil(t, refusal, obstacle.name) {
			assert.Equal(t, obstacle.reason, refusal.Reason, obstacle.name)
		}
	}
}

func TestANodeGoesExactlyWhenNothingStandsInTheWay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := provenGone()
		c.Neighbours.Ready = rapid.IntRange(0, 9).Draw(t, "ready")
		c.Neighbours.ReadyVisible = rapid.IntRange((c.Neighbours.Ready+1)/2, c.Neighbours.Ready).Draw(t, "readyVisible")
		c.Neighbours.Visible = c.Neighbours.ReadyVisible + 1
		c.Recorded, c.Age = rapid.Bool().Draw(t, "recorded"), c.Settings.DeletionGrace+time.Second
		picked := rapid.SliceOfN(rapid.IntRange(0, len(obstacles)-1), 0, 3).Draw(t, "obstacles")
		for _, i := range picked {
			obstacles[i].apply(&c)
		}
		require.Equal(t, len(picked) == 0, RefuseDeletion(c) == nil)
	})
}

func TestOnlyAnUnbrokenRunOfProbesConfirms(t *testing.T) {
	const confirmAfter = 10 * time.Second
	answers := map[string]Probe{
		"gone": {Err: core.ErrGone}, "failed": {Err: errors.New("down")}, "running": {VM: &core.VM{State: core.Running}},
		"stopped": {VM: &core.VM{State: core.Stopped}}, "another is stopped": {VM: &core.VM{State: core.Stopped, UUID: "other"}},
	}
	kinds := rapid.SampledFrom([]string{"gone", "gone", "gone", "stopped", "stopped", "another is stopped", "running", "failed"})
	seconds := rapid.Map(rapid.IntRange(0, 12), func(n int) time.Duration { return time.Duration(n) * time.Second })
	rapid.Check(t, func(t *rapid.T) {
		var drawn []string
		var probes []Probe
		var history History
		now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		for range rapid.IntRange(1, 8).Draw(t, "probes") {
			kind := kinds.Draw(t, "answer")
			probe := answers[kind]
			probe.Began = now.Add(seconds.Draw(t, "pause"))
			probe.Ended = probe.Began.Add(seconds.Draw(t, "latency"))
			now, drawn, probes, history = probe.Ended, append(drawn, kind), append(probes, probe), history.With(snapshot.Key{Backend: "lab"}, probe)
		}

		last, proven := len(probes)-1, false
		for i := last; i >= 0 && drawn[i] == drawn[last] && drawn[i] != "failed"; i-- {
			proven = proven || probes[last].Began.Sub(probes[i].Ended) >= confirmAfter
		}
		require.Equal(t, proven, history.Confirmed(confirmAfter))
		require.False(t, history.With(snapshot.Key{Backend: "other"}, probes[last]).Confirmed(0), "probes of another VM count for nothing")
	})
}
