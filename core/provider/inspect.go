package provider

import "github.com/hyperccm/hyperccm/core/internal/diagnose"

// Inspector answers `hyperccm check`, `nodes`, `hosts` and `services`.
type Inspector = diagnose.Inspector

// An Inspector takes and returns these.
//
//nolint:revive // Each is described where it is declared.
type (
	Account       = diagnose.Account
	Finding       = diagnose.Finding
	Findings      = diagnose.Findings
	Declaration   = diagnose.Declaration
	HostReport    = diagnose.HostReport
	NodeReport    = diagnose.NodeReport
	ServiceReport = diagnose.ServiceReport
	ServiceSurvey = diagnose.ServiceSurvey
)

// These are the statuses of a Finding.
const (
	Passed = diagnose.Passed
	Warned = diagnose.Warned
	Failed = diagnose.Failed
)
