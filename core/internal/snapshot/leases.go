package snapshot

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

const (
	// usualRenewal is how often a kubelet renews its Lease by default.
	usualRenewal = 10 * time.Second
	// PulseInterval is how often the API server is read to show that it answers. After
	// a gap of maxPulseGap, kubelets may have been unable to report, or we to see it.
	PulseInterval = 2 * time.Second
	maxPulseGap   = 3 * PulseInterval
)

// Lease is what has been seen of a kubelet's Lease, by our own clock.
type Lease struct {
	// SeenAt is when it was first seen, or last seen to change. Renewed says that it is the latter.
	SeenAt  time.Time
	Renewed bool
	// Renewal is the time between two renewals.
	Renewal time.Duration

	// stamp comes from the kubelet's clock, so it is only compared.
	stamp  time.Time
	lapsed bool
}

// Lapse is how long a Lease may stand still before its kubelet counts as silent.
func (l Lease) Lapse() time.Duration { return 2 * l.Renewal }

// IsCurrent reports whether the Lease was seen to be renewed, and not too long ago.
func (l Lease) IsCurrent(now time.Time) bool { return l.Renewed && now.Sub(l.SeenAt) < l.Lapse() }

// Leases holds the kubelets' Leases by the names of their Nodes. It is empty unless a backend fails Nodes over.
type Leases struct {
	byName map[string]Lease
	// The API server has answered without a gap from steadySince until pulseAt.
	steadySince, pulseAt time.Time
}

// Get returns a Node's Lease, if it has one.
func (l *Leases) Get(name string) (Lease, bool) {
	lease, found := l.byName[name]
	return lease, found
}

// Len returns the number of Leases.
func (l *Leases) Len() int { return len(l.byName) }

// Observe takes in a version of a Lease, and reports whether it is a renewal, and one that ends a silence.
func (l *Leases) Observe(object *coordinationv1.Lease, now time.Time) (renewed, isBack bool) {
	before, known := l.byName[object.Name]
	next := Lease{SeenAt: now, Renewed: known, Renewal: usualRenewal}
	if object.Spec.RenewTime != nil {
		next.stamp = object.Spec.RenewTime.Time
	}
	// A kubelet renews its Lease four times in the duration that it claims.
	if seconds := object.Spec.LeaseDurationSeconds; seconds != nil && *seconds > 0 {
		next.Renewal = time.Duration(*seconds) * time.Second / 4
	}
	if known && next.stamp.Equal(before.stamp) {
		return false, false
	}
	l.byName[object.Name] = next
	return known, known && !before.IsCurrent(now)
}

// Forget drops a Lease that has been deleted.
func (l *Leases) Forget(name string) { delete(l.byName, name) }

// QuietSince returns from when on a Lease has stood still while we were able to see it change.
func (l *Leases) QuietSince(lease Lease, now time.Time) time.Time {
	if now.Sub(l.pulseAt) > maxPulseGap {
		return now
	}
	return Latest(lease.SeenAt, l.steadySince)
}

// Pulse notes whether the API server has just answered, and returns the Nodes whose Leases have lapsed since.
func (s *Snapshot) Pulse(answered bool, now time.Time) (lapsed []string) {
	l := &s.Leases
	if !answered || now.Sub(l.pulseAt) > maxPulseGap {
		l.steadySince = now
	}
	l.pulseAt = now

	var silent, all int
	for name, lease := range l.byName {
		was := lease.lapsed
		lease.lapsed = now.Sub(l.QuietSince(lease, now)) >= lease.Lapse()
		if lease.lapsed != was {
			l.byName[name] = lease
		}
		if lease.lapsed && !was {
			lapsed = append(lapsed, name)
		}
		if node := s.Nodes.Get(name); node != nil && !node.IsKnownOff() {
			all++
			if lease.lapsed {
				silent++
			}
		}
	}
	for _, backend := range s.NodeBackends {
		if backend.Nodes.Fencing.IsWidespread(silent, all) {
			backend.WidespreadAt = now
		}
	}
	return lapsed
}
