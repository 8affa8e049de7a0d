package provider

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// guardedClient is the client that the framework's Node controllers get. They
// act on a Node by its name alone; this ties each write to the very Node that
// the decision was about.
type guardedClient struct {
	kubernetes.Interface
	cloud  *cloud
	events *right
}

func (c *guardedClient) CoreV1() corev1client.CoreV1Interface {
	return guardedCore{CoreV1Interface: c.Interface.CoreV1(), client: c}
}

type guardedCore struct {
	corev1client.CoreV1Interface
	client *guardedClient
}

func (c guardedCore) Nodes() corev1client.NodeInterface {
	return guardedNodes{NodeInterface: c.CoreV1Interface.Nodes(), cloud: c.client.cloud}
}

func (c guardedCore) Events(namespace string) corev1client.EventInterface {
	return optionalEvents{EventInterface: c.CoreV1Interface.Events(namespace), right: c.client.events}
}

type guardedNodes struct {
	corev1client.NodeInterface
	cloud *cloud
}

// Update is the write that initialises a Node. The record rides along, so that
// it costs no write of its own and no providerID of ours is ever without it.
func (n guardedNodes) Update(ctx context.Context, node *v1.Node, options metav1.UpdateOptions) (*v1.Node, error) {
	entry := n.cloud.roster.entry(node)
	var prepared *handover
	if entry != nil {
		prepared = entry.handover.Load()
	}
	if prepared == nil {
		return nil, fmt.Errorf("node %s was replaced while it was being initialised", node.Name)
	}
	for key, value := range prepared.annotations {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	}
	updated, err := n.NodeInterface.Update(ctx, node, options)
	switch {
	case err == nil:
		prepared.announce.Do(func() { n.cloud.initialised(ctx, updated, prepared) })
	case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err):
		n.cloud.initialisationFailed(entry, node, err)
	}
	return updated, err
}

// Delete succeeds only if the Node is unchanged since the live read that
// allowed it.
func (n guardedNodes) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	if entry := n.cloud.roster.named(name); entry != nil {
		options.Preconditions = entry.deletable.Swap(nil)
	}
	if options.Preconditions == nil {
		return fmt.Errorf("node %s was replaced after its VM was found gone", name)
	}
	return n.NodeInterface.Delete(ctx, name, options)
}

// optionalEvents drops Events that we may not write, with one warning instead
// of an error for each.
type optionalEvents struct {
	corev1client.EventInterface
	right *right
}

func (e optionalEvents) CreateWithEventNamespace(event *v1.Event) (*v1.Event, error) {
	return e.write(event, func(ctx context.Context) (*v1.Event, error) { return e.CreateWithEventNamespaceWithContext(ctx, event) })
}

func (e optionalEvents) PatchWithEventNamespace(event *v1.Event, patch []byte) (*v1.Event, error) {
	return e.write(event, func(ctx context.Context) (*v1.Event, error) {
		return e.PatchWithEventNamespaceWithContext(ctx, event, patch)
	})
}

func (e optionalEvents) write(event *v1.Event, send func(context.Context) (*v1.Event, error)) (*v1.Event, error) {
	ctx, cancel := context.WithTimeout(context.Background(), clusterTimeout)
	defer cancel()
	written, err := send(ctx)
	if e.right.lacking(err) {
		return event, nil
	}
	return written, err
}
