package service

import (
	"maps"
	"slices"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// Options are what the controller works with.
type Options struct {
	// Backend is the controller's own, and Backends all that serve Services, in their order.
	Backend  string
	Backends []string
	// Default is the backend of a new Service that names none.
	Default string
	// Settings holds each backend's, by its name.
	Settings map[string]core.ServiceSettings
	// Ignore holds the annotations that keep the programs of Announcers away from other backends' Services.
	Ignore map[string]string
	// The caller sets one of these. NewController then wraps a SharedBalancer as a Balancer.
	Balancer       core.Balancer
	SharedBalancer core.SharedBalancer
	// Interval is the time between a SharedBalancer's looks for changes that others made on the platform.
	Interval time.Duration
	// Cluster is what the balancer is started with. The controller adds the Owner's UID, and the functions
	// that are about Services.
	Cluster core.Cluster
	// Writer writes Services. A dry run needs neither it nor the Recorder.
	Writer    kubernetes.Interface
	Recorder  record.EventRecorder
	Informers informers.SharedInformerFactory
	// IsCurrent reports whether the Nodes and the backend's VMs are current.
	IsCurrent func() bool
	// EndpointsOf returns the VM that a Node is bound to, if any; with "", those of all workers.
	EndpointsOf func(node string) []core.Endpoint
}

// Serving returns those of the backends that serve Services.
func Serving(backends []core.Backend) []core.Backend {
	return slices.DeleteFunc(slices.Clone(backends), func(b core.Backend) bool { return !b.ServesServices() })
}

// ForEach returns the options of each serving backend's controller. They start from the common ones, which
// need the Writer, the Recorder, the Informers, and the Cluster's Name and Client.
func ForEach(serving []core.Backend, store *state.Store, common Options) (all []Options) {
	common.Settings, common.Ignore = map[string]core.ServiceSettings{}, map[string]string{}
	for _, backend := range serving {
		common.Backends = append(common.Backends, backend.Name)
		common.Settings[backend.Name] = backend.Services
		if common.Default == "" || backend.ServesByDefault {
			common.Default = backend.Name
		}
		if announcer, ok := backend.Balancer.(core.Announcer); ok {
			maps.Copy(common.Ignore, announcer.Ignore())
		}
	}
	for i, backend := range serving {
		o := common
		o.Backend = backend.Name
		o.Balancer, o.SharedBalancer = backend.Balancer, backend.SharedBalancer
		o.Interval = backend.Nodes.PollInterval
		o.IsCurrent = func() bool { return store.IsCurrent(backend.Name) }
		o.EndpointsOf = func(node string) []core.Endpoint { return store.EndpointsOf(backend.Name, node) }
		o.Cluster.Network = backend.Nodes.Addresses.Network
		o.Cluster.Owner.Former = backend.Services.FormerClusterUIDs
		hasSameDriver := func(other core.Backend) bool { return other.Provider == backend.Provider }
		o.Cluster.Secondary = slices.ContainsFunc(serving[:i], hasSameDriver)
		o.Cluster.VMs = func() ([]*core.VM, bool) { return store.VMs(backend.Name) }
		o.Cluster.Members = func() ([]core.Member, bool) { return store.Members(backend.Name) }
		all = append(all, o)
	}
	return all
}
