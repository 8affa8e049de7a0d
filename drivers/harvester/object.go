package harvester

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// ensureObject gives a Service its address through a LoadBalancer object.
func (b *balancer) ensureObject(ctx context.Context, service *v1.Service, asked request,
	f found,
) (core.Balance, error) {
	if f.own == nil && f.blocked {
		return core.Balance{}, fmt.Errorf("%s is labelled as another cluster's or Service's, and is left alone; "+
			"create this Service anew", b.store.Describe(b.ObjectName(b.cluster.Name, service)))
	}
	if f.own != nil && f.own.GetDeletionTimestamp() != nil {
		const pending = "Harvester is still removing the last LoadBalancer of this Service."
		return core.Balance{Annotations: map[string]string{}, Pending: pending}, nil
	}
	if err := checkUnchanged(f.own, asked); err != nil {
		return b.recreate(ctx, service, f.own, err)
	}
	if err := b.store.Delete(ctx, slices.Concat(f.surplus, f.leftovers.Proven)...); err != nil {
		return core.Balance{}, err
	}
	saved, err := b.store.Save(ctx, f.own, b.shape(f.own, service, asked))
	if hint := b.clusterNameHint(err); hint != "" {
		return core.Balance{}, fmt.Errorf("%w. %s", err, hint)
	} else if err != nil {
		return core.Balance{}, err
	}

	var balance core.Balance
	if address := addressOf(saved); address != "" {
		balance = announce(service, address)
	} else {
		balance = b.awaitAddress(service, saved, f)
	}
	balance.Object = b.store.Describe(saved.GetName())
	balance.Warning = virt.JoinSentences(append(overwritten(saved, service, asked), balance.Warning)...)
	return balance, nil
}

// checkUnchanged fails for a request that Harvester cannot apply to an object which exists.
func checkUnchanged(stored *objects.Object, asked request) error {
	if stored == nil {
		return nil
	}
	if present := cmp.Or(field(stored, "spec", "ipam"), ipamPool); present != asked.ipam {
		return fmt.Errorf("the annotation %sipam cannot change from %s", cp, present)
	}
	// Objects from before v0.2.7 do not say which network was asked for.
	if present, known := stored.GetAnnotations()[cp+"lb-network"]; known && qualified(present) != asked.network {
		return fmt.Errorf("the annotation %snetwork cannot change from %q", cp, present)
	}
	return nil
}

// recreate deletes an object that no longer fits its Service, unless that would cost an address which has been in use.
func (b *balancer) recreate(ctx context.Context, service *v1.Service, stored *objects.Object,
	why error,
) (core.Balance, error) {
	if ingressIP(service) != "" || field(stored, "status", "address") != "" {
		return core.Balance{}, fmt.Errorf("%w; set it back, or create the Service anew", why)
	}
	balance := withdraw("Its LoadBalancer is being made again, as the Service asks for another kind of address.")
	if service.Annotations[vipAddresses] != "" {
		return balance, nil
	}
	return balance, b.store.Delete(ctx, stored)
}

// awaitAddress says why an object has no address yet.
func (b *balancer) awaitAddress(service *v1.Service, saved *objects.Object, f found) core.Balance {
	refusal := refusalOf(saved)
	balance := core.Balance{Annotations: map[string]string{}}
	// An address in the annotation is not reserved: Harvester has taken it back, or a user has set it by hand.
	if service.Annotations[vipAddresses] != "" {
		balance = withdraw("")
	}
	waiting := fmt.Sprintf("Harvester has given LoadBalancer %s no address yet.", saved.GetName())
	balance.Pending = virt.JoinSentences(waiting, refusal)
	balance.Refused = refusal != ""
	if balance.Refused {
		balance.Warning = virt.JoinSentences(b.store.Hint(f.leftovers), b.clusterNameHint(objects.ErrRefused))
	}
	return balance
}

// refusalOf returns Harvester's reason for giving no address, or "".
func refusalOf(object *objects.Object) string {
	conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == "Ready" && condition["message"] != nil {
			return fmt.Sprintf("%.500v", condition["message"])
		}
	}
	return ""
}

// CheckClusterName only warns, as the load balancers that exist are found under any name.
func (b *balancer) CheckClusterName(name string, vms []core.VM) core.Right {
	permission := virt.CheckClusterName(name, virt.GuestClusterLabel, vms)
	permission.Loses = "new load balancers, which Harvester may refuse"
	return permission
}

