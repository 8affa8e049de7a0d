package state

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// WatchLeases follows the kubelets' Leases until ctx ends, if any backend fails Nodes over.
func (s *Store) WatchLeases(ctx context.Context, client kubernetes.Interface) {
	// The backends never change, so they are read without the lock.
	if !slices.ContainsFunc(s.snapshot.Backends, func(b *snapshot.Backend) bool { return b.FailsOver() }) {
		return
	}
	informer := coordinationinformers.NewTypedLeaseInformer(client, v1.NamespaceNodeLease, 0, nil)
	// These fail only on an informer that has been started.
	utilruntime.Must(informer.SetTransform(trimLease))
	registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*coordinationv1.Lease]{
		AddFunc:    s.ObserveLease,
		UpdateFunc: func(_, lease *coordinationv1.Lease) { s.ObserveLease(lease) },
		DeleteFunc: func(lease cache.DeletedObject[*coordinationv1.Lease]) { s.ForgetLease(lease.GetName()) },
	})
	utilruntime.Must(err)
	runOptional(ctx, informer, registration.HasSyncedChecker(), kube.NewPermission(
		"get, list and watch leases in "+v1.NamespaceNodeLease,
		"A failover waits for Kubernetes' own timers, and nothing is fenced"))

	// A watch that has stalled looks just like kubelets that are silent, so the API server is also read live.
	go wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		var hasLeases bool
		s.Read(func(s *snapshot.Snapshot) { hasLeases = s.Leases.Len() > 0 })
		if hasLeases {
			ctx, cancel := context.WithTimeout(ctx, 2*snapshot.PulseInterval)
			defer cancel()
			_, err := client.CoordinationV1().Leases(v1.NamespaceNodeLease).List(ctx, metav1.ListOptions{Limit: 1})
			s.Pulse(err == nil)
		}
	}, snapshot.PulseInterval)
}

func trimLease(object any) (any, error) {
	if lease, ok := object.(*coordinationv1.Lease); ok {
		lease.ManagedFields, lease.OwnerReferences = nil, nil
	}
	return object, nil
}

// ObserveLease takes in a version of a kubelet's Lease. A renewal that comes on time has no Node planned.
func (s *Store) ObserveLease(lease *coordinationv1.Lease) {
	var isNews bool
	s.write(func() {
		renewed, isBack := s.snapshot.Leases.Observe(lease, time.Now())
		if node := s.snapshot.Nodes.Get(lease.Name); node != nil {
			isNews = isBack || renewed && node.Record != nil && node.Record.Booting
		}
	})
	if isNews {
		s.notify(Change{Nodes: []string{lease.Name}})
	}
}

// ForgetLease drops a Lease that has been deleted.
func (s *Store) ForgetLease(name string) {
	s.write(func() { s.snapshot.Leases.Forget(name) })
	s.notify(Change{Nodes: []string{name}})
}

// Pulse notes whether the API server has just answered, and has the Nodes planned whose Leases have lapsed.
func (s *Store) Pulse(answered bool) {
	var change Change
	s.write(func() { change.Nodes = s.snapshot.Pulse(answered, time.Now()) })
	if change.Nodes != nil {
		s.notify(change)
	}
}

// NoteFailover changes what is known of failovers, and has the named Nodes planned.
func (s *Store) NoteFailover(change func(*snapshot.Failovers), nodes ...string) {
	s.write(func() { change(&s.snapshot.Failovers) })
	s.notify(Change{Nodes: nodes})
}
