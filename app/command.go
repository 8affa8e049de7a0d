package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/app/internal/health"
	"github.com/hyperccm/hyperccm/app/internal/reload"
	"github.com/hyperccm/hyperccm/app/internal/stepdown"
	"github.com/hyperccm/hyperccm/charts"
	"github.com/hyperccm/hyperccm/core/provider"
)

const description = `hyperccm tells Kubernetes which virtual machine each Node is.

It finds the VM whatever the Node is called, never deletes a Node on a guess, and
says why in the Node's Events and its VMProblem condition.

Examples:
  hyperccm check --cloud-config=cloud.yaml        Test the config, the connection and the permissions
  hyperccm nodes --cloud-config=cloud.yaml        See what it would do with each Node
  hyperccm nodes --cloud-config=cloud.yaml NAME   See why one Node is stuck
  hyperccm services --cloud-config=cloud.yaml     See what it would do with each load balancer
  hyperccm helmchart --cloud-config=cloud.yaml    Print a manifest for RKE2 or k3s
  hyperccm version, hyperccm completion SHELL
  hyperccm --cloud-config=cloud.yaml              Run the controllers; add --kubeconfig outside a Pod

The first four only read, and with no --cloud-config they use the installed one.
"hyperccm COMMAND --help" describes each, and "hyperccm flags" lists every flag of the controllers.`

// newCommand returns the framework's command, with our defaults and controllers.
func newCommand(calledAs string, drivers Drivers) (*cobra.Command, error) {
	options, err := newOptions()
	if err != nil {
		return nil, err
	}

	applyPreset(calledAs, options)

	stop := make(chan struct{})
	var opened platform
	var azure azureFlags
	azure.secret.connect = func() (kubernetes.Interface, error) { return connectAsTheControllers(options) }
	var extra harvesterFlags
	var sections cliflag.NamedFlagSets
	extra.addTo(sections.FlagSet("nodes"))
	azure.addTo(sections.FlagSet("nodes"))
	var source opener
	var fence stepdown.Fence
	controllers := provider.NewControllers()
	newCloud := func(config *appconfig.CompletedConfig) cloudprovider.Interface {
		// Logging is set up only now.
		klog.InfoS("Starting hyperccm", "version", charts.Version(), "driver", opened.provider(), "backends", len(opened.Backends))
		for _, warning := range opened.warnings {
			klog.Warning(warning)
		}
		fence.Enclose(config)
		source.running = true
		// A replica that stands by keeps its credentials current too.
		go reload.Run(wait.ContextForChannel(stop), opened.Opened, azure.secret.changed, func() (reload.Opened, error) {
			next, err := source.open()
			return next.Opened, err
		})
		ready := health.NewReadiness(wait.ContextForChannel(stop), config.VersionedClient, config.Kubeconfig.Host, opened.Backends)
		if err := health.Serve(config, healthz.NamedCheck("leaderElection", fence.CheckLease), ready, stop); err != nil {
			klog.ErrorS(err, "Cannot serve health checks and metrics")
			klog.FlushAndExit(klog.ExitFlushTimeout, 1)
		}
		return controllers.Serve(provider.Options{
			Name: opened.provider(), Config: config, Backends: opened.Backends, IPAM: azure.ipam,
		})
	}
	command := app.NewCloudControllerManagerCommand(options, newCloud, controllers, names.CCMControllerAliases(), sections, stop)
	command.Use, command.Long = "hyperccm", description
	command.Flag("cloud-config").Usage = "The path of the file that says where the VMs are. Required, unless a Secret is named."
	command.Flag("cloud-provider").Usage = `The driver. If empty or "external", the shape of the cloud-config decides.`
	command.SilenceUsage = true
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
	})

	// The cloud-config is read before the framework opens a port or calls a cluster.
	prepare := func(given *pflag.FlagSet) error {
		flags := options.KubeCloudShared
		dropOldControllers(options)
		if flags.CloudProvider.CloudConfigFile == standardInput {
			return errors.New("the controllers read the cloud-config again when it changes, so give --cloud-config a path")
		}
		var err error
		source = opener{drivers: drivers, path: flags.CloudProvider.CloudConfigFile, provider: flags.CloudProvider.Name, secret: &azure.secret, fence: &fence}
		if opened, err = source.open(); err != nil {
			return err
		}
		opened.warnings = append(opened.warnings, azure.warnings(options)...)
		flags.CloudProvider.Name = opened.provider()
		if lease := drivers[opened.provider()].Lease; lease != "" && !given.Changed("leader-elect-resource-name") {
			options.Generic.LeaderElection.ResourceName = lease
		}
		for i := range opened.Backends {
			if given.Changed("route-reconciliation-period") {
				opened.Backends[i].Routes.Period = flags.RouteReconciliationPeriod.Duration
			}
		}
		if !given.Changed("cluster-name") {
			flags.ClusterName = cmp.Or(opened.keys.ClusterName, flags.ClusterName)
		}
		return errors.Join(extra.applyTo(&opened, given), checkNetworkOptions(options, &azure.ipam, opened.Backends), completeOptions(options))
	}
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if command.Flag("version").Value.String() != "false" {
			return printVersion(command.OutOrStdout(), textOutput)
		}
		// Only the controllers catch signals; a subcommand simply ends.
		context.AfterFunc(server.SetupSignalContext(), func() { close(stop) })
		klog.SetLogFilter(versionFilter{})
		err := prepare(command.Flags())
		if err == nil && run(command, args) != nil {
			err = errReported
		}
		fence.StepDown()
		if err != nil && (extra.showFullHelpOnError || opened.keys.ShowFullHelpOnError) {
			_ = command.Usage() // It fails only if stderr does.
		}
		return err
	}
	addSubcommands(command, drivers)
	return command, nil
}

// addSubcommands also moves the framework's long help out of the way.
func addSubcommands(root *cobra.Command, drivers Drivers) {
	printFlags, plain := root.UsageFunc(), &cobra.Command{}
	root.SetHelpFunc(func(command *cobra.Command, _ []string) { command.Println(description) })
	root.SetOut(os.Stdout)
	root.Args = refuseUnknownCommand
	flags := &cobra.Command{
		Use: "flags", Short: "List every flag of the controllers", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return printFlags(root) },
	}
	root.AddCommand(newCheckCommand(drivers), newNodesCommand(drivers), newServicesCommand(drivers), newHelmChartCommand(drivers), newVersionCommand(), flags)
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
