package provider

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/route"
	"github.com/hyperccm/hyperccm/core/internal/controller/service"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// CheckClusterCIDR says what is wrong with a value of --cluster-cidr.
func CheckClusterCIDR(flag string) error {
	_, err := route.ParseCIDRs(flag)
	return err
}

func (m *manager) startServiceControllers(ctx context.Context, _ managerapp.ControllerContext) error {
	serving := service.Serving(m.backends)
	shared := service.Options{
		Writer:    m.config.ClientBuilder.ClientOrDie("service-controller"),
		Recorder:  m.recorder,
		Informers: m.config.SharedInformers,
		Cluster: core.Cluster{
			Name: m.config.ComponentConfig.KubeCloudShared.ClusterName, Client: m.config.VersionedClient,
		},
	}
	for i, options := range service.ForEach(serving, m.store, shared) {
		controller, err := service.NewController(options)
		if err != nil {
			return err
		}
		m.store.Subscribe(controller.Changed)
		go func() {
			if m.awaitHandover(ctx, serving[i].HandoverLease, "Services") {
				controller.Run(ctx, int(m.config.ComponentConfig.ServiceController.ConcurrentServiceSyncs))
			}
		}()
	}
	return nil
}

func (m *manager) startRouteControllers(ctx context.Context, _ managerapp.ControllerContext) error {
	cidrs, err := route.ParseCIDRs(m.config.ComponentConfig.KubeCloudShared.ClusterCIDR)
	if err != nil {
		return err
	}
	for _, backend := range m.backends {
		if backend.Router == nil {
			continue
		}
		controller := route.NewController(route.Options{
			Backend: backend.Name, Router: backend.Router, Settings: backend.Routes, ClusterCIDRs: cidrs,
			Store: m.store, Client: m.client, Recorder: m.recorder,
		})
		m.store.Subscribe(func(change state.Change) {
			if change.HasMembers() {
				controller.Wake()
			}
		})
		go func() {
			if m.awaitHandover(ctx, backend.HandoverLease, "routes") {
				controller.Run(ctx, max(cmp.Or(backend.Routes.Period, backend.Nodes.PollInterval), time.Second))
			}
		}()
	}
	return nil
}

// awaitHandover waits for as long as the Lease of another CCM exists, and reports whether the
// work is ours now. That the Lease has run out is not enough, as that CCM may merely be restarting.
func (m *manager) awaitHandover(ctx context.Context, lease, work string) bool {
	if lease == "" || lease == m.config.ComponentConfig.Generic.LeaderElection.ResourceName {
		return true
	}
	leases := m.config.VersionedClient.CoordinationV1().Leases(metav1.NamespaceSystem)
	var warned bool
	return wait.PollUntilContextCancel(ctx, 5*time.Second, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
		defer cancel()
		_, err := leases.Get(ctx, lease, metav1.GetOptions{})
		if err == nil && !warned {
			warned = true
			klog.Warningf("Leaving %s to the CCM that has the Lease kube-system/%s; "+
				"to hand them over, stop that CCM and delete its Lease", work, lease)
		}
		return apierrors.IsNotFound(err) || apierrors.IsForbidden(err), nil
	}) == nil
}
