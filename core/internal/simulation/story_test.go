package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var pauses = []time.Duration{
	0, 0, time.Second, 4 * time.Second, 12 * time.Second, 30 * time.Second, 53 * time.Second, 2 * time.Minute,
}

// story is what happens in one world. Each step has a seed of its own, so that it does much
// the same when other steps are left out.
type story struct {
	kinds []kind
	// crowded makes the UUIDs of Proxmox VE slow to read.
	crowded           bool
	hasLeases, fences bool
	steps             []step
}

type step struct {
	event func(teller)
	seed  uint64
	pause time.Duration
}

// teller carries out one step. An event that is not possible just then does nothing.
type teller struct {
	*world
	*rand.Rand
}

var events = []func(teller){
	teller.create, teller.create, teller.clone, teller.clone, teller.delete, teller.delete, teller.recreate,
	teller.restore, teller.restore, teller.restore, teller.restoreBeside, teller.undelete, teller.swap, teller.rename,
	teller.stop, teller.stopBriefly, teller.start, teller.suspend, teller.announceStart, teller.migrate,
	teller.upsetKubelet, teller.upsetKubelet, teller.mislabel, teller.squat, teller.forgeRecord,
	teller.breakPlatform, teller.breakPlatform, teller.breakHost, teller.breakHost, teller.cutOffSite,
	teller.addLastingTrouble, teller.restart, teller.changeConfig,
	teller.hang, teller.hang, teller.breakAPIServer, teller.cutOffKubelets,
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (t teller) chance(oneIn int) bool { return t.IntN(oneIn) == 0 }

func newStory(seed, number uint64) story {
	random := rand.New(rand.NewPCG(seed, number))
	s := story{crowded: random.IntN(3) == 0}
	s.hasLeases = random.IntN(3) > 0
	s.fences = s.hasLeases && random.IntN(2) == 0
	for range 1 + random.IntN(2) {
		s.kinds = append(s.kinds, pick(random, []kind{kubeVirt, harvester, proxmox, proxmox, azure, libvirt}))
	}
	for i := range 5 + random.IntN(12) {
		event := pick(random, events)
		if i < 3 {
			event = teller.create
		}
		s.steps = append(s.steps, step{event: event, seed: random.Uint64(), pause: pick(random, pauses)})
	}
	return s
}

// tell returns the first wrong decision, or else how the Nodes are wrong long after the last step.
func (s story) tell(t *testing.T, stats *stats, log *[]string) (wrong error) {
	synctest.Test(t, func(*testing.T) {
		w := &world{start: time.Now(), stats: stats, log: log, outOfService: true}
		w.hasLeases, w.fences = s.hasLeases, s.fences
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, kind := range s.kinds {
			p := newPlatform(w, kind)
			p.crowded = s.crowded
			w.platforms = append(w.platforms, p)
		}
		w.ccm = startCCM(w)
		w.pass(time.Second, time.Second)
		for _, step := range s.steps {
			if w.wrong == nil {
				step.event(teller{w, rand.New(rand.NewPCG(step.seed, 0))})
				w.pass(step.pause, time.Second)
			}
		}
		// The rest outlasts every fault, a check of each watch, and the limit of each passing state.
		w.pass(3*time.Minute, time.Second)
		w.pass(17*time.Minute, 10*time.Second)
		w.judgeConvergence()
		w.ccm.stop()
		wrong = w.wrong
		stats.stories++
		if w.excused {
			stats.storiesWithAnExcuse++
		}
	})
	return wrong
}

// shrink leaves out each step that a failing story can do without, and tells what is left.
func (s story) shrink(t *testing.T) string {
	for shorter := true; shorter; {
		shorter = false
		for i := len(s.steps) - 1; i >= 0; i-- {
			without := s
			without.steps = slices.Delete(slices.Clone(s.steps), i, i+1)
			if without.tell(t, newStats(), nil) != nil {
				s, shorter = without, true
			}
		}
	}
	var log []string
	err := s.tell(t, newStats(), &log)
	return fmt.Sprintf("%s\nWRONG: %v", strings.Join(log, "\n"), err)
}
