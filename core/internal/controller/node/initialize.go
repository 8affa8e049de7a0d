package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/reason"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// frameworkTurn is how long the framework has to write the addresses that it was given.
// If it has not by then, this controller writes them.
const frameworkTurn = 5 * time.Second

// admit lets a Node reach the framework.
// If the API server refused the last try, the plan gains that as its problem.
func (c *Controller) admit(node *snapshot.Node, decision *nodeplan.Decision) {
	first, refusal := c.inits.admit(node.Node)
	if first {
		c.Admit(node.Node)
	}
	if refusal != nil {
		decision.Problem, decision.Condition = refusal, nodeplan.Condition{Waiting: true, Delay: time.Second}
	}
}

// InstanceMetadata answers from the Node's plan. It never waits, and never calls the platform.
func (c *Controller) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	if !snapshot.HasTaint(node, cloudapi.TaintExternalCloudProvider) {
		// With no addresses here, the framework leaves them to this controller.
		return &cloudprovider.InstanceMetadata{ProviderID: node.Spec.ProviderID}, nil
	}
	decision, err := c.planInitialization(ctx, node)
	if err != nil {
		return nil, err
	}
	init := decision.Init
	c.inits.begin(node.UID, &pendingInit{at: time.Now(), vm: decision.Matched, addresses: init.Addresses})
	return &cloudprovider.InstanceMetadata{
		ProviderID:       init.ProviderID,
		NodeAddresses:    slices.Clone(init.Addresses),
		InstanceType:     init.InstanceType,
		Zone:             init.Zone,
		Region:           init.Region,
		AdditionalLabels: init.Labels,
	}, nil
}

// planInitialization returns the plan that admitted the Node, or a new one if that no longer holds.
// It fails unless the plan is to initialise the Node, which is admitted again once it is.
func (c *Controller) planInitialization(ctx context.Context, node *v1.Node) (nodeplan.Decision, error) {
	if kept := c.plans.get(node); kept != nil {
		return *kept, nil
	}
	_, decision := c.plan(ctx, node)
	if decision.Action == nodeplan.Initialize {
		return decision, nil
	}
	c.inits.withdraw(node.UID)
	c.queue.Add(node.Name)
	if decision.Problem != nil {
		return decision, fmt.Errorf("%s: %s", decision.Problem.Reason, decision.Problem.Message)
	}
	return decision, errors.New("the Node is not ours to initialise now")
}

// Initialize makes the update that the framework has prepared, if the plan still names the same VM. The record
// is added to it, so that it costs no write of its own and no providerID of ours is ever without one.
func (c *Controller) Initialize(ctx context.Context, node *v1.Node) (*v1.Node, error) {
	decision, err := c.planInitialization(ctx, node)
	if err != nil {
		return nil, err
	}
	if pending := c.inits.pending(node.UID); pending == nil || pending.vm != decision.Matched {
		return nil, fmt.Errorf("node %s, or its VM, changed while it was being initialised", node.Name)
	}
	for key, value := range decision.Init.Annotations {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	}
	ctx, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	updated, err := c.Nodes.Update(ctx, node, metav1.UpdateOptions{})
	switch {
	case err == nil:
		if !decision.Init.Record.IsSuccessor() { // A succession was logged when it was found.
			logBinding(ctx, node, decision.Init.Record)
		}
		c.warnings.Set(updated, kube.Warnings(decision.Warnings...)...)
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		c.retryRefused(node, err)
	}
	return updated, err
}

// retryRefused admits the Node again later, and sooner than the framework
// would. A webhook that refuses Nodes may itself be waiting for one.
func (c *Controller) retryRefused(object *v1.Node, err error) {
	node := c.Store.Node(object.Name)
	if node == nil {
		return
	}
	cause := "it gave no answer"
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		cause = fmt.Sprintf("%.300q", status.Status().Message)
	}
	problem := reason.New(reason.UpdateRefused,
		"The VM is known, but the API server did not take the update of this Node: %s. "+
			"Check hyperccm's permission to update Nodes, and any admission webhook.", cause)
	interval := nodeplan.RetryInterval(time.Since(node.FirstSeen))
	c.inits.refuse(object.UID, problem, time.Now().Add(interval))
	c.queue.Add(node.Name)
	time.AfterFunc(interval, func() { c.queue.Add(node.Name) })
}

// addressesToWrite leaves it to the framework to write the addresses that it has just been given.
func (c *Controller) addressesToWrite(node *snapshot.Node, addresses []v1.NodeAddress) []v1.NodeAddress {
	if pending := c.inits.pending(node.UID); pending != nil && !node.Uninitialized {
		left := frameworkTurn - time.Since(pending.at)
		if addresses != nil && address.Same(addresses, pending.addresses) && left > 0 {
			c.queue.AddAfter(node.Name, left)
			return nil
		}
		c.inits.forget(node.UID)
	}
	return addresses
}
