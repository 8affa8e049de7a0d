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

// NodeReport is the plan for one Node. Its JSON form is `hyperccm nodes -o json`.
type NodeReport struct {
	Node    string `json:"node"`
	Ready   bool   `json:"ready"`
	Backend string `json:"backend,omitempty"`
	// These are empty if the Node has no VM.
	VM     string `json:"vm,omitempty"`
	VMName string `json:"vmName,omitempty"`
	Rule   string `json:"rule,omitempty"`
	State  string `json:"state,omitempty"`
	Host   string `json:"host,omitempty"`
	Zone   string `json:"zone,omitempty"`

	// These are the Node's, as it is now.
	ProviderID string   `json:"providerID,omitempty"`
	IPs        []string `json:"ips,omitempty"`

	Action  nodeplan.Action `json:"action"`
	Changes []string        `json:"changes,omitempty"`
	// Reason is set if something is wrong, and Message then gives the fix.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Evidence is set only for a Node that was asked about by name.
	Evidence []match.Evidence `json:"evidence,omitempty"`
}

// nodePlan is the decision that a dry run came to for one Node.
type nodePlan struct {
	node *snapshot.Node
	nodeplan.Decision
	evidence []match.Evidence
}

func (p nodePlan) report() NodeReport {
	r := NodeReport{
		Node: p.node.Name, Ready: p.node.Ready, ProviderID: p.node.ProviderID,
		Backend: p.BackendName(), Rule: p.Rule, State: p.State,
		Action: p.Action, Changes: p.changes(), Message: p.message(), Evidence: p.evidence,
	}
	if p.VM != nil {
		r.VM, r.VMName = p.VM.Ref.String(), p.VM.Name
		r.Host, r.Zone = p.VM.Host, p.VM.Zone
	}
	for _, ip := range address.IPs(p.node.Status.Addresses) {
		r.IPs = append(r.IPs, ip.String())
	}
	if p.Problem != nil {
		r.Reason = p.Problem.Reason
	}
	return r
}

// message says what is wrong, or else what is worth knowing.
func (p nodePlan) message() string {
	if p.Problem != nil {
		return p.Problem.Message
	}
	message := p.Note
	for _, warning := range p.Warnings {
		message = strings.TrimSpace(message + " " + warning.Message)
	}
	return message
}

// changes describes each write of the plan.
func (p nodePlan) changes() (lines []string) {
	metadata := p.Metadata
	if _, recorded := metadata.Annotations[record.Annotation]; recorded && p.Init == nil {
		lines = append(lines, "record its VM")
	}
	if metadata.ProviderID != "" {
		lines = append(lines, "providerID "+metadata.ProviderID)
	}
	if p.Addresses != nil {
		before := address.IPs(p.node.Status.Addresses)
		lines = append(lines, fmt.Sprintf("addresses %v to %v", before, address.IPs(p.Addresses)))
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
	for _, taint := range p.AddTaints {
		lines = append(lines, "taint "+taint.Key)
	}
	for _, taint := range p.RemoveTaints {
		lines = append(lines, "remove taint "+taint.Key)
	}
	for _, mark := range p.Marks {
		lines = append(lines, strings.TrimSuffix("annotation "+mark.Key+"="+mark.Value, "="))
	}
	if p.Release {
		lines = append(lines, "remove the uninitialized taint")
	}
	return lines
}
