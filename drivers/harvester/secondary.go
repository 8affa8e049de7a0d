package harvester

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

const (
	// primaryKey names the Service whose address a secondary shares: as
	// namespace/name in an annotation, and as namespace.name in a label.
	primaryKey = cp + "primary-service"
	// sharersAnnotation is on a primary's object. It holds the UIDs, joined by commas, of the Services of other
	// namespaces that shared the address when hyperccm first saw it. It is stored, so it must not change.
	sharersAnnotation = "hyperccm.io/earlier-sharers"
)

// consent says whether a Service may share a primary's address.
type consent int

const (
	refused consent = iota
	given
	// inherited is for a Service that was already sharing the address before consent was required.
	inherited
)

func primaryLabel(primary *v1.Service) string { return primary.Namespace + "." + primary.Name }

func (b *balancer) ensureSecondary(ctx context.Context, service *v1.Service, f found) (core.Balance, error) {
	named, services := service.Annotations[primaryKey], b.cluster.Services()
	refuse := func(format string, args ...any) (core.Balance, error) {
		why := fmt.Sprintf(format, args...)
		return core.Balance{}, fmt.Errorf("the annotation %s names %.200q, %s", primaryKey, named, why)
	}
	i := slices.IndexFunc(services, func(s *v1.Service) bool { return keyOf(s) == named })
	if i < 0 {
		return refuse("which is no LoadBalancer Service; write namespace/name")
	}
	primary := services[i]
	network, address := primary.Annotations[cp+"network"], sharedAddress(primary)
	allow := fmt.Sprintf("add %s to that Service's annotation %s", service.Namespace, core.ShareWithAnnotation)
	consent, err := b.consentOf(ctx, primary, service)
	switch own := service.Annotations[cp+"network"]; {
	case err != nil:
		return core.Balance{}, err
	case consent == refused:
		return refuse("which does not share its address with this namespace; %s", allow)
	case primary.Annotations[primaryKey] != "":
		return refuse("which is itself a secondary; name its primary")
	case own != "" && qualified(own) != qualified(network):
		return refuse("which is on another network; remove %snetwork here", cp)
	case address == "":
		return core.Balance{Pending: "The primary Service " + named + " has no address yet."}, nil
	}
	if other, port := b.rivalForPort(service, primary); other != nil {
		return refuse("whose address has port %d in use by %s; choose another port", port, keyOf(other))
	}

	warnings := unhonoured(service, request{})
	if consent == inherited {
		warnings = append(warnings,
			fmt.Sprintf("It goes on sharing the address of %s, but only while that exists; %s.", named, allow))
	}
	// The Service gives up an address of its own only now, when every check has passed.
	return core.Balance{
		Labels: map[string]string{primaryKey: primaryLabel(primary)},
		Annotations: map[string]string{
			vipAddresses: address, cp + "network": network, cp + "ipam": "", vipInterface: "",
		},
		Addresses: []string{address},
		Warning:   virt.JoinSentences(warnings...),
	}, b.replaceObjects(ctx, service, address, f)
}

// sharedAddress returns the address that a primary has to share, or "". The status alone is not
// enough, as it may still show an address that the primary's author named and that we never gave.
func sharedAddress(primary *v1.Service) string {
	has := announced(primary)
	if primary.Annotations[primaryKey] == "" && (has == ingressIP(primary) || has == leaseAddress) {
		return ingressIP(primary)
	}
	return ""
}

// rivalForPort returns a Service on the primary's address that has one of this one's ports, and that port.
func (b *balancer) rivalForPort(service, primary *v1.Service) (*v1.Service, int32) {
	for _, other := range append(b.secondariesOf(primary), primary) {
		// Anyone can give a Service the label. So a Service that the primary does not allow
		// must not keep a port from one that it does allow.
		comesFirst := core.SharesWith(primary, other.Namespace) || !core.SharesWith(primary, service.Namespace)
		for _, port := range service.Spec.Ports {
			isTaken := slices.ContainsFunc(other.Spec.Ports, func(p v1.ServicePort) bool { return p.Port == port.Port })
			if other.UID != service.UID && comesFirst && isTaken {
				return other, port.Port
			}
		}
	}
	return nil, 0
}

// consentOf says whether a Service may share a primary's address. Who shared it earlier is
// read from the primary's object, because a Service's author can write anything on the Service.
func (b *balancer) consentOf(ctx context.Context, primary, service *v1.Service) (consent, error) {
	if core.SharesWith(primary, service.Namespace) {
		return given, nil
	}
	f, err := b.find(ctx, primary)
	if err != nil || f.own == nil || !slices.Contains(b.earlierSharers(f.own, primary), string(service.UID)) {
		return refused, err
	}
	return inherited, nil
}

// earlierSharers returns the UIDs that a primary's object has in sharersAnnotation, or is about to get there.
func (b *balancer) earlierSharers(object *objects.Object, primary *v1.Service) []string {
	if listed, noted := object.GetAnnotations()[sharersAnnotation]; noted {
		return strings.Split(listed, ",")
	}
	uids := sets.New[string]()
	for _, other := range b.secondariesOf(primary) {
		if other.Namespace != primary.Namespace && ingressIP(other) != "" && ingressIP(other) == ingressIP(primary) {
			uids.Insert(string(other.UID))
		}
	}
	return sets.List(uids)
}

// secondariesOf returns the Services that have been given the primary's address.
func (b *balancer) secondariesOf(primary *v1.Service) []*v1.Service {
	isUnrelated := func(s *v1.Service) bool { return s.Labels[primaryKey] != primaryLabel(primary) }
	return slices.DeleteFunc(b.cluster.Services(), isUnrelated)
}
