package kubevirt

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// copiedAnnotation holds a copied, as JSON, on the infra Service.
const copiedAnnotation = "hyperccm.io/copied"

// copied is a stored format. It says what came from the tenant, and so must go
// when the tenant drops it. Anything else is the infra side's, and stays.
type copied struct {
	Annotations []string `json:"annotations,omitempty"`
	Fields      []string `json:"fields,omitempty"`
}

// shape makes the infra Service, which may be new, follow the tenant's.
func (b *balancer) shape(infra, tenant *v1.Service) {
	infra.APIVersion, infra.Kind, infra.Name, infra.Spec.Type = "v1", "Service", b.ObjectName("", tenant), v1.ServiceTypeLoadBalancer
	labels := map[string]string{
		"cluster.x-k8s.io/tenant-service-name": tenant.Name, "cluster.x-k8s.io/tenant-service-namespace": tenant.Namespace,
		clusterNameLabel: b.cluster.Name,
	}
	maps.Copy(labels, b.infraLabels)
	for key, value := range labels {
		metav1.SetMetaDataLabel(&infra.ObjectMeta, key, value)
	}

	spec, local := &infra.Spec, tenant.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
	if spec.Selector = nil; !b.Selectorless && (!b.EnableEPSController || !local) {
		spec.Selector = map[string]string{roleLabel: "worker", clusterNameLabel: b.cluster.Name}
	}
	// The tenant's healthCheckNodePort could be taken on this side, so it picks its own.
	if spec.ExternalTrafficPolicy = tenant.Spec.ExternalTrafficPolicy; !local {
		spec.HealthCheckNodePort = 0
	}
	spec.SessionAffinity, spec.SessionAffinityConfig = tenant.Spec.SessionAffinity, tenant.Spec.SessionAffinityConfig
	spec.Ports = infraPorts(spec.Ports, tenant.Spec.Ports)
	copyShared(infra, tenant)
}

// infraPorts keeps the node ports that the infra side has allocated.
func infraPorts(present, tenant []v1.ServicePort) []v1.ServicePort {
	ports := make([]v1.ServicePort, len(tenant))
	for i, port := range tenant {
		if j := slices.IndexFunc(present, func(p v1.ServicePort) bool { return p.Port == port.Port && p.Protocol == port.Protocol }); j >= 0 {
			ports[i] = present[j]
		}
		ports[i].Name, ports[i].Protocol, ports[i].Port = port.Name, port.Protocol, port.Port
		ports[i].TargetPort = intstr.FromInt32(cmp.Or(port.NodePort, port.Port))
	}
	return ports
}

// copyShared handles what either side may set.
func copyShared(infra, tenant *v1.Service) {
	var before, now copied
	_ = json.Unmarshal([]byte(infra.Annotations[copiedAnnotation]), &before) // Without it, all is the infra side's.
	for _, key := range before.Annotations {
		delete(infra.Annotations, key)
	}
	for _, key := range slices.Sorted(maps.Keys(tenant.Annotations)) {
		if key != v1.LastAppliedConfigAnnotation && key != copiedAnnotation {
			metav1.SetMetaDataAnnotation(&infra.ObjectMeta, key, tenant.Annotations[key])
			now.Annotations = append(now.Annotations, key)
		}
	}

	spec := &infra.Spec
	follow := func(field string, tenantHasIt bool, take func()) {
		if tenantHasIt {
			now.Fields = append(now.Fields, field)
		}
		if tenantHasIt || slices.Contains(before.Fields, field) {
			take()
		}
	}
	follow("loadBalancerSourceRanges", len(tenant.Spec.LoadBalancerSourceRanges) > 0, func() { spec.LoadBalancerSourceRanges = tenant.Spec.LoadBalancerSourceRanges })
	follow("loadBalancerIP", tenant.Spec.LoadBalancerIP != "", func() { spec.LoadBalancerIP = tenant.Spec.LoadBalancerIP })
	follow("externalIPs", len(tenant.Spec.ExternalIPs) > 0, func() { spec.ExternalIPs = tenant.Spec.ExternalIPs })

	// The first family of a Service can never change, and the infra cluster may have only one.
	dual := ptr.Deref(tenant.Spec.IPFamilyPolicy, v1.IPFamilyPolicySingleStack) != v1.IPFamilyPolicySingleStack
	if spec.IPFamilies == nil && !dual {
		spec.IPFamilies = tenant.Spec.IPFamilies
	}
	follow("ipFamilyPolicy", dual, func() {
		if spec.IPFamilyPolicy = ptr.To(v1.IPFamilyPolicyPreferDualStack); !dual {
			spec.IPFamilyPolicy = ptr.To(v1.IPFamilyPolicySingleStack)
			spec.IPFamilies, spec.ClusterIPs = spec.IPFamilies[:min(len(spec.IPFamilies), 1)], spec.ClusterIPs[:min(len(spec.ClusterIPs), 1)]
		}
	})

	text, _ := json.Marshal(now) // Strings always encode.
	metav1.SetMetaDataAnnotation(&infra.ObjectMeta, copiedAnnotation, string(text))
}
