package app

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	managerapp "k8s.io/controller-manager/app"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
)

// newOptions returns the framework's options with our defaults. Its own would
// initialise one Node at a time, and fewer than ten a second.
func newOptions() (*options.CloudControllerManagerOptions, error) {
	// There is no webhook port, because it would cost two RSA keys at every start.
	defaults := options.ProviderDefaults{WebhookBindPort: new(0)}
	o, err := options.NewCloudControllerManagerOptionsWithProviderDefaults(defaults)
	if err != nil {
		return nil, err
	}
	o.Generic.ClientConnection.QPS = 500
	o.Generic.ClientConnection.Burst = 1000
	o.NodeController.ConcurrentNodeSyncs = 16
	o.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = 16
	o.ServiceController.ConcurrentServiceSyncs = 8
	// With jitter, a standby reads the lease as seldom as every 2.2 periods, and it must take over within 5 s.
	o.Generic.LeaderElection.RetryPeriod.Duration = time.Second
	// Without the cluster's client CA, only certificate logins to /metrics are lost.
	o.Authentication.TolerateInClusterLookupFailure = true
	return o, nil
}

// completeOptions works out what the flags leave open, and refuses values that
// the framework would take and then do nothing with.
func completeOptions(o *options.CloudControllerManagerOptions) error {
	// Outside its cluster, hyperccm must still ask that cluster who its callers are.
	kubeconfig := o.Generic.ClientConnection.Kubeconfig
	o.Authentication.RemoteKubeConfigFile = cmp.Or(o.Authentication.RemoteKubeConfigFile, kubeconfig)
	o.Authorization.RemoteKubeConfigFile = cmp.Or(o.Authorization.RemoteKubeConfigFile, kubeconfig)

	problems := o.NodeController.Validate()
	if kubeconfig == "" && o.Master == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		problems = append(problems, errors.New("hyperccm is not running in a Pod; "+
			"give --kubeconfig for the cluster whose Nodes it serves"))
	}
	// With no kubeconfig, client-go warns that the Pod's own credentials "might not work".
	// With an empty one it uses them quietly.
	if kubeconfig == "" && o.Master == "" && len(problems) == 0 {
		o.Generic.ClientConnection.Kubeconfig = os.DevNull
	}
	return errors.Join(problems...)
}

const nodesAloneFix = "To serve Nodes alone, give hyperccm --controllers=cloud-node,cloud-node-lifecycle, " +
	"and keep the old CCM for the rest with " +
	"--controllers=service,route,node-ipam --leader-elect-resource-name=cloud-controller-manager-services."

// checkNetworkOptions refuses what the Service, route and node-ipam controllers cannot work with, if they are on.
func checkNetworkOptions(
	o *options.CloudControllerManagerOptions, ipam *provider.NodeIPAMFlags, backends []core.Backend,
) error {
	controllers := canonicalControllers(o.Generic.Controllers)
	on := func(name string) bool { return managerapp.IsControllerEnabled(name, nil, controllers) }
	flags := o.KubeCloudShared
	routing := on(names.NodeRouteController) && flags.ConfigureCloudRoutes && flags.ClusterCIDR != ""
	var refusals []error
	var badCIDR error
	for _, backend := range backends {
		routes := routing && backend.Router != nil
		if routes || on(names.ServiceLBController) && backend.ServesServices() {
			refusals = append(refusals, backend.NetworkErr)
		}
		if routes {
			badCIDR = provider.CheckClusterCIDR(flags.ClusterCIDR)
		}
	}
	if err := errors.Join(refusals...); err != nil {
		return fmt.Errorf("%w\n%s", err, nodesAloneFix)
	}
	assigns := flags.AllocateNodeCIDRs && on(provider.NodeIPAMController)
	if badCIDR == nil && assigns && provider.AssignsPodCIDRs(controllers, backends) {
		return ipam.Check(flags.KubeCloudSharedConfiguration)
	}
	return badCIDR
}

// connectAsTheControllers returns a client for use before the framework has made its own.
func connectAsTheControllers(o *options.CloudControllerManagerOptions) (kubernetes.Interface, error) {
	if err := completeOptions(o); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags(o.Master, o.Generic.ClientConnection.Kubeconfig)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// canonicalControllers replaces the aliases in the value of --controllers.
func canonicalControllers(chosen []string) (controllers []string) {
	for _, given := range chosen {
		name := strings.TrimPrefix(given, "-")
		sign := strings.TrimSuffix(given, name)
		controllers = append(controllers, sign+cmp.Or(names.CCMControllerAliases()[name], name))
	}
	return controllers
}
