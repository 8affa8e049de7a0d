package proxmox

import (
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The metrics of proxmox-cloud-controller-manager, for dashboards that use them.
var (
	requestDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name: "proxmox_api_request_duration_seconds", Help: "Latency of a Proxmox VE API call.",
		Buckets: []float64{.1, .25, .5, 1, 2.5, 5, 10, 30},
	}, []string{"request"})
	requestErrors = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "proxmox_api_request_errors_total", Help: "Proxmox VE API calls that failed.",
	}, []string{"request"})
)

func init() { legacyregistry.MustRegister(requestDuration, requestErrors) }

func observe(request string, start time.Time, err *error) {
	if request == "" {
		return
	}
	requestDuration.WithLabelValues(request).Observe(time.Since(start).Seconds())
	if *err != nil {
		requestErrors.WithLabelValues(request).Inc()
	}
}
