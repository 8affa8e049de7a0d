package proof

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

func provenGone() Case {
	return Case{
		Settings: core.DefaultNodeSettings(), Recorded: true, SeenHere: true, Neighbours: &snapshot.Neighbours{},
	}
}

// obstacles each break one condition. The tests of nodeplan cover the conditions on reads and lists.
var obstacles = []struct {
	name, reason string
	apply        func(*Case)
}{
	{"a kubelet that reports", "VMNotFound", func(c *Case) { c.Reporting = true }},
	{"deletion off", "DeletionDisabled", func(c *Case) { c.Settings.Delete = false }},
	{"annotated", "DeletionDisabled", func(c *Case) { c.Kept = true }},
	{"a possible successor", "PossibleRestore", func(c *Case) { c.RestoreCandidates = []string{"clone"} }},
	{"unregistered lately", "PossibleRestore", func(c *Case) { c.Unregistered, c.Missing = true, RegisterLimit-1 }},
	{"UUIDs unread", "ReadingPlatform", func(c *Case) { c.ReadingUUIDs = true }},
	{"its host is not listed", "WrongScope", func(c *Case) { c.UnlistedHost = "b" }},
	{"no record, young", "VMNeverSeen", func(c *Case) { c.Recorded, c.Age = false, time.Minute }},
	{"never seen here, alone", "VMNeverSeen", func(c *Case) { c.SeenHere, c.Neighbours.Visible = false, 0 }},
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
