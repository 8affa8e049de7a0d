package match

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

// The pools are small, so that names and UUIDs collide all the time.
var (
	names = rapid.SampledFrom([]string{"web", "db", "web.example.com", "cache"})
	uuids = rapid.SampledFrom([]string{"", uuidA, uuidB, "ccccccc3-0000-4000-8000-000000000003"})
)

func drawWorld(t *rapid.T) (Node, []machine) {
	machines := make([]machine, rapid.IntRange(0, 5).Draw(t, "count"))
	optional := rapid.OneOf(rapid.Just(""), names)
	states := rapid.SampledFrom([]core.State{core.Running, core.Running, core.Changing, core.Stopped})
	for i := range machines {
		machines[i] = machine{
			id: strconv.Itoa(i), name: names.Draw(t, "name"), uuid: uuids.Draw(t, "uuid"),
			hostname: optional.Draw(t, "hostname"), guest: optional.Draw(t, "guest"),
			state:  states.Draw(t, "state"),
			holder: rapid.SampledFrom([]*fake.Node{nil, nil, ready, notReady}).Draw(t, "holder"),
		}
	}
	return Node{Name: names.Draw(t, "node"), SystemUUID: uuids.Draw(t, "systemUUID")}, machines
}

func bound(w world, node Node, machines []machine) (machine, core.Rule, bool) {
	outcome := w.Find(node.facts())
	if outcome.Problem != nil {
		return machine{}, "", false
	}
	i, _ := strconv.Atoi(outcome.VM.Ref.ID)
	return machines[i], outcome.Rule, true
}

func TestABindingHasEvidenceAndNoneAgainst(t *testing.T) {
	short := func(name string) string { return strings.Split(name, ".")[0] }
	rapid.Check(t, func(t *rapid.T) {
		node, machines := drawWorld(t)
		w := newWorld(machines...)
		someRules := rapid.SliceOfDistinct(rapid.SampledFrom(w.Backend.Nodes.MatchBy), rapid.ID)
		w.Backend.Nodes.MatchBy = someRules.Draw(t, "matchBy")
		m, rule, ok := bound(w, node, machines)
		if !ok {
			return
		}
		require.Contains(t, w.Backend.Nodes.MatchBy, rule)
		require.NotEqual(t, core.Stopped, m.state)
		require.NotSame(t, ready, m.holder)
		if slices.Contains(w.Backend.Nodes.MatchBy, core.ByUUID) && node.SystemUUID != "" && m.uuid != "" {
			require.Equal(t, node.SystemUUID, m.uuid)
		}
		require.True(t, map[core.Rule]bool{
			core.ByUUID:          m.uuid != "" && m.uuid == node.SystemUUID,
			core.ByName:          short(m.name) == short(node.Name),
			core.ByHostname:      short(m.hostname) == short(node.Name),
			core.ByGuestHostname: short(m.guest) == short(node.Name),
		}[rule])
	})
}

func TestAUniqueUUIDAlwaysWins(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node, machines := drawWorld(t)
		node.SystemUUID = "DDDDDDD4-0000-4000-8000-000000000004"
		machines = append(machines, machine{id: "own", uuid: strings.ToLower(node.SystemUUID)})
		require.Equal(t, "own by uuid", newWorld(machines...).result(node))
	})
}

func TestAnExactTwinPreventsABinding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node, machines := drawWorld(t)
		if twin, _, ok := bound(newWorld(machines...), node, machines); ok {
			twin.id = "twin"
			require.Equal(t, "VMAmbiguous", newWorld(append(machines, twin)...).result(node))
		}
	})
}

func TestOrderChangesNeitherOutcomeNorMessage(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		node, machines := drawWorld(t)
		one, other := newWorld(machines...), newWorld(rapid.Permutation(machines).Draw(t, "order")...)
		require.Equal(t, one.result(node), other.result(node))
		require.Equal(t, one.Find(node.facts()).Problem, other.Find(node.facts()).Problem)
	})
}
