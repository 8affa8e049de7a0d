package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// This file observes a CCM only from outside, and so works for any CCM.

// nodeWatch is the Nodes as a watch has shown them.
type nodeWatch struct {
	changed     *sync.Cond
	seen        map[string]harness.Node
	initialised map[string]bool
	// deletable says that the CCM may delete Nodes.
	deletable atomic.Bool
}

func watchNodes(stage *harness.Stage, guest *harness.Guest) *nodeWatch {
	w := &nodeWatch{
		changed: sync.NewCond(&sync.Mutex{}), seen: map[string]harness.Node{}, initialised: map[string]bool{},
	}
	guest.WatchNodes(func(before, node *v1.Node) {
		w.changed.L.Lock()
		defer w.changed.L.Unlock()
		defer w.changed.Broadcast()
		if node == nil {
			delete(w.seen, before.Name)
			if !w.deletable.Load() {
				stage.Errorf("the CCM deleted a Node")
			}
			return
		}
		w.seen[node.Name] = harness.Node{Node: node}
		if w.seen[node.Name].Check(harness.Initialised, harness.HasIP) == nil {
			w.initialised[node.Name] = true
		}
	})
	return w
}

// await reports whether done came true in time. It calls done with the lock held.
func (w *nodeWatch) await(most time.Duration, done func() bool) bool {
	deadline := time.Now().Add(most)
	defer time.AfterFunc(most, w.changed.Broadcast).Stop()
	w.changed.L.Lock()
	defer w.changed.L.Unlock()
	for !done() && time.Now().Before(deadline) {
		w.changed.Wait()
	}
	return done()
}

func (w *nodeWatch) awaitInitialised(stage *harness.Stage, size int, most time.Duration) {
	var count int
	allDone := func() bool {
		count = len(w.initialised)
		return count == size
	}
	for deadline := time.Now().Add(most); !w.await(time.Second, allDone); {
		require.True(stage, stage.Context().Err() == nil && time.Now().Before(deadline),
			"only %d of %d Nodes were initialised", count, size)
	}
}

var (
	writeSeries = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(nodes|events|services|configmaps)".*` +
		`verb="(POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$`)
)

// countWrites asks the API server, and so counts the writes that it refused too.
func countWrites(stage *harness.Stage, guest *harness.Guest) (count int) {
	metrics, err := guest.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(stage.Context())
	require.NoError(stage, err)
	for _, series := range writeSeries.FindAllSubmatch(metrics, -1) {
		value, err := strconv.ParseFloat(string(series[3]), 64)
		require.NoError(stage, err)
		count += int(value)
	}
	return count
}

// writesOnceQuiet returns the count of writes once a second has added none, as Events trail behind their causes.
// A CCM that keeps writing is waited for for a minute.
func writesOnceQuiet(stage *harness.Stage, guest *harness.Guest) int {
	count := countWrites(stage, guest)
	for range 60 {
		before := count
		stage.Elapse(time.Second)
		count = countWrites(stage, guest)
		if count == before {
			break
		}
	}
	return count
}

func procFile(stage *harness.Stage, pid int, name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	require.NoError(stage, err, "the benchmark needs Linux, and a CCM that is still running")
	return string(text)
}

// memory reads one of the process's figures, such as VmHWM.
func memory(stage *harness.Stage, pid int, name string) (mebibytes int) {
	line := regexp.MustCompile(name + `:\s+(\d+) kB`).FindStringSubmatch(procFile(stage, pid, "status"))
	require.NotNil(stage, line)
	kibibytes, _ := strconv.Atoi(line[1]) // The pattern says so.
	return (kibibytes + 1023) / 1024
}

// cpuTime adds the user and system time, which Linux gives in hundredths of a second.
func cpuTime(stage *harness.Stage, pid int) (total time.Duration) {
	stat := procFile(stage, pid, "stat")
	for _, field := range strings.Fields(stat[strings.LastIndex(stat, ")"):])[12:14] {
		ticks, err := strconv.Atoi(field)
		require.NoError(stage, err)
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}
