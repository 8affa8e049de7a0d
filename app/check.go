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

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
)

// checkResult is the JSON output of `check`.
type checkResult struct {
	Driver string `json:"driver,omitempty"`
	// Backends holds each one's driver by its name.
	Backends map[string]string `json:"backends,omitempty"`
	Checks   provider.Findings `json:"checks"`
	Settings []config.Key      `json:"settings,omitempty"`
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
			result := checkResult{Driver: opened.provider(), Backends: map[string]string{}, Checks: configFindings(opened, err)}
			for _, backend := range opened.Backends {
				result.Backends[backend.Name] = backend.Provider
			}
			switch {
			case err == nil && offline:
				result.Settings = slices.DeleteFunc(opened.file.Settings(opened.Backends), func(key config.Key) bool { return key.Value == "" })
			case err == nil:
				result.Checks = append(result.Checks, i.checkOnline(command.Context(), opened)...)
			case i.source != nil:
				result.Checks = append(result.Checks, checkPods(*i.source))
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
	command.Flags().BoolVar(&offline, "offline", false, "Read the cloud-config alone, opening no file that it names, and show the effective settings.")
	return command
}

func configFindings(opened platform, err error) []provider.Finding {
	const subject = "cloud-config"
	if err != nil {
		var findings []provider.Finding
		for line := range strings.Lines(err.Error()) {
			findings = append(findings, provider.Finding{Subject: subject, Status: provider.Failed, Message: strings.TrimSpace(line)})
		}
		return findings
	}
	var findings []provider.Finding
	for _, backend := range opened.Backends {
		findings = append(findings, opened.about(backend, provider.Finding{Subject: subject, Status: provider.Passed, Message: "the driver is " + backend.Provider})...)
		if err := backend.NetworkErr; err != nil {
			findings = append(findings, provider.Finding{Subject: subject, Status: provider.Warned,
				Message: strings.ReplaceAll(err.Error(), "\n", "; ") + ". That stops the Service and route controllers from starting. " + nodesAloneFix})
		}
	}
	mistyped := opened.file.MistypedKeys()
	for _, warning := range opened.warnings {
		finding := provider.Finding{Subject: subject, Status: provider.Warned, Message: warning}
		if slices.Contains(mistyped, warning) {
			finding.Status = provider.Failed
		}
		findings = append(findings, finding)
	}
	return findings
}

// about has findings name their backend, if there are several.
func (p platform) about(backend core.Backend, findings ...provider.Finding) []provider.Finding {
	for i := range findings {
		if len(p.Backends) > 1 {
			findings[i].Subject = "backend " + backend.Name + ": " + findings[i].Subject
		}
	}
	return findings
}

func (i *inspection) checkOnline(ctx context.Context, opened platform) []provider.Finding {
	inspector := i.inspector(opened)
	each := make([]provider.Findings, len(opened.Backends))
	var checks sync.WaitGroup
	for at, backend := range opened.Backends {
		checks.Go(func() { each[at] = opened.about(backend, inspector.CheckPlatform(ctx, backend)...) })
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
		return append(findings, provider.Finding{Subject: "cluster", Status: provider.Warned, Message: "not checked: " + err.Error()})
	case err != nil:
		return append(findings, provider.Finding{Subject: "cluster", Status: provider.Failed, Message: err.Error()})
	}
	reached := i.checkAPIServer(guest)
	findings = append(findings, reached)
	if reached.Status == provider.Failed {
		return findings
	}
	findings = append(findings, i.checkInstallations(ctx, guest, opened)...)
	if platformFailed { // Every Node would only repeat it.
		return findings
	}
	findings = append(findings, inspector.CheckNodes(ctx, guest)...)
	return append(findings, inspector.CheckServices(ctx, guest)...)
}

// checkAPIServer says which cluster the other findings are about.
func (i *inspection) checkAPIServer(guest kubernetes.Interface) provider.Finding {
	server := guest.Discovery().RESTClient().Get().URL().Host
	if kubeconfig, _ := i.loader().RawConfig(); i.hostedGuest == nil && cmp.Or(i.context, kubeconfig.CurrentContext) != "" {
		server += fmt.Sprintf(" (context %q)", cmp.Or(i.context, kubeconfig.CurrentContext))
	}
	version, err := guest.Discovery().ServerVersion()
	if err != nil {
		return provider.Finding{Subject: "cluster", Status: provider.Failed, Message: fmt.Sprintf("%s: %v", server, err)}
	}
	return provider.Finding{Subject: "cluster", Status: provider.Passed, Message: server + " runs Kubernetes " + version.GitVersion}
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

func (i *inspection) inspector(opened platform) provider.Inspector {
	return provider.Inspector{Backends: opened.Backends, ClusterName: i.clusterNameOf(opened), Timeout: i.timeout}
}
