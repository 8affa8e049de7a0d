package provider

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/diagnose"
)

// Status is how a check came out.
type Status string

// The statuses. A warning costs a feature; a failure stops hyperccm or a Node.
const (
	Passed = Status(diagnose.Passed)
	Warned = Status(diagnose.Warned)
	Failed = Status(diagnose.Failed)
)

// Finding is the outcome of one check. Its JSON form is in `hyperccm check -o json`.
type Finding struct {
	Subject string `json:"subject"`
	Status  Status `json:"status"`
	Message string `json:"message,omitempty"`
}

// AnyFailed reports whether a check failed.
func AnyFailed(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Failed })
}

// CheckPlatform tries each call that the controllers make, in each configured scope.
func CheckPlatform(ctx context.Context, backend core.Backend, timeout time.Duration) []Finding {
	return newFindings(diagnose.CheckPlatform(ctx, backend, timeout))
}

// CheckCluster tests the permissions of the cluster's kubeconfig, and names each Node that has a problem.
func CheckCluster(ctx context.Context, cluster kubernetes.Interface, timeout time.Duration, backends ...core.Backend) []Finding {
	findings, vms := diagnose.CheckNodes(ctx, cluster, timeout, backends...)
	if vms != nil {
		account := diagnose.Account{LeaseNamespace: metav1.NamespaceSystem, LeaseName: "cloud-controller-manager"}
		findings = slices.Insert(findings, 1, diagnose.CheckPermissions(ctx, cluster, account, backends...))
	}
	return newFindings(findings)
}

// CheckNodes names each Node that has a problem, and tests the cluster's name against the Nodes' VMs.
func CheckNodes(ctx context.Context, cluster kubernetes.Interface, clusterName string, timeout time.Duration, backends ...core.Backend) []Finding {
	findings, vms := diagnose.CheckNodes(ctx, cluster, timeout, backends...)
	return newFindings(append(findings, diagnose.CheckClusterName(ctx, clusterName, vms, timeout, backends...)...))
}

// CheckClusterName tests the name of a cluster whose Nodes are not known against every VM that is visible.
func CheckClusterName(ctx context.Context, clusterName string, timeout time.Duration, backends ...core.Backend) []Finding {
	return newFindings(diagnose.CheckClusterName(ctx, clusterName, nil, timeout, backends...))
}

// Account is the identity that hyperccm runs as, or is to.
type Account struct {
	// These name a ServiceAccount. If empty, it is the user of the client's kubeconfig.
	Namespace, ServiceAccount string
	// These are empty without leader election.
	LeaseNamespace, LeaseName string
	// Installed says that hyperccm does run as this account, so that a missing permission is a failure.
	// PerController stands for --use-service-account-credentials.
	Installed, PerController bool
}

// CheckPermissions tests an account's permissions in the cluster, and says whose they are.
func CheckPermissions(ctx context.Context, cluster kubernetes.Interface, account Account, backends ...core.Backend) Finding {
	return newFindings([]diagnose.Finding{diagnose.CheckPermissions(ctx, cluster, diagnose.Account(account), backends...)})[0]
}

func newFindings(checks []diagnose.Finding) (findings []Finding) {
	for _, check := range checks {
		findings = append(findings, Finding{Subject: check.Subject, Status: Status(check.Status), Message: check.Message})
	}
	return findings
}
