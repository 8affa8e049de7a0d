package main

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// longIDPart is the middle of an Azure providerID.
var longIDPart = regexp.MustCompile(`/subscriptions/.*/Microsoft\.Compute/`)

func perform(s *stage, driver string, all, keep bool) {
	step("Starting etcd and kube-apiserver for the guest cluster, and the platform")
	guest := harness.NewLastGuest(s, s.StartCluster())
	var infra *harness.Cluster
	if estate.IsKubernetes(driver) {
		infra = s.infra()
	}
	vms := estate.NewVMs(s, driver, guest, infra)

	step("Creating VMs, and Nodes that wait to be told which VM they are")
	members := populate(driver, vms)
	table := newTable("NODE", "WHAT GIVES ITS VM AWAY")
	for _, m := range members {
		guest.Register(m.Kubelet)
		fmt.Fprintf(table, "  %s\t%s\n", m.Name, m.clue)
	}
	const stranger = "stranger"
	guest.Register(harness.Kubelet{Name: stranger})
	fmt.Fprintf(table, "  %s\tnothing: it has no VM\n", stranger)
	require.NoError(s, table.Flush())

	step("Starting hyperccm (with short intervals, to keep this brief)")
	ccm := guest.Start(vms.CloudConfig() + "nodes: {outOfService: true, confirmAfter: 2s, pollInterval: 2s}\n")
	for _, m := range members {
		guest.Await(m.Name, harness.Initialised, harness.HasIP)
	}
	guest.Await(stranger, harness.Problem("VMNotFound"))
	printNodes(s, guest)
	explain(guest.Node(stranger))

	failOver(guest, vms, guest.Node(members[3].Name), guest.Node(members[2].Name))

	stopped := guest.Node(members[0].Name)
	deleted := guest.Node(members[1].Name)
	cutOff := guest.Node(members[2].Name)
	step("Stopping VM %s and deleting VM %s; their kubelets fall silent", stopped.Record().Name, deleted.Record().Name)
	vms.Stop(stopped.Record().Name)
	vms.Delete(deleted.Record().Name)
	guest.SetReady(false, stopped.Name, deleted.Name)
	guest.Await(stopped.Name, harness.ShutDown)
	guest.AwaitDeleted(deleted.Name)
	printNodes(s, guest)
	fmt.Printf("\n  %s is kept, with the shutdown taint. %s is removed.\n", stopped.Name, deleted.Name)

	step("An outage: the platform fails every call, and %s falls silent too", cutOff.Name)
	vms.Break(kubevirtsim.Status(http.StatusServiceUnavailable))
	guest.SetReady(false, cutOff.Name)
	guest.Await(cutOff.Name, harness.Problem("PlatformUnreadable"))
	guest.Hold(6*time.Second, harness.NotShutDown, cutOff.Name)
	printNodes(s, guest)
	explain(guest.Node(cutOff.Name))

	step("The outage ends; it removed nothing")
	vms.Break(nil)
	guest.SetReady(true, cutOff.Name)
	for _, name := range []string{cutOff.Name, stopped.Name} {
		guest.Await(name, harness.Problem(""))
	}
	guest.Await(stranger, harness.Problem("VMNotFound"))
	printNodes(s, guest)

	if all {
		ccm.Stop()
		ccm = finale(s, guest)
	} else if keep {
		fmt.Printf("\n  The platform: %s\n", access(s, vms))
	}
	if keep {
		step("Everything stays up until Ctrl-C")
		fmt.Printf("  Guest cluster:  export KUBECONFIG=%s\n",
			harness.WriteFile(s, "guest.kubeconfig", guest.AdminKubeconfig()))
		fmt.Printf("  hyperccm's log: %s\n", ccm.LogFile)
		<-s.Context().Done()
	}
}

type stage struct {
	*harness.Stage
	// infraCluster is nil until it is needed.
	infraCluster *harness.Cluster
}

// infra returns the cluster that stands in for KubeVirt's and Harvester's.
func (s *stage) infra() *harness.Cluster {
	if s.infraCluster == nil {
		s.infraCluster = s.StartCluster(kubevirtsim.CRDs()...)
	}
	return s.infraCluster
}

func step(format string, args ...any) { fmt.Printf("\n==> "+format+"\n", args...) }

func newTable(columns ...string) *tabwriter.Writer {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n  %s\n", strings.Join(columns, "\t"))
	return table
}

func printNodes(s *stage, guest *harness.Guest) {
	nodes, err := guest.Client.CoreV1().Nodes().List(s.Context(), metav1.ListOptions{})
	require.NoError(s, err)
	table := newTable("NODE", "PROVIDER ID", "BOUND BY", "ADDRESS", "ZONE", "TAINT", "PROBLEM")
	for i := range nodes.Items {
		node, taint := harness.Node{Node: &nodes.Items[i]}, ""
		if node.HasTaint(harness.UninitializedTaint) {
			taint = "uninitialized"
		} else if node.HasTaint(harness.ShutdownTaint) {
			taint = "shutdown"
		}
		cells := []string{
			node.Name, longIDPart.ReplaceAllString(node.Spec.ProviderID, "/…/"),
			node.Record().Rule, strings.Join(node.Addresses(v1.NodeInternalIP), ","),
			node.Labels[v1.LabelTopologyZone], taint, node.Problem().Reason,
		}
		for j, cell := range cells {
			cells[j] = cmp.Or(cell, "-")
		}
		fmt.Fprintf(table, "  %s\n", strings.Join(cells, "\t"))
	}
	require.NoError(s, table.Flush())
}

func explain(node harness.Node) {
	fmt.Printf("\n  `kubectl describe node %s` says why:\n    %s\n", node.Name,
		strings.ReplaceAll(node.Problem().Message, ". ", ".\n    "))
}
