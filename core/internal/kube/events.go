package kube

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/hyperccm/hyperccm/core"
)

// Event is one Event, without its object.
type Event struct{ Type, Reason, Message string }

// Warnings returns a Warning for each problem.
func Warnings(problems ...core.Problem) (events []Event) {
	for _, problem := range problems {
		events = append(events, Event{v1.EventTypeWarning, problem.Reason, problem.Message})
	}
	return events
}

// Object is what an Event is about.
type Object interface {
	runtime.Object
	metav1.Object
}

// Deduplicator records an Event when a state begins, and not again while that state lasts.
// Each topic, such as a Node's problem, has one of its own. It is safe for concurrent use.
type Deduplicator struct {
	recorder record.EventRecorder

	mu   sync.Mutex
	last map[types.UID][]Event
}

// NewDeduplicator returns one that remembers nothing yet.
func NewDeduplicator(recorder record.EventRecorder) *Deduplicator {
	return &Deduplicator{recorder: recorder, last: map[types.UID][]Event{}}
}

// Set takes the Events that apply to an object now. It records and returns those that are new.
func (d *Deduplicator) Set(object Object, events ...Event) (given []Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, event := range events {
		if !slices.Contains(d.last[object.GetUID()], event) {
			d.recorder.Event(object, event.Type, event.Reason, event.Message)
			given = append(given, event)
		}
	}
	if len(events) == 0 {
		delete(d.last, object.GetUID())
	} else {
		d.last[object.GetUID()] = events
	}
	return given
}

// Has reports whether any Event stands for the object.
func (d *Deduplicator) Has(uid types.UID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.last[uid] != nil
}

// Forget drops an object.
func (d *Deduplicator) Forget(uid types.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.last, uid)
}

// NewRecorder sends hyperccm's own Events until ctx ends.
func NewRecorder(ctx context.Context, events corev1client.EventInterface) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: events})
	return broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "hyperccm"})
}

// OptionalEvents returns a client that drops the Events which RBAC forbids, with
// one warning instead of an error for each.
func OptionalEvents(events corev1client.EventInterface) corev1client.EventInterface {
	return optionalEvents{events, NewPermission("create and patch events", "Events are off")}
}

type optionalEvents struct {
	corev1client.EventInterface
	permission *Permission
}

func (e optionalEvents) CreateWithEventNamespace(event *v1.Event) (*v1.Event, error) {
	return e.write(event, func(ctx context.Context) (*v1.Event, error) {
		return e.CreateWithEventNamespaceWithContext(ctx, event)
	})
}

func (e optionalEvents) PatchWithEventNamespace(event *v1.Event, patch []byte) (*v1.Event, error) {
	return e.write(event, func(ctx context.Context) (*v1.Event, error) {
		return e.PatchWithEventNamespaceWithContext(ctx, event, patch)
	})
}

func (e optionalEvents) write(event *v1.Event, send func(context.Context) (*v1.Event, error)) (*v1.Event, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	written, err := send(ctx)
	if e.permission.Denied(err) {
		return event, nil
	}
	return written, err
}
