package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
)

// ErrForbidden is a write that RBAC forbids. The log has said so once already.
var ErrForbidden = errors.New("the permission for this write is missing")

// NodeClient reads and writes Nodes. Each call has a deadline, and each write names the
// Node's UID, so that none lands on a newer Node of the same name.
type NodeClient struct {
	nodes                  corev1client.NodeInterface
	patchNode, patchStatus *Permission
}

// NewNodeClient wraps a client.
func NewNodeClient(nodes corev1client.NodeInterface) *NodeClient {
	return &NodeClient{
		nodes: nodes,
		patchNode: NewPermission("patch nodes",
			"Labels, records, taints and pod CIDRs of Nodes are not kept current"),
		patchStatus: NewPermission("patch nodes/status", "Node addresses and conditions are not written"),
	}
}

// nodePatch is a strategic merge patch of a Node.
type nodePatch struct {
	Metadata struct {
		UID             types.UID `json:"uid"`
		ResourceVersion string    `json:"resourceVersion,omitempty"`
		// A nil label or annotation is removed.
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		ProviderID string         `json:"providerID,omitempty"`
		PodCIDR    netip.Prefix   `json:"podCIDR,omitzero"`
		PodCIDRs   []netip.Prefix `json:"podCIDRs,omitempty"`
		// Taints replaces all of them, even with an empty list.
		Taints []v1.Taint `json:"taints,omitzero"`
	} `json:"spec,omitzero"`
	Status struct {
		Addresses  []addressPatch   `json:"addresses,omitempty"`
		Conditions []conditionPatch `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

type addressPatch struct {
	*v1.NodeAddress
	Directive string `json:"$patch,omitempty"`
}

type conditionPatch struct {
	v1.NodeCondition
	Directive string `json:"$patch,omitempty"`
}

// Get reads a Node past every cache.
func (c *NodeClient) Get(ctx context.Context, name string) (*v1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return c.nodes.Get(ctx, name, metav1.GetOptions{})
}

// Delete succeeds only if the Node has not changed since it was read.
func (c *NodeClient) Delete(ctx context.Context, node *v1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	unchanged := &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion}
	return c.nodes.Delete(ctx, node.Name, metav1.DeleteOptions{Preconditions: unchanged})
}

// SetMetadata writes the providerID, labels and annotations of a plan.
func (c *NodeClient) SetMetadata(ctx context.Context, node *v1.Node, change nodeplan.Metadata) error {
	var patch nodePatch
	patch.Metadata.Labels, patch.Metadata.Annotations = map[string]*string{}, map[string]*string{}
	for key, value := range change.Annotations {
		patch.Metadata.Annotations[key] = &value
	}
	for key, value := range change.Labels {
		patch.Metadata.Labels[key] = &value
	}
	for _, key := range change.RemoveLabels {
		patch.Metadata.Labels[key] = nil
	}
	// A providerID cannot be changed later, so it is set only on the version of the Node that was matched.
	if change.ProviderID != "" {
		patch.Spec.ProviderID, patch.Metadata.ResourceVersion = change.ProviderID, node.ResourceVersion
	}
	return c.patch(ctx, node, patch, c.patchNode)
}

// SetPodCIDRs gives a Node its pod CIDRs. The API server refuses to change any that it has.
func (c *NodeClient) SetPodCIDRs(ctx context.Context, node *v1.Node, cidrs []netip.Prefix) error {
	var patch nodePatch
	patch.Spec.PodCIDR, patch.Spec.PodCIDRs = cidrs[0], cidrs
	return c.patch(ctx, node, patch, c.patchNode)
}

// SetAddresses replaces a Node's addresses.
func (c *NodeClient) SetAddresses(ctx context.Context, node *v1.Node, addresses []v1.NodeAddress) error {
	var patch nodePatch
	for i := range addresses {
		patch.Status.Addresses = append(patch.Status.Addresses, addressPatch{NodeAddress: &addresses[i]})
	}
	// The API merges addresses by type, which would keep only one of each.
	patch.Status.Addresses = append(patch.Status.Addresses, addressPatch{Directive: "replace"})
	return c.patch(ctx, node, patch, c.patchStatus, "status")
}

// SetCondition adds or replaces one condition.
func (c *NodeClient) SetCondition(ctx context.Context, node *v1.Node, condition v1.NodeCondition) error {
	var patch nodePatch
	patch.Status.Conditions = []conditionPatch{{NodeCondition: condition}}
	return c.patch(ctx, node, patch, c.patchStatus, "status")
}

// RemoveCondition removes one condition.
func (c *NodeClient) RemoveCondition(ctx context.Context, node *v1.Node, kind v1.NodeConditionType) error {
	var patch nodePatch
	patch.Status.Conditions = []conditionPatch{{NodeCondition: v1.NodeCondition{Type: kind}, Directive: "delete"}}
	return c.patch(ctx, node, patch, c.patchStatus, "status")
}

// PatchTaints adds taints, removes others by key, and writes the marks.
// It fails with a conflict if the Node has changed since it was read.
func (c *NodeClient) PatchTaints(
	ctx context.Context, node *v1.Node, add []v1.Taint, remove []string, marks ...nodeplan.Mark,
) error {
	var patch nodePatch
	patch.Metadata.Annotations = map[string]*string{}
	for _, mark := range marks {
		patch.Metadata.Annotations[mark.Key] = nil
		if mark.Value != "" {
			patch.Metadata.Annotations[mark.Key] = &mark.Value
		}
	}
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Spec.Taints = append(taintsWithout(node, remove), add...)
	return c.patch(ctx, node, patch, c.patchNode)
}

// RemoveTaints updates the Node instead of patching it. It then needs no permission
// beyond the one that initialising a Node takes.
func (c *NodeClient) RemoveTaints(ctx context.Context, node *v1.Node, keys []string) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	node = node.DeepCopy()
	node.Spec.Taints = taintsWithout(node, keys)
	_, err := c.nodes.Update(ctx, node, metav1.UpdateOptions{})
	return err
}

// taintsWithout never returns nil, because a patch removes the last taint only with an empty list.
func taintsWithout(node *v1.Node, keys []string) []v1.Taint {
	taints := append([]v1.Taint{}, node.Spec.Taints...)
	return slices.DeleteFunc(taints, func(taint v1.Taint) bool { return slices.Contains(keys, taint.Key) })
}

func (c *NodeClient) patch(
	ctx context.Context, node *v1.Node, patch nodePatch, needs *Permission, subresource ...string,
) error {
	patch.Metadata.UID = node.UID
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err = c.nodes.Patch(ctx, node.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresource...)
	if needs.Denied(err) {
		return ErrForbidden
	}
	return err
}
