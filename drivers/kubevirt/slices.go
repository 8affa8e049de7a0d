package kubevirt

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

const (
	// sliceManager is the name that cloud-provider-kubevirt uses, so that each program adopts the other's slices.
	sliceManager = "kubevirt-eps-controller"
	sliceSize    = 100
)

var (
	// kubernetesManagers make slices from a selector, and from the Endpoints that a selector has left behind.
	kubernetesManagers = []string{"endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"}
	// drainingSelector fits no Pod. It has Kubernetes empty the endpoints that it made, which it would
	// otherwise keep for good once the selector is gone. Deleting them would need more permissions.
	drainingSelector = map[string]string{"hyperccm.io/draining": "true"}
)

// ensureSlices points an infra Service at the VMs that run the tenant's Pods, unless its selector does that.
// When the Service changes from one way to the other, the new way works before the old one is removed.
// It returns the infra Service as it is afterwards.
func (b *balancer) ensureSlices(ctx context.Context, stored *objects.Object,
	tenant *v1.Service,
) (_ *objects.Object, noNodes bool, _ error) {
	infra, err := objects.As[v1.Service](stored)
	if err != nil {
		return nil, false, err
	}
	ours, selectedPods, err := b.readSlices(ctx, infra.Name)
	if err != nil {
		return nil, false, err
	}
	selects := infra.Spec.Selector != nil && !maps.Equal(infra.Spec.Selector, drainingSelector)
	if b.wantsSelector(tenant) && selects && (selectedPods || len(ours) == 0) {
		return stored, false, b.slices.Delete(ctx, ours...)
	}
	endpoints, known := b.cluster.Endpoints(tenant)
	if !known {
		return stored, false, nil // Nothing changes until the endpoints are known.
	}
	usable := slices.DeleteFunc(slices.Clone(endpoints), func(endpoint core.Endpoint) bool { return endpoint.Excluded })
	noNodes = len(endpoints) > 0 && len(usable) == 0
	if err := b.replaceSlices(ctx, infra.Name, ours, slicesFor(infra, usable)); err != nil || b.wantsSelector(tenant) {
		return stored, noNodes, err
	}
	stored, err = objects.Edit(ctx, b.services, stored, func(infra *v1.Service) {
		infra.Spec.Selector = nil
		// A dry run skips the draining step, so that it shows the final state.
		if selectedPods && !dryrun.Active(ctx) {
			infra.Spec.Selector = drainingSelector
		}
	})
	return stored, noNodes, err
}

// readSlices returns our slices of an infra Service, and whether those of Kubernetes hold any Pod.
func (b *balancer) readSlices(ctx context.Context, name string) (ours []*objects.Object, selectedPods bool, _ error) {
	all, err := b.slices.Find(ctx, byService, name)
	if err != nil {
		return nil, false, err
	}
	for _, stored := range all {
		manager := stored.GetLabels()[discoveryv1.LabelManagedBy]
		if manager == sliceManager {
			ours = append(ours, stored)
		} else if slices.Contains(kubernetesManagers, manager) {
			slice, err := objects.As[discoveryv1.EndpointSlice](stored)
			if err != nil {
				return nil, false, err
			}
			isPod := func(e discoveryv1.Endpoint) bool { return e.TargetRef != nil && e.TargetRef.Kind == "Pod" }
			selectedPods = selectedPods || slices.ContainsFunc(slice.Endpoints, isPod)
		}
	}
	return ours, selectedPods, nil
}

func slicesFor(infra *v1.Service, endpoints []core.Endpoint) (wanted []discoveryv1.EndpointSlice) {
	var ports []discoveryv1.EndpointPort
	for _, port := range infra.Spec.Ports {
		if port.TargetPort == closedPort {
			return nil
		}
		ports = append(ports, discoveryv1.EndpointPort{
			Name: &port.Name, Protocol: &port.Protocol, Port: &port.TargetPort.IntVal,
		})
	}
	sliceLabels := maps.Clone(infra.Labels)
	sliceLabels[discoveryv1.LabelServiceName] = infra.Name
	sliceLabels[discoveryv1.LabelManagedBy] = sliceManager
	owner := metav1.NewControllerRef(infra, v1.SchemeGroupVersion.WithKind("Service"))
	for _, family := range infra.Spec.IPFamilies {
		for chunk := range slices.Chunk(endpointsOf(endpoints, family), sliceSize) {
			wanted = append(wanted, discoveryv1.EndpointSlice{
				ObjectMeta:  metav1.ObjectMeta{Labels: sliceLabels, OwnerReferences: []metav1.OwnerReference{*owner}},
				AddressType: discoveryv1.AddressType(family), Ports: ports, Endpoints: chunk,
			})
		}
	}
	return wanted
}

func endpointsOf(endpoints []core.Endpoint, family v1.IPFamily) (found []discoveryv1.Endpoint) {
	for _, endpoint := range endpoints {
		vm := endpoint.VM
		i := slices.IndexFunc(endpoint.IPs, func(ip netip.Addr) bool { return ip.Is4() == (family == v1.IPv4Protocol) })
		if i < 0 {
			continue
		}
		entry := discoveryv1.Endpoint{
			Addresses: []string{endpoint.IPs[i].String()},
			Conditions: discoveryv1.EndpointConditions{
				Ready:       new(vm.Booted && endpoint.Ready),
				Serving:     new(vm.Booted && endpoint.Serving),
				Terminating: &endpoint.Terminating,
			},
		}
		if vm.Host != "" {
			entry.NodeName = &vm.Host
		}
		found = append(found, entry)
	}
	return found
}

// replaceSlices fills the slices that exist before it makes any, and deletes the
// rest last. A new one has a fixed name, so that a second try cannot double it.
func (b *balancer) replaceSlices(ctx context.Context, service string, spare []*objects.Object,
	wanted []discoveryv1.EndpointSlice,
) error {
	taken := map[string]bool{}
	for _, slice := range spare {
		taken[slice.GetName()] = true
	}

	for _, want := range wanted {
		var stored *objects.Object
		var name string
		hasSameType := func(s *objects.Object) bool { return s.Object["addressType"] == string(want.AddressType) }
		if i := slices.IndexFunc(spare, hasSameType); i >= 0 {
			stored, name = spare[i], spare[i].GetName()
			spare = slices.Delete(spare, i, i+1)
		}
		for n := 0; name == "" || stored == nil && taken[name]; n++ {
			name = fmt.Sprintf("%s-%s-%03d", service, strings.ToLower(string(want.AddressType)), n)
		}
		taken[name] = true
		_, err := objects.Edit(ctx, b.slices, stored, func(slice *discoveryv1.EndpointSlice) {
			slice.TypeMeta = metav1.TypeMeta{APIVersion: discoveryv1.SchemeGroupVersion.String(), Kind: "EndpointSlice"}
			slice.Name = name
			for key, value := range want.Labels {
				metav1.SetMetaDataLabel(&slice.ObjectMeta, key, value)
			}
			slice.OwnerReferences = want.OwnerReferences
			slice.AddressType = want.AddressType
			slice.Ports = want.Ports
			slice.Endpoints = want.Endpoints
		})
		if err != nil {
			return err
		}
	}
	return b.slices.Delete(ctx, spare...)
}
