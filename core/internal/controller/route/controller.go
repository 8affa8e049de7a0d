// Package route is the route controller. Unlike the framework's, it hands the
// platform all routes at once, and gives none to a Node that is not the backend's.
package route

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/rounds"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// Options are what the controller works with.
type Options struct {
	Backend      string
	Router       core.Router
	Settings     core.RouteSettings
	ClusterCIDRs []netip.Prefix
	Store        *state.Store
	Client       *kube.NodeClient
	Recorder     record.EventRecorder
}

// Controller keeps one backend's routes in step with its Nodes.
type Controller struct {
	Options
	rounds.Rounds
	events *kube.Deduplicator
	// lastCall is when the Router was last called, and routedAt when each Node was first seen to have its routes.
	lastCall time.Time
	routedAt map[types.UID]time.Time
}

// NewController returns a controller that has not been started.
func NewController(options Options) *Controller {
	return &Controller{Options: options, Rounds: rounds.New(), events: kube.NewDeduplicator(options.Recorder)}
}

// ParseCIDRs reads the value of --cluster-cidr.
func ParseCIDRs(flag string) ([]netip.Prefix, error) {
	var cidrs []netip.Prefix
	for text := range strings.SplitSeq(flag, ",") {
		cidr, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--cluster-cidr: %q is not an address range; "+
				"write the cluster's pod range, such as 10.42.0.0/16", text)
		}
		cidrs = append(cidrs, cidr.Masked())
	}
	return cidrs, nil
}

// Run works until ctx ends, and looks for others' changes once in the interval.
func (c *Controller) Run(ctx context.Context, interval time.Duration) {
	c.Rounds.Run(ctx, interval, c.round)
}

// round gives the Router every Node's pod CIDRs, and then tells each Node how its routes stand.
func (c *Controller) round(ctx context.Context) (finished bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(time.Until(c.lastCall.Add(c.Settings.Batch))):
	}
	members, known := c.Store.Members(c.Backend)
	if !known {
		return false
	}
	nodes := c.nodesOf(members)
	verdicts := judgeClaims(c.ClusterCIDRs, slices.Collect(maps.Values(nodes)))
	for i, member := range members {
		members[i].PodCIDRs = verdicts[member.Name].granted
	}
	c.lastCall = time.Now()
	failures := c.Router.Route(ctx, c.ClusterCIDRs, members)
	if err := failures[""]; err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot update the routes; will retry")
	}
	finished = len(failures) == 0
	routedAt := map[types.UID]time.Time{}
	var soonest time.Duration // The time until the next route has settled.
	for _, member := range members {
		node := nodes[member.Name]
		if node == nil || member.VM == nil || ctx.Err() != nil {
			continue
		}
		claims, failure := verdicts[member.Name], failures[member.Name]
		// A Node's addresses are written just after it is initialised, so until then a failure is not its fault.
		if failure != nil && len(member.IPs) == 0 && len(member.VM.Addresses) > 0 {
			continue
		}
		c.warn(node, claims.outside, claims.taken, failure)
		if failure == nil && claims.taken == nil && len(claims.granted) > 0 {
			routedAt[node.UID] = cmp.Or(c.routedAt[node.UID], time.Now())
			// The Node stays NetworkUnavailable until its new route has had time to carry traffic.
			if left := time.Until(routedAt[node.UID].Add(c.Settings.Settle)); left > 0 && !isAvailable(node) {
				soonest = min(cmp.Or(soonest, left), left)
				continue
			}
		}
		finished = c.syncCondition(ctx, node, claims, failure) == nil && finished
	}
	c.routedAt = routedAt
	if soonest > 0 {
		time.AfterFunc(soonest, c.Wake)
	}
	return finished
}

// nodesOf returns the members' Nodes by name, but for any that has just been deleted.
func (c *Controller) nodesOf(members []core.Member) map[string]*v1.Node {
	nodes := make(map[string]*v1.Node, len(members))
	for _, member := range members {
		if node := c.Store.Node(member.Name); node != nil {
			nodes[member.Name] = node.Node
		}
	}
	return nodes
}
