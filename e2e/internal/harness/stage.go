package harness

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Stage implements T for the demo and the benchmark, which are programs and so have no testing.T.
type Stage struct {
	// ctx ends before the cleanups, as a test's does. Only Ctrl-C ends untilInterrupt.
	ctx, untilInterrupt context.Context

	cleanups []func()
	failed   atomic.Bool
}

// Perform runs the show, and then every cleanup, however the show ends. It reports
// whether the show came to its end with no failure. Ctrl-C ends its context.
func Perform(show func(*Stage)) bool {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A closed pipe, as after `| head`, must not end the program before its cleanup.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	attempt := func(step func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			step()
		}()
		<-done
	}

	showing, end := context.WithCancel(ctx)
	s, finished := &Stage{ctx: showing, untilInterrupt: ctx}, false
	attempt(func() {
		show(s)
		finished = true
	})
	end()
	for _, cleanup := range slices.Backward(s.cleanups) {
		attempt(cleanup)
	}
	return finished && !s.Failed()
}

// StartCluster starts a cluster that ends with the show.
func (s *Stage) StartCluster(crds ...*apiextensionsv1.CustomResourceDefinition) *Cluster {
	cluster, err := StartCluster(crds...)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, cluster.Stop()) })
	return cluster
}

// Elapse lets a period pass that is part of what is measured. It ends early on Ctrl-C.
func (s *Stage) Elapse(period time.Duration) { Elapse(s.ctx, period) }

// The methods below implement T.

func (s *Stage) Context() context.Context { return s.ctx }
func (s *Stage) Cleanup(step func())      { s.cleanups = append(s.cleanups, step) }
func (s *Stage) Failed() bool             { return s.failed.Load() }
func (s *Stage) FailNow()                 { runtime.Goexit() }
func (s *Stage) Helper()                  {}

func (s *Stage) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Errorf reports a failure. After Ctrl-C it reports none, as the steps that are cut short all fail.
func (s *Stage) Errorf(format string, args ...any) {
	if s.untilInterrupt.Err() == nil {
		s.failed.Store(true)
		s.Logf(format, args...)
	}
}

func (s *Stage) TempDir() string {
	dir, err := os.MkdirTemp("", "hyperccm-")
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, os.RemoveAll(dir)) })
	return dir
}
