package diagnose

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// hostHidden is the state of a host that VMs name, but that the platform does not show to these credentials.
const hostHidden core.HostState = "Unknown"

// HostReport is one physical host. Its JSON form is `hyperccm hosts -o json`.
type HostReport struct {
	Host    string         `json:"host"`
	Backend string         `json:"backend"`
	Scope   core.Scope     `json:"scope"`
	State   core.HostState `json:"state"`
	// Message says what is wrong with it.
	Message string `json:"message,omitempty"`
	// DeclaredDead says that an operator's word to that effect stands.
	DeclaredDead bool `json:"declaredDead,omitempty"`
	// Nodes names those whose VMs run there, or last did.
	Nodes []string `json:"nodes"`

	nodes     []*snapshot.Node
	failsOver bool
}

// Hosts returns the hosts of every backend.
func (in Inspector) Hosts(ctx context.Context, cluster kubernetes.Interface) (reports []HostReport, _ error) {
	_, store, err := in.planNodes(ctx, cluster, "")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	// The store has stopped, so nothing waits for its lock.
	store.Read(func(s *snapshot.Snapshot) {
		for _, backend := range s.NodeBackends {
			for _, scope := range backend.Scopes() {
				reports = append(reports, hostsOf(ctx, s, backend, scope)...)
			}
		}
	})
	return reports, nil
}

func hostsOf(ctx context.Context, s *snapshot.Snapshot, backend *snapshot.Backend, scope core.Scope) []HostReport {
	nodesOn := map[string][]*snapshot.Node{}
	var vms []core.VM
	view := match.NewView(s, time.Now())
	for node := range s.Nodes.All() {
		target := view.Locate(node)
		if target.Backend != backend || target.Ref.Scope != scope {
			continue
		}
		host := target.LastHost()
		if vm := target.VM(); vm != nil && (vm.State == core.Running || host == "") {
			host = vm.Host
		}
		nodesOn[host] = append(nodesOn[host], node)
		vms = append(vms, core.VM{Host: host})
	}

	var reports []HostReport
	for _, host := range readHosts(ctx, backend.Driver, scope, vms) {
		report := HostReport{
			Host: host.Name, Backend: backend.Name, Scope: scope, State: host.State, Message: host.Cause,
			Nodes: []string{}, nodes: nodesOn[host.Name], failsOver: backend.FailsOver(),
		}
		slices.SortFunc(report.nodes, func(a, b *snapshot.Node) int { return cmp.Compare(a.Name, b.Name) })
		for _, node := range report.nodes {
			report.Nodes = append(report.Nodes, node.Name)
		}
		for node := range s.Nodes.All() {
			isDeclared := node.Claim.Backend == backend.Name && slices.Contains(node.DeadHosts.Hosts, host.Name)
			report.DeclaredDead = report.DeclaredDead || isDeclared && !host.State.Answers()
		}
		reports = append(reports, report)
	}
	return reports
}

// readHosts returns all hosts of a scope that has just been listed, if the driver can list them. Otherwise it
// returns those of the VMs.
func readHosts(ctx context.Context, driver core.Driver, scope core.Scope, vms []core.VM) (hosts []core.Host) {
	if lister, ok := driver.(core.HostLister); ok {
		return lister.Hosts(scope)
	}
	names := map[string]bool{}
	for _, vm := range vms {
		names[vm.Host] = true
	}
	delete(names, "")
	for _, name := range slices.Sorted(maps.Keys(names)) {
		host := core.Host{Name: name, State: hostHidden}
		if getter, ok := driver.(core.HostGetter); ok {
			if read, err := getter.GetHost(ctx, scope, name); err == nil {
				host = read
			} else if !errors.Is(err, core.ErrDenied) {
				host.Cause = err.Error()
			}
		}
		hosts = append(hosts, host)
	}
	return hosts
}

func checkHost(place string, host core.Host) Finding {
	finding := Finding{Subject: place + ": host " + host.Name, Status: Warned, Message: string(host.State)}
	switch {
	case host.Cause != "":
		finding.Message += ": " + host.Cause
	case host.State == hostHidden:
		finding.Status, finding.Message = Passed, "its state is not shown to these credentials"
	case host.State == core.HostUp:
		finding.Status = Passed
	}
	return finding
}
