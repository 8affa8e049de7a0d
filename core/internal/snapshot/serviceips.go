package snapshot

import (
	"maps"
	"net/netip"
	"time"

	"github.com/hyperccm/hyperccm/core/internal/address"
)

// ReleasedIPMemory outlasts the time for which a platform still reports an address
// that its guest has let go of.
const ReleasedIPMemory = time.Hour

// ServiceIPs holds the addresses of the cluster's LoadBalancer Services. A guest that
// announces one has it on its NIC, where it looks like the guest's own.
type ServiceIPs struct {
	// InUse counts the Services that have each address.
	InUse map[netip.Addr]int
	// ReleasedAt holds when a Service last gave each address up.
	ReleasedAt map[netip.Addr]time.Time
}

// Has reports whether a Service has the address, or had it recently.
func (s ServiceIPs) Has(ip netip.Addr, now time.Time) bool {
	released, ok := s.ReleasedAt[ip]
	return s.InUse[ip] > 0 || ok && now.Sub(released) < ReleasedIPMemory
}

func newServiceIPs() ServiceIPs {
	return ServiceIPs{InUse: map[netip.Addr]int{}, ReleasedAt: map[netip.Addr]time.Time{}}
}

// Replace notes that one Service has given up some addresses, and taken others.
func (s ServiceIPs) Replace(released, taken []netip.Addr, now time.Time) {
	maps.DeleteFunc(s.ReleasedAt, func(_ netip.Addr, at time.Time) bool { return now.Sub(at) > ReleasedIPMemory })
	for _, ip := range released {
		s.InUse[ip]--
		s.ReleasedAt[ip] = now
		if s.InUse[ip] == 0 {
			delete(s.InUse, ip)
		}
	}
	for _, ip := range taken {
		s.InUse[ip]++
	}
}

// ServiceUse returns what the address policy needs to know of the Services.
func (s *Snapshot) ServiceUse(now time.Time) func(netip.Addr) address.ServiceUse {
	return func(ip netip.Addr) address.ServiceUse {
		switch {
		case s.AnnouncedIPs.Has(ip, now):
			return address.AnnouncedByGuest
		case s.ServiceIPs.Has(ip, now):
			return address.NamedByService
		}
		return address.NoService
	}
}
