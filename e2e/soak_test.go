package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const (
	soakNodes = "nodes:\n  confirmAfter: 2s\n  deletionGrace: 5s\n  pollInterval: 2s\n  addresses: {wait: 2s}\n"
	// leaderLife is long enough for a leader to see a deletion through. It is short enough
	// for the shortest run to kill one leader and terminate another.
	leaderLife = 17 * time.Second
	// changePause sets the rate at which the simulated cluster changes.
	changePause = 250 * time.Millisecond
)

// soak is one run. The seed fixes what is done to each part; how those interleave is up to the clock.
type soak struct {
	estateRig
	t        *testing.T
	seed     uint64
	binary   string
	truth    *truth
	tally    *tally
	replicas [2]*Process
}

// tally counts what has happened, by its name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what]++
}

func (t *tally) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.counts)
}

func (t *tally) snapshot() (text string, count func(string) int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := maps.Clone(t.counts)
	return strings.TrimPrefix(fmt.Sprint(counts), "map"), func(what string) int { return counts[what] }
}

func newSoak(t *testing.T, binary string) *soak {
	infra, err := kubevirtCluster()
	require.NoError(t, err)
	guest := clusters.guest(t)
	s := &soak{
		estateRig: estateRig{guest, estate.NewEstate(t, guest, infra, 2*time.Second)},
		t:         t,
		seed:      seed(t),
		binary:    binary,
		tally:     &tally{counts: map[string]int{}},
	}
	s.truth = newTruth(s.tally)
	guest.WatchNodes(s.truth.judge)
	return s
}

// run changes VMs, breaks platforms and ends replicas, until the time is up or a wrong decision is seen.
func (s *soak) run(length time.Duration, change func(*rand.Rand), faultsOf func(driver string) []string) {
	changes := rand.New(rand.NewPCG(s.seed, 0))
	for i := range 10 {
		s.Estate["kubevirt"].Create(estate.Machine{Name: fmt.Sprint("strangers-", i), UUID: templateUUID, IPs: anIP})
	}
	for range 8 {
		for _, driver := range estate.Drivers {
			s.create(changes, driver)
		}
	}
	s.keepReplicasRunning()
	s.awaitConvergence()
	s.tally.reset()

	ctx, stop := context.WithTimeout(s.t.Context(), length)
	var faults sync.WaitGroup
	defer faults.Wait()
	defer stop()
	for i, driver := range estate.Drivers {
		faults.Go(func() {
			breakInTurn(ctx, rand.New(rand.NewPCG(s.seed, uint64(i+1))), driver, s.Estate[driver],
				faultsOf(driver), s.tally)
		})
	}
	for kill, since := true, time.Now(); ctx.Err() == nil && s.truth.wrongDecisions() == nil; {
		change(changes)
		if time.Since(since) > leaderLife && s.endLeader(kill) {
			kill, since = !kill, time.Now()
		}
		s.keepReplicasRunning()
		Elapse(ctx, changePause)
	}
}

// keepReplicasRunning plays the kubelet. A replica also ends by itself, if it is too slow to renew its lease.
func (s *soak) keepReplicasRunning() {
	for i, replica := range s.replicas {
		if replica != nil && !replica.Exited() {
			continue
		} else if replica != nil {
			assert.NotRegexp(s.t, `(?m)^(panic|fatal error):`, replica.Log())
			assert.True(s.t, replica.Stopped() || strings.Contains(replica.Log(), "leaderelection lost"),
				"a replica ended by itself")
		}
		s.replicas[i] = s.Run(s.binary, "--cloud-config="+WriteFile(s.t, "c", soakNodes+s.CloudConfig()),
			"--kubeconfig="+s.KubeconfigFor("hyperccm"),
			"--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s")
		s.t.Cleanup(s.replicas[i].Kill)
	}
}

// endLeader reports whether there was a leader to end.
func (s *soak) endLeader(kill bool) bool {
	for _, replica := range s.replicas {
		switch {
		case replica.Exited() || !strings.Contains(replica.Log(), "uccessfully acquired lease"):
		case kill:
			replica.Kill()
			s.tally.add("leader killed")
			return true
		default:
			replica.Terminate()
			s.tally.add("leader terminated")
			return true
		}
	}
	return false
}

func (s *soak) awaitConvergence() {
	Poll{Limit: 3 * time.Minute, Tick: 200 * time.Millisecond}.Eventually(s.t, func() error {
		s.keepReplicasRunning()
		require.NoError(s.t, s.truth.wrongDecisions())
		return s.truth.differences(s.Estate)
	})
}

// TestSoak is short, unless SOAK gives a length. `make soak` does.
func TestSoak(t *testing.T) {
	t.Parallel()
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK"), "60s"))
	require.NoError(t, err, "SOAK")
	s := newSoak(t, Binary())
	s.run(length, s.change, func(string) []string { return everyFault })
	s.awaitConvergence()
	summary, count := s.tally.snapshot()
	t.Log(summary)
	needed := []string{
		"Node bound", "Node deleted", "Node tainted", "UUID shared",
		"providerID reused", "leader killed", "leader terminated",
	}
	for _, fault := range everyFault {
		needed = append(needed, "call under "+fault)
	}
	for _, what := range needed {
		assert.Positive(t, count(what), "the run was too short to prove anything: no %s", what)
	}
}

// flapOnAzure has a kubelet there fall silent or return. Each that falls silent has its VM read at once,
// which gives a wrong deletion a chance every few seconds, where the usual changes take minutes.
func (s *soak) flapOnAzure(random *rand.Rand) {
	const enough = 24
	vms := slices.DeleteFunc(slices.Clone(s.truth.vms), func(vm *soakVM) bool { return vm.driver != "azure" })
	if len(vms) < enough {
		s.create(random, "azure")
		return
	}
	// The Node may have been wrongly deleted just now, which the truth is about to hear of.
	status := []v1.ConditionStatus{v1.ConditionTrue, v1.ConditionUnknown}[random.IntN(2)]
	_, err := s.Client.CoreV1().Nodes().PatchStatus(s.t.Context(), vms[random.IntN(len(vms))].node,
		fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status))
	require.NoError(s.t, client.IgnoreNotFound(err))
}

// TestSoakCatchesAWeakenedDeletion builds a hyperccm that takes one read for proof, and not two.
func TestSoakCatchesAWeakenedDeletion(t *testing.T) {
	t.Parallel()
	const condition, weakened = "!history.Confirmed(target.Backend.Nodes.ConfirmAfter)", "false"
	path := filepath.Join(Root(), "core", "internal", "nodeplan", "deletion.go")
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Contains(t, string(source), condition)
	replacement := WriteFile(t, "deletion.go", strings.Replace(string(source), condition, weakened, 1))
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: replacement}})
	require.NoError(t, err)
	binary := filepath.Join(t.TempDir(), "hyperccm")
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", WriteFile(t, "overlay", string(overlay)), "-o",
		binary, "../cmd/hyperccm")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	s := newSoak(t, binary)
	// Only Azure denies a VM that exists. With that fault alone, the wrong deletion comes sooner.
	s.run(8*time.Minute, s.flapOnAzure, func(driver string) []string {
		return map[string][]string{"azure": {"short list"}}[driver]
	})
	require.ErrorContains(t, s.truth.wrongDecisions(), "was deleted, but its VM lives")
	t.Log(s.truth.wrongDecisions())
}
