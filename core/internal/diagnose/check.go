package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/reason"
)

// Status is how a check came out.
type Status string

// The statuses. A warning costs a feature; a failure stops hyperccm or a Node.
const (
	Passed Status = "ok"
	Warned Status = "warning"
	Failed Status = "failed"
)

// Finding is the outcome of one check.
type Finding struct {
	Subject string
	Status  Status
	Message string
}

// CheckPlatform tries each call that the controllers make, in each configured scope.
func CheckPlatform(ctx context.Context, backend core.Backend, timeout time.Duration) []Finding {
	var findings []Finding
	for _, scope := range backend.Driver.Scopes() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		findings = append(findings, checkScope(ctx, backend.Driver, scope)...)
		cancel()
	}
	if slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Failed }) {
		return findings
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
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
	place := fmt.Sprintf("%s %s", driver.Traits().ScopeKind, scope)
	vms, err := driver.List(ctx, scope)
	if err != nil {
		return []Finding{{place, Failed, err.Error()}}
	} else if len(vms) == 0 {
		return []Finding{{place, Failed, strings.TrimSpace(fmt.Sprintf("no VM is visible; check that this is the right %s. %s", driver.Traits().ScopeKind, driver.Traits().Hidden))}}
	}
	findings := []Finding{{place, Passed, fmt.Sprintf("%d VMs are visible", len(vms))}}
	for _, vm := range vms {
		for _, warning := range vm.Warnings {
			if finding := (Finding{place + ": " + warning.Reason, Warned, warning.Message}); !slices.Contains(findings, finding) {
				findings = append(findings, finding)
			}
		}
	}

	// A running VM is the likeliest to be on a host that answers.
	sample := vms[max(slices.IndexFunc(vms, func(vm core.VM) bool { return vm.State == core.Running }), 0)]
	_, err = driver.Get(ctx, sample.Ref)
	permissions := []core.Right{{Name: "read one VM", Err: err}}
	if checker, ok := driver.(core.Checker); ok {
		permissions = append(permissions, checker.CheckRights(ctx, sample)...)
	}
	if guests, ok := driver.(core.GuestNamer); ok {
		permissions = append(permissions, checkGuests(ctx, guests, sample))
	}
	return append(findings, toFindings(place, permissions)...)
}

// checkGuests minds only a refusal. Permissions are checked first, so a guest with no agent will do.
func checkGuests(ctx context.Context, guests core.GuestNamer, vm core.VM) core.Right {
	permission := core.Right{Name: "ask guest agents", Loses: "matching by guest hostname"}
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
			finding.Status, finding.Message = Warned, fmt.Sprintf("%v; without it you lose %s", permission.Err, permission.Loses)
		}
		findings = append(findings, finding)
	}
	return findings
}

// CheckNodes names each Node that has a problem, or would get a Warning. It also returns the Nodes' VMs, by backend.
func CheckNodes(ctx context.Context, cluster kubernetes.Interface, timeout time.Duration, backends ...core.Backend) ([]Finding, map[string][]core.VM) {
	reports, err := Nodes(ctx, cluster, "", timeout, backends...)
	if err != nil {
		return []Finding{{"cluster", Failed, err.Error()}}, nil
	}
	findings, vms := []Finding{{"cluster", Passed, fmt.Sprintf("%d Nodes", len(reports))}}, map[string][]core.VM{}
	for _, report := range reports {
		if report.Problem != nil {
			findings = append(findings, Finding{"Node " + report.Node.Name, Failed, report.Problem.Reason + ": " + report.Problem.Message})
		}
		if i := slices.IndexFunc(report.Warnings, func(p core.Problem) bool { return p.Reason == reason.NoAddress }); i >= 0 {
			findings = append(findings, Finding{"Node " + report.Node.Name, Warned, reason.NoAddress + ": " + report.Warnings[i].Message})
		}
		if report.VM != nil {
			vms[report.Backend.Name] = append(vms[report.Backend.Name], *report.VM)
		}
	}
	return findings, vms
}

// CheckClusterName tests the name against the VMs of each backend. For one that has none of those given, it takes all that are visible.
func CheckClusterName(ctx context.Context, name string, vms map[string][]core.VM, timeout time.Duration, backends ...core.Backend) (findings []Finding) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, backend := range backends {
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
		findings = append(findings, toFindings("cluster name", []core.Right{checker.CheckClusterName(name, own)})...)
	}
	return findings
}
