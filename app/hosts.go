package app

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core/provider"
)

func newHostsCommand(drivers Drivers) *cobra.Command {
	i := inspection{drivers: drivers}
	var dead string
	var yes bool
	command := &cobra.Command{
		Use:     "hosts",
		Aliases: []string{"host"},
		Short:   "Show the physical hosts and their Nodes, or declare one dead",
		Long: `Show each physical host, its state and its Nodes. Nothing is written.

A host that cannot be reached may still run its VMs, so their Nodes are left alone. If you
know that it is dead, --declare-dead has them failed over. It shows what will follow, and
asks first. The word lapses by itself when the host answers again.

Exits 0 if all is well, 1 if a host has a problem, and 2 if it could not look or declare.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			opened, err := i.open(command, false)
			if err != nil {
				return err
			}
			guest, err := i.guest()
			if err != nil {
				return err
			}
			if command.Flags().Changed("declare-dead") {
				return declareDead(command, i.inspector(opened), guest, dead, yes)
			}
			reports, err := i.inspector(opened).Hosts(command.Context(), guest)
			if err == nil {
				err = printHosts(command.OutOrStdout(), i.output, reports)
			}
			if err == nil && slices.ContainsFunc(reports, func(r provider.HostReport) bool { return r.Message != "" }) {
				return errFindings
			}
			return err
		},
	}
	i.addTo(command)
	command.Flags().StringVar(&dead, "declare-dead", "", "The host that you know to be powered off.")
	command.Flags().BoolVar(&yes, "yes", false, "With --declare-dead, do not ask.")
	return command
}

func printHosts(out io.Writer, output format, reports []provider.HostReport) error {
	if output.isForPrograms() {
		neverNull := append([]provider.HostReport{}, reports...)
		return printObject(out, output, map[string][]provider.HostReport{"hosts": neverNull})
	}
	rows := [][]string{{"HOST", "BACKEND", "SCOPE", "STATE", "NODES"}}
	var hasSeveralScopes bool
	for _, r := range reports {
		state := string(r.State)
		if r.DeclaredDead {
			state += ", declared dead"
		}
		rows = append(rows, []string{r.Host, r.Backend, string(r.Scope), state, strings.Join(r.Nodes, ",")})
		hasSeveralScopes = hasSeveralScopes || r.Backend != reports[0].Backend || r.Scope != reports[0].Scope
	}
	if !hasSeveralScopes && output != wideOutput {
		dropColumns(rows, "BACKEND", "SCOPE")
	}
	if err := printTable(out, rows); err != nil {
		return err
	}
	for _, r := range reports {
		if r.Message != "" {
			printSection(out, r.Host, []string{r.Message})
		}
	}
	return nil
}

func declareDead(
	command *cobra.Command, inspector provider.Inspector, guest kubernetes.Interface, name string, yes bool,
) error {
	declaration, err := inspector.Declare(command.Context(), guest, name)
	if err != nil {
		return err
	}
	out, host := command.OutOrStdout(), declaration.Host
	follows := "They get the shutdown taint. Their Pods stay, as nodes.outOfService is off."
	if declaration.FailsOver {
		follows = "They are taken out of service: their Pods are deleted by force, and their volumes go to other Nodes."
	}
	printSection(out, host.Host+" cannot be reached", []string{
		host.Message,
		"These Nodes last ran there: " + strings.Join(host.Nodes, ", ") + ".",
		follows,
		"If the host still runs their VMs, two machines will write to each volume. Make sure that it is powered off.",
	})
	if !yes {
		fmt.Fprint(out, "\nType the host's name to declare it dead: ")
		// With no input there is no answer, which is a no.
		answer, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n')
		if strings.TrimSpace(answer) != host.Host {
			return errors.New("that is not the host's name, so nothing was written; a script can pass --yes")
		}
	}
	if err := declaration.Give(command.Context(), guest); err != nil {
		return err
	}
	fmt.Fprintf(out, "\n%s is declared dead, until it answers again.\n", printable(host.Host))
	return nil
}
