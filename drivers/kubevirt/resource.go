package kubevirt

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	virtv1 "kubevirt.io/api/core/v1"
	virtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

const (
	vmResource  = "virtualmachines"
	vmiResource = "virtualmachineinstances"

	// pageSize bounds how many untrimmed objects are in memory at once.
	pageSize    = 500
	callTimeout = 15 * time.Second
)

// errNotKubernetes is a 200 from something else, which would decode as "no VMs".
var errNotKubernetes = errors.New("the answer is not that of an API server")

type object interface {
	runtime.Object
	metav1.Object
}

// resource is the VMs or the VMIs of the namespace.
type resource[T object] struct {
	name  string
	get   func(context.Context, string, metav1.GetOptions) (T, error)
	page  func(context.Context, metav1.ListOptions) ([]T, metav1.ListMeta, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
	trim  func(T) T
}

func virtualMachines(client virtclient.VirtualMachineInterface, labels core.LabelPolicy) resource[*virtv1.VirtualMachine] {
	return resource[*virtv1.VirtualMachine]{
		name: vmResource, get: client.Get, watch: client.Watch,
		trim: func(vm *virtv1.VirtualMachine) *virtv1.VirtualMachine { return trimVM(vm, labels) },
		page: func(ctx context.Context, options metav1.ListOptions) ([]*virtv1.VirtualMachine, metav1.ListMeta, error) {
			list, err := client.List(ctx, options)
			return pointers(list.Items), list.ListMeta, err
		},
	}
}

func virtualMachineInstances(client virtclient.VirtualMachineInstanceInterface, labels core.LabelPolicy) resource[*virtv1.VirtualMachineInstance] {
	return resource[*virtv1.VirtualMachineInstance]{
		name: vmiResource, get: client.Get, watch: client.Watch,
		trim: func(vmi *virtv1.VirtualMachineInstance) *virtv1.VirtualMachineInstance { return trimVMI(vmi, labels) },
		page: func(ctx context.Context, options metav1.ListOptions) ([]*virtv1.VirtualMachineInstance, metav1.ListMeta, error) {
			list, err := client.List(ctx, options)
			return pointers(list.Items), list.ListMeta, err
		},
	}
}

func pointers[T any](items []T) []*T {
	result := make([]*T, len(items))
	for i := range items {
		result[i] = &items[i]
	}
	return result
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

// listAll returns every object, trimmed, and the version to watch from.
func (r resource[T]) listAll(ctx context.Context) (all []T, version string, err error) {
	options := metav1.ListOptions{Limit: pageSize}
	var pager limit.Pager
	for {
		pageCtx, cancel := context.WithTimeout(ctx, callTimeout)
		items, meta, err := r.page(pageCtx, options)
		cancel()
		if err == nil && meta.ResourceVersion == "" {
			err = errNotKubernetes
		}
		if err != nil {
			return nil, "", explainRead(err)
		}
		for _, item := range items {
			all = append(all, r.trim(item))
		}
		if err := pager.Check(meta.Continue, len(all)); err != nil {
			return nil, "", err
		}
		if meta.Continue == "" {
			return all, meta.ResourceVersion, nil
		}
		options.Continue = meta.Continue
	}
}

func explainRead(err error) error {
	return explain(err, "get, list and watch", "virtualmachines and virtualmachineinstances in this namespace")
}
