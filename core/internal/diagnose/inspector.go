// Package diagnose is behind `hyperccm check`, `nodes`, `hosts` and `services`.
// It writes nothing but an operator's Declaration.
package diagnose

import (
	"slices"
	"strings"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// Inspector says what the controllers would find and do.
type Inspector struct {
	Backends []core.Backend
	// ClusterName is the value of --cluster-name.
	ClusterName string
	// Timeout bounds each wait for a platform.
	Timeout time.Duration
}

// Status is how a check came out.
type Status string

// The statuses. A warning costs a feature; a failure stops hyperccm or a Node.
const (
	Passed Status = "ok"
	Warned Status = "warning"
	Failed Status = "failed"
)

// Finding is the outcome of one check. Its JSON form is in `hyperccm check -o json`.
type Finding struct {
	Subject string `json:"subject"`
	Status  Status `json:"status"`
	Message string `json:"message,omitempty"`
}

// Findings are the outcomes of several checks.
type Findings []Finding

// AnyFailed reports whether a check failed.
func (f Findings) AnyFailed() bool {
	return slices.ContainsFunc(f, func(finding Finding) bool { return finding.Status == Failed })
}

// ReadNothing reports whether no platform has shown a VM.
func (f Findings) ReadNothing() bool {
	return !slices.ContainsFunc(f, func(finding Finding) bool { return strings.HasSuffix(finding.Subject, readOneVM) })
}
