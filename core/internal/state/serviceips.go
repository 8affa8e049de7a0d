package state

import (
	"context"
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
)

const (
	// kubeVIPAnnotation names a Service's addresses before kube-vip puts them on a NIC.
	kubeVIPAnnotation = "kube-vip.io/loadbalancerIPs"
	// servicesWait bounds how long the first Nodes wait for the list of Services.
	servicesWait = 5 * time.Second
)

// WatchServiceIPs keeps the addresses of LoadBalancer Services current until ctx ends. It
// gives the Services a moment to arrive before it returns, but never holds up Nodes for long.
// The informer has only what trimService keeps.
func (s *Store) WatchServiceIPs(ctx context.Context, client kubernetes.Interface) cache.TypedSharedIndexInformer[*v1.Service] {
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
	return informer
}

// replaceServiceIPs takes two versions of a trimmed Service, of which either may be nil.
func (s *Store) replaceServiceIPs(before, after *v1.Service) {
	wasNamed, wasAnnounced := ipsOf(before)
	named, announced := ipsOf(after)
	if slices.Equal(wasNamed, named) && slices.Equal(wasAnnounced, announced) {
		return
	}
	var change Change
	s.write(func() {
		s.snapshot.ServiceIPs.Replace(wasNamed, named, time.Now())
		s.snapshot.AnnouncedIPs.Replace(wasAnnounced, announced, time.Now())
		// Only a Node that has published the address may have to drop it. One that was released stays hidden for now.
		for _, ip := range announced {
			for _, node := range s.snapshot.Nodes.WithAddress(ip.String()) {
				change.Nodes, change.Members = append(change.Nodes, node.Name), append(change.Members, node.Name)
			}
		}
	})
	s.notify(change)
}

// ipsOf returns the addresses that a Service has or asks for, and those that kube-vip is to announce for it.
func ipsOf(service *v1.Service) (named, announced []netip.Addr) {
	if service == nil {
		return nil, nil
	}
	texts := []string{service.Spec.LoadBalancerIP}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		texts = append(texts, ingress.IP)
	}
	return parseIPs(texts), parseIPs(strings.Split(service.Annotations[kubeVIPAnnotation], ","))
}

func parseIPs(texts []string) (ips []netip.Addr) {
	for _, text := range texts {
		if ip, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}

// trimService keeps only a Service's identity and, of a LoadBalancer, its class and its addresses.
func trimService(object any) (any, error) {
	service, ok := object.(*v1.Service)
	if !ok {
		return object, nil
	}
	trimmed := &v1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: service.Namespace, Name: service.Name, UID: service.UID, ResourceVersion: service.ResourceVersion,
	}}
	if service.Spec.Type == v1.ServiceTypeLoadBalancer {
		trimmed.Spec = v1.ServiceSpec{Type: service.Spec.Type, LoadBalancerIP: service.Spec.LoadBalancerIP, LoadBalancerClass: service.Spec.LoadBalancerClass}
		trimmed.Status.LoadBalancer = service.Status.LoadBalancer
		if announced := service.Annotations[kubeVIPAnnotation]; announced != "" {
			trimmed.Annotations = map[string]string{kubeVIPAnnotation: announced}
		}
	}
	return trimmed, nil
}
