package harvester

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

const (
	cp = "cloudprovider.harvesterhci.io/"
	lb = "loadbalancer.harvesterhci.io/"

	vipAddresses = "kube-vip.io/loadbalancerIPs"
	vipInterface = "kube-vip.io/serviceInterface"
)

var loadBalancers = schema.GroupVersionResource{Group: "loadbalancer.harvesterhci.io", Version: "v1beta1", Resource: "loadbalancers"}

// balancer reserves addresses with Harvester's LoadBalancer objects. kube-vip, in
// the guest cluster, announces them and writes the Services' status.
type balancer struct {
	namespace string
	store     *objects.Store
	cluster   core.Cluster

	mu sync.Mutex
	// devices is the interface map as we last wrote or found it.
	devices *string
	// primaries holds the primary that each secondary names, by the secondary's object name.
	primaries map[string]string
}

func newBalancer(client dynamic.Interface, namespace string) core.Balancer {
	return &balancer{namespace: namespace, store: objects.New(client, loadBalancers, namespace), primaries: map[string]string{}}
}

func (b *balancer) Start(ctx context.Context, cluster core.Cluster) {
	b.cluster = cluster
	b.store.Start(ctx, func(object *objects.Object) { cluster.Changed(object.GetName()) })
}

func (b *balancer) UsesEndpoints() bool { return false }

// Annotations are those by which kube-vip announces an address.
func (b *balancer) Annotations() []string { return []string{vipAddresses, vipInterface} }

func (b *balancer) CheckRights(ctx context.Context) []core.Right {
	return []core.Right{b.store.CheckRights(ctx)}
}

// ObjectName is cloud-provider-harvester's. Another name would get another address.
func (b *balancer) ObjectName(clusterName string, service *v1.Service) string {
	if len(validation.IsDNS1035Label(clusterName)) > 0 {
		clusterName = "a" + clusterName
	}
	base := clusterName + "-" + service.Namespace + "-" + service.Name + "-"
	return fmt.Sprintf("%.55s%08x", base, crc32.ChecksumIEEE([]byte(base+string(service.UID))))
}

func (b *balancer) Ensure(ctx context.Context, service *v1.Service) (core.Balance, error) {
	b.notePrimary(service, service.Annotations[primaryKey])
	if service.Annotations[primaryKey] != "" {
		return b.ensureSecondary(ctx, service)
	}
	defer b.wakeSecondaries(service)
	ipam, network := cmp.Or(service.Annotations[cp+"ipam"], "pool"), service.Annotations[cp+"network"]
	if ipam != "pool" && ipam != "dhcp" {
		return core.Balance{}, fmt.Errorf("the annotation %sipam must be pool or dhcp", cp)
	}
	balance := core.Balance{Labels: map[string]string{primaryKey: ""}, Annotations: map[string]string{}}
	if device, err := b.deviceOf(ctx, network); err != nil {
		return core.Balance{}, err
	} else if device != "" {
		balance.Annotations[vipInterface] = device
	}

	stored, err := b.store.Get(ctx, b.ObjectName(b.cluster.Name, service))
	if err == nil {
		err = b.checkStored(stored, service, ipam, network)
	}
	if err != nil {
		return core.Balance{}, err
	}
	if stored != nil && stored.GetDeletionTimestamp() != nil {
		return core.Balance{Pending: "Harvester is still removing the last LoadBalancer of this Service."}, nil
	}
	saved, err := b.store.Save(ctx, stored, b.shape(stored, service, ipam))
	if err != nil {
		return core.Balance{}, err
	}

	// Under dhcp the address is 0.0.0.0, which has kube-vip ask for a lease.
	address, _, _ := unstructured.NestedString(saved.Object, "status", "allocatedAddress", "ip")
	switch {
	case address == "":
		balance.Pending = strings.TrimSpace(fmt.Sprintf("Harvester has given LoadBalancer %s no address yet. %s", saved.GetName(), readyMessage(saved)))
		return balance, nil
	case ingressIP(service) == "":
		balance.Pending = "Harvester has given an address, but kube-vip has not announced it yet."
	}
	balance.Annotations[vipAddresses] = address
	return balance, nil
}

