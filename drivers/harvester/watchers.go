package harvester

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

// topic is something, other than a Service's own object, whose change means that the Service must be synced again.
// The zero value stands for no topic.
type topic struct{ kind, name string }

// objectsOf is the topic of all objects with a Service's labels, such as one that it has adopted.
func objectsOf(service string) topic { return topic{"objects", service} }

// primaryNamed is the topic of the Service whose address a secondary shares.
func primaryNamed(service string) topic { return topic{"primary", service} }

// holdersOf is the topic of the Services and objects that have an address, or ask for it.
func holdersOf(address string) topic {
	if address == leaseAddress {
		return topic{}
	}
	return topic{"address", address}
}

// watchers holds which Services each topic concerns, by the names of their objects.
type watchers struct {
	mu     sync.Mutex
	topics map[string][]topic
	names  map[topic]sets.Set[string]
}

// replace sets the topics of one Service, and returns those that it had.
func (w *watchers) replace(name string, topics []topic) []topic {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.topics == nil {
		w.topics, w.names = map[string][]topic{}, map[topic]sets.Set[string]{}
	}
	before := w.topics[name]
	delete(w.topics, name)
	for _, t := range before {
		if w.names[t].Delete(name).Len() == 0 {
			delete(w.names, t)
		}
	}
	for _, t := range topics {
		w.topics[name] = topics
		if t.name != "" {
			w.names[t] = sets.New(name).Union(w.names[t])
		}
	}
	return before
}

func (w *watchers) of(t topic) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.names[t].UnsortedList()
}

func (b *balancer) wake(topics ...topic) {
	for _, t := range topics {
		for _, name := range b.watchers.of(t) {
			b.cluster.Changed(name)
		}
	}
}

// watch notes what a Service depends on, and wakes the Services that depend on it.
func (b *balancer) watch(ctx context.Context, service *v1.Service) {
	if dryrun.Active(ctx) {
		return
	}
	asked, _ := readRequest(service) // A bad request asks for nothing.
	b.setTopics(service, objectsOf(keyOf(service)), primaryNamed(service.Annotations[primaryKey]),
		holdersOf(asked.address), holdersOf(announced(service)))
	if service.Annotations[primaryKey] == "" {
		b.wake(primaryNamed(keyOf(service)))
	}
}

func (b *balancer) unwatch(ctx context.Context, service *v1.Service) {
	if !dryrun.Active(ctx) {
		b.setTopics(service)
		b.wake(primaryNamed(keyOf(service)))
	}
}

// setTopics replaces a Service's topics, and wakes the other Services that want the same address.
// It does so only if the topics have changed, so that two Services cannot keep waking each other.
func (b *balancer) setTopics(service *v1.Service, topics ...topic) {
	name := b.ObjectName(b.cluster.Name, service)
	before := b.watchers.replace(name, topics)
	if slices.Equal(before, topics) {
		return
	}
	for _, t := range slices.Concat(before, topics) {
		for _, other := range b.watchers.of(t) {
			if t == holdersOf(t.name) && other != name {
				b.cluster.Changed(other)
			}
		}
	}
}
