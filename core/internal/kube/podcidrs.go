package kube

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
)

// PodCIDRs returns a Node's ranges without their host bits, which the API server lets through.
func PodCIDRs(node *v1.Node) (cidrs []netip.Prefix) {
	for _, text := range node.Spec.PodCIDRs {
		if cidr, err := netip.ParsePrefix(text); err == nil {
			cidrs = append(cidrs, cidr.Masked())
		}
	}
	return cidrs
}

// IsInside reports whether all of a pod CIDR lies in one of the cluster's ranges.
func IsInside(cidr, cluster netip.Prefix) bool {
	return cluster.Contains(cidr.Addr()) && cluster.Bits() <= cidr.Bits()
}
