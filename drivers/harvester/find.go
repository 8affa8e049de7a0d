package harvester

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
)

const (
	clusterLabel   = cp + "cluster"
	namespaceLabel = cp + "serviceNamespace"
	nameLabel      = cp + "serviceName"
	// adoptedAnnotation holds the UID of a Service that has adopted an object which is not named after it.
	// It is stored on the platform, so it must not change.
	adoptedAnnotation = "hyperccm.io/service-uid"

	// These name the indexes of the LoadBalancer objects.
	byOwner, byAddress = "owner", "address"
	// checksumLength is the number of hex digits that end an object's name.
	checksumLength = 8
)

var loadBalancers = schema.GroupVersionResource{
	Group: "loadbalancer.harvesterhci.io", Version: "v1beta1", Resource: "loadbalancers",
}

// ObjectName gives the same name as cloud-provider-harvester, because another name would get another address.
func (b *balancer) ObjectName(clusterName string, service *v1.Service) string {
	if len(validation.IsDNS1035Label(clusterName)) > 0 {
		clusterName = "a" + clusterName
	}
	base := clusterName + "-" + service.Namespace + "-" + service.Name + "-"
	return fmt.Sprintf("%.55s%08x", base, crc32.ChecksumIEEE([]byte(base+string(service.UID))))
}

func field(object *objects.Object, path ...string) string {
	if object == nil {
		return ""
	}
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

func addressOf(object *objects.Object) string {
	return field(object, "status", "allocatedAddress", "ip")
}

func ownerOf(object *objects.Object) string {
	return field(object, "metadata", "labels", namespaceLabel) + "/" + field(object, "metadata", "labels", nameLabel)
}

// found is what Harvester has for one Service.
type found struct {
	// own is the Service's object, or nil. surplus holds its further objects,
	// such as one from before the cluster was renamed.
	own       *objects.Object
	surplus   []*objects.Object
	leftovers objects.Leftovers
	// blocked says that the name which this Service's object would get is taken by someone else's.
	blocked bool
}

// all returns the Service's objects, and those that are proven to be of an earlier Service of its name.
func (f found) all() []*objects.Object {
	all := slices.Concat(f.surplus, f.leftovers.Proven)
	if f.own != nil {
		all = append(all, f.own)
	}
	return all
}

// find looks for a Service's objects, whatever the cluster was called when they were made.
func (b *balancer) find(ctx context.Context, service *v1.Service) (f found, _ error) {
	labelled, err := b.store.Find(ctx, byOwner, keyOf(service))
	if err != nil {
		return f, err
	}
	candidates, err := b.withNamed(ctx, service, labelled, b.store.Get)
	if err != nil {
		return f, err
	}
	name := b.ObjectName(b.cluster.Name, service)
	for _, object := range candidates {
		switch {
		case b.owns(object, service):
			f.surplus = append(f.surplus, object)
		case object.GetName() == name:
			f.blocked = true
		case b.belongsToEarlierService(object, service):
			f.leftovers.Add(object, object.GetLabels()[clusterLabel], b.cluster)
		}
	}

	// The object with the address that is in use comes first. A Service that was restored from a backup has
	// a new UID but the old address, and so adopts the object of its earlier self.
	isInUse := func(object *objects.Object) bool {
		address := addressOf(object)
		isRequested := address == announced(service) || address == canonical(service.Spec.LoadBalancerIP)
		return address != "" && address != leaseAddress && isRequested
	}
	take := func(from *[]*objects.Object, fits func(*objects.Object) bool) {
		if i := slices.IndexFunc(*from, fits); f.own == nil && i >= 0 {
			f.own = (*from)[i]
			*from = slices.Delete(*from, i, i+1)
		}
	}
	take(&f.surplus, isInUse)
	take(&f.leftovers.Proven, isInUse)
	take(&f.leftovers.Doubtful, func(object *objects.Object) bool {
		return isInUse(object) && b.isUnmarkedButOurs(object, service)
	})
	take(&f.surplus, func(object *objects.Object) bool { return object.GetName() == name })
	take(&f.surplus, func(*objects.Object) bool { return true })
	return f, nil
}

// isUnmarkedButOurs trusts the cluster name on an object that has no owner label of another cluster.
// An object that is newer than the Service cannot be from an earlier Service, and so is not ours.
func (b *balancer) isUnmarkedButOurs(object *objects.Object, service *v1.Service) bool {
	has := object.GetLabels()
	isNamed := has[clusterLabel] == b.cluster.Name && b.cluster.Name != core.DefaultClusterName
	isNewer := object.GetCreationTimestamp().After(service.CreationTimestamp.Time)
	return isNamed && !b.cluster.Owner.IsForeign(has[objects.OwnerLabel]) && !isNewer
}

// findLive returns the Service's own objects. It asks the API server, as the watch may lag.
func (b *balancer) findLive(ctx context.Context, service *v1.Service) ([]*objects.Object, error) {
	labelled, err := b.store.ListLive(ctx, labels.Set{namespaceLabel: service.Namespace, nameLabel: service.Name})
	if err != nil {
		return nil, err
	}
	candidates, err := b.withNamed(ctx, service, labelled, b.store.GetLive)
	return slices.DeleteFunc(candidates, func(object *objects.Object) bool { return !b.owns(object, service) }), err
}

// withNamed adds to the candidates the objects that lack our labels, and so can be found only by name.
func (b *balancer) withNamed(ctx context.Context, service *v1.Service, candidates []*objects.Object,
	get func(context.Context, string) (*objects.Object, error),
) ([]*objects.Object, error) {
	for _, name := range b.usualNames(service) {
		if slices.ContainsFunc(candidates, func(object *objects.Object) bool { return object.GetName() == name }) {
			continue
		}
		object, err := get(ctx, name)
		if err != nil {
			return nil, err
		} else if object != nil {
			candidates = append(candidates, object)
		}
	}
	return candidates, nil
}

func (b *balancer) usualNames(service *v1.Service) []string {
	return slices.Compact([]string{
		b.ObjectName(b.cluster.Name, service), b.ObjectName(core.DefaultClusterName, service),
	})
}

// owns reports whether an object is this very Service's. The Service's UID must be in the object's
// annotation or in the checksum of its name, and no label may name another Service.
func (b *balancer) owns(object *objects.Object, service *v1.Service) bool {
	has := object.GetLabels()
	for key, want := range map[string]string{namespaceLabel: service.Namespace, nameLabel: service.Name} {
		if got, labelled := has[key]; labelled && got != want {
			return false
		}
	}
	if uid, adopted := object.GetAnnotations()[adoptedAnnotation]; adopted {
		return uid == string(service.UID)
	}
	if cluster, labelled := has[clusterLabel]; labelled {
		return object.GetName() == b.ObjectName(cluster, service)
	}
	return slices.Contains(b.usualNames(service), object.GetName())
}

// belongsToEarlierService reports whether a CCM made an object for another Service of this name.
// An object that a person made has neither our annotation nor a name of our form.
func (b *balancer) belongsToEarlierService(object *objects.Object, service *v1.Service) bool {
	if _, adopted := object.GetAnnotations()[adoptedAnnotation]; adopted {
		return true
	}
	name, ours := object.GetName(), b.ObjectName(object.GetLabels()[clusterLabel], service)
	return len(name) == len(ours) && name[:len(name)-checksumLength] == ours[:len(ours)-checksumLength]
}
