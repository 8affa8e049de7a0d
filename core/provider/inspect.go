package provider

import "github.com/hyperccm/hyperccm/core/internal/diagnose"

// Inspector answers `hyperccm check`, `nodes`, `hosts` and `services`.
type Inspector = diagnose.Inspector

// Account and the types beside it are what an Inspector takes and returns.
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
