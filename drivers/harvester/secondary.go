package harvester

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// primaryKey names the Service whose address a secondary shares: as
// namespace/name in an annotation, and as namespace.name in a label.
const primaryKey = cp + "primary-service"

func primaryLabel(primary *v1.Service) string { return primary.Namespace + "." + primary.Name }

func (b *balancer) ensureSecondary(ctx context.Context, service *v1.Service, f found) (core.Balance, error) {
	named, services := service.Annotations[primaryKey], b.cluster.Services()
	refuse := func(format string, args ...any) (core.Balance, error) {
		return core.Balance{}, fmt.Errorf("the annotation %s names %q, %s", primaryKey, named, fmt.Sprintf(format, args...))
	}
	i := slices.IndexFunc(services, func(s *v1.Service) bool { return keyOf(s) == named })
	if i < 0 {
		return refuse("which is no LoadBalancer Service; write namespace/name")
	}
	primary := services[i]
	network := primary.Annotations[cp+"network"]
	switch own := service.Annotations[cp+"network"]; {
	case primary.Annotations[primaryKey] != "":
		return refuse("which is itself a secondary; name its primary")
	case own != "" && qualified(own) != qualified(network):
		return refuse("which is on another network; remove %snetwork here", cp)
	case ingressIP(primary) == "":
		return core.Balance{Pending: "The primary Service " + named + " has no address yet."}, nil
	}
	for _, other := range append(b.secondariesOf(primary), primary) {
		for _, port := range service.Spec.Ports {
			if other.UID != service.UID && slices.ContainsFunc(other.Spec.Ports, func(p v1.ServicePort) bool { return p.Port == port.Port }) {
				return refuse("whose address has port %d in use by %s; choose another port", port.Port, keyOf(other))
			}
		}
	}

	// Only now, with all in order, does it give up an address of its own.
	address := ingressIP(primary)
	return core.Balance{
		Labels:      map[string]string{primaryKey: primaryLabel(primary)},
		Annotations: map[string]string{vipAddresses: address, cp + "network": network, cp + "ipam": "", vipInterface: ""},
		Addresses:   []string{address},
		Warning:     joinSentences(unhonoured(service, request{})...),
	}, b.replaceObjects(ctx, service, address, f)
}

// secondariesOf returns the Services that have been given the primary's address.
func (b *balancer) secondariesOf(primary *v1.Service) []*v1.Service {
	return slices.DeleteFunc(b.cluster.Services(), func(s *v1.Service) bool { return s.Labels[primaryKey] != primaryLabel(primary) })
}
