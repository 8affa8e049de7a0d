package kubevirt

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/hyperccm/hyperccm/drivers/internal/limit"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

// nobody is a source range that lets nobody in. An empty list would let everybody in.
const nobody = "0.0.0.0/32"

// closedPort is a target port that no Pod has. A Service must keep one port, so the last is closed by pointing it here.
var closedPort = intstr.FromString("hyperccm-closed")

// Narrow changes only what lets traffic in, so the infra cluster takes the write even if it refuses the rest.
func (b *balancer) Narrow(ctx context.Context, tenant *v1.Service) (withhold bool, _ error) {
	stored, infra, err := b.infraOf(ctx, tenant)
	if err != nil || stored == nil {
		return false, err
	}
	asked, err := b.vet(ctx, tenant, infra)
	if err != nil {
		return false, err
	}
	_, err = objects.Edit(ctx, b.services, stored, func(infra *v1.Service) { narrow(infra, asked) })
	return false, err
}

// narrow closes whatever an infra Service has open beyond the request, no matter which side has opened it.
func narrow(infra *v1.Service, asked *request) {
	spec := &infra.Spec
	spec.LoadBalancerSourceRanges = withinRanges(spec.LoadBalancerSourceRanges, asked.Spec.LoadBalancerSourceRanges)
	isRefused := func(ip string) bool { return slices.Contains(asked.refusedIPs, ip) }
	spec.ExternalIPs = slices.DeleteFunc(spec.ExternalIPs, isRefused)

	open := slices.DeleteFunc(slices.Clone(spec.Ports), func(present v1.ServicePort) bool {
		return !slices.ContainsFunc(asked.Spec.Ports, func(port v1.ServicePort) bool { return samePort(present, port) })
	})
	if len(open) == 0 {
		open = spec.Ports[:1]
		open[0].TargetPort = closedPort
	}
	spec.Ports = open
}

func samePort(a, b v1.ServicePort) bool { return a.Port == b.Port && a.Protocol == b.Protocol }

// withinRanges returns the part of the present ranges that the asked ones cover. An empty list means everybody.
func withinRanges(present, asked []string) []string {
	switch {
	case len(asked) == 0, slices.Equal(present, asked):
		return present
	case len(present) == 0:
		return asked
	}
	bounds := make([]netip.Prefix, len(asked))
	for i, text := range asked {
		bounds[i] = netip.MustParsePrefix(text) // readSourceRanges has written it.
	}
	var common []string
	for _, text := range present {
		has, _ := netip.ParsePrefix(strings.TrimSpace(text)) // One that is not valid overlaps none.
		isApart := func(bound netip.Prefix) bool { return !bound.Overlaps(has) }
		overlapping := slices.DeleteFunc(slices.Clone(bounds), isApart)
		if slices.ContainsFunc(overlapping, func(bound netip.Prefix) bool { return bound.Bits() <= has.Bits() }) {
			common = append(common, text)
			continue
		}
		for _, bound := range overlapping {
			common = append(common, bound.String())
		}
	}
	if common == nil {
		return []string{nobody}
	}
	return common
}

// readSourceRanges takes the ranges from the spec, or else from the annotation, as Kubernetes does.
// A range that cannot be read lets nobody in.
func (r *request) readSourceRanges() (ranges []string) {
	items := r.Spec.LoadBalancerSourceRanges
	text := strings.TrimSpace(r.Annotations[v1.AnnotationLoadBalancerSourceRangesKey])
	if len(items) == 0 && text != "" {
		items = strings.SplitN(text, ",", limit.SourceRanges+1)
	}
	if len(items) > limit.SourceRanges {
		r.warnf("The Service has more than %d source ranges, so nobody is let in. Join some of them.",
			limit.SourceRanges)
		return []string{nobody}
	}
	for _, item := range items {
		if cidr, err := netip.ParsePrefix(strings.TrimSpace(item)); err == nil {
			ranges = append(ranges, cidr.Masked().String())
		}
	}
	if len(ranges) < len(items) {
		r.warnf("A source range is not valid, and lets nobody in. Write ranges such as 203.0.113.0/24.")
		return append(ranges, nobody)
	}
	return ranges
}
