package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// apiServer serves the world's Nodes, and has each write judged. It has only the methods that hyperccm calls.
type apiServer struct {
	corev1client.NodeInterface
	world *world
}

// with calls a function with the Node, unless that is not the one that the request names.
func (a *apiServer) with(ctx context.Context, name string, uid types.UID, version string, use func(*node)) error {
	a.world.mu.Lock()
	defer a.world.mu.Unlock()
	switch n := a.world.node(name); {
	case ctx.Err() != nil:
		return ctx.Err()
	case a.world.apiIsDown():
		return errDown
	case n == nil:
		return apierrors.NewNotFound(v1.Resource("nodes"), name)
	case uid != "" && uid != n.UID, version != "" && version != n.ResourceVersion:
		return apierrors.NewConflict(v1.Resource("nodes"), name, errors.New("it has changed"))
	default:
		use(n)
		return nil
	}
}

func (a *apiServer) Get(ctx context.Context, name string, _ metav1.GetOptions) (object *v1.Node, err error) {
	var delay time.Duration
	_ = a.with(ctx, name, "", "", func(*node) {
		if time.Now().Before(a.world.slowAPIUntil) {
			delay = a.world.slowAPIBy + time.Duration(a.world.next())*time.Microsecond
		}
	})
	pause(ctx, delay)
	err = a.with(ctx, name, "", "", func(n *node) { object = n.Node })
	return object, err
}

func (a *apiServer) Update(ctx context.Context, object *v1.Node, _ metav1.UpdateOptions) (*v1.Node, error) {
	return object, a.with(ctx, object.Name, object.UID, object.ResourceVersion, func(n *node) {
		a.world.judgeBinding(n, object)
		a.world.edit(n, func(stored *v1.Node) { object.DeepCopyInto(stored) })
	})
}

func (a *apiServer) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return a.with(ctx, name, *options.Preconditions.UID, *options.Preconditions.ResourceVersion, func(n *node) {
		a.world.judgeDeletion(n)
		if len(n.Finalizers) > 0 {
			a.world.edit(n, func(object *v1.Node) { object.DeletionTimestamp = new(metav1.Now()) })
		} else {
			a.world.forget(n)
		}
	})
}

func (a *apiServer) Patch(
	ctx context.Context, name string, _ types.PatchType, body []byte, _ metav1.PatchOptions, _ ...string,
) (*v1.Node, error) {
	var patch v1.Node
	if err := json.Unmarshal(body, &patch); err != nil {
		return nil, err
	}
	return &patch, a.with(ctx, name, patch.UID, patch.ResourceVersion, func(n *node) {
		// The last entry of a list of addresses is the directive to replace them.
		if addresses := patch.Status.Addresses; len(addresses) > 0 {
			patch.Status.Addresses = addresses[:len(addresses)-1]
			a.world.judgeAddress(n, addresses[0].Address)
		}
		if patch.Spec.Taints != nil {
			a.world.judgeTaints(n, patch.Spec.Taints)
		}
		a.world.edit(n, func(object *v1.Node) { a.merge(object, &patch) })
	})
}

func (a *apiServer) merge(object, patch *v1.Node) {
	for key, value := range patch.Labels {
		metav1.SetMetaDataLabel(&object.ObjectMeta, key, value)
		if value == "" {
			delete(object.Labels, key)
		}
	}
	for key, value := range patch.Annotations {
		a.world.say("Node %s gets %s: %s", object.Name, key, value)
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, value)
		if value == "" {
			delete(object.Annotations, key)
		}
	}
	if patch.Spec.Taints != nil {
		object.Spec.Taints = patch.Spec.Taints
	}
	if patch.Status.Addresses != nil {
		object.Status.Addresses = patch.Status.Addresses
	}
	for _, condition := range patch.Status.Conditions {
		a.world.say("Node %s has the problem %q: %s", object.Name, condition.Reason, condition.Message)
		isSame := func(other v1.NodeCondition) bool { return other.Type == condition.Type }
		object.Status.Conditions = slices.DeleteFunc(object.Status.Conditions, isSame)
		if condition.Reason != "" {
			object.Status.Conditions = append(object.Status.Conditions, condition)
		}
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}
