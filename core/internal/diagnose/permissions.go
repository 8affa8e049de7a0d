package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
)

// Account is the identity whose permissions are tested. Package provider describes its fields.
type Account struct {
	Namespace, ServiceAccount string
	LeaseNamespace, LeaseName string
	Installed, PerController  bool
}

// need is a permission for some verbs. Without an essential one, no Node is initialised.
type need struct {
	verbs     string
	on        authorizationv1.ResourceAttributes
	essential bool
}

func (a Account) needs(backends []core.Backend) []need {
	type on = authorizationv1.ResourceAttributes
	needs := []need{{"list watch", on{Resource: "nodes"}, true}, {"create patch", on{Resource: "events"}, false}, {"list watch", on{Resource: "services"}, false}}
	if !a.PerController {
		needs = append(needs, need{"get update", on{Resource: "nodes"}, true}, need{"patch delete", on{Resource: "nodes"}, false},
			need{"patch", on{Resource: "nodes", Subresource: "status"}, true})
	}
	if !a.PerController && slices.ContainsFunc(backends, core.Backend.ServesServices) {
		needs = append(needs, need{"patch", on{Resource: "services", Subresource: "status"}, false})
	}
	if slices.ContainsFunc(backends, core.Backend.ServesServices) {
		system := on{Resource: "namespaces", Namespace: metav1.NamespaceSystem, Name: metav1.NamespaceSystem}
		needs = append(needs, need{"get", system, false})
	}
	if a.LeaseName != "" {
		leases := on{Group: "coordination.k8s.io", Resource: "leases", Namespace: a.LeaseNamespace}
		ours := leases
		ours.Name = a.LeaseName
		needs = append(needs, need{"get update", ours, true}, need{"create", leases, false})
	}
	return needs
}

// CheckPermissions tests an account's permissions in the cluster. An access review is a question, and stores nothing.
func CheckPermissions(ctx context.Context, cluster kubernetes.Interface, account Account, backends ...core.Backend) Finding {
	const subject = "cluster: rights"
	var missing []string
	status := Warned
	for _, need := range account.needs(backends) {
		for verb := range strings.FieldsSeq(need.verbs) {
			need.on.Verb = verb
			allowed, err := account.isAllowed(ctx, cluster, &need.on)
			if err != nil {
				return Finding{subject, Warned, "not checked: " + err.Error()}
			}
			if !allowed {
				missing = append(missing, verb+" "+strings.TrimSuffix(need.on.Resource+"/"+need.on.Subresource, "/"))
			}
			if !allowed && need.essential && account.Installed {
				status = Failed
			}
		}
	}
	switch who := account.describe(ctx, cluster); {
	case missing == nil:
		return Finding{subject, Passed, who + " has every permission"}
	case account.Installed:
		return Finding{subject, status, fmt.Sprintf("hyperccm runs as %s; grant it: %s", who, strings.Join(missing, ", "))}
	default: // This is often a person's kubeconfig, and not hyperccm's.
		return Finding{subject, status, fmt.Sprintf("if hyperccm is to run as %s, grant it: %s", who, strings.Join(missing, ", "))}
	}
}

func (a Account) isAllowed(ctx context.Context, cluster kubernetes.Interface, on *authorizationv1.ResourceAttributes) (bool, error) {
	if a.ServiceAccount == "" {
		review, err := cluster.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: on}}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	review, err := cluster.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: on, User: serviceaccount.MakeUsername(a.Namespace, a.ServiceAccount),
		Groups: append(serviceaccount.MakeGroupNames(a.Namespace), user.AllAuthenticated),
	}}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

func (a Account) describe(ctx context.Context, cluster kubernetes.Interface) string {
	if a.ServiceAccount != "" {
		return "the ServiceAccount " + a.Namespace + "/" + a.ServiceAccount
	}
	review, err := cluster.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "the kubeconfig's user"
	}
	return fmt.Sprintf("the kubeconfig's user %q", review.Status.UserInfo.Username)
}
