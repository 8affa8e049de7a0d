package core

import (
	"context"
	"errors"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
)

// ErrOvertaken says that a write failed because someone else changed the object first.
// The core tries the Service again at once, and gives no Event.
var ErrOvertaken = errors.New("the object has changed")

// Balancer gives each LoadBalancer Service one object on the platform. The core
// owns the Service: its finalizer, status and Events. The methods never wait for
// an address. They are called concurrently, but only for different Services.
type Balancer interface {
	// Start is called once, first. It does not block.
	Start(ctx context.Context, cluster Cluster)
	// ObjectName names a Service's object. It must hold the Service's UID in some
	// form, as it is the proof that the object is ours.
	ObjectName(clusterName string, service *v1.Service) string
	// Ensure makes the object match, and writes nothing if it does. An error leaves
	// the Service as it is; no error is fixed by deleting the object.
	Ensure(ctx context.Context, service *v1.Service) (Balance, error)
	// Remove succeeds once the object is gone or going, or if it never was.
	Remove(ctx context.Context, service *v1.Service) error
	// VMsChanged is called after VMs have changed, and reports whether every
	// Service must be ensured again for that.
	VMsChanged(ctx context.Context) (ensureAll bool, err error)
	// UsesEndpoints reports whether Ensure calls Cluster.Endpoints.
	UsesEndpoints() bool
	// CheckRights reports which permissions the credentials have. It changes nothing on the platform.
	CheckRights(ctx context.Context) []Right
}

// Announcer is a Balancer whose addresses are announced by a program in the cluster, such as kube-vip.
type Announcer interface {
	// Requests names the annotations that the Balancer has put on this Service for that program.
	// They are removed before the Service's object is, so that no freed address is announced.
	Requests(service *v1.Service) []string
	// Ignore returns the annotations that make the program leave a Service alone. The
	// Services of other backends get them.
	Ignore() map[string]string
}

// Narrower is a Balancer that can close a Service which it cannot serve.
type Narrower interface {
	// Narrow is called for a Service whose request has failed. It takes away whatever the Service has beyond
	// what it now asks for, or has no right to, and leaves the rest. It reports whether an
	// Announcer's program must ignore the Service for that.
	Narrow(ctx context.Context, service *v1.Service) (withhold bool, err error)
}

// DefaultClusterName is the value of --cluster-name when it is not given. Many clusters have it,
// so it does not prove that an object is this cluster's.
const DefaultClusterName = "kubernetes"

// Cluster is the guest cluster, as a Balancer sees it.
type Cluster struct {
	Name  string
	Owner Owner
	// Network is nodes.addresses.network.
	Network string
	Client  kubernetes.Interface
	// Secondary says that an earlier backend has the same driver. Only that one writes an object of which
	// the cluster has just one, such as a ConfigMap with a fixed name.
	Secondary bool
	// Changed has the Service whose object has this name ensured again. The Balancer calls it when the
	// object changes on the platform, as the core does not poll for a pending address.
	Changed func(objectName string)
	// Services returns every Service that is ours to balance. They must not be modified.
	Services func() []*v1.Service
	// Service returns the Service of any kind that has this namespace/name, or nil.
	Service func(key string) *v1.Service
	// VMs returns the backend's VMs, and whether they are current.
	VMs func() ([]*VM, bool)
	// Members returns the Nodes, and whether they are known yet.
	Members func() ([]Member, bool)
	// Endpoints returns the VMs through which a Service's Pods are reached, and whether that is known.
	Endpoints func(*v1.Service) ([]Endpoint, bool)
}

// Endpoint is a VM whose Node runs Pods of a Service.
type Endpoint struct {
	VM *VM
	// IPs are the VM's addresses by the Node's address policy, best first.
	IPs []netip.Addr
	// Ready and Serving hold if they do for any of those Pods, and Terminating if it does for all.
	Ready, Serving, Terminating bool
	// Excluded says that the Node is to get no traffic from load balancers.
	Excluded bool
}

// Balance is the state of a Service's load balancer.
type Balance struct {
	// Status replaces the Service's. If it is nil, the status is left alone, as when an Announcer's program writes it.
	Status *v1.LoadBalancerStatus
	// Labels and Annotations are set on the Service. An empty value removes one.
	Labels, Annotations map[string]string
	// Pending says what the platform has yet to do, in its own words if it has any.
	Pending string
	// Refused says that what is pending has been refused, as by an empty pool, and needs a person.
	Refused bool
	// Warning is something wrong that does not stop the work.
	Warning string
	// NoNodes says that there is no Node to send the traffic to.
	NoNodes bool
	// Withheld says that an Announcer's program must ignore the Service for now.
	Withheld bool

	// Object names the Service's object, and Addresses are those that the platform holds for
	// it. Only `hyperccm services` and `hyperccm check` use them.
	Object    string
	Addresses []string
}
