package address

import (
	"encoding/json"
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/hyperccm/hyperccm/core"
)

// providedIPs returns the kubelet's --node-ip: none, one, or one of each family.
func providedIPs(node *v1.Node) ([]netip.Addr, error) {
	annotation, ok := node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr]
	if !ok {
		return nil, nil
	}
	parsed, err := nodeutil.ParseNodeIPAnnotation(annotation)
	if err != nil {
		return nil, fmt.Errorf("annotation %s: %w", cloudapi.AnnotationAlphaProvidedIPAddr, err)
	}
	var ips []netip.Addr
	for _, raw := range parsed {
		ip, _ := netip.AddrFromSlice(raw)
		ips = append(ips, ip.Unmap())
	}
	return ips, nil
}

// hiddenRanges returns the ranges that are not published as ExternalIP. They come from the settings if
// nodes.addresses.internal picks the InternalIP, and otherwise from an annotation of the Node.
func hiddenRanges(policy core.AddressPolicy, node *v1.Node, steered bool) []core.CIDR {
	if len(policy.Internal) > 0 && !steered {
		return policy.HideExternal
	}
	var hidden []core.CIDR
	if policy.IgnoreNodeIP || json.Unmarshal([]byte(node.Annotations[policy.HideAnnotation]), &hidden) != nil {
		return nil
	}
	return hidden
}
