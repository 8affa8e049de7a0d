package upstream

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Initializer makes the update that binds a Node for good. The framework's own update has no deadline,
// and would be sent however long ago InstancesV2 gave its answer.
// The Node comes with its providerID set and its uninitialized taint removed.
type Initializer func(ctx context.Context, node *v1.Node) (*v1.Node, error)

// Client is the client that the framework's cloud-node controller gets.
type Client struct {
	kubernetes.Interface
	initialize Initializer
	events     corev1client.EventInterface
}

// NewClient sends initialisations to initialize, Events to events, and all else to the client.
func NewClient(client kubernetes.Interface, events corev1client.EventInterface, initialize Initializer) *Client {
	return &Client{Interface: client, initialize: initialize, events: events}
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
	return guardedNodes{NodeInterface: c.CoreV1Interface.Nodes(), initialize: c.client.initialize}
}

// Events ignores the namespace, as the framework sends all its Events through one sink.
func (c guardedCore) Events(string) corev1client.EventInterface { return c.client.events }

type guardedNodes struct {
	corev1client.NodeInterface
	initialize Initializer
}

// Update is called only to initialise a Node.
func (n guardedNodes) Update(ctx context.Context, node *v1.Node, _ metav1.UpdateOptions) (*v1.Node, error) {
	return n.initialize(ctx, node)
}
