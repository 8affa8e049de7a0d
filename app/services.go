package app

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
)

func newServicesCommand(drivers Drivers) *cobra.Command {
	i := inspection{drivers: drivers}
	command := &cobra.Command{
		Use:     "services",
		Aliases: []string{"service", "svc"},
		Short:   "Show each Service's load balancer, and what a start would change",
		Long: `Show each LoadBalancer Service, its object and address on the platform, and what a
start of hyperccm would create, change or leave, field by field. Nothing is written.

Exits 0 if all is well, 1 if a Service would lose an address or get a Warning, and
2 if it could not look.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			survey, err := i.surveyServices(command)
			if err != nil {
				return err
			}
			if i.output.isForPrograms() {
				err = printObject(command.OutOrStdout(), i.output, survey)
			} else {
				err = printServices(command.OutOrStdout(), survey, i.output == wideOutput)
			}
			hasProblem := func(r provider.ServiceReport) bool { return len(problemsOf(r)) > 0 }
			if err == nil && slices.ContainsFunc(survey.Services, hasProblem) {
				return errFindings
			}
			return err
		},
	}
	i.addTo(command)
	i.addClusterName(command)
	return command
}

func (i *inspection) surveyServices(command *cobra.Command) (provider.ServiceSurvey, error) {
	opened, err := i.open(command, false)
	for _, backend := range opened.Backends {
		err = errors.Join(err, backend.NetworkErr)
	}
	if err != nil {
		return provider.ServiceSurvey{}, err
	}
	guest, err := i.guest()
	if err != nil {
		return provider.ServiceSurvey{}, err
	}
	return i.inspector(opened).Services(command.Context(), guest)
}

func problemsOf(r provider.ServiceReport) (problems []string) {
	if r.Renumbers {
		problems = append(problems, "Renumbered")
	}
	for _, warning := range r.Warnings {
		problems = append(problems, warning.Reason)
	}
	return problems
}

func printServices(out io.Writer, survey provider.ServiceSurvey, wide bool) error {
	rows := [][]string{{"SERVICE", "BACKEND", "OBJECT", "ADDRESS", "ACTION", "PROBLEM", "ADDRESS AFTER"}}
	for _, r := range survey.Services {
		problems := problemsOf(r)
		after := strings.Join(r.AddressesAfter, ",")
		address := cmp.Or(strings.Join(r.Addresses, ","), after)
		name := r.Namespace + "/" + r.Name
		rows = append(rows, []string{name, r.Backend, r.Object, address, r.Action, strings.Join(problems, ","), after})
	}
	if !wide {
		dropColumns(rows, "ADDRESS AFTER")
	}
	if err := printTable(out, rows); err != nil {
		return err
	}
	for _, r := range survey.Services {
		var lines []string
		if r.Unserved != "" && len(r.Warnings) == 0 {
			lines = append(lines, r.Unserved)
		}
		if r.Renumbers {
			after := cmp.Or(strings.Join(r.AddressesAfter, ", "), "an address that is not known yet")
			lines = append(lines, fmt.Sprintf("It would go from %s to %s.", strings.Join(r.Addresses, ", "), after))
		}
		for _, warning := range r.Warnings {
			lines = append(lines, warning.Message)
		}
		printSection(out, r.Namespace+"/"+r.Name, append(lines, describeChanges(r.Changes)...))
	}
	printSection(out, "Shared by the Services", describeChanges(survey.Shared))
	return nil
}

func describeChanges(changes []core.Change) (lines []string) {
	for _, change := range changes {
		lines = append(lines, string(change.Verb)+" "+change.Object)
		for _, field := range change.Fields {
			from, to := cmp.Or(field.From, "(none)"), cmp.Or(field.To, "(none)")
			switch change.Verb {
			case core.Create:
				lines = append(lines, fmt.Sprintf("  %s: %s", field.Path, to))
			case core.Leave:
				lines = append(lines, fmt.Sprintf("  %s: %s, although the Service has %s", field.Path, from, to))
			default:
				lines = append(lines, fmt.Sprintf("  %s: %s -> %s", field.Path, from, to))
			}
		}
	}
	return lines
}
