// Package lifecycle decides when a Node may be deleted or called shut down. Its
// functions go from facts to a decision with its reason, and doubt always keeps
// the Node as it is.
package lifecycle

import "time"

// Finding is what one live read of a VM showed.
type Finding int

// The findings.
const (
	// Nothing means that no read was made, or that it failed.
	Nothing Finding = iota
	// Alive is any VM that exists and is not known to be stopped.
	Alive
	Stopped
	Gone
)

// Readings is an unbroken run of live reads with the same finding. The zero
// value has seen nothing.
type Readings struct {
	Finding Finding
	// First is when the first read ended, and Last when the latest began, so
	// that a slow answer cannot stand in for time passing.
	First, Last time.Time
}

// With returns the run after one more read. Another finding starts it anew.
func (r Readings) With(finding Finding, began, ended time.Time) Readings {
	if finding != r.Finding || finding == Nothing {
		return Readings{Finding: finding, First: ended, Last: ended}
	}
	r.Last = began
	return r
}

// Due reports whether another read could confirm the last one.
func (r Readings) Due(now time.Time, confirmAfter time.Duration) bool {
	return r.Last.IsZero() || now.Sub(r.Last) >= confirmAfter
}

// Confirm reports whether two reads, confirmAfter apart, gave this finding.
func (r Readings) Confirm(finding Finding, confirmAfter time.Duration) bool {
	return r.Finding == finding && r.Last.After(r.First) && r.Last.Sub(r.First) >= confirmAfter
}
