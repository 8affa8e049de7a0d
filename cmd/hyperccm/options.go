package main

import (
	"cmp"
	"errors"
	"os"

	"k8s.io/cloud-provider/options"
)

// newOptions returns the framework's options with our defaults. Its own would
// initialise one Node at a time, and fewer than ten a second.
func newOptions() (*options.CloudControllerManagerOptions, error) {
	noWebhooks := 0 // A webhook port costs two RSA keys at every start.
	o, err := options.NewCloudControllerManagerOptionsWithProviderDefaults(options.ProviderDefaults{WebhookBindPort: &noWebhooks})
	if err != nil {
		return nil, err
	}
	o.Generic.ClientConnection.QPS = 500
	o.Generic.ClientConnection.Burst = 1000
	o.NodeController.ConcurrentNodeSyncs = 16
	o.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = 16
	o.ServiceController.ConcurrentServiceSyncs = 8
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
		problems = append(problems, errors.New("hyperccm is not running in a Pod; give --kubeconfig for the cluster whose Nodes it serves"))
	}
	return errors.Join(problems...)
}
