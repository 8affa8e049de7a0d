package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Report is the plan for one Node.
type Report struct {
	Node *snapshot.Node
	nodeplan.Decision
	// Evidence is set only for a Node that was asked about by name.
	Evidence []match.Evidence
}

// Message says what is wrong, or else what is worth knowing.
func (r Report) Message() string {
	if r.Problem != nil {
		return r.Problem.Message
	}
	message := r.Note
	for _, warning := range r.Warnings {
		message = strings.TrimSpace(message + " " + warning.Message)
	}
	return message
}

// Changes describes each write of the plan.
func (r Report) Changes() (lines []string) {
	metadata := r.Metadata
	if _, recorded := metadata.Annotations[record.Annotation]; recorded && r.Init == nil {
		lines = append(lines, "record its VM")
	}
	if metadata.ProviderID != "" {
		lines = append(lines, "providerID "+metadata.ProviderID)
	}
	if r.Addresses != nil {
		lines = append(lines, fmt.Sprintf("addresses %v to %v", address.IPs(r.Node.Status.Addresses), address.IPs(r.Addresses)))
	}
	for _, key := range slices.Sorted(maps.Keys(metadata.Labels)) {
		if !strings.Contains(key, "beta.kubernetes.io/") { // They always go with their GA twins.
			lines = append(lines, "label "+key+"="+metadata.Labels[key])
		}
	}
	for _, key := range metadata.RemoveLabels {
		lines = append(lines, "remove label "+key)
	}
	for _, key := range slices.Sorted(maps.Keys(metadata.Annotations)) {
		if key != record.Annotation {
			lines = append(lines, "annotation "+key+"="+metadata.Annotations[key])
		}
	}
	for _, taint := range r.AddTaints {
		lines = append(lines, "taint "+taint.Key)
	}
	for _, taint := range r.RemoveTaints {
		lines = append(lines, "remove taint "+taint.Key)
	}
	if r.Release {
		lines = append(lines, "remove the uninitialized taint")
	}
	return lines
}
