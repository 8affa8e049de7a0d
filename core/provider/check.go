package provider

import (
	"context"
	"slices"
	"time"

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
	return newFindings(diagnose.CheckCluster(ctx, cluster, timeout, backends...))
}

func newFindings(checks []diagnose.Finding) (findings []Finding) {
	for _, check := range checks {
		findings = append(findings, Finding{Subject: check.Subject, Status: Status(check.Status), Message: check.Message})
	}
	return findings
}
