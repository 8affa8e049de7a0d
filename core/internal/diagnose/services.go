package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/service"
)

// ServiceSurvey is what a start would do for the LoadBalancer Services. Its JSON form is `hyperccm services -o json`.
type ServiceSurvey struct {
	// Services are in the order of their namespaces and names.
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

	// Action is none, create, update, move, delete, keep or ignore.
	Action string `json:"action"`
	// Unserved says why no backend serves a Service whose action is ignore.
	Unserved string           `json:"unserved,omitempty"`
	Changes  []core.Change    `json:"changes,omitempty"`
	Warnings []ServiceWarning `json:"warnings,omitempty"`
}

// ServiceWarning is a Warning Event that a Service would get.
type ServiceWarning struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Services reports on each LoadBalancer Service, whether or not a backend serves it.
func (in Inspector) Services(ctx context.Context, cluster kubernetes.Interface) (ServiceSurvey, error) {
	survey := ServiceSurvey{Services: []ServiceReport{}} // The JSON has a list even if it is empty.
	list, err := cluster.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return survey, fmt.Errorf("listing Services: %w", err)
	}
	serving := service.Serving(in.Backends)
	// A cluster with no load balancers is spared the reading of its platforms.
	hasOne := func(s v1.Service) bool {
		return s.Spec.Type == v1.ServiceTypeLoadBalancer || servicehelpers.HasLBFinalizer(&s)
	}
	if len(serving) > 0 && slices.ContainsFunc(list.Items, hasOne) {
		if survey, err = in.dryRunServices(ctx, cluster, serving); err != nil {
			return survey, err
		}
	}
	for _, s := range list.Items {
		isIt := func(r ServiceReport) bool { return r.Namespace == s.Namespace && r.Name == s.Name }
		if why := service.WhyUnserved(&s, serving); why != "" && !slices.ContainsFunc(survey.Services, isIt) {
			survey.Services = append(survey.Services, unservedReport(&s, why))
		}
	}
	slices.SortFunc(survey.Services, func(a, b ServiceReport) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return survey, nil
}

// dryRunServices makes a dry run of each backend's Service controller.
func (in Inspector) dryRunServices(
	ctx context.Context, cluster kubernetes.Interface, serving []core.Backend,
) (ServiceSurvey, error) {
	survey := ServiceSurvey{Services: []ServiceReport{}}
	nodes, err := cluster.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return survey, fmt.Errorf("listing Nodes: %w", err)
	}

	store := newDryRun(nodes.Items, "", serving).store
	factory := informers.NewSharedInformerFactory(cluster, 0)
	shared := service.Options{Informers: factory, Cluster: core.Cluster{Name: in.ClusterName, Client: cluster}}
	var controllers []*service.Controller
	for _, options := range service.ForEach(serving, store, shared) {
		controller, err := service.NewController(options)
		if err != nil {
			return survey, err
		}
		controllers = append(controllers, controller)
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithTimeout(ctx, in.Timeout)
	defer stop()
	running.Go(func() { store.Run(ctx) })
	factory.StartWithContext(ctx)
	for _, synced := range factory.WaitForCacheSync(ctx.Done()) {
		if !synced {
			return survey, fmt.Errorf("the Services and EndpointSlices were not read within %v; "+
				"check that the kubeconfig may list and watch them", in.Timeout)
		}
	}
	idle := func(context.Context) (bool, error) { return !store.Busy(), nil }
	if wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, idle) != nil {
		return survey, fmt.Errorf("the VMs were not read within %v; raise --timeout", in.Timeout)
	}
	for _, controller := range controllers {
		plans, changes := controller.DryRun(ctx)
		for _, plan := range plans {
			survey.Services = append(survey.Services, newServiceReport(plan))
		}
		survey.Shared = append(survey.Shared, changes...)
	}
	return survey, nil
}

func newServiceReport(plan *service.Report) ServiceReport {
	r := ServiceReport{
		Namespace: plan.Service.Namespace, Name: plan.Service.Name, Backend: plan.Backend, Object: plan.Outcome.Object,
		Addresses: plan.Addresses(), AddressesAfter: plan.Outcome.Addresses, Renumbers: plan.Renumbers(),
		Action: serviceAction(plan), Changes: plan.Changes,
	}
	for _, problem := range plan.Problems() {
		if problem.Type == v1.EventTypeWarning {
			r.Warnings = append(r.Warnings, ServiceWarning{Reason: problem.Reason, Message: problem.Message})
		}
	}
	return r
}

// unservedReport has a Warning only for a Service with no address. Otherwise another controller serves it.
func unservedReport(s *v1.Service, why string) ServiceReport {
	r := ServiceReport{
		Namespace: s.Namespace, Name: s.Name, Addresses: service.Report{Service: s}.Addresses(),
		Action: "ignore", Unserved: why,
	}
	if len(r.Addresses) == 0 {
		r.Warnings = []ServiceWarning{{Reason: service.ReasonUnserved, Message: "It has no address, and " + why}}
	}
	return r
}

func serviceAction(plan *service.Report) string {
	does := func(verb core.Verb) bool {
		return slices.ContainsFunc(plan.Changes, func(change core.Change) bool { return change.Verb == verb })
	}
	switch {
	case plan.Outcome.Err != nil:
		return "keep"
	case plan.MovesTo != "":
		return "move"
	case plan.Leaving:
		return "delete"
	case does(core.Create):
		return "create"
	case does(core.Update), does(core.Delete):
		return "update"
	}
	return "none"
}

// CheckServices fails for each Service that a start would renumber, and warns of each that would get a Warning.
func (in Inspector) CheckServices(ctx context.Context, cluster kubernetes.Interface) []Finding {
	// With such settings the Service controller does not start, as another finding says.
	if slices.ContainsFunc(in.Backends, func(b core.Backend) bool { return b.NetworkErr != nil }) {
		return nil
	}
	survey, err := in.Services(ctx, cluster)
	if err != nil {
		return []Finding{{"Services", Warned, "not checked: " + err.Error()}}
	}
	var findings Findings
	for _, report := range survey.Services {
		subject := "Service " + report.Namespace + "/" + report.Name
		if report.Renumbers {
			findings = append(findings, Finding{subject, Failed, fmt.Sprintf(
				"a start would cost it the address %s; check that --cluster-name is %q, and see `hyperccm services`",
				strings.Join(report.Addresses, ", "), in.ClusterName)})
		}
		for _, warning := range report.Warnings {
			findings = append(findings, Finding{subject, Warned, warning.Reason + ": " + warning.Message})
		}
	}
	if n := len(survey.Services); n > 0 && !findings.AnyFailed() {
		findings = append(findings, Finding{"Services", Passed, fmt.Sprintf("a start would renumber none of %d", n)})
	}
	return findings
}
