package provider

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// Survey says what hyperccm would do with each Node, or with the named one. It
// runs the controllers' own code, and writes nothing. What is still being read
// after the given time is reported as such.
func Survey(ctx context.Context, cluster kubernetes.Interface, name string, wait time.Duration, backends ...core.Backend) ([]Report, error) {
	list, err := cluster.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing Nodes: %w", err)
	}
	nodes := slices.DeleteFunc(slices.Clone(list.Items), func(node v1.Node) bool { return name != "" && node.Name != name })
	if name != "" && len(nodes) == 0 {
		return nil, fmt.Errorf("there is no Node %q", name)
	}

	c := newCloud("", backends)
	c.serviceIPs = newServiceIPs(cluster, func() {})
	for i := range list.Items {
		facts := match.NodeFacts(&list.Items[i])
		c.roster.observe(&list.Items[i], facts)
		c.coverScopes(facts)
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer c.agenda.ShutDown()
	running.Go(func() { c.serviceIPs.run(ctx) })
	for _, inv := range c.inventories {
		running.Go(func() { inv.Run(ctx) })
	}
	c.serviceIPs.await(ctx)

	// Each round asks for what it lacks. The last is one that needed nothing more.
	reports := make([]Report, len(nodes))
	for deadline, quiet := time.Now().Add(wait), 0; quiet < 2 && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if quiet++; c.busy() {
			quiet = 0
			continue
		}
		for i := range nodes {
			if reports[i] = c.report(ctx, &nodes[i], name != "", false); reports[i].Reason == reason.ReadingPlatform || reports[i].reading {
				quiet = 0
			}
		}
	}
	workqueue.ParallelizeUntil(ctx, followerWorkers, len(nodes), func(i int) { reports[i] = c.report(ctx, &nodes[i], name != "", true) })
	return reports, ctx.Err()
}

func (c *cloud) busy() bool {
	for _, inv := range c.inventories {
		if inv.Busy() {
			return true
		}
	}
	return false
}
