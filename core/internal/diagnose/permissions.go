package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
)

// Account is the identity that hyperccm runs as, or is to.
type Account struct {
	// These name a ServiceAccount. If they are empty, the account is the user of the client's kubeconfig.
	Namespace, ServiceAccount string
	// These are empty without leader election.
	LeaseNamespace, LeaseName string
	// Installed says that hyperccm does run as this account, so that a missing permission is a failure.
	Installed bool
	// PerController stands for --use-service-account-credentials.
	PerController bool
	// These say that --controllers turns the life cycle controller, or the Service controller, off.
	NoLifecycle, NoServices bool
}

// need is a permission for some verbs. Without an essential one, no Node is initialised.
type need struct {
	verbs     string
	on        authorizationv1.ResourceAttributes
	essential bool
}

func (a Account) needs(backends []core.Backend) []need {
	type on = authorizationv1.ResourceAttributes
	needs := []need{
		{"list watch", on{Resource: "nodes"}, true},
		{"create patch", on{Resource: "events"}, false},
		{"list watch", on{Resource: "services"}, false},
	}
	if !a.PerController {
		needs = append(needs,
			need{"get update", on{Resource: "nodes"}, true},
			need{"patch", on{Resource: "nodes"}, false},
			need{"patch", on{Resource: "nodes", Subresource: "status"}, true})
	}
	if !a.PerController && !a.NoLifecycle {
		needs = append(needs, need{"delete", on{Resource: "nodes"}, false})
	}
	if !a.NoServices && slices.ContainsFunc(backends, core.Backend.ServesServices) {
		if !a.PerController {
			needs = append(needs, need{"patch", on{Resource: "services", Subresource: "status"}, false})
		}
		system := on{Resource: "namespaces", Namespace: metav1.NamespaceSystem, Name: metav1.NamespaceSystem}
		needs = append(needs, need{"get", system, false})
	}
	if slices.ContainsFunc(backends, core.Backend.FailsOver) {
		// Without these a failover is only slower, but nothing can be fenced.
		fences := slices.ContainsFunc(backends, func(b core.Backend) bool { return b.Nodes.Fencing.On })
		heartbeats := on{Group: "coordination.k8s.io", Resource: "leases", Namespace: v1.NamespaceNodeLease}
		needs = append(needs,
			need{"get list watch", heartbeats, fences},
			need{"list delete", on{Resource: "pods"}, false},
			need{"patch", on{Resource: "pods", Subresource: "status"}, false},
			need{"list", on{Group: "storage.k8s.io", Resource: "volumeattachments"}, false})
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
func (in Inspector) CheckPermissions(ctx context.Context, cluster kubernetes.Interface, account Account) Finding {
	const subject = "cluster: rights"
	var missing []string
	status := Warned
	for _, need := range account.needs(in.Backends) {
		for verb := range strings.FieldsSeq(need.verbs) {
			need.on.Verb = verb
			allowed, err := account.isAllowed(ctx, cluster, need)
			if err != nil {
				return Finding{subject, Warned, "not checked: " + err.Error()}
			}
			if !allowed {
				what := strings.TrimSuffix(need.on.Resource+"/"+need.on.Subresource, "/")
				if need.on.Namespace == v1.NamespaceNodeLease {
					what += " in " + v1.NamespaceNodeLease
				}
				missing = append(missing, verb+" "+what)
			}
			if !allowed && need.essential && account.Installed {
				status = Failed
			}
		}
	}
	grants := strings.Join(missing, ", ")
	switch who := account.describe(ctx, cluster); {
	case missing == nil:
		return Finding{subject, Passed, who + " has every permission"}
	case account.Installed:
		return Finding{subject, status, fmt.Sprintf("hyperccm runs as %s; grant it: %s", who, grants)}
	default: // This is often a person's kubeconfig, and not hyperccm's.
		return Finding{subject, status, fmt.Sprintf("if hyperccm is to run as %s, grant it: %s", who, grants)}
	}
}

func (a Account) isAllowed(ctx context.Context, cluster kubernetes.Interface, n need) (bool, error) {
	if a.ServiceAccount == "" {
		review := &authorizationv1.SelfSubjectAccessReview{}
		review.Spec.ResourceAttributes = &n.on
		review, err := cluster.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		ResourceAttributes: &n.on,
		User:               serviceaccount.MakeUsername(a.Namespace, a.ServiceAccount),
		Groups:             append(serviceaccount.MakeGroupNames(a.Namespace), user.AllAuthenticated),
	}}
	review, err := cluster.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

func (a Account) describe(ctx context.Context, cluster kubernetes.Interface) string {
	if a.ServiceAccount != "" {
		return "the ServiceAccount " + a.Namespace + "/" + a.ServiceAccount
	}
	reviews := cluster.AuthenticationV1().SelfSubjectReviews()
	review, err := reviews.Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "the kubeconfig's user"
	}
	return fmt.Sprintf("the kubeconfig's user %q", review.Status.UserInfo.Username)
}
