package service

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

func (c *Controller) watchSlices() error {
	c.slices = c.Informers.Discovery().V1().EndpointSlices().TypedInformer()
	changed := func(slice *discoveryv1.EndpointSlice) {
		if slice == nil {
			c.Changed(state.Change{AllMembers: true})
		} else if service, err := c.lister.Services(slice.Namespace).Get(slice.Labels[discoveryv1.LabelServiceName]); err == nil {
			c.enqueueUnlessFailing(service)
		}
	}
	_, err := c.slices.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*discoveryv1.EndpointSlice]{
		AddFunc:    changed,
		UpdateFunc: func(_, slice *discoveryv1.EndpointSlice) { changed(slice) },
		DeleteFunc: func(slice cache.DeletedObject[*discoveryv1.EndpointSlice]) { changed(slice.OptionalObj) },
	})
	return errors.Join(err, c.slices.AddTypedIndexers(cache.TypedIndexers[*discoveryv1.EndpointSlice]{
		byService + c.Backend: func(slice *discoveryv1.EndpointSlice) ([]string, error) {
			return []string{slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]}, nil
		},
		byNode + c.Backend: func(slice *discoveryv1.EndpointSlice) (nodes []string, _ error) {
			for _, endpoint := range slice.Endpoints {
				nodes = append(nodes, ptr.Deref(endpoint.NodeName, ""))
			}
			return nodes, nil
		},
	}))
}

// servicesOn returns the Services that have an endpoint on any of the Nodes, or on none at all.
func (c *Controller) servicesOn(nodes sets.Set[string]) []*v1.Service {
	if len(nodes) == 0 {
		return nil
	}
	services := sets.New[*v1.Service]()
	for _, node := range append(nodes.UnsortedList(), "") {
		found, _ := c.slices.GetIndexer().ByIndex(byNode+c.Backend, node) // The index exists.
		for _, item := range found {
			slice := item.(*discoveryv1.EndpointSlice)
			if service, err := c.lister.Services(slice.Namespace).Get(slice.Labels[discoveryv1.LabelServiceName]); err == nil {
				services.Insert(service)
			}
		}
	}
	return services.UnsortedList()
}

// endpointVMs goes by each Node's binding, not its name. An endpoint on no Node
// can be reached through any worker.
func (c *Controller) endpointVMs(service *v1.Service) ([]*core.VM, bool) {
	if !c.IsCurrent() || !c.slices.HasSynced() {
		return nil, false
	}
	found, _ := c.slices.GetIndexer().ByIndex(byService+c.Backend, service.Namespace+"/"+service.Name) // The index exists.
	var nodes []string
	for _, item := range found {
		for _, endpoint := range item.(*discoveryv1.EndpointSlice).Endpoints {
			nodes = append(nodes, ptr.Deref(endpoint.NodeName, ""))
		}
	}
	slices.Sort(nodes)
	byRef := map[core.Ref]*core.VM{}
	for _, node := range slices.Compact(nodes) {
		for _, vm := range c.VMOf(node) {
			byRef[vm.Ref] = vm
		}
	}
	return slices.SortedFunc(maps.Values(byRef), func(a, b *core.VM) int { return cmp.Compare(a.Ref.ID, b.Ref.ID) }), true
}
