package snapshot

import (
	"maps"
	"net/netip"
	"time"

	"github.com/hyperccm/hyperccm/core/internal/address"
)

// releasedIPMemory is how long an address is still taken for a Service's after the Service gave it up. A
// platform goes on reporting an address for some time after the guest has let go of it.
const releasedIPMemory = time.Hour

// ServiceIPs holds the addresses of the cluster's LoadBalancer Services. A guest that
// announces one has it on its NIC, where it looks like the guest's own.
type ServiceIPs struct {
	// inUse counts the Services that have each address.
	inUse map[netip.Addr]int
	// releasedAt holds when a Service last gave each address up.
	releasedAt map[netip.Addr]time.Time
}

// has reports whether a Service has the address, or had it recently.
func (s ServiceIPs) has(ip netip.Addr, now time.Time) bool {
	released, ok := s.releasedAt[ip]
	return s.inUse[ip] > 0 || ok && now.Sub(released) < releasedIPMemory
}

func newServiceIPs() ServiceIPs {
	return ServiceIPs{inUse: map[netip.Addr]int{}, releasedAt: map[netip.Addr]time.Time{}}
}

// Replace notes that one Service has given up some addresses, and taken others.
func (s ServiceIPs) Replace(released, taken []netip.Addr, now time.Time) {
	maps.DeleteFunc(s.releasedAt, func(_ netip.Addr, at time.Time) bool { return now.Sub(at) > releasedIPMemory })
	for _, ip := range released {
		s.inUse[ip]--
		s.releasedAt[ip] = now
		if s.inUse[ip] == 0 {
			delete(s.inUse, ip)
		}
	}
	for _, ip := range taken {
		s.inUse[ip]++
	}
}

// ServiceUse returns what the address policy needs to know of the Services.
func (s *Snapshot) ServiceUse(now time.Time) address.UseOf {
	return func(ip netip.Addr) address.ServiceUse {
		switch {
		case s.AnnouncedIPs.has(ip, now):
			return address.AnnouncedByGuest
		case s.ServiceIPs.has(ip, now):
			return address.NamedByService
		}
		return address.NoService
	}
}
