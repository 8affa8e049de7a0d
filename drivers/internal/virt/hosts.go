package virt

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/feed"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

// These say for how long one read of a host is reused.
const (
	hostSharedFor = core.HostLag
	hostDeniedFor = time.Minute
)

// hosts reads the Nodes of the KubeVirt cluster. They are read one by
// one, as the usual role allows get but not list or watch.
type hosts struct {
	nodes      corev1client.NodeInterface
	warnDenied sync.Once

	mu       sync.Mutex
	readings map[string]reading
	// turns lets one caller at a time read each host, so that the others can share the answer.
	turns map[string]*semaphore.Weighted
}

// reading is the latest read of a host. It is zero if there has been none.
type reading struct {
	began, ended time.Time
	host         core.Host
	err          error
	// place comes from the last read that succeeded. It is nil if none has.
	place *place
}

func newHosts(nodes corev1client.NodeInterface) *hosts {
	return &hosts{nodes: nodes, readings: map[string]reading{}, turns: map[string]*semaphore.Weighted{}}
}

// get returns a host as it stood within the last two seconds.
func (h *hosts) get(ctx context.Context, name string) (core.Host, error) {
	asked := time.Now()
	turn := h.turn(name)
	if err := turn.Acquire(ctx, 1); err != nil {
		return core.Host{}, explainHostRead(err)
	}
	defer turn.Release(1)

	last := h.latest(name)
	if !asked.Before(last.servesUntil()) {
		last = h.read(ctx, name, last.place)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.readings[name] = last
	}
	return last.host, last.err
}

// servesUntil returns when a reading expires. A failure is counted from its end,
// so that the callers who waited for a server that hangs do not each try it again.
func (r reading) servesUntil() time.Time {
	switch {
	case errors.Is(r.err, core.ErrDenied):
		return r.ended.Add(hostDeniedFor)
	case r.err != nil:
		return r.ended.Add(hostSharedFor)
	}
	return r.began.Add(hostSharedFor)
}

func (h *hosts) turn(name string) *semaphore.Weighted {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.turns[name] == nil {
		h.turns[name] = semaphore.NewWeighted(1)
	}
	return h.turns[name]
}

func (h *hosts) latest(name string) reading {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.readings[name]
}

func (h *hosts) read(ctx context.Context, name string, known *place) reading {
	ctx, cancel := context.WithTimeout(ctx, feed.CallTimeout)
	defer cancel()
	r := reading{began: time.Now(), place: known}
	node, err := h.nodes.Get(ctx, name, metav1.GetOptions{})
	r.ended = time.Now()
	switch {
	case objects.ProvesAbsent(err, v1.Resource("nodes"), name):
		r.host = unreachable(name, "its Node was removed from the KubeVirt cluster; make sure that the host is off")
	case err != nil:
		r.err = explainHostRead(err)
	case node.Name != name:
		r.err = explainHostRead(errNotKubernetes)
	default:
		r.host = hostOf(node)
		r.place = &place{zone: node.Labels[v1.LabelTopologyZone], region: node.Labels[v1.LabelTopologyRegion]}
	}
	return r
}

// hostOf describes a host by its Node. It sets no Since, as the times on a Node are not on our clock. It never
// reports a host as fenced: Harvester gives a silent host the out-of-service taint without powering it off.
func hostOf(node *v1.Node) core.Host {
	ready := slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
	switch {
	case !ready:
		return unreachable(node.Name, "its Node in the KubeVirt cluster is not Ready; check the host and its kubelet")
	case node.Spec.Unschedulable:
		return core.Host{Name: node.Name, State: core.HostInMaintenance}
	}
	return core.Host{Name: node.Name, State: core.HostUp}
}

func unreachable(name, cause string) core.Host {
	return core.Host{Name: name, State: core.HostUnreachable, Cause: cause}
}

func explainHostRead(err error) error { return explain(err, "get", "nodes in the KubeVirt cluster") }
