// Package objects reads and writes the load balancer objects of a platform that
// is itself Kubernetes. Reads come from a watch, which starts at the first one, so
// a cluster with no LoadBalancer Service makes no call and needs no permission.
package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/feed"
	"github.com/hyperccm/hyperccm/drivers/internal/transport"
)

// longestPause is the longest wait between two tries of a watch that keeps failing, such as a forbidden one.
const longestPause = 15 * time.Second

// ErrRefused marks a refusal by the platform's API server, or by one of its webhooks.
var ErrRefused = errors.New("the platform refused")

// Object is unstructured, so that an update keeps the fields that we do not know.
type Object = unstructured.Unstructured

// Store is one resource in one namespace.
type Store struct {
	resource        schema.GroupVersionResource
	kind, namespace string
	client, reviews dynamic.ResourceInterface
	source          feed.Source[*Object]
	watched         *watched
	// watch starts the watch, unless it runs already.
	watch   func()
	indexes map[string]func(*Object) string
	writes  core.WriteHistory
}

// New returns a store that makes no call yet.
func New(client dynamic.Interface, resource schema.GroupVersionResource, kind, namespace string) *Store {
	s := &Store{
		resource:  resource,
		kind:      kind,
		namespace: namespace,
		client:    client.Resource(resource).Namespace(namespace),
		reviews:   client.Resource(accessReviews),
		watched:   newWatched(),
		indexes:   map[string]func(*Object) string{},
		writes:    core.NewWriteHistory(),
	}
	s.source = feed.Source[*Object]{Page: feed.PageOf[*Object](s.client.List), Watch: s.client.Watch}
	return s
}

// Describe names an object as messages and dry runs do.
func (s *Store) Describe(name string) string { return s.kind + " " + s.namespace + "/" + name }

// AddIndex lets Find look objects up by a value. It must be called before the first read.
func (s *Store) AddIndex(name string, valueOf func(*Object) string) {
	s.indexes[name] = valueOf
	index := func(item any) ([]string, error) { return []string{valueOf(item.(*Object))}, nil }
	_ = s.watched.objects.AddIndexers(cache.Indexers{name: index}) // It fails only for a name that is taken.
}

// Start prepares the watch, which begins at the first read and lasts as long as ctx.
func (s *Store) Start(ctx context.Context, changed func(*Object)) {
	s.watched.changed = changed
	s.watched.failed = func(err error) {
		klog.FromContext(ctx).Error(s.explain(err), "Cannot watch the platform", "resource", s.resource.Resource)
	}
	s.watch = sync.OnceFunc(func() { go s.source.Follow(ctx, s.watched, longestPause) })
}

// Get returns the object, or nil. It must not be modified.
func (s *Store) Get(ctx context.Context, name string) (*Object, error) {
	s.watch()
	if s.watched.listed.Load() {
		return s.watched.get(name), nil
	}
	return s.GetLive(ctx, name)
}

// GetLive is like Get, but always asks the API server.
func (s *Store) GetLive(ctx context.Context, name string) (*Object, error) {
	object, err := s.client.Get(ctx, name, metav1.GetOptions{})
	if ProvesAbsent(err, s.resource.GroupResource(), name) {
		return nil, nil //nolint:nilnil // The platform says so.
	}
	return object, s.explain(err)
}

// Find returns the objects that have a value in an index, in the order of their names. They must not be modified.
func (s *Store) Find(ctx context.Context, index, value string) (found []*Object, err error) {
	// The Services that wait for the first list share it. If it fails, each asks for itself and so learns why.
	s.watch()
	select {
	case <-s.watched.tried:
	case <-ctx.Done():
	}
	if s.watched.listed.Load() {
		items, _ := s.watched.objects.ByIndex(index, value) // AddIndex has made the index.
		for _, item := range items {
			found = append(found, item.(*Object))
		}
	} else {
		found, err = s.ListLive(ctx, nil)
		found = slices.DeleteFunc(found, func(object *Object) bool { return s.indexes[index](object) != value })
	}
	slices.SortFunc(found, func(a, b *Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return found, err
}

// ListLive asks the API server for the objects that have the labels.
func (s *Store) ListLive(ctx context.Context, set labels.Set) ([]*Object, error) {
	found, _, err := s.source.List(ctx, set.String())
	return found, s.explain(err)
}

// ProvesAbsent reports whether the API server itself says that this very object does not exist. A 404 from a
// proxy, or for an API that is not served, proves nothing, although client-go makes up the same details for it.
func ProvesAbsent(err error, resource schema.GroupResource, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Name == name &&
		details.Group == resource.Group && details.Kind == resource.Resource
}

// explain words a failed call. It quotes the API server's refusals, but no proxy, whose page may echo credentials.
func (s *Store) explain(err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return nil
	case !answered:
		words := transport.Words{Server: "the platform", Address: "its kubeconfig", Trust: "check its kubeconfig"}
		return transport.Explain(err, words)
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return core.ErrOvertaken
	case apierrors.IsUnexpectedServerError(err) || apierrors.IsNotFound(err):
		code := int(status.Status().Code)
		return fmt.Errorf("the platform answered %d %s about %s; check that it serves them",
			code, http.StatusText(code), s.resource.Resource)
	}
	return fmt.Errorf("%w: %.500s", ErrRefused, status.Status().Message)
}
