package harvester

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// These are the values of the ipam annotation. Harvester itself knows only pool and dhcp.
const (
	ipamPool   = "pool"
	ipamDHCP   = "dhcp"
	ipamStatic = "static"
)

// leaseAddress is what Harvester gives under dhcp. It has kube-vip ask for a lease.
const leaseAddress = "0.0.0.0"

// request is what a Service asks for, unless it shares the address of a primary.
type request struct {
	ipam string
	// network is a namespace/name, or empty.
	network string
	// address is the fixed one that it asks for, if any. It need not be valid.
	address string
}

func readRequest(service *v1.Service) (request, error) {
	asked := request{
		ipam:    cmp.Or(service.Annotations[cp+"ipam"], ipamPool),
		network: qualified(service.Annotations[cp+"network"]),
	}
	switch asked.ipam {
	case ipamPool:
		asked.address = canonical(service.Spec.LoadBalancerIP)
	case ipamDHCP:
	case ipamStatic:
		asked.address = canonical(cmp.Or(service.Spec.LoadBalancerIP, service.Annotations[vipAddresses]))
		if asked.address == "" {
			return request{}, fmt.Errorf("the annotation %sipam is static, but the Service names no address; "+
				"set spec.loadBalancerIP", cp)
		}
	default:
		return request{}, fmt.Errorf("the annotation %sipam must be pool, dhcp or static", cp)
	}
	return asked, nil
}

// unhonoured returns a warning for each thing that a Service asks for, and that has no effect on Harvester.
func unhonoured(service *v1.Service, asked request) (warnings []string) {
	known := []string{"ipam", "network", "project", "namespace", "primary-service"}
	var ignored []string
	for _, key := range slices.Sorted(maps.Keys(service.Annotations)) {
		name, ours := strings.CutPrefix(key, cp)
		if ours && !slices.Contains(known, name) && service.Annotations[key] != "" {
			ignored = append(ignored, key)
		}
	}
	if len(ignored) > 0 {
		warnings = append(warnings,
			fmt.Sprintf("These annotations have no effect; remove them: %.500s.", strings.Join(ignored, ", ")))
	}
	ip := canonical(service.Spec.LoadBalancerIP)
	if asked.address == "" && ip != "" && ip != leaseAddress && ip != ingressIP(service) {
		warnings = append(warnings,
			"spec.loadBalancerIP has no effect beside ipam: dhcp or primary-service; remove one of them.")
	}
	family := v1.IPv4Protocol
	if strings.Contains(asked.address, ":") {
		family = v1.IPv6Protocol
	}
	families := service.Spec.IPFamilies
	mayLackOne := ptr.Deref(service.Spec.IPFamilyPolicy, "") == v1.IPFamilyPolicyPreferDualStack
	if len(families) > 0 && !slices.Contains(families, family) || len(families) > 1 && !mayLackOne {
		warnings = append(warnings,
			fmt.Sprintf("The Service gets one %s address, and no other; set ipFamilies to that alone.", family))
	}
	return warnings
}

// canonical spells an address in one way, so that two can be compared as text. Other text is only trimmed.
func canonical(text string) string {
	text = strings.TrimSpace(text)
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.String()
	}
	return text
}

// qualified reads a bare network name as cloud-provider-harvester does. Harvester's pools know only the long form.
func qualified(network string) string {
	if network == "" || strings.Contains(network, "/") {
		return network
	}
	return "default/" + network
}
