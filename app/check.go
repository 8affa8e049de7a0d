package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// checkResult is the JSON output of `check`.
type checkResult struct {
	Driver string `json:"driver,omitempty"`
	// Backends holds the driver of each backend, by the backend's name.
	Backends map[string]string `json:"backends,omitempty"`
	Checks   provider.Findings `json:"checks"`
	Settings []cloudconfig.Key `json:"settings,omitempty"`
}

func newCheckCommand(drivers Drivers) *cobra.Command {
	i := inspection{drivers: drivers}
	var offline bool
	command := &cobra.Command{
		Use:   "check",
		Short: "Test the cloud-config, the connection and the permissions",
		Long: `Test the cloud-config, the connection to the platform and each permission, and name
the fix for each failure. If a kubeconfig is found, test the cluster and its Nodes too,
and fail if a start would renumber a Service. If hyperccm is installed there, test its
Pods, its lease and the permissions of its ServiceAccount. Nothing is written.

Exits 0 if nothing failed, 1 if a check failed, and 2 if it could not run.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			opened, err := i.open(command, offline)
			result := checkResult{Driver: opened.Provider(), Backends: map[string]string{}}
			result.Checks = configFindings(opened, err)
			for _, backend := range opened.Backends {
				result.Backends[backend.Name] = backend.Provider
			}
			switch {
			case err == nil && offline:
				isUnset := func(key cloudconfig.Key) bool { return key.Value == "" }
				result.Settings = slices.DeleteFunc(opened.CurrentSettings(), isUnset)
			case err == nil:
				result.Checks = append(result.Checks, i.checkOnline(command.Context(), opened)...)
			case i.installed != nil:
				result.Checks = append(result.Checks, checkPods(*i.installed))
			}

			err = result.print(command.OutOrStdout(), i.output)
			if err == nil && result.Checks.AnyFailed() {
				return errFindings
			}
			return err
		},
	}
	i.addTo(command)
	i.addClusterName(command)
	command.Flags().BoolVar(&offline, "offline", false,
		"Read the cloud-config alone, opening no file that it names, and show the effective settings.")
	return command
}

func passed(subject, message string) provider.Finding {
	return provider.Finding{Subject: subject, Status: provider.Passed, Message: message}
}

func warned(subject, message string) provider.Finding {
	return provider.Finding{Subject: subject, Status: provider.Warned, Message: message}
}

func failed(subject, message string) provider.Finding {
	return provider.Finding{Subject: subject, Status: provider.Failed, Message: message}
}

func configFindings(opened cloudconfig.Opened, err error) (findings []provider.Finding) {
	const subject = "cloud-config"
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			findings = append(findings, failed(subject, strings.TrimSpace(line)))
		}
		return findings
	}
	for _, backend := range opened.Backends {
		driver := passed(subject, "the driver is "+backend.Provider)
		findings = append(findings, nameBackend(opened, backend, driver)...)
		if err := backend.NetworkErr; err != nil {
			const effect = ". That stops the Service and route controllers from starting. "
			cause := strings.ReplaceAll(err.Error(), "\n", "; ")
			findings = append(findings, warned(subject, cause+effect+nodesAloneFix))
		}
	}
	for _, warning := range opened.Warnings {
		if slices.Contains(opened.Mistyped, warning) {
			findings = append(findings, failed(subject, warning))
		} else {
			findings = append(findings, warned(subject, warning))
		}
	}
	return findings
}

// nameBackend puts the backend's name before the subject of each finding, if there are several backends.
func nameBackend(opened cloudconfig.Opened, backend core.Backend, findings ...provider.Finding) []provider.Finding {
	if len(opened.Backends) > 1 {
		for i := range findings {
			findings[i].Subject = "backend " + backend.Name + ": " + findings[i].Subject
		}
	}
	return findings
}

func (i *inspection) checkOnline(ctx context.Context, opened cloudconfig.Opened) []provider.Finding {
	inspector := i.inspector(opened)
	each := make([]provider.Findings, len(opened.Backends))
	var checks sync.WaitGroup
	for at, backend := range opened.Backends {
		checks.Go(func() { each[at] = nameBackend(opened, backend, inspector.CheckPlatform(ctx, backend)...) })
	}
	checks.Wait()
	findings := slices.Concat(each...)
	platformFailed := findings.AnyFailed()
	guest, err := i.guest()
	switch {
	case errors.Is(err, errNoGuest):
		if !platformFailed {
			findings = append(findings, inspector.CheckClusterName(ctx, nil)...)
		}
		return append(findings, warned("cluster", "not checked: "+err.Error()))
	case err != nil:
		return append(findings, failed("cluster", err.Error()))
	}
	reached := i.checkAPIServer(guest)
	findings = append(findings, reached)
	if reached.Status == provider.Failed {
		return findings
	}
	findings = append(findings, i.checkInstallations(ctx, guest, opened)...)
	if findings.ReadNothing() { // Every Node would only repeat it.
		return findings
	}
	findings = append(findings, inspector.CheckNodes(ctx, guest)...)
	return append(findings, inspector.CheckServices(ctx, guest)...)
}

// checkAPIServer says which cluster the other findings are about.
func (i *inspection) checkAPIServer(guest kubernetes.Interface) provider.Finding {
	server := guest.Discovery().RESTClient().Get().URL().Host
	kubeconfig, _ := i.loader().RawConfig() // It has been read once already, to make the client.
	if name := cmp.Or(i.context, kubeconfig.CurrentContext); name != "" && i.hostedGuest == nil {
		server += fmt.Sprintf(" (context %q)", name)
	}
	version, err := guest.Discovery().ServerVersion()
	if err != nil {
		return failed("cluster", fmt.Sprintf("%s: %v", server, err))
	}
	return passed("cluster", server+" runs Kubernetes "+version.GitVersion)
}

func (r checkResult) print(out io.Writer, output format) error {
	if output.isForPrograms() {
		return printObject(out, output, r)
	}
	rows := [][]string{{"STATUS", "CHECK", "RESULT"}}
	for _, finding := range r.Checks {
		rows = append(rows, []string{string(finding.Status), finding.Subject, finding.Message})
	}
	if err := printTable(out, rows); err != nil || len(r.Settings) == 0 {
		return err
	}
	rows = [][]string{{"KEY", "VALUE"}}
	for _, key := range r.Settings {
		rows = append(rows, []string{key.Path, key.Value})
	}
	fmt.Fprintln(out)
	return printTable(out, rows)
}
