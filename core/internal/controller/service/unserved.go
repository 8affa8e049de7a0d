package service

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/hyperccm/hyperccm/core"
)

const (
	// unservedWait leaves another controller, such as MetalLB, ample time to give a Service its address.
	unservedWait     = 2 * time.Minute
	unservedInterval = 10 * time.Second
)

// unserved is a Service that no backend serves, and that has no address.
type unserved struct {
	since  time.Time
	warned bool
}

// WarnOfUnserved gives one Event to each LoadBalancer Service that no backend serves, and
// that nothing else gives an address. It works until ctx ends.
func WarnOfUnserved(ctx context.Context, services cache.Store, backends []core.Backend, recorder record.EventRecorder) {
	serving := Serving(backends)
	var before map[types.UID]unserved
	wait.UntilWithContext(ctx, func(context.Context) {
		now := map[types.UID]unserved{}
		for _, item := range services.List() {
			service := item.(*v1.Service)
			isPending := len(service.Status.LoadBalancer.Ingress) == 0
			why := WhyUnserved(service, serving)
			if !isPending || why == "" {
				continue
			}
			state, seen := before[service.UID]
			if !seen {
				state.since = time.Now()
			}
			if !state.warned && time.Since(state.since) >= unservedWait {
				state.warned = true
				recorder.Event(service, v1.EventTypeWarning, ReasonUnserved,
					"Nothing has given this Service an address in two minutes, and "+why)
			}
			now[service.UID] = state
		}
		before = now
	}, unservedInterval)
}

// WhyUnserved says why none of the serving backends takes a LoadBalancer Service. It is "" for any other Service.
func WhyUnserved(service *v1.Service, serving []core.Backend) string {
	const start = "hyperccm does not serve "
	accepts := func(backend core.Backend) bool { return backend.Services.Accepts(classOf(service)) }
	switch {
	case !isLoadBalancer(service) || slices.ContainsFunc(serving, accepts):
		return ""
	case classOf(service) != "":
		return fmt.Sprintf(start+"its loadBalancerClass %q. "+
			"Run the controller for that class, or check loadBalancer.class in the cloud-config.", classOf(service))
	case len(serving) > 0:
		return start + "Services with no loadBalancerClass, as loadBalancer.classOnly is set. " +
			"Give it that class, or run MetalLB or kube-vip."
	}
	return start + "LoadBalancer Services with this cloud-config. " +
		"Run a load balancer in the cluster, such as MetalLB or kube-vip."
}
