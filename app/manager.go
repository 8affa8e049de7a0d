package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/healthz"
	cloudprovider "k8s.io/cloud-provider"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/app/internal/health"
	"github.com/hyperccm/hyperccm/app/internal/reload"
	"github.com/hyperccm/hyperccm/app/internal/stepdown"
	"github.com/hyperccm/hyperccm/charts"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/provider"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// manager holds what we add to the framework's command, which runs the controllers.
type manager struct {
	drivers     Drivers
	options     *options.CloudControllerManagerOptions
	azure       azureFlags
	harvester   harvesterFlags
	vsphere     vsphereFlags
	controllers provider.Controllers
	fence       stepdown.Fence
	// stop is closed by SIGTERM or SIGINT.
	stop chan struct{}

	source configSource
	opened cloudconfig.Opened
}

// prepare opens the cloud-config and completes the flags from it. It runs before the framework opens a port or
// calls a cluster, so that a mistake is the first thing that the user sees.
func (m *manager) prepare(given *pflag.FlagSet) (err error) {
	flags := m.options.KubeCloudShared
	dropOldControllers(m.options)
	path := flags.CloudProvider.CloudConfigFile
	if path == standardInput {
		return errors.New("the controllers read the cloud-config again when it changes, so give --cloud-config a path")
	}
	m.source = configSource{opener: m.drivers.opener(flags.CloudProvider.Name), path: path, secret: &m.azure.secret}
	m.source.fenceWith(&m.fence)
	if m.opened, err = m.source.open(); err != nil {
		return err
	}
	m.opened.Warnings = append(m.opened.Warnings, m.azure.warnings(m.options)...)

	flags.CloudProvider.Name = m.opened.Provider()
	if lease := m.drivers[m.opened.Provider()].Lease; lease != "" && !given.Changed("leader-elect-resource-name") {
		m.options.Generic.LeaderElection.ResourceName = lease
	}
	if given.Changed("route-reconciliation-period") {
		for i := range m.opened.Backends {
			m.opened.Backends[i].Routes.Period = flags.RouteReconciliationPeriod.Duration
		}
	}
	if !given.Changed("cluster-name") {
		flags.ClusterName = cmp.Or(m.opened.Command.ClusterName, flags.ClusterName)
	}
	return errors.Join(
		m.harvester.applyTo(&m.opened, given),
		m.vsphere.applyTo(m.opened.Backends),
		checkNetworkOptions(m.options, &m.azure.ipam, m.opened.Backends),
		completeOptions(m.options),
		checkFencing(m.opened.Backends),
	)
}

// checkFencing fails if a platform refuses what nodes.fence needs. One that cannot be reached stops nothing.
func checkFencing(backends []core.Backend) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, backend := range backends {
		if fencer, ok := backend.Driver.(core.Fencer); ok && backend.Nodes.Fencing.On {
			if err := fencer.CheckFencing(ctx); err != nil {
				return fmt.Errorf("nodes.fence: backend %q cannot power VMs off: %w", backend.Name, err)
			}
		}
	}
	return nil
}

// start is called by the framework on every replica, once logging is set up and before a leader is elected.
func (m *manager) start(config *appconfig.CompletedConfig) cloudprovider.Interface {
	name, backends := m.opened.Provider(), m.opened.Backends
	klog.InfoS("Starting hyperccm", "version", charts.Version(), "driver", name, "backends", len(backends))
	for _, warning := range m.opened.Warnings {
		klog.Warning(warning)
	}
	ctx := wait.ContextForChannel(m.stop)
	m.fence.Enclose(config)
	m.source.running = true
	// A replica that stands by keeps its credentials current too.
	go reload.Run(ctx, m.opened, m.azure.secret.changed, m.source.open)

	live := healthz.NamedCheck("leaderElection", m.fence.CheckLease)
	ready := health.NewReadiness(ctx, config.VersionedClient, config.Kubeconfig.Host, backends)
	if err := health.Serve(config, live, ready, m.stop); err != nil {
		klog.ErrorS(err, "Cannot serve health checks and metrics")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
	return m.controllers.Serve(provider.Options{Name: name, Config: config, Backends: backends, IPAM: m.azure.ipam})
}
