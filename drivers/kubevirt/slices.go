package kubevirt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

const (
	// sliceManager is cloud-provider-kubevirt's, so that either adopts the other's slices.
	sliceManager = "kubevirt-eps-controller"
	sliceSize    = 100
)

// ensureSlices points a Service with no selector at the VMs that run the tenant's Pods.
func (b *balancer) ensureSlices(ctx context.Context, infra, tenant *v1.Service) error {
	if infra.Spec.Selector != nil {
		return b.replaceSlices(ctx, infra.Name, nil, false)
	}
	vms, known := b.cluster.EndpointVMs(tenant)
	if !known {
		return nil // The slices stay as they are until it is.
	}

	var ports []discoveryv1.EndpointPort
	for _, port := range infra.Spec.Ports {
		ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal})
	}
	sliceLabels := maps.Clone(infra.Labels)
	sliceLabels[discoveryv1.LabelServiceName], sliceLabels[discoveryv1.LabelManagedBy] = infra.Name, sliceManager

	var wanted []discoveryv1.EndpointSlice
	for _, family := range infra.Spec.IPFamilies {
		for endpoints := range slices.Chunk(endpointsOf(vms, family), sliceSize) {
			wanted = append(wanted, discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{
					Labels: sliceLabels, OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(infra, v1.SchemeGroupVersion.WithKind("Service"))},
				},
				AddressType: discoveryv1.AddressType(family), Ports: ports, Endpoints: endpoints,
			})
		}
	}
	return b.replaceSlices(ctx, infra.Name, wanted, false)
}

func endpointsOf(vms []*core.VM, family v1.IPFamily) []discoveryv1.Endpoint {
	var endpoints []discoveryv1.Endpoint
	for _, vm := range vms {
		i := slices.IndexFunc(vm.Addresses, func(a core.Address) bool {
			return a.Primary && a.IP.IsGlobalUnicast() && a.IP.Is4() == (family == v1.IPv4Protocol)
		})
		if i < 0 {
			continue
		}
		endpoint := discoveryv1.Endpoint{
			Addresses:  []string{vm.Addresses[i].IP.String()},
			Conditions: discoveryv1.EndpointConditions{Ready: &vm.Booted, Serving: &vm.Booted, Terminating: ptr.To(false)},
		}
		if vm.Host != "" {
			endpoint.NodeName = &vm.Host
		}
		endpoints = append(endpoints, endpoint)
	}
	return endpoints
}

// replaceSlices fills the slices that exist before it makes any, and deletes the
// rest last. A new one has a fixed name, so that a second try cannot double it.
func (b *balancer) replaceSlices(ctx context.Context, service string, wanted []discoveryv1.EndpointSlice, live bool) error {
	spare, err := b.slices.Select(ctx, labels.Set{discoveryv1.LabelServiceName: service, discoveryv1.LabelManagedBy: sliceManager}, live)
	if err != nil {
		return err
	}
	slices.SortFunc(spare, func(a, b *objects.Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	taken := map[string]bool{}
	for _, slice := range spare {
		taken[slice.GetName()] = true
	}

	for _, want := range wanted {
		var stored *objects.Object
		var name string
		if i := slices.IndexFunc(spare, func(s *objects.Object) bool { return s.Object["addressType"] == string(want.AddressType) }); i >= 0 {
			stored, name = spare[i], spare[i].GetName()
			spare = slices.Delete(spare, i, i+1)
		}
		for n := 0; name == "" || stored == nil && taken[name]; n++ {
			name = fmt.Sprintf("%s-%s-%03d", service, strings.ToLower(string(want.AddressType)), n)
		}
		taken[name] = true
		_, err := save(ctx, b.slices, stored, func(slice *discoveryv1.EndpointSlice) {
			slice.APIVersion, slice.Kind, slice.Name = discoveryv1.SchemeGroupVersion.String(), "EndpointSlice", name
			slice.Labels, slice.OwnerReferences = want.Labels, want.OwnerReferences
			slice.AddressType, slice.Ports, slice.Endpoints = want.AddressType, want.Ports, want.Endpoints
		})
		if err != nil {
			return err
		}
	}
	for _, slice := range spare {
		if err := b.slices.Delete(ctx, slice); err != nil {
			return err
		}
	}
	return nil
}
