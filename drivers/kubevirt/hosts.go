package kubevirt

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

const reasonZoneDenied = "ZoneDenied"

// These say how long the result of reading a host is cached.
const (
	hostReadFor   = 10 * time.Minute
	hostDeniedFor = time.Minute
	hostFailedFor = 2 * time.Second
)

// hosts remembers the zone and region of the infra Nodes that run our VMs. They
// are read one by one, as the usual role allows get but not list or watch.
type hosts struct {
	nodes      corev1client.NodeInterface
	warnDenied sync.Once

	mu     sync.Mutex
	places map[string]place
}

type place struct {
	zone, region string
	// err is why the host has never been read.
	err     error
	expires time.Time
}

func newHosts(nodes corev1client.NodeInterface) *hosts {
	return &hosts{nodes: nodes, places: map[string]place{}}
}

// refresh reads a host unless that was done lately, and returns when it is next due.
func (h *hosts) refresh(ctx context.Context, host string) time.Time {
	if p, _ := h.lookup(host); !time.Now().Before(p.expires) {
		h.read(ctx, host)
	}
	p, _ := h.lookup(host)
	return p.expires
}

func (h *hosts) lookup(host string) (p place, tried bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p, tried = h.places[host]
	return p, tried
}

// read reads a host. A failure keeps what an earlier read found.
func (h *hosts) read(ctx context.Context, host string) {
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := h.nodes.Get(callCtx, host, metav1.GetOptions{})

	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	if err == nil {
		h.places[host] = place{
			zone: node.Labels[v1.LabelTopologyZone], region: node.Labels[v1.LabelTopologyRegion], expires: now.Add(hostReadFor),
		}
		return
	}
	p, tried := h.places[host]
	if apierrors.IsNotFound(err) {
		p.err, p.expires = nil, now.Add(hostDeniedFor)
		h.places[host] = p
		return
	}
	err, p.expires = explain(err, "get", "nodes in the KubeVirt cluster"), now.Add(hostFailedFor)
	if errors.Is(err, core.ErrDenied) {
		p.expires = now.Add(hostDeniedFor)
		h.warnDenied.Do(func() { klog.Warning(zoneDenied(err).Message) })
	}
	if !tried || p.err != nil {
		p.err = err
	}
	h.places[host] = p
}

// place gives a VM the zone and region of its host, or says why it has none.
func (h *hosts) place(vm *core.VM) {
	p, tried := h.lookup(vm.Host)
	vm.Zone, vm.Region = p.zone, p.region
	switch {
	case !tried:
		vm.Awaiting = fmt.Sprintf("the zone of host %q", vm.Host)
	case errors.Is(p.err, core.ErrDenied):
		vm.Warnings = append(vm.Warnings, zoneDenied(p.err))
	case p.err != nil:
		vm.Awaiting = fmt.Sprintf("the zone of host %q (%v)", vm.Host, p.err)
	}
}

func zoneDenied(err error) core.Problem {
	return core.Problem{Reason: reasonZoneDenied, Message: fmt.Sprintf(
		"Nodes get no zone or region: %v, or set instancesV2.zoneAndRegionEnabled: false.", err)}
}
