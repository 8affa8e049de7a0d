// Package objects reads and writes the load balancer objects of a platform that
// is itself Kubernetes. Reads come from a watch, which starts at the first one, so
// a cluster with no LoadBalancer Service makes no call and needs no right.
package objects

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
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
)

const pageSize = 500

var accessReviews = schema.GroupVersionResource{Group: "authorization.k8s.io", Version: "v1", Resource: "selfsubjectaccessreviews"}

// Object keeps the fields that we do not know.
type Object = unstructured.Unstructured

// Store is one resource in one namespace.
type Store struct {
	resource        schema.GroupVersionResource
	namespace       string
	client, reviews dynamic.ResourceInterface
	informer        cache.SharedIndexInformer
	watch           func()
	// indexed is the label that every Select names.
	indexed string
}

// PlainList turns off streaming lists, which hang behind proxies that drop bookmarks.
type PlainList struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported is what client-go asks.
func (PlainList) IsWatchListSemanticsUnSupported() bool { return true }

// New returns a store that makes no call yet.
func New(client dynamic.Interface, resource schema.GroupVersionResource, namespace string) *Store {
	s := &Store{resource: resource, namespace: namespace, client: client.Resource(resource).Namespace(namespace), reviews: client.Resource(accessReviews)}
	s.informer = cache.NewSharedIndexInformer(PlainList{&cache.ListWatch{
		ListWithContextFunc:  s.list,
		WatchFuncWithContext: s.client.Watch,
	}}, &Object{}, 0, cache.Indexers{})
	return s
}

// list reads every page itself, because the informer would follow them without end.
func (s *Store) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	var items []Object
	options := metav1.ListOptions{Limit: pageSize}
	for pages := 1; ; pages++ {
		page, err := s.client.List(ctx, options)
		if err != nil {
			return nil, err
		}
		items, options.Continue = append(items, page.Items...), page.GetContinue()
		if options.Continue == "" {
			page.Items = items
			return page, nil
		}
		if err := limit.CheckList(pages, len(items)); err != nil {
			return nil, err
		}
	}
}

// IndexBy has Select find objects by this label without a look at each. It must be called before the first read.
func (s *Store) IndexBy(label string) {
	s.indexed = label
	// It fails only for a name that is taken.
	_ = s.informer.AddIndexers(cache.Indexers{label: func(item any) ([]string, error) { return []string{item.(*Object).GetLabels()[label]}, nil }})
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
	if s.watch(); s.informer.HasSynced() {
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

// Select returns the objects that have the labels. They must not be modified.
func (s *Store) Select(ctx context.Context, set labels.Set, live bool) (found []*Object, err error) {
	if s.watch(); !live && s.informer.HasSynced() {
		items, err := s.informer.GetIndexer().ByIndex(s.indexed, set[s.indexed])
		for _, item := range items {
			if object := item.(*Object); set.AsSelector().Matches(labels.Set(object.GetLabels())) {
				found = append(found, object)
			}
		}
		return found, err
	}
	list, err := s.client.List(ctx, metav1.ListOptions{LabelSelector: set.String()})
	if err != nil {
		return nil, s.explain(err)
	}
	for i := range list.Items {
		found = append(found, &list.Items[i])
	}
	return found, nil
}

// Save creates wanted if present is nil, and otherwise updates it if it differs.
// Harvester's role has no patch.
func (s *Store) Save(ctx context.Context, present, wanted *Object) (saved *Object, err error) {
	switch {
	case present == nil:
		saved, err = s.client.Create(ctx, wanted, metav1.CreateOptions{})
	case equality.Semantic.DeepEqual(present, wanted):
		return present, nil
	default:
		if saved, err = s.client.Update(ctx, wanted, metav1.UpdateOptions{}); ProvesAbsent(err, s.resource.GroupResource(), wanted.GetName()) {
			return nil, core.ErrOvertaken
		}
	}
	return saved, s.explain(err)
}

// Delete removes that very object, if it still exists.
func (s *Store) Delete(ctx context.Context, object *Object) error {
	err := s.client.Delete(ctx, object.GetName(), metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(object.GetUID()))})
	if ProvesAbsent(err, s.resource.GroupResource(), object.GetName()) {
		return nil
	}
	return s.explain(err)
}

// CheckRights asks with access reviews, which are questions and store nothing.
func (s *Store) CheckRights(ctx context.Context) core.Right {
	right := core.Right{Name: "manage " + s.resource.Resource, Loses: "LoadBalancer Services"}
	if _, err := s.client.List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		right.Err = s.explain(err)
		return right
	}
	var lacking []string
	for _, verb := range []string{"get", "watch", "create", "update", "delete"} {
		review, err := s.reviews.Create(ctx, &Object{Object: map[string]any{
			"apiVersion": accessReviews.GroupVersion().String(), "kind": "SelfSubjectAccessReview",
			"spec": map[string]any{"resourceAttributes": map[string]any{
				"verb": verb, "group": s.resource.Group, "resource": s.resource.Resource, "namespace": s.namespace,
			}},
		}}, metav1.CreateOptions{})
		if err != nil {
			right.Err = s.explain(err)
			return right
		}
		if allowed, _, _ := unstructured.NestedBool(review.Object, "status", "allowed"); !allowed {
			lacking = append(lacking, verb)
		}
	}
	if lacking != nil {
		right.Err = fmt.Errorf("grant %s on %s in namespace %q", strings.Join(lacking, ", "), s.resource.Resource, s.namespace)
	}
	return right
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
	return fmt.Errorf("the platform refused: %.500s", status.Status().Message)
}
