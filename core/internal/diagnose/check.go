package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// CheckPlatform tries each call that the controllers make, in each configured scope.
func (in Inspector) CheckPlatform(ctx context.Context, backend core.Backend) Findings {
	var findings Findings
	for _, scope := range backend.Driver.Scopes() {
		ctx, cancel := context.WithTimeout(ctx, in.Timeout)
		findings = append(findings, checkScope(ctx, backend.Driver, scope)...)
		cancel()
	}
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	if fencer, ok := backend.Driver.(core.Fencer); ok && backend.Nodes.Fencing.On {
		right := core.Right{Name: "power VMs off and on", Err: fencer.CheckFencing(ctx)}
		findings = append(findings, toFindings("nodes.fence", []core.Right{right})...)
	}
	if findings.AnyFailed() {
		return findings
	}
	if backend.Balancer != nil {
		findings = append(findings, toFindings("load balancers", backend.Balancer.CheckRights(ctx))...)
	}
	if backend.SharedBalancer != nil {
		findings = append(findings, toFindings("load balancers", backend.SharedBalancer.CheckRights(ctx))...)
	}
	if backend.Router != nil {
		findings = append(findings, toFindings("routes", backend.Router.CheckRights(ctx))...)
	}
	return findings
}

func checkScope(ctx context.Context, driver core.Driver, scope core.Scope) []Finding {
	traits := driver.Traits()
	place := fmt.Sprintf("%s %s", traits.ScopeKind, scope)
	vms, err := driver.List(ctx, scope)
	findings := []Finding{{place, Passed, fmt.Sprintf("%d VMs are visible", len(vms))}}
	if err != nil {
		findings[0] = Finding{place, Failed, err.Error()}
	} else if len(vms) == 0 {
		message := fmt.Sprintf("no VM is visible; check that this is the right %s. %s", traits.ScopeKind, traits.Hidden)
		findings[0] = Finding{place, Failed, strings.TrimSpace(message)}
	}
	for _, host := range readHosts(ctx, driver, scope, vms) {
		findings = append(findings, checkHost(place, host))
	}
	if len(vms) == 0 {
		return findings
	}
	for _, vm := range vms {
		for _, warning := range vm.Warnings {
			finding := Finding{place + ": " + warning.Reason, Warned, warning.Message}
			if !slices.Contains(findings, finding) {
				findings = append(findings, finding)
			}
		}
	}

	// A running VM is the likeliest to be on a host that answers.
	sample := vms[max(slices.IndexFunc(vms, func(vm core.VM) bool { return vm.State == core.Running }), 0)]
	_, err = driver.Get(ctx, sample.Ref)
	permissions := []core.Right{{Name: readOneVM, Err: err}}
	if checker, ok := driver.(core.Checker); ok {
		permissions = append(permissions, checker.CheckRights(ctx, sample)...)
	}
	// A Checker may have tried the guests itself, where the permission differs from host to host.
	isAboutGuests := func(right core.Right) bool { return strings.HasSuffix(right.Name, askGuests) }
	if guests, ok := driver.(core.GuestNamer); ok && !slices.ContainsFunc(permissions, isAboutGuests) {
		permissions = append(permissions, checkGuests(ctx, guests, sample))
	}
	return append(findings, toFindings(place, permissions)...)
}

const (
	readOneVM = "read one VM"
	askGuests = "ask guest agents"
)

// checkGuests fails only if the platform refuses the call. A platform checks the permission
// before it asks the agent, so a guest with no agent serves as the sample too.
func checkGuests(ctx context.Context, guests core.GuestNamer, vm core.VM) core.Right {
	permission := core.Right{Name: askGuests, Loses: "matching by guest hostname"}
	if _, ok := guests.(core.GuestAddresser); ok {
		permission.Loses = "addresses of Nodes without --node-ip, and " + permission.Loses
	}
	if _, err := guests.GuestHostname(ctx, vm); errors.Is(err, core.ErrDenied) {
		permission.Err = err
	}
	return permission
}

func toFindings(place string, permissions []core.Right) (findings []Finding) {
	for _, permission := range permissions {
		finding := Finding{Subject: place + ": " + permission.Name, Status: Passed}
		if permission.Err != nil && permission.Loses == "" {
			finding.Status, finding.Message = Failed, permission.Err.Error()
		} else if permission.Err != nil {
			finding.Status = Warned
			finding.Message = fmt.Sprintf("%v; without it you lose %s", permission.Err, permission.Loses)
		}
		findings = append(findings, finding)
	}
	return findings
}

// CheckNodes names each Node that has a problem or lacks an address.
// It also tests the cluster's name against the Nodes' VMs.
func (in Inspector) CheckNodes(ctx context.Context, cluster kubernetes.Interface) []Finding {
	plans, _, err := in.planNodes(ctx, cluster, "")
	if err != nil {
		return append([]Finding{{"cluster", Failed, err.Error()}}, in.CheckClusterName(ctx, nil)...)
	}
	findings := []Finding{{"cluster", Passed, fmt.Sprintf("%d Nodes", len(plans))}}
	vms := map[string][]core.VM{}
	for _, plan := range plans {
		subject := "Node " + plan.node.Name
		if plan.Problem != nil {
			status := Failed
			if plan.Problem.Reason == reason.HostInMaintenance {
				status = Warned
			}
			findings = append(findings, Finding{subject, status, plan.Problem.Reason + ": " + plan.Problem.Message})
		}
		for _, warning := range plan.Warnings {
			if warning.Reason == reason.NoAddress {
				findings = append(findings, Finding{subject, Warned, warning.Reason + ": " + warning.Message})
			}
		}
		if plan.VM != nil {
			vms[plan.Backend.Name] = append(vms[plan.Backend.Name], *plan.VM)
		}
	}
	return append(findings, in.CheckClusterName(ctx, vms)...)
}

// CheckClusterName tests the cluster's name against its VMs, which are given by backend.
// Where none is given, every VM that is visible stands in for them.
func (in Inspector) CheckClusterName(ctx context.Context, vms map[string][]core.VM) (findings []Finding) {
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	for _, backend := range in.Backends {
		checker, ok := backend.Balancer.(core.ClusterNameChecker)
		if !ok {
			continue
		}
		own := vms[backend.Name]
		if own == nil {
			for _, scope := range backend.Driver.Scopes() {
				visible, _ := backend.Driver.List(ctx, scope) // CheckPlatform reports a failure.
				own = append(own, visible...)
			}
		}
		right := checker.CheckClusterName(in.ClusterName, own)
		findings = append(findings, toFindings("cluster name", []core.Right{right})...)
	}
	return findings
}
