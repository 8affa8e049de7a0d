package provider

import (
	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// gate is the Node informer as the framework's cloud-node controller sees it.
// That controller retries a failed Node after up to 1000 s, from a private
// queue. The gate holds new Nodes back until the follower admits them, which
// puts them on that queue at just the right moment.
type gate struct {
	coreinformers.NodeInformer
	handler cache.ResourceEventHandler
}

func (g *gate) admit(node *v1.Node) { g.handler.OnAdd(node, false) }

func (g *gate) Informer() cache.SharedIndexInformer {
	return gatedInformer{SharedIndexInformer: g.NodeInformer.Informer(), gate: g}
}

type gatedInformer struct {
	cache.SharedIndexInformer
	gate *gate
}

func (i gatedInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.gate.handler = handler
	return i.SharedIndexInformer.AddEventHandler(cache.FilteringResourceEventHandler{
		Handler: handler,
		FilterFunc: func(object any) bool {
			node, ok := object.(*v1.Node)
			return ok && !isNew(node)
		},
	})
}
