package snapshot

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestIndexForgetsOldKeys(t *testing.T) {
	index := NewIndex()
	vm := fake.VM("eu", "1", fake.UUIDA)
	vm.Name = "Old"
	vm.Hostname = "old.example.com"
	vm.UUIDDue = true
	assert.True(t, index.Put(vm))
	assert.False(t, index.Put(vm))
	assert.Len(t, index.ByName("OLD"), 1)
	assert.Len(t, index.ByHostname("old"), 1)

	vm = fake.VM("eu", "1", "")
	vm.Name = "new"
	assert.True(t, index.Put(vm))
	assert.Len(t, index.ByName("new"), 1)
	for _, stale := range [][]*core.VM{
		index.ByName("old"), index.ByHostname("old"), index.ByUUID(fake.UUIDA),
		index.ByUUID(""), index.ByHostname(""), index.UUIDUnread(),
	} {
		assert.Empty(t, stale)
	}
}

func TestSilenceIsMeasuredOnOurClock(t *testing.T) {
	const ill = v1.ConditionFalse
	verdict := func(node *Node, after time.Duration) string {
		switch at := now.Add(after); {
		case node.Heard(at):
			return "heard"
		case node.Reports(at):
			return "reports"
		case node.Silent(at):
			return "silent"
		}
		return "not known"
	}
	for name, c := range map[string]struct {
		node fake.Node
		// The verdicts are those at first sight, and when the Node has not changed for 8 minutes.
		first, later string
	}{
		"Ready":                    {fake.Node{Status: v1.ConditionTrue, HeartbeatAge: time.Hour}, "heard", "heard"},
		"a recent report":          {fake.Node{Status: ill, HeartbeatAge: time.Minute}, "reports", "silent"},
		"a clock that runs behind": {fake.Node{Status: ill, HeartbeatAge: time.Hour}, "not known", "silent"},
		"a clock that runs ahead":  {fake.Node{Status: ill, HeartbeatAge: -time.Hour}, "reports", "silent"},
		"Unknown":                  {fake.Node{Status: v1.ConditionUnknown}, "silent", "silent"},
	} {
		node := NewNode(c.node.Object(now), now)
		assert.Equal(t, c.first, verdict(node, 0), name)
		assert.Equal(t, c.later, verdict(node, HeartbeatTimeout), name)
	}

	for _, step := range []time.Duration{5 * time.Minute, -time.Hour} {
		kubelet := fake.Node{Status: ill, HeartbeatAge: time.Hour}
		node := NewNode(kubelet.Object(now), now).WithObject(kubelet.Object(now.Add(step)), now.Add(5*time.Minute))
		assert.Equal(t, "heard", verdict(node, 12*time.Minute), "a heartbeat that changes by %s", step)
		assert.Equal(t, "silent", verdict(node, 13*time.Minute))
	}
}

func TestOnlyAnUnbrokenRunOfProbesConfirms(t *testing.T) {
	const confirmAfter = 10 * time.Second
	answers := map[string]Probe{
		"gone":               {Err: core.ErrGone},
		"failed":             {Err: errors.New("down")},
		"running":            {VM: &core.VM{State: core.Running}},
		"stopped":            {VM: &core.VM{State: core.Stopped}},
		"about to start":     {VM: &core.VM{State: core.Changing, Idle: true}},
		"migrating":          {VM: &core.VM{State: core.Changing}},
		"another is stopped": {VM: &core.VM{State: core.Stopped, UUID: "other"}},
	}
	kinds := rapid.SampledFrom(append(slices.Sorted(maps.Keys(answers)), "gone", "gone", "stopped", "stopped"))
	seconds := rapid.Map(rapid.IntRange(0, 12), func(n int) time.Duration { return time.Duration(n) * time.Second })
	rapid.Check(t, func(t *rapid.T) {
		var drawn []string
		var probes []Probe
		var history History
		at := now
		for range rapid.IntRange(1, 8).Draw(t, "probes") {
			kind := kinds.Draw(t, "answer")
			probe := answers[kind]
			probe.Began = at.Add(seconds.Draw(t, "pause"))
			probe.Ended = probe.Began.Add(seconds.Draw(t, "latency"))
			at, history = probe.Ended, history.With(probe)
			drawn, probes = append(drawn, kind), append(probes, probe)
		}

		last, proven := len(probes)-1, false
		for i := last; i >= 0 && drawn[i] == drawn[last] && drawn[i] != "failed"; i-- {
			proven = proven || probes[last].Began.Sub(probes[i].Ended) >= confirmAfter
		}
		require.Equal(t, proven, history.Confirmed(confirmAfter))
	})
}

func TestAHistoryEndsWhenNoNodeWantsIt(t *testing.T) {
	s := New([]core.Backend{{Name: "lab", Driver: fake.New("eu")}}, nil)
	backend, vm := s.Backends[0], Key{Backend: "lab", Ref: core.Ref{Scope: "eu", ID: "1"}}
	gone := Probe{Err: core.ErrGone, Began: now, Ended: now}
	s.SetProbing("a", vm)
	s.SetProbing("b", vm)
	backend.AddProbe(vm.Ref, gone)
	s.SetProbing("a", Key{})
	assert.False(t, backend.History(vm.Ref).IsZero())

	s.SetProbing("b", Key{})
	backend.AddProbe(vm.Ref, gone)
	assert.True(t, backend.History(vm.Ref).IsZero())
}
