package app

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/provider"
)

const description = `hyperccm tells Kubernetes which virtual machine each Node is.

It finds the VM whatever the Node is called, never deletes a Node on a guess, and
says why in the Node's Events and its VMProblem condition.

Examples:
  hyperccm check --cloud-config=cloud.yaml        Test the config, the connection and the permissions
  hyperccm nodes --cloud-config=cloud.yaml        See what it would do with each Node
  hyperccm nodes --cloud-config=cloud.yaml NAME   See why one Node is stuck
  hyperccm hosts --cloud-config=cloud.yaml        See the physical hosts, or declare one dead
  hyperccm services --cloud-config=cloud.yaml     See what it would do with each load balancer
  hyperccm helmchart --cloud-config=cloud.yaml    Print a manifest for RKE2 or k3s
  hyperccm version, hyperccm completion SHELL
  hyperccm --cloud-config=cloud.yaml              Run the controllers; add --kubeconfig outside a Pod

With no --cloud-config, the first five use the installed one. Only --declare-dead writes.
"hyperccm COMMAND --help" describes each, and "hyperccm flags" lists every flag of the controllers.`

// newCommand returns the framework's command, with our defaults and controllers.
func newCommand(calledAs string, drivers Drivers) (*cobra.Command, error) {
	options, err := newOptions()
	if err != nil {
		return nil, err
	}
	applyPreset(calledAs, options)

	m := &manager{drivers: drivers, options: options, controllers: provider.NewControllers(), stop: make(chan struct{})}
	m.azure.secret.connect = sync.OnceValues(func() (kubernetes.Interface, error) {
		return connectAsTheControllers(options)
	})
	var sections cliflag.NamedFlagSets
	m.harvester.addTo(sections.FlagSet("nodes"))
	m.vsphere.addTo(sections.FlagSet("nodes"))
	m.azure.addTo(sections.FlagSet("nodes"))

	aliases := names.CCMControllerAliases()
	command := app.NewCloudControllerManagerCommand(options, m.start, m.controllers, aliases, sections, m.stop)
	command.Use, command.Long = "hyperccm", description
	command.Flag("cloud-config").Usage = "The path of the file that says where the VMs are. " +
		"Required, unless a Secret is named."
	command.Flag("cloud-provider").Usage = `The driver. If empty or "external", the shape of the cloud-config decides.`
	command.SilenceUsage = true
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
	})

	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if command.Flag("version").Value.String() != "false" {
			return printVersion(command.OutOrStdout(), textOutput)
		}
		// Only the controllers catch signals; a subcommand simply ends.
		context.AfterFunc(server.SetupSignalContext(), func() { close(m.stop) })
		klog.SetLogFilter(versionFilter{})
		err := m.prepare(command.Flags())
		if err == nil && run(command, args) != nil {
			err = errReported // The framework has printed it.
		}
		m.fence.StepDown()
		closeDrivers(m.opened.Backends)
		if err != nil && (m.harvester.showFullHelpOnError || m.opened.Command.ShowFullHelpOnError) {
			_ = command.Usage() // It fails only if stderr does.
		}
		return err
	}
	addSubcommands(command, drivers)
	return command, nil
}

// addSubcommands adds ours, and moves the framework's long list of flags from --help to `hyperccm flags`.
func addSubcommands(root *cobra.Command, drivers Drivers) {
	printFlags, plain := root.UsageFunc(), &cobra.Command{}
	root.SetHelpFunc(func(command *cobra.Command, _ []string) { command.Println(description) })
	root.SetOut(os.Stdout)
	root.Args = refuseUnknownCommand
	flags := &cobra.Command{
		Use: "flags", Short: "List every flag of the controllers", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return printFlags(root) },
	}
	root.AddCommand(newCheckCommand(drivers), newNodesCommand(drivers), newHostsCommand(drivers),
		newServicesCommand(drivers), newHelmChartCommand(drivers), newVersionCommand(), flags)
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		command.SetHelpFunc(plain.HelpFunc())
		command.SetUsageFunc(plain.UsageFunc())
	}
}

// refuseUnknownCommand lets empty arguments pass, as the framework does for the sake of templated manifests.
func refuseUnknownCommand(root *cobra.Command, args []string) error {
	i := slices.IndexFunc(args, func(arg string) bool { return arg != "" })
	if i < 0 {
		return nil
	}
	root.SuggestionsMinimumDistance = 2
	if near := root.SuggestionsFor(args[i]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[i], near[0])
	}
	return fmt.Errorf("unknown command %q; see hyperccm --help", args[i])
}
