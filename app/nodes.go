package app

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core/provider"
)

func newNodesCommand(drivers Drivers) *cobra.Command {
	i := inspection{drivers: drivers}
	command := &cobra.Command{
		Use:     "nodes [NAME | node/NAME]",
		Aliases: []string{"node"},
		Short:   "Show each Node's VM, and what hyperccm would do",
		Long: `Show each Node's VM, the rule that matched, and what hyperccm would do or change.
With a name, show every rule's evidence too. Nothing is written.

Exits 0 if all is well, 1 if a Node has a problem, and 2 if it could not look.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: i.completeNodes,
		RunE: func(command *cobra.Command, args []string) error {
			opened, err := i.open(command, false)
			if err != nil {
				return err
			}
			guest, err := i.guest()
			if err != nil {
				return err
			}
			reports, err := i.inspector(opened).Nodes(command.Context(), guest, nodeName(args))
			if err != nil {
				return err
			}
			if i.output.isForPrograms() {
				err = printObject(command.OutOrStdout(), i.output, map[string][]provider.NodeReport{"nodes": reports})
			} else {
				err = printReports(command.OutOrStdout(), reports, len(opened.Backends) > 1, i.output == wideOutput)
			}
			if err == nil && slices.ContainsFunc(reports, func(r provider.NodeReport) bool { return r.Reason != "" }) {
				return errFindings
			}
			return err
		},
	}
	i.addTo(command)
	return command
}

// nodeName returns the name in the arguments, if any. It also takes the form that `kubectl get nodes -o name` prints.
func nodeName(args []string) string {
	name := strings.Join(args, "")
	if kind, rest, found := strings.Cut(name, "/"); found && slices.Contains([]string{"node", "nodes", "no"}, kind) {
		return rest
	}
	return name
}

func (i *inspection) completeNodes(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	guest, err := i.guest()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	nodes, err := guest.CoreV1().Nodes().List(cmd.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	var names []string
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func printReports(out io.Writer, reports []provider.NodeReport, withBackends, wide bool) error {
	rows := [][]string{{
		"NODE", "BACKEND", "VM", "RULE", "STATE", "ACTION", "PROBLEM",
		"HOST", "ZONE", "IPS", "PROVIDER-ID",
	}}
	for _, r := range reports {
		vm := r.VM
		if !strings.HasSuffix(vm, "/"+r.VMName) && vm != "" {
			vm += " (" + r.VMName + ")"
		}
		rows = append(rows, []string{
			r.Node, r.Backend, vm, r.Rule, r.State, string(r.Action), r.Reason,
			r.Host, r.Zone, strings.Join(r.IPs, ","), r.ProviderID,
		})
	}
	if !withBackends && !wide {
		dropColumns(rows, "BACKEND")
	}
	if !wide {
		dropColumns(rows, "HOST", "ZONE", "IPS", "PROVIDER-ID")
	}
	if err := printTable(out, rows); err != nil {
		return err
	}

	for _, r := range reports {
		isEmpty := func(line string) bool { return line == "" }
		printSection(out, r.Node, slices.DeleteFunc(append([]string{r.Message}, r.Changes...), isEmpty))
		if len(r.Evidence) == 0 {
			continue
		}
		rows = [][]string{{"RULE", "LOOKS FOR", "FITS", "NEAR MISSES"}}
		for _, e := range r.Evidence {
			fits := cmp.Or(strings.Join(e.Fits, ", "), "nothing")
			rows = append(rows, []string{string(e.Rule), e.Sought, fits, strings.Join(e.NearMisses, "; ")})
		}
		fmt.Fprintln(out)
		if err := printTable(out, rows); err != nil {
			return err
		}
	}
	return nil
}
