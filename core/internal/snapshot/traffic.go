package snapshot

import (
	"strconv"

	v1 "k8s.io/api/core/v1"
)

// toBeDeletedTaint is what the cluster autoscaler puts on a Node that it is about to remove.
const toBeDeletedTaint = "ToBeDeletedByClusterAutoscaler"

// GetsTraffic reports whether load balancers may send traffic to a Node. Every driver goes by it.
func (s *Snapshot) GetsTraffic(node *Node) bool { return node.AsksForTraffic() && !s.Unmanaged(node) }

// AsksForTraffic is the test that the framework's Service controller applies. Readiness is
// no part of it, because a load balancer's own health checks follow that sooner.
func (n *Node) AsksForTraffic() bool {
	if value, labelled := n.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		// kubeadm sets the label with no value, which excludes the Node.
		if excluded, err := strconv.ParseBool(value); excluded || err != nil {
			return false
		}
	}
	return n.DeletionTimestamp == nil && !n.HasTaint(toBeDeletedTaint)
}
