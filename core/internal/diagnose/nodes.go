package diagnose

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// incompleteWait is how long to wait for a fact, such as a zone, that a driver is still trying to read.
const incompleteWait = 3 * time.Second

// dryRun plans as the controllers do, and makes the reads that they would make.
type dryRun struct {
	store   *state.Store
	started time.Time
	// all holds every Node, and asked those to report on.
	all, asked []*v1.Node
	decisions  []nodeplan.Decision
}

// Nodes returns the plan for each Node, or for the named one.
// What is still being read when the time is up is reported as such.
func (in Inspector) Nodes(ctx context.Context, cluster kubernetes.Interface, name string) ([]NodeReport, error) {
	plans, _, err := in.planNodes(ctx, cluster, name)
	reports := make([]NodeReport, len(plans))
	for i, plan := range plans {
		reports[i] = plan.report()
	}
	return reports, err
}

// planNodes also returns the store with all that it has read, which no longer changes.
func (in Inspector) planNodes(
	ctx context.Context, cluster kubernetes.Interface, name string,
) ([]nodePlan, *state.Store, error) {
	list, err := cluster.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("listing Nodes: %w", err)
	}
	run := newDryRun(list.Items, name, in.Backends)
	if name != "" && len(run.asked) == 0 {
		return nil, nil, fmt.Errorf("there is no Node %q", name)
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { run.store.Run(ctx) })
	run.store.WatchServiceIPs(ctx, cluster)
	run.store.WatchLeases(ctx, cluster)

	// Each round asks for what it lacks. The last is the second in a row that needed nothing more.
	readCtx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	quiet := 0
	for ; quiet < 2 && readCtx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		quiet++
		if done := run.round(readCtx); !done || run.store.Busy() {
			quiet = 0
		} else if name != "" {
			run.evidence(name) // That asks the guests whose answers are evidence.
		}
	}
	if quiet < 2 {
		run.round(readCtx)
	}

	plans := make([]nodePlan, len(run.asked))
	for i, node := range run.asked {
		plans[i] = nodePlan{node: run.store.Node(node.Name), Decision: run.decisions[i]}
		if name != "" {
			plans[i].evidence = run.evidence(name)
		}
	}
	return plans, run.store, ctx.Err()
}

func newDryRun(nodes []v1.Node, name string, backends []core.Backend) *dryRun {
	// The second probe follows the first at once, so that a person need not wait for it.
	backends = slices.Clone(backends)
	for i := range backends {
		backends[i].Nodes.ConfirmAfter = 0
	}
	store := state.New(backends...)
	run := &dryRun{store: store, started: time.Now()}
	for i := range nodes {
		node := &nodes[i]
		store.ObserveNode(node)
		run.all = append(run.all, node)
		if name == "" || node.Name == name {
			run.asked = append(run.asked, node)
		}
	}
	run.decisions = make([]nodeplan.Decision, len(run.asked))
	store.EnableControllers(snapshot.Controllers{Node: true, Lifecycle: true})
	store.SetNodesSynced()
	return run
}

// round plans each Node, and reports whether no plan waits for a read.
func (r *dryRun) round(ctx context.Context) (done bool) {
	// What the other Nodes claim bears on the plans of those that were asked about.
	for _, node := range r.all {
		r.store.PlanAndBind(node)
	}
	surveys := map[snapshot.Key]snapshot.Read{}
	for i, node := range r.asked {
		// Planning a write again would only repeat its reads.
		if action := r.decisions[i].Action; action != nodeplan.Delete && action != nodeplan.Taint {
			_, r.decisions[i] = r.store.PlanAndBind(node)
			for _, read := range r.decisions[i].Reads {
				if read.Kind != snapshot.GuestSurvey {
					r.store.Request(node.Name, read)
				} else if !read.Since.Before(surveys[read.Key].Since) {
					surveys[read.Key] = read
				}
			}
		}
	}
	// An unmatched Node asks for a survey in every round, so one that was left running would never let the rounds end.
	r.store.Await(ctx, "", slices.Collect(maps.Values(surveys))...)
	return !slices.ContainsFunc(r.decisions, r.waitsForRead)
}

func (r *dryRun) waitsForRead(decision nodeplan.Decision) bool {
	incomplete := decision.VM != nil && decision.VM.Awaiting != "" && time.Since(r.started) < incompleteWait
	confirming := !decision.Probing.IsZero() && decision.Condition.Undecided
	confirming = confirming && decision.Init == nil && decision.Action != nodeplan.Delete
	return incomplete || confirming || decision.Problem != nil && decision.Problem.Reason == reason.ReadingPlatform
}

// evidence weighs each rule for a Node, and has the guests asked that could say more.
func (r *dryRun) evidence(name string) (evidence []match.Evidence) {
	var reads []snapshot.Read
	r.store.Read(func(s *snapshot.Snapshot) {
		node := s.Nodes.Get(name)
		var wanted match.Wanted
		evidence, wanted = match.NewView(s, time.Now()).Weigh(node)
		reads = wanted.GuestReads(node.FirstSeen)
	})
	r.store.Request(name, reads...)
	return evidence
}
