package harvester

import (
	"context"
	"fmt"
	"net/netip"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/dryrun"
	"github.com/hyperccm/hyperccm/drivers/internal/kubevip"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

const (
	cp = "cloudprovider.harvesterhci.io/"
	lb = "loadbalancer.harvesterhci.io/"

	vipAddresses = kubevip.Addresses
	vipInterface = "kube-vip.io/serviceInterface"
	vipIgnore    = "kube-vip.io/ignore"
)

// balancer reserves addresses with Harvester's LoadBalancer objects. kube-vip, in
// the guest cluster, announces them and writes the Services' status.
type balancer struct {
	store        *objects.Store
	staticRanges []core.CIDR
	cluster      core.Cluster
	watchers     watchers

	mu sync.Mutex
	// devices is the interface map as we last wrote or found it. It is nil until then.
	devices *string
	// granted holds the Service that each static address was last given to. The cache
	// of Services shows that only a moment later.
	granted map[string]types.UID
	// awaited holds, by the name of a Service's object, the address that is not freed until a VM lets go of it.
	awaited map[string]netip.Addr
}

var (
	_ core.Announcer = (*balancer)(nil)
	_ core.Previewer = (*balancer)(nil)
	_ core.Narrower  = (*balancer)(nil)
)

func newBalancer(options virt.BalancerOptions) core.Balancer {
	return &balancer{
		store:        objects.New(options.Client, loadBalancers, "LoadBalancer", options.Namespace),
		staticRanges: options.Settings.StaticRanges,
		granted:      map[string]types.UID{},
		awaited:      map[string]netip.Addr{},
	}
}

func (b *balancer) Start(ctx context.Context, cluster core.Cluster) {
	b.cluster = cluster
	b.store.AddIndex(byOwner, ownerOf)
	b.store.AddIndex(byAddress, addressOf)
	b.store.Start(ctx, func(object *objects.Object) {
		cluster.Changed(object.GetName())
		b.wake(objectsOf(ownerOf(object)), holdersOf(addressOf(object)))
	})
}

func (b *balancer) UsesEndpoints() bool { return false }

// Requests names the annotations that we write for kube-vip. It leaves out an address or an interface
// that the user has set.
func (b *balancer) Requests(service *v1.Service) (keys []string) {
	if service.Annotations[cp+"ipam"] != ipamStatic || service.Spec.LoadBalancerIP != "" {
		keys = append(keys, vipAddresses)
	}
	if service.Annotations[cp+"network"] != "" {
		keys = append(keys, vipInterface)
	}
	return keys
}

func (b *balancer) Ignore() map[string]string { return map[string]string{vipIgnore: "true"} }

func (b *balancer) CheckRights(ctx context.Context) []core.Right {
	return []core.Right{b.store.CheckRights(ctx)}
}

func (b *balancer) Preview(ctx context.Context, demand core.Demand) core.Preview {
	preview := dryrun.Preview(ctx, b, demand)
	if b.writtenMap() == nil {
		ctx, journal := dryrun.Begin(ctx)
		_, _ = b.VMsChanged(ctx) // A Service that needs the map has met the same error.
		preview.Changes = append(preview.Changes, journal.Changes()...)
	}
	return preview
}

func (b *balancer) Ensure(ctx context.Context, service *v1.Service) (core.Balance, error) {
	b.watch(ctx, service)
	found, err := b.find(ctx, service)
	if err != nil {
		return core.Balance{}, err
	}
	balance, err := b.serve(ctx, service, found)
	if err != nil {
		return core.Balance{}, err
	}
	return b.guard(ctx, service, balance)
}

func (b *balancer) serve(ctx context.Context, service *v1.Service, found found) (core.Balance, error) {
	if service.Annotations[primaryKey] != "" {
		return b.ensureSecondary(ctx, service, found)
	}
	asked, err := readRequest(service)
	if err != nil {
		return core.Balance{}, err
	}
	device, err := b.deviceOf(ctx, asked.network)
	if err != nil {
		return core.Balance{}, err
	}

	var balance core.Balance
	if asked.address == "" {
		balance, err = b.ensureObject(ctx, service, asked, found)
	} else {
		balance, err = b.ensureStatic(ctx, service, asked, found)
	}
	if err != nil {
		return core.Balance{}, err
	}
	balance.Labels = map[string]string{primaryKey: ""}
	balance.Warning = virt.JoinSentences(append(unhonoured(service, asked), balance.Warning)...)
	if device != "" {
		balance.Annotations[vipInterface] = device
	}
	return balance, nil
}

// announce has kube-vip announce an address.
func announce(service *v1.Service, address string) core.Balance {
	balance := core.Balance{Annotations: map[string]string{vipAddresses: address}, Addresses: []string{address}}
	if address == leaseAddress {
		balance.Addresses = nil
		if ip := ingressIP(service); ip != "" && service.Annotations[vipAddresses] == leaseAddress {
			balance.Addresses = []string{ip}
		}
	}
	if ingressIP(service) == "" {
		balance.Pending = "The Service has been given an address, but kube-vip has not announced it yet."
		if class := service.Spec.LoadBalancerClass; class != nil {
			balance.Pending += fmt.Sprintf(" It does so only if its lb_class_name is %s.", *class)
		}
	}
	return balance
}

// withdraw takes back the request to announce an address.
// It clears the status too, because kube-vip would otherwise find the address there.
func withdraw(why string) core.Balance {
	return core.Balance{
		Annotations: map[string]string{vipAddresses: ""}, Status: &v1.LoadBalancerStatus{}, Pending: why,
	}
}

func (b *balancer) Remove(ctx context.Context, service *v1.Service) error {
	for _, sharer := range b.secondariesOf(service) {
		if core.SharesWith(service, sharer.Namespace) {
			return fmt.Errorf("the Service %s shares this one's address; remove that first", keyOf(sharer))
		}
	}
	own, err := b.findLive(ctx, service)
	if err == nil {
		err = b.checkUnheld(ctx, service, own)
	}
	if err == nil {
		err = b.store.Delete(ctx, own...)
	}
	if err == nil {
		b.unwatch(ctx, service)
	}
	return err
}

func keyOf(service *v1.Service) string { return service.Namespace + "/" + service.Name }

func ingressIP(service *v1.Service) string {
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

// announced returns the address that kube-vip has been asked to announce, or "".
func announced(service *v1.Service) string {
	if service.Annotations[vipIgnore] == "true" {
		return ""
	}
	return canonical(service.Annotations[vipAddresses])
}
