package harvestersim

import (
	"context"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const finalizer = "wrangler.cattle.io/harvester-lb-controller"

// List returns the LoadBalancers, or none if they cannot be read.
func (h *Harvester) List(ctx context.Context) []unstructured.Unstructured {
	var list unstructured.UnstructuredList
	list.SetAPIVersion(lb + "v1beta1")
	list.SetKind("LoadBalancerList")
	_ = h.objects.List(ctx, &list, client.InNamespace(h.namespace)) // Callers try again.
	return list.Items
}

// Allocate runs the controller with one pool. It always gives the lowest free address, so one that was
// freed goes to the next object at once. The object of a Service named "starved" fits no pool.
func (h *Harvester) Allocate(first string, size int) {
	var pool []string
	for ip := netip.MustParseAddr(first); len(pool) < size; ip = ip.Next() {
		pool = append(pool, ip.String())
	}
	harness.InBackground(h.t, func(ctx context.Context) {
		objects, taken := h.List(ctx), sets.New[string]()
		for _, object := range objects {
			taken.Insert(Field(&object, "status.allocatedAddress.ip"))
		}
		for _, object := range objects {
			before := object.DeepCopy()
			if reconcile(&object, pool, taken); !equality.Semantic.DeepEqual(before, &object) {
				_ = h.objects.Update(ctx, &object) // The next round tries again.
			}
		}
	})
}

func reconcile(object *unstructured.Unstructured, pool []string, taken sets.Set[string]) {
	if object.GetDeletionTimestamp() != nil {
		controllerutil.RemoveFinalizer(object, finalizer)
		return
	}
	controllerutil.AddFinalizer(object, finalizer)
	ready := map[string]any{"type": "Ready", "status": "True"}
	switch free := slices.IndexFunc(pool, func(ip string) bool { return !taken.Has(ip) }); {
	case Field(object, "spec.ipam") == "dhcp":
		SetField(object, "status.allocatedAddress.ip", "0.0.0.0")
	case Field(object, "status.allocatedAddress.ipPool") != "":
	case free < 0, object.GetLabels()[cp+"serviceName"] == "starved":
		ready["status"], ready["message"] = "False", "the pool is empty"
	default:
		taken.Insert(pool[free])
		SetField(object, "status.allocatedAddress.ipPool", "pool")
		SetField(object, "status.allocatedAddress.ip", pool[free])
	}
	_ = unstructured.SetNestedSlice(object.Object, []any{ready}, "status", "conditions")
}
