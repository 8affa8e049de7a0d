package diagnose

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Declaration is an operator's word that a host is dead, before it is given.
type Declaration struct {
	Host HostReport
	// FailsOver says that the Nodes' Pods and volumes will be moved.
	FailsOver bool

	// dead names this host and those of its scope that have been declared dead before, and nodes holds all their Nodes.
	// A VM may have moved from one dead host to another, so each Node is told of all.
	dead  []string
	nodes []*snapshot.Node
}

// Declare checks that a host may be declared dead, and writes nothing. The name may be <backend>/<scope>/<host>.
func (in Inspector) Declare(ctx context.Context, cluster kubernetes.Interface, name string) (Declaration, error) {
	reports, err := in.Hosts(ctx, cluster)
	if err != nil {
		return Declaration{}, err
	}
	fullName := func(r HostReport) string { return fmt.Sprintf("%s/%s/%s", r.Backend, r.Scope, r.Host) }
	named := slices.DeleteFunc(slices.Clone(reports), func(r HostReport) bool {
		return r.Host != name && fullName(r) != name
	})
	if len(named) == 0 {
		return Declaration{}, fmt.Errorf("there is no host %q; `hyperccm hosts` lists them", name)
	}
	host := named[0]
	switch {
	case len(named) > 1:
		return Declaration{}, fmt.Errorf("%d hosts are called %q; write one as %s", len(named), name, fullName(host))
	case host.State == hostHidden:
		return Declaration{}, fmt.Errorf("the platform does not show the host %q, so the word could never lapse; "+
			"give its Nodes the taint %s by hand", name, v1.TaintNodeOutOfService)
	case host.State.Answers():
		return Declaration{}, fmt.Errorf("the host %q answers, so it is not dead", name)
	case host.State == core.HostFenced:
		return Declaration{}, fmt.Errorf("the platform has fenced the host %q already, which is proof enough", name)
	case len(host.nodes) == 0:
		return Declaration{}, fmt.Errorf("no Node last ran on the host %q, so nothing would follow", name)
	}
	for _, node := range host.nodes {
		_, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady)
		if ready != nil && ready.Status != v1.ConditionUnknown {
			return Declaration{}, fmt.Errorf("the kubelet of the Node %q on that host reports, or did a minute ago, "+
				"so the host may be alive; wait until the Node's Ready condition is Unknown", node.Name)
		}
	}

	d := Declaration{Host: host, FailsOver: host.failsOver}
	for _, other := range reports {
		isNeighbour := other.Backend == host.Backend && other.Scope == host.Scope
		if isNeighbour && (other.DeclaredDead || other.Host == host.Host) {
			d.dead, d.nodes = append(d.dead, other.Host), append(d.nodes, other.nodes...)
		}
	}
	return d, nil
}

// Give puts the word on the Nodes. It holds for each only until its kubelet reports again.
func (d Declaration) Give(ctx context.Context, cluster kubernetes.Interface) error {
	client := kube.NewNodeClient(cluster.CoreV1().Nodes())
	for _, node := range d.nodes {
		word := record.DeadHosts{Hosts: d.dead, Heartbeat: node.Heartbeat()}
		change := nodeplan.Metadata{Annotations: map[string]string{record.DeadHostsAnnotation: word.String()}}
		if err := client.SetMetadata(ctx, node.Node, change); err != nil {
			return fmt.Errorf("annotating the Node %q, which needs the permission to patch Nodes: %w", node.Name, err)
		}
	}
	return nil
}