// checkStored refuses an object that is another's, and changes that would cost the address.
func (b *balancer) checkStored(stored *objects.Object, service *v1.Service, ipam, network string) error {
	if stored == nil {
		return nil
	}
	if !b.owns(stored, service) {
		return fmt.Errorf("LoadBalancer %s is labelled as another cluster's or Service's, and is left alone; create this Service anew", stored.GetName())
	}
	const cure = "; set it back, or create the Service anew"
	if present, _, _ := unstructured.NestedString(stored.Object, "spec", "ipam"); cmp.Or(present, "pool") != ipam {
		return fmt.Errorf("the annotation %sipam cannot change from %s%s", cp, cmp.Or(present, "pool"), cure)
	}
	// Objects from before v0.2.7 do not say which network was asked for.
	if present, known := stored.GetAnnotations()[cp+"lb-network"]; known && present != network {
		return fmt.Errorf("the annotation %snetwork cannot change from %q%s", cp, present, cure)
	}
	return nil
}

func (b *balancer) ownerLabels(service *v1.Service) map[string]string {
	return map[string]string{cp + "cluster": b.cluster.Name, cp + "serviceNamespace": service.Namespace, cp + "serviceName": service.Name}
}

// owns trusts the name, which holds the Service's UID, unless a label says otherwise.
func (b *balancer) owns(stored *objects.Object, service *v1.Service) bool {
	for key, want := range b.ownerLabels(service) {
		if got, labelled := stored.GetLabels()[key]; labelled && got != want {
			return false
		}
	}
	return true
}

// shape keeps the status and unknown fields: an update that dropped the allocated
// address would get a new one.
func (b *balancer) shape(stored *objects.Object, service *v1.Service, ipam string) *objects.Object {
	wanted := stored.DeepCopy()
	set := func(value string, path ...string) { _ = unstructured.SetNestedField(wanted.Object, value, path...) }
	if stored == nil {
		wanted = &objects.Object{}
		wanted.SetGroupVersionKind(loadBalancers.GroupVersion().WithKind("LoadBalancer"))
		wanted.SetName(b.ObjectName(b.cluster.Name, service))
		// Harvester overwrites the first three, so they are set only here.
		wanted.SetAnnotations(map[string]string{
			lb + "project": service.Annotations[cp+"project"], lb + "namespace": service.Annotations[cp+"namespace"],
			lb + "network": service.Annotations[cp+"network"], cp + "lb-network": service.Annotations[cp+"network"],
		})
		set(ipam, "spec", "ipam")
		set("cluster", "spec", "workloadType")
	}
	for key, value := range b.ownerLabels(service) {
		set(value, "metadata", "labels", key)
	}
	set(b.cluster.Name, "metadata", "annotations", lb+"cluster")
	if b.cluster.Network != "" {
		set(qualified(b.cluster.Network), "metadata", "annotations", cp+"managementNetwork")
	} else {
		unstructured.RemoveNestedField(wanted.Object, "metadata", "annotations", cp+"managementNetwork")
	}
	if ip := ingressIP(service); ip != "" && stored != nil {
		set(ip, "status", "address")
	}
	return wanted
}

func (b *balancer) Remove(ctx context.Context, service *v1.Service) error {
	b.notePrimary(service, "")
	if sharers := b.secondariesOf(service); len(sharers) > 0 {
		return fmt.Errorf("the Service %s/%s shares this one's address; remove that first", sharers[0].Namespace, sharers[0].Name)
	}
	return b.removeObject(ctx, service)
}

// removeObject goes by the object, not by whether it ever had an address.
func (b *balancer) removeObject(ctx context.Context, service *v1.Service) error {
	stored, err := b.store.GetLive(ctx, b.ObjectName(b.cluster.Name, service))
	if err != nil || stored == nil || !b.owns(stored, service) {
		return err
	}
	return b.store.Delete(ctx, stored)
}

func readyMessage(object *objects.Object) string {
	conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == "Ready" && condition["message"] != nil {
			return fmt.Sprintf("%.500v", condition["message"])
		}
	}
	return ""
}

func ingressIP(service *v1.Service) string {
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) > 0 {
		return ingress[0].IP
	}
	return ""
}

func qualified(network string) string {
	if strings.Contains(network, "/") {
		return network
	}
	return "default/" + network
}
