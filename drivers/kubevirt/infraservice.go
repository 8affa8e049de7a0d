package kubevirt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// shape makes the infra Service, which may be new, follow the tenant's. It returns the
// fields in which an edit on the infra side overrides the tenant.
func (b *balancer) shape(infra *v1.Service, asked *request) (overridden []core.FieldChange) {
	tenant, isNew := asked.Service, infra.Name == ""
	infra.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}
	infra.Name = b.ObjectName("", tenant)
	infra.Spec.Type = v1.ServiceTypeLoadBalancer
	labels := map[string]string{
		tenantNameLabel:       tenant.Name,
		tenantNamespaceLabel:  tenant.Namespace,
		virt.ClusterNameLabel: b.cluster.Name,
	}
	maps.Copy(labels, b.infraLabels)
	if uid := b.cluster.Owner.UID; uid != "" {
		labels[objects.OwnerLabel] = uid
	}
	for key, value := range labels {
		metav1.SetMetaDataLabel(&infra.ObjectMeta, key, value)
	}

	// The class and the families cannot change later, so they are set only on a new Service.
	// Dual stack is only ever preferred, as the infra cluster may have one family.
	spec := &infra.Spec
	if isNew && b.InfraClass != "" {
		spec.LoadBalancerClass = &b.InfraClass
	}
	if isNew && !isDualStack(tenant) {
		spec.IPFamilies = tenant.Spec.IPFamilies
	}

	b.shapeSelector(infra, tenant, isNew)
	if len(tenant.Spec.Ports) > 0 {
		spec.Ports = infraPorts(spec.Ports, tenant.Spec.Ports)
	}
	overridden = copyShared(infra, tenant, b.infraAnnotations)
	maps.Copy(infra.Annotations, asked.edited)
	narrow(infra, asked)
	// The tenant's healthCheckNodePort could be taken on this side, so the infra cluster picks its own.
	if spec.ExternalTrafficPolicy != v1.ServiceExternalTrafficPolicyLocal {
		spec.HealthCheckNodePort = 0
	}
	return overridden
}

// isDualStack counts the families and ignores the policy, as a Service can prefer two and still get only one.
func isDualStack(service *v1.Service) bool { return len(service.Spec.IPFamilies) > 1 }

func asksForDualStack(service *v1.Service) bool {
	return ptr.Deref(service.Spec.IPFamilyPolicy, v1.IPFamilyPolicySingleStack) != v1.IPFamilyPolicySingleStack
}

// infraPorts returns the infra Service's ports, which lead to the tenant's node ports.
// It keeps the node ports that the infra cluster has allocated.
func infraPorts(present, tenant []v1.ServicePort) []v1.ServicePort {
	ports := make([]v1.ServicePort, len(tenant))
	for i, port := range tenant {
		if j := slices.IndexFunc(present, func(p v1.ServicePort) bool { return samePort(p, port) }); j >= 0 {
			ports[i] = present[j]
		}
		ports[i].Name = port.Name
		ports[i].Protocol = port.Protocol
		ports[i].Port = port.Port
		ports[i].TargetPort = intstr.FromInt32(cmp.Or(port.NodePort, port.Port))
	}
	return ports
}

// unhonoured returns a warning for each thing that the tenant asks for, and does not get.
func (b *balancer) unhonoured(infra, tenant *v1.Service, overridden []core.FieldChange) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if len(overridden) > 0 {
		var paths []string
		for _, field := range overridden {
			paths = append(paths, field.Path)
		}
		warn("The infra Service keeps its own %.500s. "+
			"Change the field here to have it copied, or correct it there.", strings.Join(paths, ", "))
	}
	for _, key := range slices.Sorted(maps.Keys(b.infraAnnotations)) {
		if value, asked := tenant.Annotations[key]; asked && value != b.infraAnnotations[key] {
			warn("The cloud-config's infraAnnotations override the annotation %s; remove it here.", key)
		}
	}
	if tenant.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal && b.wantsSelector(tenant) {
		warn("Traffic goes to every worker's VM, " +
			"and under the Local policy those with no Pod of this Service drop it. " +
			"Set loadBalancer.enableEPSController in the cloud-config, or use the Cluster policy.")
	}
	if class := ptr.Deref(infra.Spec.LoadBalancerClass, ""); b.InfraClass != "" && class != b.InfraClass {
		warn("The infra Service has the loadBalancerClass %q, which cannot change to loadBalancer.infraClass. "+
			"Delete it to have it made again, with a new address.", class)
	}

	// The rest is known only once the infra cluster has acted.
	ingress := infra.Status.LoadBalancer.Ingress
	if len(ingress) == 0 {
		return warnings
	}
	ip := tenant.Spec.LoadBalancerIP
	wasGiven := slices.ContainsFunc(ingress, func(i v1.LoadBalancerIngress) bool { return i.IP == ip })
	if ip != "" && ip == infra.Spec.LoadBalancerIP && !wasGiven {
		warn("The KubeVirt cluster has not given the loadBalancerIP %.80q. "+
			"Ask for one that its load balancer can give, or remove the field.", ip)
	}
	lacksAFamily := !sets.New(infra.Spec.IPFamilies...).HasAll(tenant.Spec.IPFamilies...)
	if lacksAFamily && ptr.Deref(tenant.Spec.IPFamilyPolicy, "") != v1.IPFamilyPolicyPreferDualStack {
		warn("The infra Service has only the IP families %v. "+
			"Set ipFamilies to those, or give the KubeVirt cluster the other.", infra.Spec.IPFamilies)
	}
	return warnings
}
