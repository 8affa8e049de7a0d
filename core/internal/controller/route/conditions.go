package route

import (
	"cmp"
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core/internal/kube"
)

const notRouted = "Its pod CIDRs are not routed to it: "

func isAvailable(node *v1.Node) bool {
	_, present := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable)
	return present != nil && present.Status == v1.ConditionFalse
}

// warn gives a Node a Warning for each cause that is not nil, unless the last round gave the same one.
func (c *Controller) warn(node *v1.Node, causes ...error) {
	var events []kube.Event
	for _, cause := range causes {
		if cause != nil {
			events = append(events, kube.Event{
				Type: v1.EventTypeWarning, Reason: "FailedToCreateRoute", Message: notRouted + cause.Error(),
			})
		}
	}
	c.events.Set(node, events...)
}

// syncCondition gives a Node its NetworkUnavailable condition, which taints it. The reasons are the framework's.
// A range outside the cluster's has no bearing on it, as the CNI may well carry that range by itself.
func (c *Controller) syncCondition(ctx context.Context, node *v1.Node, claims verdict, failure error) error {
	desired := v1.NodeCondition{Type: v1.NodeNetworkUnavailable}
	switch {
	// A failure does not prove that a route which the Node had is gone.
	case claims.taken == nil && (isAvailable(node) || len(claims.granted) == 0):
		return nil
	case claims.taken != nil || failure != nil:
		desired.Status = v1.ConditionTrue
		desired.Reason = "NoRouteCreated"
		desired.Message = notRouted + cmp.Or(claims.taken, failure).Error()
	default:
		desired.Status = v1.ConditionFalse
		desired.Reason = "RouteCreated"
		desired.Message = "Its pod CIDRs are routed to it."
	}

	_, present := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable)
	if present != nil && present.Status == desired.Status && present.Message == desired.Message {
		return nil
	}
	desired.LastHeartbeatTime, desired.LastTransitionTime = metav1.Now(), metav1.Now()
	return c.Client.SetCondition(ctx, node, desired)
}
