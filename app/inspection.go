package app

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

var errNoGuest = errors.New("no kubeconfig was found for the cluster whose Nodes these are; give --kubeconfig")

// inspection holds what `check`, `nodes` and `services` have in common.
type inspection struct {
	drivers                           Drivers
	cloudConfig, provider, kubeconfig string
	clusterName                       string
	timeout                           time.Duration
	output                            format
	secret                            secretSource
	extra                             harvesterFlags
}

func (i *inspection) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&i.cloudConfig, "cloud-config", "", "The path of the file that says where the VMs are. Required, unless a Secret is named.")
	flags.StringVar(&i.provider, "cloud-provider", "", "The driver. If empty, the shape of the cloud-config decides.")
	flags.StringVar(&i.kubeconfig, "kubeconfig", "", "The cluster whose Nodes these are. If empty, as kubectl finds it.")
	flags.DurationVar(&i.timeout, "timeout", time.Minute, "How long to wait for the platform.")
	i.output.addTo(flags)
	i.extra.addTo(flags)
	i.secret.addTo(flags)
	i.secret.connect = i.guest
}

func (i *inspection) addClusterName(command *cobra.Command) {
	command.Flags().StringVar(&i.clusterName, "cluster-name", "",
		"The name that hyperccm is to run with. If empty, clusterName of the cloud-config, else "+core.DefaultClusterName+".")
}

func (i *inspection) clusterNameOf(opened platform) string {
	return cmp.Or(i.clusterName, opened.keys.ClusterName, core.DefaultClusterName)
}

func (i *inspection) open(command *cobra.Command, offline bool) (platform, error) {
	// The controllers' log would only repeat the report, unless -v asks for it.
	if !command.Flags().Changed("v") {
		klog.SetLogger(logr.Discard())
	}
	opened, err := opener{drivers: i.drivers, path: i.cloudConfig, provider: i.provider, secret: &i.secret, offline: offline}.open()
	if err != nil {
		return opened, err
	}
	err = i.extra.applyTo(&opened, command.Flags())
	return opened, err
}

func (i *inspection) guest() (kubernetes.Interface, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = i.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoGuest
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig of the guest cluster: %w", err)
	}
	config.QPS, config.Timeout = -1, i.timeout
	return kubernetes.NewForConfig(config)
}
