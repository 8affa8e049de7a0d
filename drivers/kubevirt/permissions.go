package kubevirt

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights makes each call for real. Permissions are checked before existence, so
// any answer but a refusal will do.
func (d *driver) CheckRights(ctx context.Context, vm core.VM) []core.Right {
	tryWatch := func(open func(context.Context, metav1.ListOptions) (watch.Interface, error)) error {
		stream, err := open(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + vm.Name})
		if err != nil {
			return explainRead(err)
		}
		stream.Stop()
		return nil
	}
	permissions := []core.Right{
		{Name: "watch " + vmResource, Err: tryWatch(d.vms.watch)},
		{Name: "watch " + vmiResource, Err: tryWatch(d.vmis.watch)},
	}
	if d.readsHosts() {
		hosts := core.Right{Name: "read hosts", Loses: "zones and regions"}
		if _, err := d.hosts.nodes.Get(ctx, "any", metav1.GetOptions{}); err != nil && !apierrors.IsNotFound(err) {
			hosts.Err = explain(err, "get", "nodes in the KubeVirt cluster")
		}
		permissions = append(permissions, hosts)
	}
	return permissions
}
