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

// ServicePlan is what a start would do for the LoadBalancer Services.
type ServicePlan struct {
	// Reports are in the order of the Services' namespaces and names.
	Reports []*service.Report
	// Shared are the changes that are for no one Service.
	Shared []core.Change
}

// Services makes a dry run of each backend's Service controller.
func Services(ctx context.Context, cluster kubernetes.Interface, clusterName string, timeout time.Duration, backends ...core.Backend) (plan ServicePlan, _ error) {
	serving := service.Serving(backends)
	if len(serving) == 0 {
		return plan, nil
	}
	if found, err := hasLoadBalancers(ctx, cluster); !found {
		return plan, err
	}
	nodes, err := cluster.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return plan, fmt.Errorf("listing Nodes: %w", err)
	}

	store, factory := newDryRun(nodes.Items, "", serving).store, informers.NewSharedInformerFactory(cluster, 0)
	var controllers []*service.Controller
	for _, options := range service.ForEach(serving, store, service.Options{Informers: factory, Cluster: core.Cluster{Name: clusterName, Client: cluster}}) {
		controller, err := service.NewController(options)
		if err != nil {
			return plan, err
		}
		controllers = append(controllers, controller)
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	running.Go(func() { store.Run(ctx) })
	factory.StartWithContext(ctx)
	for _, synced := range factory.WaitForCacheSync(ctx.Done()) {
		if !synced {
			return plan, fmt.Errorf("the Services and EndpointSlices were not read within %v; check that the kubeconfig may list and watch them", timeout)
		}
	}
	if wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) { return !store.Busy(), nil }) != nil {
		return plan, fmt.Errorf("the VMs were not read within %v; raise --timeout", timeout)
	}
	for _, controller := range controllers {
		reports, shared := controller.DryRun(ctx)
		plan.Reports, plan.Shared = append(plan.Reports, reports...), append(plan.Shared, shared...)
	}
	slices.SortFunc(plan.Reports, func(a, b *service.Report) int {
		return cmp.Or(cmp.Compare(a.Service.Namespace, b.Service.Namespace), cmp.Compare(a.Service.Name, b.Service.Name))
	})
	return plan, nil
}

// hasLoadBalancers spares a cluster that has none the reading of its platforms.
func hasLoadBalancers(ctx context.Context, cluster kubernetes.Interface) (bool, error) {
	list, err := cluster.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, fmt.Errorf("listing Services: %w", err)
	}
	return slices.ContainsFunc(list.Items, func(s v1.Service) bool {
		return s.Spec.Type == v1.ServiceTypeLoadBalancer || servicehelpers.HasLBFinalizer(&s)
	}), nil
}

// CheckServices fails for each Service that a start would renumber, and warns of each that would get a Warning.
func CheckServices(ctx context.Context, cluster kubernetes.Interface, clusterName string, timeout time.Duration, backends ...core.Backend) (findings []Finding) {
	// With such settings the Service controller does not start, as another finding says.
	if slices.ContainsFunc(backends, func(b core.Backend) bool { return b.NetworkErr != nil }) {
		return nil
	}
	plan, err := Services(ctx, cluster, clusterName, timeout, backends...)
	if err != nil {
		return []Finding{{"Services", Warned, "not checked: " + err.Error()}}
	}
	for _, report := range plan.Reports {
		subject := "Service " + report.Service.Namespace + "/" + report.Service.Name
		if report.Renumbers() {
			findings = append(findings, Finding{subject, Failed, fmt.Sprintf("a start would cost it the address %s; check that --cluster-name is %q, and see `hyperccm services`",
				strings.Join(report.Addresses(), ", "), clusterName)})
		}
		for _, problem := range report.Problems() {
			if problem.Type == v1.EventTypeWarning {
				findings = append(findings, Finding{subject, Warned, problem.Reason + ": " + problem.Message})
			}
		}
	}
	if len(plan.Reports) > 0 && !slices.ContainsFunc(plan.Reports, (*service.Report).Renumbers) {
		findings = append(findings, Finding{"Services", Passed, fmt.Sprintf("a start would renumber none of %d", len(plan.Reports))})
	}
	return findings
}
