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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
	"github.com/hyperccm/hyperccm/drivers/internal/transport"
	"github.com/hyperccm/hyperccm/internal/change"
)

const pageSize = 500

// ErrRefused marks a refusal by the platform's API server, or by one of its webhooks.
var ErrRefused = errors.New("the platform refused")

// Object keeps the fields that we do not know.
type Object = unstructured.Unstructured

// Store is one resource in one namespace.
type Store struct {
	resource        schema.GroupVersionResource
	kind, namespace string
	client, reviews dynamic.ResourceInterface
	informer        cache.SharedIndexInformer
	watch           func()
	indexes         map[string]func(*Object) string
	// listFailed is closed once a list for the watch has failed.
	listFailed chan struct{}
	writes     change.History
}

// PlainList turns off streaming lists, which hang behind proxies that drop bookmarks.
type PlainList struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported is what client-go asks.
func (PlainList) IsWatchListSemanticsUnSupported() bool { return true }

// New returns a store that makes no call yet.
func New(client dynamic.Interface, resource schema.GroupVersionResource, kind, namespace string) *Store {
	s := &Store{
		resource: resource, kind: kind, namespace: namespace, client: client.Resource(resource).Namespace(namespace), reviews: client.Resource(accessReviews),
		indexes: map[string]func(*Object) string{}, listFailed: make(chan struct{}), writes: change.NewHistory(),
	}
	noteFailure := sync.OnceFunc(func() { close(s.listFailed) })
	s.informer = cache.NewSharedIndexInformer(PlainList{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			list, err := s.list(ctx, nil)
			if err != nil {
				noteFailure()
			}
			return list, err
		},
		WatchFuncWithContext: s.client.Watch,
	}}, &Object{}, 0, cache.Indexers{})
	return s
}

// Describe names an object as messages and dry runs do.
func (s *Store) Describe(name string) string { return s.kind + " " + s.namespace + "/" + name }

// list reads every page itself, because the informer would follow them without end.
func (s *Store) list(ctx context.Context, set labels.Set) (*unstructured.UnstructuredList, error) {
	var items []Object
	options := metav1.ListOptions{Limit: pageSize, LabelSelector: set.String()}
	var pager limit.Pager
	for {
		page, err := s.client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		items, options.Continue = append(items, page.Items...), page.GetContinue()
		if err := pager.Check(options.Continue, len(items)); err != nil {
			return nil, err
		}
		if options.Continue == "" {
			page.Items = items
			return page, nil
		}
	}
}

// AddIndex lets Find look objects up by a value. It must be called before the first read.
func (s *Store) AddIndex(name string, valueOf func(*Object) string) {
	s.indexes[name] = valueOf
	// It fails only for a name that is taken.
	_ = s.informer.AddIndexers(cache.Indexers{name: func(item any) ([]string, error) { return []string{valueOf(item.(*Object))}, nil }})
}

// Start arms the watch, which lasts as long as ctx.
func (s *Store) Start(ctx context.Context, changed func(*Object)) {
	notify := func(item any) {
		if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = tombstone.Obj
		}
		if object, ok := item.(*Object); ok {
			changed(object)
		}
	}
	s.watch = sync.OnceFunc(func() {
		// These fail only on an informer that has been started.
		_, _ = s.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: notify, DeleteFunc: notify, UpdateFunc: func(_, item any) { notify(item) }})
		_ = s.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, _ *cache.Reflector, err error) {
			klog.FromContext(ctx).Error(s.explain(err), "Cannot watch the platform", "resource", s.resource.Resource)
		})
		go s.informer.RunWithContext(ctx)
	})
}

// Get returns the object, or nil. It must not be modified.
func (s *Store) Get(ctx context.Context, name string) (*Object, error) {
	s.watch()
	if s.informer.HasSynced() {
		item, _, _ := s.informer.GetStore().GetByKey(s.namespace + "/" + name)
		object, _ := item.(*Object)
		return object, nil
	}
	return s.GetLive(ctx, name)
}

// GetLive is Get past the watch.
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
	case <-s.informer.HasSyncedChecker().Done():
	case <-s.listFailed:
	case <-ctx.Done():
	}
	if s.informer.HasSynced() {
		items, _ := s.informer.GetIndexer().ByIndex(index, value) // AddIndex has made the index.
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

// ListLive returns the objects that have the labels, past the watch.
func (s *Store) ListLive(ctx context.Context, set labels.Set) (found []*Object, _ error) {
	list, err := s.list(ctx, set)
	if err != nil {
		return nil, s.explain(err)
	}
	for i := range list.Items {
		found = append(found, &list.Items[i])
	}
	return found, nil
}

// ProvesAbsent tells the API server's word that this very object does not exist from
// the 404 of an unserved API or a proxy, for which client-go makes up the same details.
func ProvesAbsent(err error, resource schema.GroupResource, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Group == resource.Group && details.Kind == resource.Resource && details.Name == name
}

// explain repeats the API server's own refusals, but nothing from a proxy.
func (s *Store) explain(err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return nil
	case !answered:
		return transport.Explain(err, transport.Words{Server: "the platform", Address: "its kubeconfig", Trust: "check its kubeconfig"})
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return core.ErrOvertaken
	case apierrors.IsUnexpectedServerError(err) || apierrors.IsNotFound(err):
		return fmt.Errorf("the platform answered %d %s about %s; check that it serves them", status.Status().Code, http.StatusText(int(status.Status().Code)), s.resource.Resource)
	}
	return fmt.Errorf("%w: %.500s", ErrRefused, status.Status().Message)
}
