package provider

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/service"
	"github.com/hyperccm/hyperccm/core/internal/diagnose"
)

// The actions that only Services have. They also have ActionNone, ActionUpdate, ActionKeep and ActionDelete.
const (
	ActionCreate Action = "create"
	ActionMove   Action = "move"
)

// ServiceSurvey is what a start would do for the LoadBalancer Services. Its JSON form is `hyperccm services -o json`.
type ServiceSurvey struct {
	Services []ServiceReport `json:"services"`
	// Shared are the changes that are for no one Service, such as those to a backend pool.
	Shared []core.Change `json:"shared,omitempty"`
}

// ServiceReport is what a start would do for one Service.
type ServiceReport struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Backend   string `json:"backend"`
	Object    string `json:"object,omitempty"`
	// Addresses are those that the Service has now, and AddressesAfter those that the platform holds for it.
	Addresses      []string `json:"addresses,omitempty"`
	AddressesAfter []string `json:"addressesAfter,omitempty"`
	// Renumbers says that the Service would lose one of its addresses.
	Renumbers bool `json:"renumbers"`

	Action   Action           `json:"action"`
	Changes  []core.Change    `json:"changes,omitempty"`
	Warnings []ServiceWarning `json:"warnings,omitempty"`
}

// ServiceWarning is a Warning Event that a Service would get.
type ServiceWarning struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// SurveyServices makes a dry run of the Service controllers, and writes nothing.
func SurveyServices(ctx context.Context, cluster kubernetes.Interface, clusterName string, timeout time.Duration, backends ...core.Backend) (ServiceSurvey, error) {
	plan, err := diagnose.Services(ctx, cluster, clusterName, timeout, backends...)
	survey := ServiceSurvey{Services: make([]ServiceReport, len(plan.Reports)), Shared: plan.Shared}
	for i, report := range plan.Reports {
		survey.Services[i] = newServiceReport(report)
	}
	return survey, err
}

// CheckServices fails for each Service that a start would renumber.
func CheckServices(ctx context.Context, cluster kubernetes.Interface, clusterName string, timeout time.Duration, backends ...core.Backend) []Finding {
	return newFindings(diagnose.CheckServices(ctx, cluster, clusterName, timeout, backends...))
}

func newServiceReport(plan *service.Report) ServiceReport {
	r := ServiceReport{
		Namespace: plan.Service.Namespace, Name: plan.Service.Name, Backend: plan.Backend, Object: plan.Outcome.Object,
		Addresses: plan.Addresses(), AddressesAfter: plan.Outcome.Addresses, Renumbers: plan.Renumbers(), Action: serviceAction(plan), Changes: plan.Changes,
	}
	for _, problem := range plan.Problems() {
		if problem.Type == v1.EventTypeWarning {
			r.Warnings = append(r.Warnings, ServiceWarning{Reason: problem.Reason, Message: problem.Message})
		}
	}
	return r
}

func serviceAction(plan *service.Report) Action {
	does := func(verb core.Verb) bool {
		return slices.ContainsFunc(plan.Changes, func(change core.Change) bool { return change.Verb == verb })
	}
	switch {
	case plan.Outcome.Err != nil:
		return ActionKeep
	case plan.MovesTo != "":
		return ActionMove
	case plan.Leaving:
		return ActionDelete
	case does(core.Create):
		return ActionCreate
	case does(core.Update), does(core.Delete):
		return ActionUpdate
	}
	return ActionNone
}
