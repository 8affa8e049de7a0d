// Package metrics declares hyperccm's Prometheus metrics. They are served with
// the framework's own.
package metrics

import (
	"net/http"
	"strconv"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

const namespace = "hyperccm"

var (
	platformRequests = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "platform_requests_total",
		Help: "HTTP requests to the platform. The code is \"error\" when no answer came.",
	}, []string{"backend", "method", "code"})

	platformLatency = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Namespace: namespace, Name: "platform_request_duration_seconds",
		Help:    "Time until the platform began to answer a request.",
		Buckets: []float64{.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30},
	}, []string{"backend", "method"})

	// Matches counts records written.
	Matches = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "node_matches_total",
		Help: "Nodes bound to a VM, by the rule that decided.",
	}, []string{"backend", "rule"})

	// Bound counts the Nodes of each backend.
	Bound = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "nodes",
		Help: "Nodes that are bound to a VM of the backend.",
	}, []string{"backend"})

	// Waiting counts the Nodes that cannot be initialised yet.
	Waiting = metrics.NewGauge(&metrics.GaugeOpts{
		Namespace: namespace, Name: "nodes_waiting",
		Help: "Nodes that keep the uninitialized taint because they wait for a VM or its address.",
	})

	// RefusedDeletions counts each refusal once, however long it lasts.
	RefusedDeletions = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "node_deletions_refused_total",
		Help: "Times that a Node which is not Ready, and whose VM cannot be seen, began to be kept for this reason.",
	}, []string{"backend", "reason"})

	// Deletions counts the Nodes that hyperccm has deleted.
	Deletions = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "node_deletions_total",
		Help: "Nodes that were deleted because their VM was proven gone.",
	}, []string{"backend"})

	// Taints counts the taints that hyperccm has added and removed.
	Taints = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "node_taints_total",
		Help: "Taints that were added to Nodes or removed from them, by key.",
	}, []string{"backend", "taint", "change"})

	// Failovers counts the out-of-service taints that hyperccm has added.
	Failovers = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "failovers_total",
		Help: "Nodes that were taken out of service because their VM was proven off or gone.",
	}, []string{"backend"})

	// ForcedPods counts the Pods that a failover has deleted.
	ForcedPods = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "failover_pods_deleted_total",
		Help: "Terminating Pods that were deleted by force from a Node that is out of service.",
	}, []string{"backend"})

	// PowerCalls counts the calls to a core.Fencer that change a VM.
	PowerCalls = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: namespace, Name: "fence_calls_total",
		Help: "Calls to power a VM off or on for a fence, by whether they were accepted.",
	}, []string{"backend", "power", "result"})

	// Hosts has one series for each host that a driver lists.
	Hosts = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "host_state",
		Help: "1 for the state that a physical host is in.",
	}, []string{"backend", "scope", "host", "state"})

	// NodeProblems counts the Nodes that have the VMProblem condition.
	NodeProblems = newObjectGauge("node_problems", "Nodes that have the VMProblem condition, by its reason.", "reason")

	// KeptNodes counts the refusals to delete that apply now.
	KeptNodes = newObjectGauge("nodes_kept",
		"Nodes that are not Ready, whose VM cannot be seen, and that are kept for this reason.", "backend", "reason")

	// ServiceProblems counts the Services whose last sync gave a Warning.
	ServiceProblems = newObjectGauge("service_problems",
		"LoadBalancer Services whose last sync gave a Warning, by its reason.", "reason")

	// InventoryAge says how far behind the platform the inventory may be.
	InventoryAge = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: namespace, Name: "inventory_age_seconds",
		Help: "Time since the inventory last mirrored the scope. Zero while a watch is open.",
	}, []string{"backend", "scope"})
)

func init() {
	legacyregistry.MustRegister(platformRequests, platformLatency, Matches, Bound, Waiting, RefusedDeletions,
		InventoryAge, Deletions, Taints, NodeProblems.gauge, KeptNodes.gauge, ServiceProblems.gauge,
		Failovers, ForcedPods, PowerCalls, Hosts)
}

// Transport counts and times the requests of one backend.
type Transport struct {
	Backend string
	Next    http.RoundTripper
}

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	start := time.Now()
	response, err := t.Next.RoundTrip(request)
	code := "error"
	if err == nil {
		code = strconv.Itoa(response.StatusCode)
	}
	platformRequests.WithLabelValues(t.Backend, request.Method, code).Inc()
	platformLatency.WithLabelValues(t.Backend, request.Method).Observe(time.Since(start).Seconds())
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport to close its connections.
func (t Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }
