package kubevirt

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

const (
	clusterNameLabel = "cluster.x-k8s.io/cluster-name"
	roleLabel        = "cluster.x-k8s.io/role"
)

// balancer gives each Service a LoadBalancer Service in the KubeVirt cluster.
type balancer struct {
	loadBalancerSettings
	namespace        string
	infraLabels      map[string]string
	services, slices *objects.Store
	cluster          core.Cluster
	selectorFitsNone atomic.Bool
}

func newBalancer(client dynamic.Interface, namespace string, s settings) *balancer {
	return &balancer{
		loadBalancerSettings: s.LoadBalancer, namespace: namespace, infraLabels: s.InfraLabels,
		services: objects.New(client, v1.SchemeGroupVersion.WithResource("services"), namespace),
		slices:   objects.New(client, discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), namespace),
	}
}

func (b *balancer) Start(ctx context.Context, cluster core.Cluster) {
	b.cluster = cluster
	b.slices.IndexBy(discoveryv1.LabelServiceName)
	b.services.Start(ctx, func(service *objects.Object) { cluster.Changed(service.GetName()) })
	b.slices.Start(ctx, func(slice *objects.Object) { cluster.Changed(slice.GetLabels()[discoveryv1.LabelServiceName]) })
}

func (b *balancer) ObjectName(_ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (b *balancer) UsesEndpoints() bool { return b.EnableEPSController }

// VMsChanged is true only when the selector has come to fit a VM, or to fit none. The core follows the VMs behind slices.
func (b *balancer) VMsChanged(context.Context) (bool, error) {
	vms, current := b.cluster.VMs()
	fitsNone := current && !slices.ContainsFunc(vms, func(vm *core.VM) bool {
		return vm.Tags[clusterNameLabel] == b.cluster.Name && vm.Tags[roleLabel] == "worker"
	})
	return b.selectorFitsNone.Swap(fitsNone) != fitsNone, nil
}

func (b *balancer) CheckRights(ctx context.Context) []core.Right {
	rights := []core.Right{b.services.CheckRights(ctx)}
	if b.EnableEPSController {
		rights = append(rights, b.slices.CheckRights(ctx))
	}
	return rights
}

func (b *balancer) Ensure(ctx context.Context, tenant *v1.Service) (core.Balance, error) {
	if len(content.IsLabelValue(b.cluster.Name)) > 0 {
		return core.Balance{}, fmt.Errorf("--cluster-name is %q, which is no valid label value; remove any quotes that are part of it", b.cluster.Name)
	}
	stored, err := b.services.Get(ctx, b.ObjectName("", tenant))
	if err != nil {
		return core.Balance{}, err
	}
	infra, err := save(ctx, b.services, stored, func(infra *v1.Service) { b.shape(infra, tenant) })
	if err != nil {
		return core.Balance{}, err
	}

	balance := core.Balance{Status: &infra.Status.LoadBalancer, Warning: b.checkSelector(infra.Spec.Selector)}
	if len(infra.Status.LoadBalancer.Ingress) == 0 {
		balance.Pending = fmt.Sprintf("Service %s/%s of the KubeVirt cluster has no address yet.", b.namespace, infra.Name)
		for _, condition := range infra.Status.Conditions {
			balance.Pending = strings.TrimSpace(balance.Pending + " " + condition.Message)
		}
	}
	if b.EnableEPSController {
		err = b.ensureSlices(ctx, infra, tenant)
	}
	return balance, err
}

func (b *balancer) Remove(ctx context.Context, tenant *v1.Service) error {
	name := b.ObjectName("", tenant)
	if b.EnableEPSController {
		if err := b.replaceSlices(ctx, name, nil, true); err != nil {
			return err
		}
	}
	stored, err := b.services.GetLive(ctx, name)
	if err != nil || stored == nil {
		return err
	}
	return b.services.Delete(ctx, stored)
}

func (b *balancer) checkSelector(selector map[string]string) string {
	if selector == nil || !b.selectorFitsNone.Load() {
		return ""
	}
	return fmt.Sprintf("No VM has the labels %s=%s and %s=worker, so no traffic arrives. Check --cluster-name, and the VMs' templates.",
		clusterNameLabel, b.cluster.Name, roleLabel)
}

// save applies change to the stored object, or to a new one, and writes it if that made a difference.
func save[T any](ctx context.Context, store *objects.Store, stored *objects.Object, change func(*T)) (*T, error) {
	var present, wanted T
	if stored != nil {
		for _, into := range []*T{&present, &wanted} {
			if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, into); err != nil {
				return nil, err
			}
		}
	}
	if change(&wanted); stored != nil && equality.Semantic.DeepEqual(present, wanted) {
		return &present, nil
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&wanted)
	if err != nil {
		return nil, err
	}
	saved, err := store.Save(ctx, stored, &objects.Object{Object: fields})
	if err != nil {
		return nil, err
	}
	var result T
	return &result, runtime.DefaultUnstructuredConverter.FromUnstructured(saved.Object, &result)
}
