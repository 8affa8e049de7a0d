package provider

import (
	"context"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/diagnose"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
)

// Action is what hyperccm would do with a Node.
type Action string

// The actions.
const (
	ActionNone       = Action(nodeplan.None)
	ActionInitialise = Action(nodeplan.Initialize)
	ActionAdopt      = Action(nodeplan.Adopt)
	ActionUpdate     = Action(nodeplan.Update)
	ActionWait       = Action(nodeplan.Wait)
	ActionKeep       = Action(nodeplan.Keep)
	ActionTaint      = Action(nodeplan.Taint)
	ActionDelete     = Action(nodeplan.Delete)
	ActionIgnore     = Action(nodeplan.Ignore)
)

// Report is what Survey says of one Node. Its JSON form is `hyperccm nodes -o json`.
type Report struct {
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

	Action  Action   `json:"action"`
	Changes []string `json:"changes,omitempty"`
	// Reason is set if something is wrong, and Message then gives the fix.
	Reason   string     `json:"reason,omitempty"`
	Message  string     `json:"message,omitempty"`
	Evidence []Evidence `json:"evidence,omitempty"`
}

// Evidence is what one matching rule, taken alone, makes of a Node.
type Evidence struct {
	Rule       core.Rule `json:"rule"`
	Sought     string    `json:"sought"`
	Fits       []string  `json:"fits,omitempty"`
	NearMisses []string  `json:"nearMisses,omitempty"`
}

// Survey returns the plan for each Node, or for the named one, and writes nothing.
// What is still being read after the given time is reported as such.
func Survey(ctx context.Context, cluster kubernetes.Interface, name string, wait time.Duration, backends ...core.Backend) ([]Report, error) {
	plans, err := diagnose.Nodes(ctx, cluster, name, wait, backends...)
	reports := make([]Report, len(plans))
	for i, plan := range plans {
		reports[i] = newReport(plan)
	}
	return reports, err
}

func newReport(plan diagnose.Report) Report {
	r := Report{
		Node: plan.Node.Name, Ready: plan.Node.Ready, ProviderID: plan.Node.ProviderID, Rule: plan.Rule, State: plan.State,
		Action: Action(plan.Action), Changes: plan.Changes(), Message: plan.Message(),
	}
	if plan.Backend != nil {
		r.Backend = plan.Backend.Name
	}
	if plan.VM != nil {
		r.VM, r.VMName, r.Host, r.Zone = plan.VM.Ref.String(), plan.VM.Name, plan.VM.Host, plan.VM.Zone
	}
	for _, ip := range address.IPs(plan.Node.Status.Addresses) {
		r.IPs = append(r.IPs, ip.String())
	}
	if plan.Problem != nil {
		r.Reason = plan.Problem.Reason
	}
	for _, evidence := range plan.Evidence {
		r.Evidence = append(r.Evidence, Evidence(evidence))
	}
	return r
}
