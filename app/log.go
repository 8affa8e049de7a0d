package app

import (
	"github.com/hyperccm/hyperccm/charts"
)

// versionFilter corrects the framework's first line, which gives the placeholder v0.0.0-master. Setting that
// version at link time would not do, as the Kubernetes libraries take it for theirs and choose features by it.
type versionFilter struct{}

func (versionFilter) Filter(args []any) []any { return args }

func (versionFilter) FilterS(message string, pairs []any) (string, []any) { return message, pairs }

func (versionFilter) FilterF(format string, args []any) (string, []any) {
	if format == "Version: %+v" {
		return format, []any{charts.Version()}
	}
	return format, args
}
