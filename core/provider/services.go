package provider

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	// kubeVIPAnnotation names a Service's addresses before kube-vip puts them on a NIC.
	kubeVIPAnnotation = "kube-vip.io/loadbalancerIPs"
	// servicesWait bounds how long the first Nodes wait for the list of Services.
	servicesWait = 5 * time.Second
	// releasedFor outlasts the time for which a platform still reports an address
	// that its guest has let go of.
	releasedFor = time.Hour
	byIP        = "ip"
)

// serviceIPs knows the addresses of the cluster's LoadBalancer Services. A guest
// that announces one has it on its NIC, where it looks like the guest's own.
type serviceIPs struct {
	informer coreinformers.ServiceIndexInformer
	denied   chan struct{}
	// released holds the addresses that Services have lately given up.
	released *utilcache.Expiring
}

func newServiceIPs(client kubernetes.Interface, changed func()) *serviceIPs {
	s := &serviceIPs{
		informer: coreinformers.NewTypedServiceInformer(client, metav1.NamespaceAll, 0, coreinformers.ServiceIndexers{
			byIP: func(service *v1.Service) ([]string, error) { return service.Spec.ExternalIPs, nil },
		}),
		denied:   make(chan struct{}),
		released: utilcache.NewExpiring(),
	}
	needs := newRight("list and watch services", "Addresses of LoadBalancer Services cannot be told from those of Nodes")
	giveUp := sync.OnceFunc(func() { close(s.denied) })
	compare := func(before, after *v1.Service) {
		if before != nil {
			for _, ip := range before.Spec.ExternalIPs {
				s.released.Set(ip, nil, releasedFor)
			}
		}
		if before == nil || !slices.Equal(before.Spec.ExternalIPs, after.Spec.ExternalIPs) {
			changed()
		}
	}
	none := &v1.Service{}

	// These fail only on an informer that has been started.
	utilruntime.Must(s.informer.SetTransform(trimService))
	utilruntime.Must(s.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if needs.lacking(err) {
			giveUp()
		} else {
			cache.DefaultWatchErrorHandler(ctx, r, err)
		}
	}))
	_, err := s.informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Service]{
		AddFunc:    func(service *v1.Service) { compare(none, service) },
		UpdateFunc: compare,
		DeleteFunc: func(service cache.DeletedObject[*v1.Service]) { compare(service.OptionalObj, none) },
	})
	utilruntime.Must(err)
	return s
}

func (s *serviceIPs) run(ctx context.Context) { s.informer.RunWithContext(ctx) }

// await gives the Services a moment to arrive, but never holds up Nodes for long.
func (s *serviceIPs) await(ctx context.Context) {
	select {
	case <-s.informer.HasSyncedChecker().Done():
	case <-s.denied:
	case <-time.After(servicesWait):
	case <-ctx.Done():
	}
}

func (s *serviceIPs) has(ip netip.Addr) bool {
	keys, _ := s.informer.GetIndexer().IndexKeys(byIP, ip.String()) // The index exists.
	_, released := s.released.Get(ip.String())
	return len(keys) > 0 || released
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
