package kubevirt

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

// request is a tenant's Service, less the parts that would affect more than its own load balancer.
type request struct {
	*v1.Service
	// warnings say what was left out, or is kept only because it was there before.
	warnings []string
	// refusedIPs are the tenant's externalIPs that the infra Service must not have.
	refusedIPs []string
	// edited holds the annotations that are not copied, and to which the infra side has given a value of its own.
	edited map[string]string
}

func (r *request) warnf(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// vet decides which parts of a tenant's Service are honoured. What the infra Service
// already has goes on working, unless it harms another Service or a VM.
func (b *balancer) vet(ctx context.Context, tenant, infra *v1.Service) (*request, error) {
	r := &request{Service: tenant.DeepCopy(), edited: map[string]string{}}
	r.Spec.LoadBalancerSourceRanges = r.readSourceRanges()
	b.vetAnnotations(r, infra)
	b.vetPorts(r, infra)
	return r, b.vetExternalIPs(ctx, r, infra)
}

func (b *balancer) vetAnnotations(r *request, infra *v1.Service) {
	const fix = "To have them copied, add them to loadBalancer.copyAnnotations in the cloud-config."
	var kept, missed []string
	record, adopting := readCopied(infra)
	for _, key := range slices.Sorted(maps.Keys(r.Annotations)) {
		present, has := infra.Annotations[key]
		_, isConfigured := b.infraAnnotations[key]
		switch {
		case b.copies(key):
			continue
		case isOwnClusters(key), isConfigured:
		case has && present == r.Annotations[key] && (adopting || slices.Contains(record.Annotations, key)):
			kept = append(kept, key)
			continue
		case has && record.Digests != nil && record.Digests[annotationPath(key)] != digest(strconv.Quote(present)):
			r.edited[key] = present
		case isForALoadBalancer(key):
			missed = append(missed, key)
		}
		delete(r.Annotations, key)
	}
	if kept != nil {
		r.warnf("The infra Service keeps the annotations %.500s from before, but loses each that is changed here. %s",
			strings.Join(kept, ", "), fix)
	}
	if missed != nil {
		r.warnf("The annotations %.500s are not copied to the infra Service. %s", strings.Join(missed, ", "), fix)
	}
}

// isNodesOwnPort is true for SSH, etcd, the API server, RKE2's supervisor, and the range around the kubelet's port.
func isNodesOwnPort(port int32) bool {
	return slices.Contains([]int32{22, 2379, 2380, 2381, 6443, 9345}, port) || port >= 10248 && port <= 10259
}

// vetPorts leaves out each port that has no node port,
// because its traffic would go to whatever listens on the VMs themselves.
func (b *balancer) vetPorts(r *request, infra *v1.Service) {
	const fix = "Remove allocateLoadBalancerNodePorts: false, " +
		"or add the port to loadBalancer.allowedVMPorts in the cloud-config."
	var kept, refused []int32
	r.Spec.Ports = slices.DeleteFunc(r.Spec.Ports, func(port v1.ServicePort) bool {
		wasPublished := slices.ContainsFunc(infra.Spec.Ports, func(present v1.ServicePort) bool {
			return samePort(present, port) && present.TargetPort == intstr.FromInt32(port.Port)
		})
		switch {
		case port.NodePort != 0, slices.Contains(b.AllowedVMPorts, int(port.Port)):
		case wasPublished && !isNodesOwnPort(port.Port):
			kept = append(kept, port.Port)
		default:
			refused = append(refused, port.Port)
			return true
		}
		return false
	})
	if kept != nil {
		r.warnf("The ports %v have no node port, and go on leading to the VMs themselves. %s", kept, fix)
	}
	if refused != nil {
		r.warnf("The ports %v have no node port, and are closed, as they would lead to the VMs themselves. %s",
			refused, fix)
	}
}

// vetExternalIPs leaves out the addresses that the operator has not allowed, as every host
// of the infra cluster would divert them to the tenant.
func (b *balancer) vetExternalIPs(ctx context.Context, r *request, infra *v1.Service) error {
	const fix = "To have them copied, add them to loadBalancer.allowedAddresses in the cloud-config."
	var granted, kept []string
	for _, text := range r.Spec.ExternalIPs {
		ip, _ := netip.ParseAddr(text) // One that is not valid is in no range.
		isAllowed := core.Within(b.AllowedAddresses, ip)
		if !isAllowed && !slices.Contains(infra.Spec.ExternalIPs, text) {
			r.refusedIPs = append(r.refusedIPs, text)
			continue
		}
		taken, err := b.isAnothers(ctx, ip, infra)
		switch {
		case err != nil:
			return err
		case taken:
			r.refusedIPs = append(r.refusedIPs, text)
			continue
		case !isAllowed:
			kept = append(kept, text)
		}
		granted = append(granted, text)
	}
	r.Spec.ExternalIPs = granted
	if kept != nil {
		r.warnf("The infra Service keeps the externalIPs %.500s from before. %s", strings.Join(kept, ", "), fix)
	}
	if r.refusedIPs != nil {
		r.warnf("The externalIPs %.500s are not copied. %s Those of a VM or of another Service never are.",
			strings.Join(r.refusedIPs, ", "), fix)
	}
	return nil
}

// isAnothers reports whether a VM or another infra Service has an address.
func (b *balancer) isAnothers(ctx context.Context, ip netip.Addr, infra *v1.Service) (bool, error) {
	if vms, _ := b.cluster.VMs(); slices.ContainsFunc(vms, func(vm *core.VM) bool { return vm.HasAddress(ip) }) {
		return true, nil
	}
	all, err := b.services.Find(ctx, everything, "")
	return slices.ContainsFunc(all, func(stored *objects.Object) bool {
		other, _ := objects.As[v1.Service](stored) // What cannot be decoded has no address.
		isIt := func(ingress v1.LoadBalancerIngress) bool { return ingress.IP == ip.String() }
		has := slices.Contains(other.Spec.ClusterIPs, ip.String()) ||
			slices.ContainsFunc(other.Status.LoadBalancer.Ingress, isIt)
		return has && other.Name != infra.Name
	}), err
}
