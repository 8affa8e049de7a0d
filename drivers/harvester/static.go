package harvester

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// ensureStatic serves a Service that asks for a fixed address. Harvester has no such mode, so
// there is no object: the operator's ranges keep the address out of its pools.
func (b *balancer) ensureStatic(ctx context.Context, service *v1.Service, asked request,
	f found,
) (core.Balance, error) {
	// Early releases of cloud-provider-harvester wrote the pool's address into spec.loadBalancerIP.
	if asked.ipam == ipamPool && addressOf(f.own) == asked.address {
		return b.ensureObject(ctx, service, asked, f)
	}
	refusal := b.checkRanges(asked.address)
	if refusal == "" {
		holder, err := b.holderOf(ctx, service, asked.address, f)
		if err != nil {
			return core.Balance{}, err
		} else if holder != "" {
			refusal = fmt.Sprintf("The address %s belongs to %s; ask for another.", asked.address, holder)
		}
	}
	var keepsFixed bool
	if refusal != "" && announced(service) != "" {
		var err error
		if keepsFixed, err = b.isEntitled(ctx, service, f); err != nil {
			return core.Balance{}, err
		}
	}

	switch {
	case refusal == "" && addressOf(f.own) == asked.address:
		// The range overlaps a pool, which would give the address away if the object went.
		return announce(service, asked.address), nil
	case refusal == "":
		return announce(service, asked.address), b.replaceObjects(ctx, service, asked.address, f)
	case asked.ipam == ipamPool && (f.own != nil || len(b.staticRanges) == 0):
		balance, err := b.ensureObject(ctx, service, asked, f)
		balance.Warning = virt.JoinSentences(refusal, "Its address comes from a pool.", balance.Warning)
		return balance, err
	case keepsFixed:
		balance := announce(service, service.Annotations[vipAddresses])
		balance.Warning = virt.JoinSentences(refusal, "It keeps the address that it has.")
		return balance, nil
	}
	// kube-vip would announce spec.loadBalancerIP by itself, so it must be told to ignore the Service.
	balance := withdraw(refusal)
	balance.Refused, balance.Withheld = true, true
	if service.Spec.LoadBalancerIP == "" {
		delete(balance.Annotations, vipAddresses) // It is the user's request.
	}
	return balance, nil
}

// checkRanges says why no Service may have an address, or returns "".
func (b *balancer) checkRanges(address string) string {
	ip, err := netip.ParseAddr(address)
	switch {
	case len(b.staticRanges) == 0:
		return "The Service asks for a fixed address, but the cloud-config has no loadBalancer.staticRanges; " +
			"list a range there that is outside Harvester's pools."
	case err != nil || !ip.IsGlobalUnicast():
		return fmt.Sprintf("The Service asks for the address %.80q; write one IP address of the VMs' network.", address)
	case !core.Within(b.staticRanges, ip):
		return fmt.Sprintf("The address %s is outside loadBalancer.staticRanges of the cloud-config; "+
			"ask for one in %v.", ip, b.staticRanges)
	}
	return ""
}

// holderOf names whatever has a better claim to an address.
// If nothing has, it grants the address to the Service and returns "".
func (b *balancer) holderOf(ctx context.Context, service *v1.Service, address string, f found) (string, error) {
	reserved, err := b.store.Find(ctx, byAddress, address)
	if err != nil {
		return "", err
	}
	for _, object := range reserved {
		if !slices.ContainsFunc(f.all(), func(own *objects.Object) bool { return own.GetUID() == object.GetUID() }) {
			return b.store.Describe(object.GetName()), nil
		}
	}
	if rival := b.grant(service, address, !dryrun.Active(ctx)); rival != nil {
		return "the Service " + keyOf(rival), nil
	}
	return "", nil
}

// grant returns the Service that has a better claim to an address.
// If none has and record is set, it notes that the address is this Service's.
func (b *balancer) grant(service *v1.Service, address string, record bool) *v1.Service {
	b.mu.Lock()
	defer b.mu.Unlock()
	asks := func(s *v1.Service) bool {
		asked, _ := readRequest(s) // A bad request asks for nothing.
		return asked.address == address && s.Annotations[primaryKey] == ""
	}
	holds := func(s *v1.Service) bool { return announced(s) == address || asks(s) && b.granted[address] == s.UID }
	// A Service that holds the address wins over one that only asks for it. Among equals, the older wins.
	best := service
	for _, other := range b.cluster.Services() {
		primary := other.Labels[primaryKey]
		sharesOurs := primary != "" && (primary == primaryLabel(service) || holds(service))
		switch {
		case other.UID == service.UID, sharesOurs, !asks(other) && !holds(other):
		case holds(other) && !holds(best), holds(other) == holds(best) && core.CompareAge(other, best) < 0:
			best = other
		}
	}
	if best != service {
		return best
	}
	if record {
		b.granted[address] = service.UID
	}
	return nil
}
