package node

import (
	"context"
	"errors"
	"reflect"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// update is what a plan changes on one cached version of a Node.
type update struct {
	node      *v1.Node
	addresses []v1.NodeAddress
	metadata  nodeplan.Metadata
}

// update writes a plan's addresses and metadata. A Node may be planned again before the cache
// shows that write, and the plan is then the same, so the last update is not made twice.
func (c *Controller) update(ctx context.Context, said *reported, node *snapshot.Node, plan *nodeplan.Decision) error {
	next := update{node: node.Node, addresses: c.addressesToWrite(node, plan.Addresses), metadata: plan.Metadata}
	if last := said.updated; last != nil && last.node == next.node && reflect.DeepEqual(*last, next) {
		return nil
	}
	said.updated = nil
	if next.addresses == nil && next.metadata.IsZero() {
		return nil
	}
	var err error
	if next.addresses != nil {
		err = c.Client.SetAddresses(ctx, node.Node, next.addresses)
	}
	if !next.metadata.IsZero() {
		err = errors.Join(err, c.Client.SetMetadata(ctx, node.Node, next.metadata))
	}
	if err == nil {
		said.updated = &next
	}
	return err
}
