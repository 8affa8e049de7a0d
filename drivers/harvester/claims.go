package harvester

import (
	"cmp"
	"context"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
)

// kube-vip announces whatever a Service names, in its annotation or its spec. Anyone who can write
// a Service can name any address there, so a Service is kept from kube-vip until the address is its own.

// Narrow reports whether a Service must be kept from kube-vip. It has nothing to change on Harvester,
// because kube-proxy applies the ports and the source ranges by itself.
func (b *balancer) Narrow(ctx context.Context, service *v1.Service) (withhold bool, _ error) {
	if hasUnappliedRanges(service) {
		return true, nil
	}
	if named(service) == "" {
		return false, nil
	}
	f, err := b.find(ctx, service)
	if err != nil {
		return false, err
	}
	entitled, err := b.isEntitled(ctx, service, f)
	return err == nil && !entitled, err
}

// guard applies Narrow's answer to a balance. An address that we have just given needs no check.
func (b *balancer) guard(ctx context.Context, service *v1.Service, balance core.Balance) (core.Balance, error) {
	if hasUnappliedRanges(service) {
		balance.Pending = "The Service is closed, as nothing on Harvester applies the annotation " +
			v1.AnnotationLoadBalancerSourceRangesKey + ". Move its ranges to spec.loadBalancerSourceRanges."
		balance.Refused = true
	} else if balance.Annotations[vipAddresses] != "" {
		return balance, nil
	}
	withhold, err := b.Narrow(ctx, service)
	if withhold {
		balance.Withheld = true
		balance.Status = &v1.LoadBalancerStatus{}
		balance.Addresses = nil
	}
	return balance, err
}

// hasUnappliedRanges reports whether a Service asks for source ranges in the form that kube-proxy does not read.
func hasUnappliedRanges(service *v1.Service) bool {
	annotated := canonical(service.Annotations[v1.AnnotationLoadBalancerSourceRangesKey])
	return annotated != "" && annotated != "0.0.0.0/0" && len(service.Spec.LoadBalancerSourceRanges) == 0
}

// named returns the address that kube-vip would announce for a Service that it does not ignore, or "".
func named(service *v1.Service) string {
	return canonical(cmp.Or(service.Annotations[vipAddresses], service.Spec.LoadBalancerIP, ingressIP(service)))
}

// isEntitled reports whether a Service may have the address that it names. It may if the address comes from
// its LoadBalancer object, is shared by its primary, or is a free one of the static ranges.
func (b *balancer) isEntitled(ctx context.Context, service *v1.Service, f found) (bool, error) {
	address := named(service)
	if address == addressOf(f.own) {
		return true, nil
	}
	primary := b.cluster.Service(service.Annotations[primaryKey])
	if primary != nil && address == sharedAddress(primary) {
		consent, err := b.consentOf(ctx, primary, service)
		return consent != refused, err
	}
	if ip, _ := netip.ParseAddr(address); !core.Within(b.staticRanges, ip) {
		return false, nil
	}
	ctx, _ = dryrun.Begin(ctx) // In a dry run, holderOf answers without granting the address.
	holder, err := b.holderOf(ctx, service, address, f)
	return err == nil && holder == "", err
}
