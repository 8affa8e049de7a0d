package service

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/core"
)

func (c *Controller) watchSlices() error {
	c.slices = c.Informers.Discovery().V1().EndpointSlices().TypedInformer()
	changed := func(slice *discoveryv1.EndpointSlice) {
		if slice == nil {
			c.VMsChanged()
		} else if service, err := c.lister.Services(slice.Namespace).Get(slice.Labels[discoveryv1.LabelServiceName]); err == nil {
			c.enqueue(service)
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
	}))
}

// endpointVMs goes by each Node's binding, not its name. An endpoint on no Node
// can be reached through any worker.
func (c *Controller) endpointVMs(service *v1.Service) ([]*core.VM, bool) {
	if _, current := c.Cluster.VMs(); !current || !c.slices.HasSynced() {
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
