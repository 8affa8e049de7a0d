package provider

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	cloudapi "k8s.io/cloud-provider/api"
)

// isNew reports whether a Node still waits to be initialised.
func isNew(node *v1.Node) bool { return hasTaint(node, cloudapi.TaintExternalCloudProvider) }

func hasTaint(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
}

func labelsOf(node *v1.Node) labels.Set { return node.Labels }

// trimNode drops the bulk of a cached Node. The API server ignores both fields
// when the framework sends that Node back in an update.
func trimNode(object any) (any, error) {
	if node, ok := object.(*v1.Node); ok {
		node.ManagedFields = nil
		node.Status.Images = nil
	}
	return object, nil
}
