package objects

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hyperccm/hyperccm/core"
)

var accessReviews = schema.GroupVersionResource{
	Group: "authorization.k8s.io", Version: "v1", Resource: "selfsubjectaccessreviews",
}

// CheckRights finds out whether we may manage the resource. It uses access reviews, so it stores nothing.
func (s *Store) CheckRights(ctx context.Context) core.Right {
	permission := core.Right{Name: "manage " + s.resource.Resource, Loses: "LoadBalancer Services"}
	if _, err := s.client.List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		permission.Err = s.explain(err)
		return permission
	}
	var lacking []string
	for _, verb := range []string{"get", "watch", "create", "update", "delete"} {
		review, err := s.reviews.Create(ctx, &Object{Object: map[string]any{
			"apiVersion": accessReviews.GroupVersion().String(), "kind": "SelfSubjectAccessReview",
			"spec": map[string]any{"resourceAttributes": map[string]any{
				"verb": verb, "group": s.resource.Group, "resource": s.resource.Resource, "namespace": s.namespace,
			}},
		}}, metav1.CreateOptions{})
		if err != nil {
			permission.Err = s.explain(err)
			return permission
		}
		if allowed, _, _ := unstructured.NestedBool(review.Object, "status", "allowed"); !allowed {
			lacking = append(lacking, verb)
		}
	}
	if lacking != nil {
		permission.Err = fmt.Errorf("grant %s on %s in namespace %q",
			strings.Join(lacking, ", "), s.resource.Resource, s.namespace)
	}
	return permission
}
