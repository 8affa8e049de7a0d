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
			// The watch has missed a deletion and does not know whose slice it was, so any Service may be concerned.
			c.Changed(state.Change{AllMembers: true})
		} else if service := c.byKey(serviceKeyOf(slice)); service != nil {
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
			return []string{serviceKeyOf(slice)}, nil
		},
		byNode + c.Backend: func(slice *discoveryv1.EndpointSlice) (nodes []string, _ error) {
			for _, endpoint := range slice.Endpoints {
				nodes = append(nodes, ptr.Deref(endpoint.NodeName, ""))
			}
			return nodes, nil
		},
	}))
}

func serviceKeyOf(slice *discoveryv1.EndpointSlice) string {
	return slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
}

// servicesOn returns the Services that a change to these Nodes can concern. Those have an endpoint on one of
// them, or an endpoint that is reached through any worker.
func (c *Controller) servicesOn(nodes sets.Set[string]) []*v1.Service {
	if len(nodes) == 0 {
		return nil
	}
	services := sets.New[*v1.Service]()
	concerned := append(nodes.UnsortedList(), "")
	for node := range c.detours.Range {
		concerned = append(concerned, node.(string))
		c.detours.Delete(node) // The sync that follows notes it again, if it still has Pods.
	}
	for _, node := range concerned {
		found, _ := c.slices.GetIndexer().ByIndex(byNode+c.Backend, node) // The index exists.
		for _, item := range found {
			if service := c.byKey(serviceKeyOf(item.(*discoveryv1.EndpointSlice))); service != nil {
				services.Insert(service)
			}
		}
	}
	return services.UnsortedList()
}

// endpoints is core.Cluster.Endpoints. It takes the VM that each Node is bound to, which may have another name.
func (c *Controller) endpoints(service *v1.Service) ([]core.Endpoint, bool) {
	if !c.IsCurrent() || !c.slices.HasSynced() {
		return nil, false
	}
	found, _ := c.slices.GetIndexer().ByIndex(byService+c.Backend, keyOf(service)) // The index exists.
	podsByNode := map[string][]discoveryv1.EndpointConditions{}
	for _, item := range found {
		for _, pod := range item.(*discoveryv1.EndpointSlice).Endpoints {
			node := ptr.Deref(pod.NodeName, "")
			podsByNode[node] = append(podsByNode[node], pod.Conditions)
		}
	}
	byRef := map[core.Ref]core.Endpoint{}
	for node, pods := range podsByNode {
		for _, endpoint := range c.waysTo(node, service) {
			endpoint.Terminating = true
			if earlier, seen := byRef[endpoint.VM.Ref]; seen {
				endpoint = earlier
			}
			byRef[endpoint.VM.Ref] = withPods(endpoint, pods)
		}
	}
	byID := func(a, b core.Endpoint) int { return cmp.Compare(a.VM.Ref.ID, b.VM.Ref.ID) }
	return slices.SortedFunc(maps.Values(byRef), byID), true
}

// waysTo returns the VMs through which a Service's Pods on a Node are reached. That is any worker for a Pod on
// no Node, and also, under the Cluster policy, for one whose Node gets no traffic from this backend.
func (c *Controller) waysTo(node string, service *v1.Service) []core.Endpoint {
	own := c.EndpointsOf(node)
	getsTraffic := node == "" || len(own) > 0 && !own[0].Excluded
	if getsTraffic || service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
		return own
	}
	c.detours.Store(node, true)
	return append(own, c.EndpointsOf("")...)
}

// withPods adds the conditions of Pods to their endpoint. One that is not set has the EndpointSlice API's default.
func withPods(endpoint core.Endpoint, pods []discoveryv1.EndpointConditions) core.Endpoint {
	for _, pod := range pods {
		ready := ptr.Deref(pod.Ready, true)
		endpoint.Ready = endpoint.Ready || ready
		endpoint.Serving = endpoint.Serving || ptr.Deref(pod.Serving, ready)
		endpoint.Terminating = endpoint.Terminating && ptr.Deref(pod.Terminating, false)
	}
	return endpoint
}