// clusterNameHint explains a refusal that may come from a wrong --cluster-name, as Harvester's webhook and
// pools go by that name. It returns "" for any other error, and if the name is right.
func (b *balancer) clusterNameHint(err error) string {
	if !errors.Is(err, objects.ErrRefused) {
		return ""
	}
	members, _ := b.cluster.Members()
	names := sets.New[string]()
	for _, member := range members {
		if member.VM != nil && member.VM.Tags[virt.GuestClusterLabel] != "" {
			names.Insert(member.VM.Tags[virt.GuestClusterLabel])
		}
	}
	hint := fmt.Sprintf("--cluster-name is %q; set it to the value of the label %s on this cluster's VMs",
		b.cluster.Name, virt.GuestClusterLabel)
	switch {
	case names.Has(b.cluster.Name), names.Len() == 0 && b.cluster.Name != core.DefaultClusterName:
		return ""
	case names.Len() == 0:
		return hint + "."
	}
	return hint + ", which is " + strings.Join(sets.List(names), " or ") + "."
}

// overwritten returns a warning for each request that Harvester's webhook has replaced.
// Those requests affect only the choice of a pool.
func overwritten(saved *objects.Object, service *v1.Service, asked request) (warnings []string) {
	if asked.ipam != ipamPool {
		return nil
	}
	has := saved.GetAnnotations()
	if asked.network != "" && qualified(has[lb+"network"]) != asked.network {
		warnings = append(warnings, fmt.Sprintf(
			"Harvester chose the pool for the network %.200q instead of %.200q, so the address may not work there. "+
				"Up to v1.8 it always takes the VMs' first network; upgrade it, or use ipam: dhcp or a fixed address.",
			has[lb+"network"], asked.network))
	}
	for _, name := range []string{"project", "namespace"} {
		if value := service.Annotations[cp+name]; value != "" && value != has[lb+name] {
			warnings = append(warnings, fmt.Sprintf(
				"Harvester goes by the %s of the VMs, so the annotation %s has no effect; remove it.", name, cp+name))
		}
	}
	return warnings
}

// shape returns the object that a Service should have. It keeps the stored object's status and
// unknown fields, because an update that dropped the allocated address would get a new one.
func (b *balancer) shape(stored *objects.Object, service *v1.Service, asked request) *objects.Object {
	wanted, name := stored.DeepCopy(), b.ObjectName(b.cluster.Name, service)
	set := func(value string, path ...string) { _ = unstructured.SetNestedField(wanted.Object, value, path...) }
	if stored == nil {
		wanted = &objects.Object{}
		wanted.SetGroupVersionKind(loadBalancers.GroupVersion().WithKind("LoadBalancer"))
		wanted.SetName(name)
		// Harvester overwrites the first three, so they are set only here. cloud-provider-harvester
		// compares the last with the Service's annotation as it is written.
		wanted.SetAnnotations(map[string]string{
			lb + "project": service.Annotations[cp+"project"], lb + "namespace": service.Annotations[cp+"namespace"],
			lb + "network": asked.network, cp + "lb-network": service.Annotations[cp+"network"],
		})
		set(asked.ipam, "spec", "ipam")
		set("cluster", "spec", "workloadType")
	}
	// Harvester deletes a removed cluster's objects by the label, so it must follow a new cluster name.
	// The object's name then proves nothing any more, and the annotation takes its place.
	if wanted.GetName() != name {
		set(string(service.UID), "metadata", "annotations", adoptedAnnotation)
	}
	set(b.cluster.Name, "metadata", "labels", clusterLabel)
	set(service.Namespace, "metadata", "labels", namespaceLabel)
	set(service.Name, "metadata", "labels", nameLabel)
	if uid := b.cluster.Owner.UID; uid != "" {
		set(uid, "metadata", "labels", objects.OwnerLabel)
	}
	set(strings.Join(b.earlierSharers(wanted, service), ","), "metadata", "annotations", sharersAnnotation)
	set(b.cluster.Name, "metadata", "annotations", lb+"cluster")
	if b.cluster.Network != "" {
		set(qualified(b.cluster.Network), "metadata", "annotations", cp+"managementNetwork")
	} else {
		unstructured.RemoveNestedField(wanted.Object, "metadata", "annotations", cp+"managementNetwork")
	}
	if ip := ingressIP(service); ip != "" && addressOf(stored) != "" {
		set(ip, "status", "address")
	}
	return wanted
}

// replaceObjects frees the Service's objects, once kube-vip has been asked to announce another address instead.
func (b *balancer) replaceObjects(ctx context.Context, service *v1.Service, address string, f found) error {
	if announced(service) != address {
		return nil // The write of the annotation brings the Service back here.
	}
	if b.checkUnheld(ctx, service, f.all()) != nil {
		return nil //nolint:nilerr // The Service works meanwhile, and is woken when the VM has let go.
	}
	return b.store.Delete(ctx, f.all()...)
}
