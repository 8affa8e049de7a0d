package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core/provider"
)

const description = `hyperccm tells Kubernetes which virtual machine each Node is.

It finds the VM whatever the Node is called, never deletes a Node on a guess, and
says why in the Node's Events and its VMProblem condition.

Examples:
  # In the cluster. The file's shape chooses the driver.
  hyperccm --cloud-config=/etc/kubernetes/cloud-config

  # Outside the cluster.
  hyperccm --cloud-config=cloud-config.yaml --kubeconfig=guest.kubeconfig`

// newCommand returns the framework's command, with our defaults and controllers.
func newCommand(stop <-chan struct{}) (*cobra.Command, error) {
	options, err := newOptions()
	if err != nil {
		return nil, err
	}

	var opened platform
	var extra harvesterFlags
	var sections cliflag.NamedFlagSets
	extra.addTo(sections.FlagSet("nodes"))
	newCloud := func(*appconfig.CompletedConfig) cloudprovider.Interface {
		// Logging is set up only now.
		for _, warning := range opened.warnings {
			klog.Warning(warning)
		}
		return provider.New(opened.provider, opened.backend)
	}
	command := app.NewCloudControllerManagerCommand(options, newCloud, provider.Controllers(),
		names.CCMControllerAliases(), sections, stop)
	command.Use, command.Long = "hyperccm", description
	command.Flag("cloud-config").Usage = "The path of the file that says where the VMs are. Required."
	command.Flag("cloud-provider").Usage = `The driver. If empty or "external", the shape of the cloud-config decides.`
	command.SilenceUsage = true
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; see hyperccm --help", err)
	})

	// The cloud-config is read before the framework opens a port or calls a cluster.
	prepare := func(given *pflag.FlagSet) error {
		flags := options.KubeCloudShared
		if opened, err = openPlatform(flags.CloudProvider.CloudConfigFile, flags.CloudProvider.Name); err != nil {
			return err
		}
		flags.CloudProvider.Name = opened.provider
		if lease := drivers[opened.provider].lease; lease != "" && !given.Changed("leader-elect-resource-name") {
			options.Generic.LeaderElection.ResourceName = lease
		}
		if !given.Changed("cluster-name") {
			flags.ClusterName = cmp.Or(opened.keys.ClusterName, flags.ClusterName)
		}
		return errors.Join(extra.applyTo(&opened, given), completeOptions(options))
	}
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		verflag.PrintAndExitIfRequested()
		err := prepare(command.Flags())
		if err == nil && run(command, args) != nil {
			err = errReported
		}
		if err != nil && (extra.showFullHelpOnError || opened.keys.ShowFullHelpOnError) {
			_ = command.Usage() // It fails only if stderr does.
		}
		return err
	}
	return command, nil
}
