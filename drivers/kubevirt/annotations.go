package kubevirt

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// A program in the infra cluster acts on an annotation with that cluster's rights, and may write its DNS or
// its Secrets. So we copy only the annotations that affect nothing but the tenant's own load balancer.

// addressAnnotations pick an address or a pool.
var addressAnnotations = []string{
	"metallb.io/address-pool", "metallb.io/loadBalancerIPs", "metallb.io/allow-shared-ip",
	"metallb.universe.tf/address-pool", "metallb.universe.tf/loadBalancerIPs", "metallb.universe.tf/allow-shared-ip",
	"lbipam.cilium.io/ips", "lbipam.cilium.io/sharing-key", "io.cilium/lb-ipam-ips", "io.cilium/lb-ipam-sharing-key",
	"projectcalico.org/loadBalancerIPs", "projectcalico.org/ipv4pools", "projectcalico.org/ipv6pools",
	"purelb.io/service-group", "purelb.io/addresses", "purelb.io/allow-shared-ip",
	"kube-vip.io/loadbalancerIPs", "cloudprovider.harvesterhci.io/ipam",
}

// behaviourAnnotations say how a load balancer forwards, or keep it off the Internet.
var behaviourAnnotations = []string{
	"service.cilium.io/lb-algorithm", "service.cilium.io/forwarding-mode",
	"service.beta.kubernetes.io/aws-load-balancer-internal", "service.beta.kubernetes.io/aws-load-balancer-scheme",
	"service.beta.kubernetes.io/aws-load-balancer-type", "service.beta.kubernetes.io/aws-load-balancer-proxy-protocol",
	"service.beta.kubernetes.io/azure-load-balancer-internal",
	"service.beta.kubernetes.io/openstack-internal-load-balancer",
	"networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type",
	"loadbalancer.openstack.org/proxy-protocol",
}

// isOwnClusters reports whether an annotation is meant for, or written by, a program in the tenant's own cluster.
// The same program in the infra cluster would misread it. The source ranges get there through the spec instead.
func isOwnClusters(key string) bool {
	return strings.HasPrefix(key, "hyperccm.io/") || slices.Contains([]string{
		v1.LastAppliedConfigAnnotation, v1.AnnotationLoadBalancerSourceRangesKey,
		"kube-vip.io/ignore", "field.cattle.io/publicEndpoints",
	}, key)
}

// copies reports whether a tenant's annotation reaches the infra Service.
func (b *balancer) copies(key string) bool {
	isAllowed := slices.ContainsFunc(b.CopyAnnotations, func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		return key == pattern || isPrefix && strings.HasPrefix(key, prefix)
	})
	isKnown := slices.Contains(addressAnnotations, key) || slices.Contains(behaviourAnnotations, key)
	return (isKnown || isAllowed) && !isOwnClusters(key)
}

// isForALoadBalancer reports whether the author of an annotation that is not copied is likely to miss it.
// Most others, such as Helm's, are meant for the tenant's own cluster.
func isForALoadBalancer(key string) bool {
	words := []string{"loadbalancer", "load-balancer", "metallb", "lbipam", "kube-vip"}
	return slices.ContainsFunc(words, func(word string) bool {
		return strings.Contains(strings.ToLower(key), word)
	})
}
