package app

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hyperccm/hyperccm/core/provider"
)

func newNodesCommand(drivers Drivers) *cobra.Command {
	i := inspection{drivers: drivers}
	command := &cobra.Command{
		Use:   "nodes [NAME]",
		Short: "Show each Node's VM, and what hyperccm would do",
		Long: `Show each Node's VM, the rule that matched, and what hyperccm would do or change.
With a name, show every rule's evidence too. Nothing is written.

Exits 0 if all is well, 1 if a Node has a problem, and 2 if it could not look.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			opened, err := i.open(command, false)
			if err != nil {
				return err
			}
			guest, err := i.guest()
			if err != nil {
				return err
			}
			reports, err := provider.Survey(command.Context(), guest, strings.Join(args, ""), i.timeout, opened.Backends...)
			if err != nil {
				return err
			}
			if i.output == jsonOutput {
				err = printJSON(command.OutOrStdout(), map[string][]provider.Report{"nodes": reports})
			} else {
				err = printReports(command.OutOrStdout(), reports, len(opened.Backends) > 1)
			}
			if err == nil && slices.ContainsFunc(reports, func(r provider.Report) bool { return r.Reason != "" }) {
				return errFindings
			}
			return err
		},
	}
	i.addTo(command)
	return command
}

func printReports(out io.Writer, reports []provider.Report, withBackends bool) error {
	rows := [][]string{{"NODE", "BACKEND", "VM", "RULE", "STATE", "ACTION", "PROBLEM"}}
	for _, r := range reports {
		vm := r.VM
		if !strings.HasSuffix(vm, "/"+r.VMName) && vm != "" {
			vm += " (" + r.VMName + ")"
		}
		rows = append(rows, []string{r.Node, r.Backend, vm, r.Rule, r.State, string(r.Action), r.Reason})
	}
	for i := range rows {
		if !withBackends {
			rows[i] = slices.Delete(rows[i], 1, 2)
		}
	}
	if err := printTable(out, rows); err != nil {
		return err
	}

	for _, r := range reports {
		printSection(out, r.Node, slices.DeleteFunc(append([]string{r.Message}, r.Changes...), func(line string) bool { return line == "" }))
		if len(r.Evidence) == 0 {
			continue
		}
		rows = [][]string{{"RULE", "LOOKS FOR", "FITS", "NEAR MISSES"}}
		for _, e := range r.Evidence {
			rows = append(rows, []string{string(e.Rule), e.Sought, cmp.Or(strings.Join(e.Fits, ", "), "nothing"), strings.Join(e.NearMisses, "; ")})
		}
		fmt.Fprintln(out)
		if err := printTable(out, rows); err != nil {
			return err
		}
	}
	return nil
}
