package state

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// ObserveNode takes in a new Node object, or a new version of one.
func (s *Store) ObserveNode(object *v1.Node) {
	var change Change
	s.write(func() {
		before := s.snapshot.Nodes.Get(object.Name)
		s.snapshot.Nodes.Observe(object, time.Now())
		after := s.snapshot.Nodes.Get(object.Name)
		// The VM may have done anything since it was last probed, if the Node has been Ready or been replaced.
		if before != nil && (before.UID != after.UID || before.Ready && !after.Ready) {
			s.snapshot.SetProbing(object.Name, snapshot.Key{})
		}
		s.coverScopes(after)
		change = s.nodeChanged(before, after)
	})
	change.Nodes = append(change.Nodes, object.Name)
	s.notify(change)
}

// ForgetNode drops a Node that has been deleted.
func (s *Store) ForgetNode(name string) {
	var change Change
	s.write(func() {
		before := s.snapshot.Nodes.Get(name)
		s.snapshot.Nodes.Forget(name)
		s.snapshot.Failovers.Forget(name)
		s.snapshot.SetProbing(name, snapshot.Key{})
		change = s.nodeChanged(before, nil)
	})
	change.Nodes = append(change.Nodes, name)
	s.notify(change)
}

// nodeChanged returns what a change to one Node means to others. Either version may be nil. The lock is held.
func (s *Store) nodeChanged(before, after *snapshot.Node) (change Change) {
	change.addNode(s.snapshot, before, after)
	s.reportBindings()
	return change
}

// sameMember reports whether a change to a Node means nothing to Services and routes.
func sameMember(before, after *snapshot.Node) bool {
	return before.UID == after.UID && before.SystemUUID == after.SystemUUID &&
		before.ProviderID == after.ProviderID && before.Claim == after.Claim &&
		before.AsksForTraffic() == after.AsksForTraffic() &&
		slices.Equal(before.Spec.PodCIDRs, after.Spec.PodCIDRs) &&
		slices.Equal(before.Status.Addresses, after.Status.Addresses) &&
		maps.Equal(before.Labels, after.Labels) && maps.Equal(before.Annotations, after.Annotations)
}

func (s *Store) reportBindings() {
	for _, backend := range s.snapshot.NodeBackends {
		metrics.Bound.WithLabelValues(backend.Name).Set(float64(s.snapshot.Nodes.CountOn(backend.Name)))
	}
}
