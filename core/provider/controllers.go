package provider

import (
	"context"
	"errors"
	"maps"
	"slices"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

// Controllers returns the framework's controllers under their usual names. Each
// stays off, without an error, where the platform or the flags give it no work.
func Controllers() map[string]app.ControllerInitFuncConstructor {
	controllers := maps.Clone(app.DefaultInitFuncConstructors)
	replace := func(name string, off whyOff, start starter) {
		controllers[name] = app.ControllerInitFuncConstructor{InitContext: controllers[name].InitContext, Constructor: constructor(off, start)}
	}
	replace(names.CloudNodeController, noInstances, (*manager).startNodeController)
	replace(names.CloudNodeLifecycleController, noInstances, (*manager).startLifecycleController)
	replace(names.ServiceLBController, noLoadBalancers, (*manager).startServiceControllers)
	replace(names.NodeRouteController, noRoutes, (*manager).startRouteControllers)
	return controllers
}

// DropIdle removes the controllers that would stay off, of each of which the framework would warn.
// Call it with the provider that New returns, before the framework constructs them.
func DropIdle(controllers map[string]app.ControllerInitFuncConstructor, config *appconfig.CompletedConfig, provider cloudprovider.Interface) {
	for name, off := range map[string]whyOff{
		names.CloudNodeController: noInstances, names.CloudNodeLifecycleController: noInstances,
		names.ServiceLBController: noLoadBalancers, names.NodeRouteController: noRoutes, NodeIPAMController: noPodCIDRs,
	} {
		if why := off(config, provider); why != "" {
			klog.InfoS("Controller stays off", "controller", name, "why", why)
			delete(controllers, name)
		}
	}
}

// whyOff says why a controller has no work, or returns "".
type whyOff func(*appconfig.CompletedConfig, cloudprovider.Interface) string

type starter func(*manager, context.Context, managerapp.ControllerContext) error

func constructor(off whyOff, start starter) app.InitFuncConstructor {
	return func(init app.ControllerInitContext, config *appconfig.CompletedConfig, provider cloudprovider.Interface) app.InitFunc {
		return func(ctx context.Context, framework managerapp.ControllerContext) (controller.Interface, bool, error) {
			if why := off(config, provider); why != "" {
				klog.FromContext(ctx).Info("Controller stays off", "client", init.ClientName, "why", why)
				return nil, false, nil
			}
			l, ok := provider.(*launcher)
			if !ok {
				return nil, false, errors.New("these controllers need the cloud provider that New returns")
			}
			m, err := l.start(ctx, config)
			if err == nil {
				err = start(m, ctx, framework)
			}
			return nil, err == nil, err
		}
	}
}

func anyBackend(provider cloudprovider.Interface, test func(core.Backend) bool) bool {
	l, ok := provider.(*launcher)
	return ok && slices.ContainsFunc(l.backends, test)
}

func noLoadBalancers(_ *appconfig.CompletedConfig, provider cloudprovider.Interface) string {
	if !anyBackend(provider, core.Backend.ServesServices) {
		return "the driver offers no load balancers"
	}
	return ""
}

func noRoutes(config *appconfig.CompletedConfig, provider cloudprovider.Interface) string {
	switch flags := config.ComponentConfig.KubeCloudShared; {
	case !anyBackend(provider, func(b core.Backend) bool { return b.Router != nil }):
		return "the driver offers no routes"
	case !flags.ConfigureCloudRoutes:
		return "--configure-cloud-routes is false"
	case flags.ClusterCIDR == "":
		return "routes need --cluster-cidr"
	}
	return ""
}

func noPodCIDRs(config *appconfig.CompletedConfig, provider cloudprovider.Interface) string {
	if !config.ComponentConfig.KubeCloudShared.AllocateNodeCIDRs {
		return "--allocate-node-cidrs is false"
	}
	if l, ok := provider.(*launcher); ok && !AssignsPodCIDRs(config.ComponentConfig.Generic.Controllers, l.backends) {
		return "this platform's own CCM ignores --allocate-node-cidrs; " +
			"to have hyperccm assign pod CIDRs, name node-ipam in --controllers"
	}
	return ""
}

func noInstances(_ *appconfig.CompletedConfig, provider cloudprovider.Interface) string {
	if _, ok := provider.InstancesV2(); !ok {
		return "the cloud-config turns instances off"
	}
	return ""
}
