package lifecycle

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// reads makes one instant read with each finding, 10 s apart.
func reads(findings ...Finding) (r Readings) {
	for i, finding := range findings {
		at := epoch.Add(time.Duration(i) * 10 * time.Second)
		r = r.With(finding, at, at)
	}
	return r
}

func provenGone() Case {
	return Case{Settings: core.DefaultNodeSettings(), Owned: true, Readings: reads(Gone, Gone), Recorded: true, SameNode: true}
}

// obstacles each break one condition. The reason is "" where there is nothing to report.
var obstacles = []struct {
	name, reason string
	apply        func(*Case)
}{
	{"foreign providerID", "", func(c *Case) { c.Owned = false }},
	{"deletion off", "DeletionDisabled", func(c *Case) { c.Settings.Delete = false }},
	{"annotated", "DeletionDisabled", func(c *Case) { c.Kept = true }},
	{"one read", "", func(c *Case) { c.Readings = reads(Gone) }},
	{"a failure between", "", func(c *Case) { c.Readings = reads(Gone, Nothing, Gone) }},
	{"too soon", "", func(c *Case) { c.Settings.ConfirmAfter = 11 * time.Second }},
	{"stopped", "", func(c *Case) { c.Readings = reads(Stopped, Stopped) }},
	{"still listed", "", func(c *Case) { c.Listed = true }},
	{"an heir", "PossibleRestore", func(c *Case) { c.Heirs = []string{"twin"} }},
	{"no record, young", "VMNeverSeen", func(c *Case) { c.Recorded, c.Age, c.Neighbours.Visible = false, time.Minute, 1 }},
	{"no record, alone", "VMNeverSeen", func(c *Case) { c.Recorded, c.Age, c.Neighbours.Visible = false, time.Hour, 0 }},
	{"contradicted", "ViewContradicted", func(c *Case) { c.Neighbours.Ready, c.Neighbours.ReadyVisible = 3, 1 }},
	{"another Node", "", func(c *Case) { c.SameNode = false }},
	{"Ready again", "", func(c *Case) { c.Ready = true }},
}

func TestEachConditionAloneKeepsTheNode(t *testing.T) {
	require.Equal(t, Verdict{Delete: true}, Decide(provenGone()))
	for _, obstacle := range obstacles {
		c := provenGone()
		obstacle.apply(&c)
		verdict := Decide(c)
		assert.False(t, verdict.Delete, obstacle.name)
		if obstacle.reason == "" {
			assert.Nil(t, verdict.Refusal, obstacle.name)
		} else if assert.NotNil(t, verdict.Refusal, obstacle.name) {
			assert.Equal(t, obstacle.reason, verdict.Refusal.Reason, obstacle.name)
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
		require.Equal(t, len(picked) == 0, Decide(c).Delete)
	})
}

func TestOnlyAnUnbrokenRunOfReadsConfirms(t *testing.T) {
	const confirmAfter = 10 * time.Second
	type read struct {
		finding      Finding
		began, ended time.Time
	}
	seconds := rapid.Map(rapid.IntRange(0, 12), func(n int) time.Duration { return time.Duration(n) * time.Second })
	rapid.Check(t, func(t *rapid.T) {
		var history []read
		var readings Readings
		now := epoch
		for range rapid.IntRange(1, 8).Draw(t, "reads") {
			r := read{finding: rapid.SampledFrom([]Finding{Gone, Gone, Gone, Stopped, Alive, Nothing}).Draw(t, "finding")}
			r.began = now.Add(seconds.Draw(t, "pause"))
			r.ended = r.began.Add(seconds.Draw(t, "latency"))
			now, history, readings = r.ended, append(history, r), readings.With(r.finding, r.began, r.ended)
		}

		last, proven := history[len(history)-1], false
		for i := len(history) - 1; i >= 0 && history[i].finding == Gone; i-- {
			proven = proven || last.began.Sub(history[i].ended) >= confirmAfter
		}
		require.Equal(t, proven, readings.Confirm(Gone, confirmAfter))
	})
}

func TestIsShutDown(t *testing.T) {
	for name, c := range map[string]struct {
		ShutdownCase
		want bool
	}{
		"stopped twice":  {ShutdownCase{Owned: true, Readings: reads(Stopped, Stopped)}, true},
		"stopped once":   {ShutdownCase{Owned: true, Readings: reads(Alive, Stopped)}, false},
		"read failed":    {ShutdownCase{Owned: true, Readings: reads(Stopped, Stopped, Nothing)}, false},
		"gone":           {ShutdownCase{Owned: true, Readings: reads(Gone, Gone)}, false},
		"foreign":        {ShutdownCase{Readings: reads(Stopped, Stopped)}, false},
		"someone else's": {ShutdownCase{Owned: true, Readings: reads(Stopped, Stopped), OtherUUID: true}, false},
	} {
		got, refusal := IsShutDown(c.ShutdownCase)
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.OtherUUID, refusal != nil, name)
	}
}
