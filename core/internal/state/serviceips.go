package state

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/kube"
)

// WatchServiceIPs keeps the addresses of LoadBalancer Services current until ctx ends. It
// gives the Services a moment to arrive before it returns, but never holds up Nodes for long.
// The informer has only what trimService keeps.
func (s *Store) WatchServiceIPs(
	ctx context.Context, client kubernetes.Interface,
) cache.TypedSharedIndexInformer[*v1.Service] {
	informer := coreinformers.NewTypedServiceInformer(client, metav1.NamespaceAll, 0, nil)
	permission := kube.NewPermission("list and watch services",
		"Addresses of LoadBalancer Services cannot be told from those of Nodes")

	// These fail only on an informer that has been started.
	utilruntime.Must(informer.SetTransform(s.trimService))
	registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Service]{
		AddFunc:    func(service *v1.Service) { s.replaceServiceIPs(nil, service) },
		UpdateFunc: s.replaceServiceIPs,
		DeleteFunc: func(service cache.DeletedObject[*v1.Service]) { s.replaceServiceIPs(service.OptionalObj, nil) },
	})
	utilruntime.Must(err)

	runOptional(ctx, informer, registration.HasSyncedChecker(), permission)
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
		// Only a Node that has published an announced address may have to drop it.
		// A released address concerns no Node, as it stays hidden for now.
		for _, ip := range announced {
			for _, node := range s.snapshot.Nodes.WithAddress(ip.String()) {
				change.Nodes = append(change.Nodes, node.Name)
				change.Members = append(change.Members, node.Name)
			}
		}
	})
	s.notify(change)
}

// ipsOf returns the addresses that a trimmed Service has or asks for, and those that a guest is to announce for it.
func ipsOf(service *v1.Service) (named, announced []netip.Addr) {
	if service == nil {
		return nil, nil
	}
	texts := []string{service.Spec.LoadBalancerIP}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		texts = append(texts, ingress.IP)
	}
	for _, key := range slices.Sorted(maps.Keys(service.Annotations)) {
		announced = append(announced, parseIPs(strings.Split(service.Annotations[key], ","))...)
	}
	return parseIPs(texts), announced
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
// The only annotations that stay are those in which a driver expects virtual IPs.
func (s *Store) trimService(object any) (any, error) {
	service, ok := object.(*v1.Service)
	if !ok {
		return object, nil
	}
	trimmed := &v1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: service.Namespace, Name: service.Name, UID: service.UID, ResourceVersion: service.ResourceVersion,
	}}
	if service.Spec.Type != v1.ServiceTypeLoadBalancer {
		return trimmed, nil
	}
	trimmed.Spec.Type = service.Spec.Type
	trimmed.Spec.LoadBalancerIP = service.Spec.LoadBalancerIP
	trimmed.Spec.LoadBalancerClass = service.Spec.LoadBalancerClass
	trimmed.Status.LoadBalancer = service.Status.LoadBalancer
	// The backends and their drivers never change, so they are read without the lock.
	for _, backend := range s.snapshot.Backends {
		if reporter, ok := backend.Driver.(core.VIPReporter); ok {
			if key := reporter.VIPAnnotation(); service.Annotations[key] != "" {
				metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, service.Annotations[key])
			}
		}
	}
	return trimmed, nil
}
