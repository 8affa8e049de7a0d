package metrics

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-base/metrics"
)

// ObjectGauge counts objects, each under one set of labels. It is safe for concurrent use.
type ObjectGauge struct {
	gauge *metrics.GaugeVec

	mu     sync.Mutex
	labels map[types.UID][]string
}

func newObjectGauge(name, help string, labels ...string) *ObjectGauge {
	return &ObjectGauge{
		gauge:  metrics.NewGaugeVec(&metrics.GaugeOpts{Namespace: namespace, Name: name, Help: help}, labels),
		labels: map[types.UID][]string{},
	}
}

// Set counts an object under these labels, instead of its earlier ones.
func (g *ObjectGauge) Set(uid types.UID, labels ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Equal(g.labels[uid], labels) {
		g.remove(uid)
		g.labels[uid] = labels
		g.gauge.WithLabelValues(labels...).Inc()
	}
}

// Remove stops counting an object.
func (g *ObjectGauge) Remove(uid types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.remove(uid)
}

func (g *ObjectGauge) remove(uid types.UID) {
	if labels, counted := g.labels[uid]; counted {
		g.gauge.WithLabelValues(labels...).Dec()
		delete(g.labels, uid)
	}
}
