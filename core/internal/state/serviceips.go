package state

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	// kubeVIPAnnotation names a Service's addresses before kube-vip puts them on a NIC.
	kubeVIPAnnotation = "kube-vip.io/loadbalancerIPs"
	// servicesWait bounds how long the first Nodes wait for the list of Services.
	servicesWait = 5 * time.Second
)

// WatchServiceIPs keeps the addresses of LoadBalancer Services current until ctx ends. It
// gives the Services a moment to arrive before it returns, but never holds up Nodes for long.
func (s *Store) WatchServiceIPs(ctx context.Context, client kubernetes.Interface) {
	informer := coreinformers.NewTypedServiceInformer(client, metav1.NamespaceAll, 0, nil)
	permission := kube.NewPermission("list and watch services", "Addresses of LoadBalancer Services cannot be told from those of Nodes")
	forbidden := make(chan struct{})
	giveUp := sync.OnceFunc(func() { close(forbidden) })

	// These fail only on an informer that has been started.
	utilruntime.Must(informer.SetTransform(trimService))
	utilruntime.Must(informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if permission.Denied(err) {
			giveUp()
		} else {
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	}))
	registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Service]{
		AddFunc:    func(service *v1.Service) { s.replaceServiceIPs(nil, service) },
		UpdateFunc: s.replaceServiceIPs,
		DeleteFunc: func(service cache.DeletedObject[*v1.Service]) { s.replaceServiceIPs(service.OptionalObj, nil) },
	})
	utilruntime.Must(err)

	go informer.RunWithContext(ctx)
	select {
	case <-registration.HasSyncedChecker().Done():
	case <-forbidden:
	case <-time.After(servicesWait):
	case <-ctx.Done():
	}
}

// replaceServiceIPs takes two versions of a trimmed Service, of which either may be nil.
func (s *Store) replaceServiceIPs(before, after *v1.Service) {
	released, taken := ipsOf(before), ipsOf(after)
	if slices.Equal(released, taken) {
		return
	}
	var change Change
	s.write(func() {
		ips, now := s.snapshot.ServiceIPs, time.Now()
		maps.DeleteFunc(ips.ReleasedAt, func(_ netip.Addr, at time.Time) bool { return now.Sub(at) > snapshot.ReleasedIPMemory })
		for _, ip := range released {
			ips.InUse[ip]--
			ips.ReleasedAt[ip] = now
			if ips.InUse[ip] == 0 {
				delete(ips.InUse, ip)
			}
		}
		for _, ip := range taken {
			ips.InUse[ip]++
		}
		// Only a Node that has published the address must drop it. One that was released stays hidden for now.
		for _, ip := range taken {
			for _, node := range s.snapshot.Nodes.WithAddress(ip.String()) {
				change.Nodes = append(change.Nodes, node.Name)
			}
		}
	})
	s.notify(change)
}

func ipsOf(trimmed *v1.Service) (ips []netip.Addr) {
	if trimmed == nil {
		return nil
	}
	for _, text := range trimmed.Spec.ExternalIPs {
		ips = append(ips, netip.MustParseAddr(text)) // trimService has parsed it before.
	}
	return ips
}

// trimService keeps only a Service's name and, as its ExternalIPs, every address
// that its load balancer has or has asked for.
func trimService(object any) (any, error) {
	service, ok := object.(*v1.Service)
	if !ok || service.Spec.Type == "" { // Trimmed already.
		return object, nil
	}
	trimmed := &v1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: service.Namespace, Name: service.Name, ResourceVersion: service.ResourceVersion,
	}}
	if service.Spec.Type != v1.ServiceTypeLoadBalancer {
		return trimmed, nil
	}
	named := append(strings.Split(service.Annotations[kubeVIPAnnotation], ","), service.Spec.LoadBalancerIP)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		named = append(named, ingress.IP)
	}
	for _, text := range named {
		if ip, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
			trimmed.Spec.ExternalIPs = append(trimmed.Spec.ExternalIPs, ip.String())
		}
	}
	return trimmed, nil
}
