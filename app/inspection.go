package app

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

var errNoGuest = errors.New("no kubeconfig was found for the cluster whose Nodes these are; give --kubeconfig")

// inspection holds what `check`, `nodes`, `hosts` and `services` have in common.
type inspection struct {
	drivers                        Drivers
	cloudConfig, provider          string
	kubeconfig, context, namespace string
	clusterName                    string
	timeout                        time.Duration
	output                         format
	secret                         secretSource
	harvester                      harvesterFlags
	vsphere                        vsphereFlags

	// installed is the installation whose cloud-config is used, or nil.
	installed *installation
	// hostedGuest is the way to the cluster that it serves, if that is not its own.
	hostedGuest *rest.Config
}

func (i *inspection) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&i.cloudConfig, "cloud-config", "",
		`The path of the file that says where the VMs are, or "-" for standard input. `+
			"If empty, the installed one, with its flags.")
	flags.StringVar(&i.provider, "cloud-provider", "", "The driver. If empty, the shape of the cloud-config decides.")
	flags.StringVar(&i.kubeconfig, "kubeconfig", "",
		"The cluster whose Nodes these are. If empty, as kubectl finds it.")
	flags.StringVar(&i.context, "context", "", "The context of that kubeconfig. If empty, its current one.")
	flags.StringVarP(&i.namespace, "namespace", "n", "",
		"Where hyperccm is installed. It is needed only for a hosted one; "+
			"the kubeconfig is then the hosting cluster's.")
	flags.DurationVar(&i.timeout, "timeout", time.Minute, "How long to wait for the platform.")
	i.output.addTo(command)
	i.harvester.addTo(flags)
	i.vsphere.addTo(flags)
	i.secret.addTo(flags)
	i.secret.connect = sync.OnceValues(i.guest)
	utilruntime.Must(command.RegisterFlagCompletionFunc("context", i.completeContexts))
}

func (i *inspection) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	kubeconfig, _ := i.loader().RawConfig() // With no kubeconfig there is nothing to offer.
	return slices.Sorted(maps.Keys(kubeconfig.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (i *inspection) addClusterName(command *cobra.Command) {
	command.Flags().StringVar(&i.clusterName, "cluster-name", "",
		"The name that hyperccm is to run with. "+
			"If empty, clusterName of the cloud-config, else "+core.DefaultClusterName+".")
}

func (i *inspection) inspector(opened cloudconfig.Opened) provider.Inspector {
	name := cmp.Or(i.clusterName, opened.Command.ClusterName, core.DefaultClusterName)
	return provider.Inspector{Backends: opened.Backends, ClusterName: name, Timeout: i.timeout}
}

func (i *inspection) open(command *cobra.Command, offline bool) (cloudconfig.Opened, error) {
	// The controllers' log would only repeat the report, unless -v asks for it.
	if !command.Flags().Changed("v") {
		klog.SetLogger(logr.Discard())
	}
	source := configSource{opener: i.drivers.opener(i.provider), path: i.cloudConfig, secret: &i.secret}
	source.opener.Offline = offline
	if i.cloudConfig == "" && i.secret.name == "" {
		if err := i.useInstalled(command.Context(), command.Flags(), &source); err != nil {
			return cloudconfig.Opened{}, err
		}
	}
	opened, err := source.open()
	if err != nil {
		return opened, err
	}
	cobra.OnFinalize(func() { closeDrivers(opened.Backends) })
	err = errors.Join(i.harvester.applyTo(&opened, command.Flags()), i.vsphere.applyTo(opened.Backends))
	return opened, err
}

func (i *inspection) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = i.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: i.context}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

// userConfig returns the way to the cluster that kubectl would use.
func (i *inspection) userConfig() (*rest.Config, error) {
	config, err := i.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoGuest
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	return config, nil
}

// guest returns a client for the cluster whose Nodes these are.
func (i *inspection) guest() (kubernetes.Interface, error) {
	if i.hostedGuest != nil {
		return i.clientFor(i.hostedGuest, nil)
	}
	return i.clientFor(i.userConfig())
}

func (i *inspection) clientFor(config *rest.Config, err error) (kubernetes.Interface, error) {
	if err != nil {
		return nil, err
	}
	config.QPS, config.Timeout = -1, i.timeout
	return kubernetes.NewForConfig(config)
}
