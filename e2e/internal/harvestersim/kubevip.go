package harvestersim

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// Lease is the address that DHCP gives.
const Lease = "198.51.100.99"

// KubeVIP announces the addresses of Services. As the real one does, it looks only at LoadBalancer Services
// that it is not told to ignore, and holds an address until such a Service shows another or is deleted.
type KubeVIP struct {
	client kubernetes.Interface
	class  string

	mu   sync.Mutex
	held map[types.UID]announcement
}

type announcement struct{ service, address string }

// StartKubeVIP runs a kube-vip that serves the Services with no class, and those of this one.
func StartKubeVIP(t harness.T, guest *harness.Cluster, class string) *KubeVIP {
	k := &KubeVIP{client: guest.Client, class: class, held: map[types.UID]announcement{}}
	informer := coreinformers.NewTypedServiceInformer(guest.Client, metav1.NamespaceAll, 0, nil)
	_, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Service]{
		AddFunc:    func(service *v1.Service) { k.announce(t.Context(), service) },
		UpdateFunc: func(_, service *v1.Service) { k.announce(t.Context(), service) },
		DeleteFunc: func(deleted cache.DeletedObject[*v1.Service]) { k.release(deleted.OptionalObj) },
	})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	return k
}

// Announcing names the Services for which an address is announced.
func (k *KubeVIP) Announcing(address string) (services []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, held := range k.held {
		if held.address == address {
			services = append(services, held.service)
		}
	}
	slices.Sort(services)
	return services
}

func (k *KubeVIP) minds(service *v1.Service) bool {
	return service != nil && service.Spec.Type == v1.ServiceTypeLoadBalancer &&
		service.Annotations["kube-vip.io/ignore"] != "true" &&
		ptr.Deref(service.Spec.LoadBalancerClass, k.class) == k.class
}

func (k *KubeVIP) announce(ctx context.Context, service *v1.Service) {
	var inStatus string
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		inStatus = ingress[0].IP
	}
	address := cmp.Or(service.Annotations["kube-vip.io/loadbalancerIPs"], service.Spec.LoadBalancerIP, inStatus)
	if !k.minds(service) || address == "" {
		return
	} else if address == "0.0.0.0" {
		address = Lease
	}
	k.mu.Lock()
	k.held[service.UID] = announcement{service.Name, address}
	k.mu.Unlock()
	if address != inStatus {
		service = service.DeepCopy()
		service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: address}}
		// A conflict means a newer version, which comes here too.
		_, _ = k.client.CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
	}
}

func (k *KubeVIP) release(service *v1.Service) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.minds(service) {
		delete(k.held, service.UID)
	}
}
