package provider

import (
	"context"
	"slices"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"

	"github.com/hyperccm/hyperccm/core"
)

// starter starts one controller on the leader.
type starter func(*manager, context.Context, managerapp.ControllerContext) error

// controllers holds every controller, under the name that --controllers takes.
var controllers = map[string]struct {
	// whyOff says why the controller has no work, or returns "".
	whyOff func(*launcher) string
	start  starter
}{
	names.CloudNodeController:          {noInstances, (*manager).startNodeController},
	names.CloudNodeLifecycleController: {noInstances, (*manager).startLifecycleController},
	names.ServiceLBController:          {noLoadBalancers, (*manager).startServiceControllers},
	names.NodeRouteController:          {noRoutes, (*manager).startRouteControllers},
	NodeIPAMController:                 {noPodCIDRs, (*manager).startIPAMController},
}

// Controllers is the table of controllers that the framework's command takes.
type Controllers map[string]app.ControllerInitFuncConstructor

// NewControllers returns every controller. They run only with the cloud provider that Serve returns.
func NewControllers() Controllers {
	table := Controllers{}
	for name, c := range controllers {
		table[name] = app.ControllerInitFuncConstructor{Constructor: c.start.construct}
	}
	return table
}

func (start starter) construct(
	_ app.ControllerInitContext, _ *appconfig.CompletedConfig, provider cloudprovider.Interface,
) app.InitFunc {
	return func(ctx context.Context, framework managerapp.ControllerContext) (controller.Interface, bool, error) {
		m, err := provider.(*launcher).start(ctx)
		if err == nil {
			err = start(m, ctx, framework)
		}
		return nil, err == nil, err
	}
}

func noInstances(l *launcher) string {
	if !l.ServesNodes {
		return "the cloud-config turns instances off"
	}
	return ""
}

func noLoadBalancers(l *launcher) string {
	if !slices.ContainsFunc(l.options.Backends, core.Backend.ServesServices) {
		return "the driver offers no load balancers"
	}
	return ""
}

func noRoutes(l *launcher) string {
	switch flags := l.options.Config.ComponentConfig.KubeCloudShared; {
	case !slices.ContainsFunc(l.options.Backends, func(b core.Backend) bool { return b.Router != nil }):
		return "the driver offers no routes"
	case !flags.ConfigureCloudRoutes:
		return "--configure-cloud-routes is false"
	case flags.ClusterCIDR == "":
		return "routes need --cluster-cidr"
	}
	return ""
}

func noPodCIDRs(l *launcher) string {
	flags := l.options.Config.ComponentConfig
	if !flags.KubeCloudShared.AllocateNodeCIDRs {
		return "--allocate-node-cidrs is false"
	}
	if !AssignsPodCIDRs(flags.Generic.Controllers, l.options.Backends) {
		return "this platform's own CCM ignores --allocate-node-cidrs; " +
			"to have hyperccm assign pod CIDRs, name node-ipam in --controllers"
	}
	return ""
}
