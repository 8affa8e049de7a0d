package route

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core/internal/kube"
)

func isAvailable(node *v1.Node) bool {
	_, present := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable)
	return present != nil && present.Status == v1.ConditionFalse
}

// syncCondition gives a Node its NetworkUnavailable condition. The reasons are the framework's.
func (c *Controller) syncCondition(ctx context.Context, node *v1.Node, failure error) error {
	desired := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated", Message: "Its pod CIDRs are routed to it."}
	if failure == nil {
		c.events.Forget(node.UID)
	} else {
		desired.Status, desired.Reason, desired.Message = v1.ConditionTrue, "NoRouteCreated", "Its pod CIDRs are not routed to it: "+failure.Error()
		c.events.Set(node, kube.Event{Type: v1.EventTypeWarning, Reason: "FailedToCreateRoute", Message: desired.Message})
	}

	// The condition taints the Node, and a failure does not prove that a route which it had is gone.
	_, present := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable)
	if isAvailable(node) || present != nil && present.Status == desired.Status && present.Message == desired.Message {
		return nil
	}
	desired.LastHeartbeatTime, desired.LastTransitionTime = metav1.Now(), metav1.Now()
	return c.Client.SetCondition(ctx, node, desired)
}
