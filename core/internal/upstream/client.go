package upstream

import (
	"context"
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Guards make the three writes that cannot be taken back, in place of the framework. The framework acts
// on a Node by its name alone, with no deadline, and however long ago InstancesV2 gave its answer.
type Guards struct {
	// Initialize gets the Node with its providerID set and its uninitialized taint removed.
	Initialize       func(ctx context.Context, node *v1.Node) (*v1.Node, error)
	Delete           func(ctx context.Context, name string) error
	AddShutdownTaint func(ctx context.Context, name string) error
}

// Client is the client that the framework's Node controllers get.
type Client struct {
	kubernetes.Interface
	guards Guards
	events corev1client.EventInterface
}

// NewClient sends the guarded writes to the guards, Events to events, and all else to the client.
func NewClient(client kubernetes.Interface, events corev1client.EventInterface, guards Guards) *Client {
	return &Client{Interface: client, guards: guards, events: events}
}

// CoreV1 implements kubernetes.Interface.
func (c *Client) CoreV1() corev1client.CoreV1Interface {
	return guardedCore{CoreV1Interface: c.Interface.CoreV1(), client: c}
}

type guardedCore struct {
	corev1client.CoreV1Interface
	client *Client
}

func (c guardedCore) Nodes() corev1client.NodeInterface {
	return guardedNodes{NodeInterface: c.CoreV1Interface.Nodes(), guards: c.client.guards}
}

// Events ignores the namespace, as the framework sends all its Events through one sink.
func (c guardedCore) Events(string) corev1client.EventInterface { return c.client.events }

type guardedNodes struct {
	corev1client.NodeInterface
	guards Guards
}

// Update is called only to initialise a Node.
func (n guardedNodes) Update(ctx context.Context, node *v1.Node, _ metav1.UpdateOptions) (*v1.Node, error) {
	return n.guards.Initialize(ctx, node)
}

func (n guardedNodes) Delete(ctx context.Context, name string, _ metav1.DeleteOptions) error {
	return n.guards.Delete(ctx, name)
}

// Patch also carries addresses, labels and the removal of the shutdown taint, which go through as they are.
func (n guardedNodes) Patch(ctx context.Context, name string, kind types.PatchType, body []byte, options metav1.PatchOptions, subresources ...string) (*v1.Node, error) {
	var patch v1.Node
	if len(subresources) == 0 && json.Unmarshal(body, &patch) == nil && snapshot.HasTaint(&patch, cloudapi.TaintNodeShutdown) {
		return &patch, n.guards.AddShutdownTaint(ctx, name) // The framework does not look at the result.
	}
	return n.NodeInterface.Patch(ctx, name, kind, body, options, subresources...)
}
