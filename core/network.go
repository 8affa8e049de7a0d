package core

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// SharedBalancer serves LoadBalancer Services on a platform where they share
// objects. It is given all of them at once, so that changes which arrive together
// share a write. The core owns each Service: its finalizer, status and Events.
type SharedBalancer interface {
	// Balance makes the platform match, and writes nothing if it does. Each Service
	// gets an Outcome. It is called after every change, and at intervals, but never
	// twice at once.
	Balance(ctx context.Context, demand Demand) map[types.UID]Outcome
	// CheckRights reports which permissions the credentials have. It changes nothing on the platform.
	CheckRights(ctx context.Context) []Right
}

// Demand is what the cluster asks of a SharedBalancer. It must not be modified.
type Demand struct {
	ClusterName string
	Owner       Owner
	// Services want a load balancer, and Leaving have one to give up. Both come oldest first.
	Services, Leaving []*v1.Service
	// Held are Services that no backend can take as they now are. Each keeps the load balancer that it has, but
	// must not stay open to more than it now asks for. They need no Outcome.
	Held    []*v1.Service
	Members []Member
}

// CompareAge orders Services or Nodes from the oldest on. Where two ask for one thing, the first gets it.
// It goes only by what the API server sets. That counts whole seconds, so the UID decides a tie.
func CompareAge[T metav1.Object](a, b T) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetUID(), b.GetUID()))
}

// Outcome is the state of one Service after a sync. For a Service that is leaving, no error means that its
// load balancer is gone.
type Outcome struct {
	Balance
	Err error
}

// Member is a Node, as one backend sees it.
type Member struct {
	Name   string
	Labels map[string]string
	// VM is nil if it is not known, not seen, or another backend's. Whatever the
	// platform has for the Node is then left as it is.
	VM *VM
	// IPs are its InternalIPs, and PodCIDRs those of its ranges that need a route.
	// A Router is given only ranges inside the cluster's, and no two that overlap.
	IPs      []netip.Addr
	PodCIDRs []netip.Prefix
	// Excluded says that the Node is to get no traffic from load balancers.
	Excluded bool
}

// IP returns the Member's first InternalIP of a family, or the zero address.
func (m Member) IP(v6 bool) netip.Addr {
	for _, ip := range m.IPs {
		if ip.Is6() == v6 {
			return ip
		}
	}
	return netip.Addr{}
}

// RouteSettings pace the route controller. The zero value adds no wait.
type RouteSettings struct {
	// Period is the time between looks for changes that others made. If zero, it is the poll interval.
	Period time.Duration
	// Batch is the least time between two calls of the Router.
	Batch time.Duration
	// Settle is how long a new route takes to carry traffic. Its Node stays NetworkUnavailable until then.
	Settle time.Duration
}

// Router routes each Node's pod CIDRs to it.
type Router interface {
	// Route makes the platform match, and writes nothing if it does. It returns why
	// a Member lacks a route, by its name, and under "" a failure of the whole. It is
	// never called twice at once.
	Route(ctx context.Context, clusterCIDRs []netip.Prefix, members []Member) map[string]error
	// CheckRights reports which permissions the credentials have. It changes nothing on the platform.
	CheckRights(ctx context.Context) []Right
}
