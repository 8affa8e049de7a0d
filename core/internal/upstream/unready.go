package upstream

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	cloudapi "k8s.io/cloud-provider/api"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// unreadyNodes is the Node informer as the cloud-node-lifecycle controller sees it. Every few seconds, that
// controller copies each Node that it is given, although all that it does to a Ready one is remove the shutdown taint.
type unreadyNodes struct{ coreinformers.NodeInformer }

func (u unreadyNodes) Lister() corelisters.NodeLister { return unreadyLister{u.NodeInformer.Lister()} }

type unreadyLister struct{ corelisters.NodeLister }

func (l unreadyLister) List(selector labels.Selector) ([]*v1.Node, error) {
	nodes, err := l.NodeLister.List(selector)
	return slices.DeleteFunc(nodes, func(node *v1.Node) bool {
		_, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady)
		return ready != nil && ready.Status == v1.ConditionTrue && !snapshot.HasTaint(node, cloudapi.TaintNodeShutdown)
	}), err
}
