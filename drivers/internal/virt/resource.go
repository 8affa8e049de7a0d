package virt

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/drivers/internal/feed"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

const (
	vmResource  = "virtualmachines"
	vmiResource = "virtualmachineinstances"
)

// errNotKubernetes is for a 200 from something that is no API server. Its body would decode as "no VMs".
var errNotKubernetes = errors.New("the answer is not that of an API server")

// resource is the VMs or the VMIs of the namespace.
type resource[T metav1.Object] struct {
	name  string
	get   func(context.Context, string, metav1.GetOptions) (T, error)
	page  feed.Page[T]
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	trim  func(T) T
}

// getOrNil returns nil for an object that is proven not to exist.
func (r resource[T]) getOrNil(ctx context.Context, name string) (T, error) {
	var none T
	found, err := r.get(ctx, name, metav1.GetOptions{})
	switch {
	case objects.ProvesAbsent(err, virtv1.Resource(r.name), name):
		return none, nil
	case err != nil:
		return none, explainRead(err)
	case found.GetName() != name:
		return none, explainRead(errNotKubernetes)
	}
	return r.trim(found), nil
}

// listAll returns every object, trimmed.
func (r resource[T]) listAll(ctx context.Context) ([]T, error) {
	all, _, err := r.source().List(ctx, "")
	if err != nil {
		return nil, explainRead(err)
	}
	return all, nil
}

func (r resource[T]) source() feed.Source[T] {
	return feed.Source[T]{Page: r.trimmedPage, Watch: r.openWatch}
}

func (r resource[T]) trimmedPage(ctx context.Context, options metav1.ListOptions) ([]T, metav1.ListMeta, error) {
	items, meta, err := r.page(ctx, options)
	if err == nil && meta.ResourceVersion == "" {
		err = errNotKubernetes
	}
	for i, item := range items {
		items[i] = r.trim(item)
	}
	return items, meta, err
}

func (r resource[T]) openWatch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	stream, err := r.watch(ctx, options)
	// client-go hides a connection that keeps closing behind an empty watch.
	if _, opened := stream.(*watch.StreamWatcher); err == nil && !opened {
		return nil, errNotKubernetes
	}
	return stream, err
}

func explainRead(err error) error {
	return explain(err, "get, list and watch", "virtualmachines and virtualmachineinstances in this namespace")
}
