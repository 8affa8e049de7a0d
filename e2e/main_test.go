// Package e2e drives the built binary against real API servers.
package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// quickNodes shortens the wait between the two reads that a taint or a deletion needs. No other
// clock is shortened. A wrong decision would come within that wait and one list, so a Node is
// watched for settle, which is several times as long.
const (
	quickNodes = "nodes:\n  confirmAfter: 300ms\n"
	settle     = 2 * time.Second
)

var quickFlags = []string{"--leader-elect=false"}

func TestMain(m *testing.M) {
	// Under a bare `go test` too, the binary must be that of this checkout.
	build := exec.CommandContext(context.Background(), "make", "-s", "-C", harness.Root(), "build",
		"controlplane", "helm", "packager")
	build.Stdout, build.Stderr = os.Stderr, os.Stderr
	if err := build.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "building hyperccm and the control plane:", err)
		os.Exit(1)
	}
	code := m.Run()
	clusters.stopAll()
	_ = os.RemoveAll(distDir)
	os.Exit(code)
}

// pool reuses clusters, as starting one costs more than most tests.
type pool struct {
	mu        sync.Mutex
	all, idle []*harness.Cluster
}

var clusters pool

// kubevirtCluster is shared: each test has a namespace of its own in it.
var kubevirtCluster = sync.OnceValues(func() (*harness.Cluster, error) {
	return clusters.keep(harness.StartCluster(kubevirtsim.CRDs()...))
})

func (p *pool) keep(cluster *harness.Cluster, err error) (*harness.Cluster, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.all = append(p.all, cluster)
	}
	return cluster, err
}

// guest returns an empty guest cluster, which the test has to itself.
func (p *pool) guest(t testing.TB) *harness.Guest {
	t.Helper()
	var cluster *harness.Cluster
	p.mu.Lock()
	if len(p.idle) > 0 {
		cluster, p.idle = p.idle[0], p.idle[1:]
	}
	p.mu.Unlock()
	if cluster == nil {
		var err error
		cluster, err = p.keep(harness.StartCluster())
		require.NoError(t, err)
	}
	t.Cleanup(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, cluster)
	})
	return harness.NewGuest(t, cluster)
}

func (p *pool) stopAll() {
	var group sync.WaitGroup
	for _, cluster := range p.all {
		group.Go(func() {
			if err := cluster.Stop(); err != nil {
				fmt.Fprintln(os.Stderr, "stopping a cluster:", err)
			}
		})
	}
	group.Wait()
}

// sharedPath returns a path among the samples and recordings of other projects,
// which are kept beside the checkout, or skips the test.
func sharedPath(t *testing.T, elements ...string) string {
	t.Helper()
	path := filepath.Join(append([]string{harness.Root(), "..", "shared"}, elements...)...)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs other projects' files, which are not part of this one: %v", err)
	}
	return path
}

// seed returns RAPID_SEED, which the property tests of the rules use too. If that is unset or zero, it draws a new one.
func seed(t testing.TB) uint64 {
	t.Helper()
	number, _ := strconv.ParseUint(os.Getenv("RAPID_SEED"), 10, 64)
	if number == 0 {
		number = rand.Uint64()
	}
	t.Logf("RAPID_SEED=%d", number)
	return number
}
