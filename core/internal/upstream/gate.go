package upstream

import (
	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Gate is the Node informer as the cloud-node controller sees it. That controller retries
// a failed Node after up to 1000 s, from a private queue. The Gate holds new Nodes back
// until they are admitted, which puts them on that queue at just the right moment.
type Gate struct {
	coreinformers.NodeInformer
	handler cache.ResourceEventHandler
}

// NewGate wraps an informer.
func NewGate(nodes coreinformers.NodeInformer) *Gate { return &Gate{NodeInformer: nodes} }

// Admit has the cloud-node controller, which must have been started, initialise a Node.
func (g *Gate) Admit(node *v1.Node) { g.handler.OnAdd(node, false) }

// Informer implements coreinformers.NodeInformer.
func (g *Gate) Informer() cache.SharedIndexInformer {
	return gatedInformer{SharedIndexInformer: g.NodeInformer.Informer(), gate: g}
}

type gatedInformer struct {
	cache.SharedIndexInformer
	gate *Gate
}

func (i gatedInformer) AddEventHandler(
	handler cache.ResourceEventHandler,
) (cache.ResourceEventHandlerRegistration, error) {
	i.gate.handler = handler
	return i.SharedIndexInformer.AddEventHandler(cache.FilteringResourceEventHandler{
		Handler: handler,
		FilterFunc: func(object any) bool {
			node, ok := object.(*v1.Node)
			return ok && !snapshot.HasTaint(node, cloudapi.TaintExternalCloudProvider)
		},
	})
}
