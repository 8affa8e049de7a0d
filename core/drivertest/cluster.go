package drivertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/hyperccm/hyperccm/core"
)

// clusterName is that of every cluster in the suite. Only their UIDs tell them apart.
const clusterName = "conformance"

// cluster plays the core's part for a balancer. It has one Node.
type cluster struct {
	platform   BalancerPlatform
	owner      core.Owner
	machine    Machine
	providerID string

	// These are replaced by each start.
	backend core.Backend
	members []core.Member
	stop    context.CancelFunc

	// services holds a copy of each Service that wants a load balancer, by its namespace/name.
	services sync.Map
	// changed holds the object names for which the Balancer has called Cluster.Changed.
	changed sync.Map
}

func newCluster(p BalancerPlatform, machine Machine) *cluster {
	return &cluster{
		platform:   p,
		owner:      core.Owner{UID: string(uuid.NewUUID())},
		machine:    machine,
		providerID: p.Create(machine),
		stop:       func() {},
	}
}

// start replaces the balancer with a new one, as a restart of hyperccm does.
func (c *cluster) start(ctx context.Context) error {
	c.stop()
	c.backend = c.platform.Open()
	if !c.backend.ServesServices() {
		return errors.New("the backend has no Balancer or SharedBalancer")
	}
	var vm core.VM
	ref, err := locate(ctx, c.backend.Driver, c.providerID)
	if err != nil {
		return err
	}
	err = eventually(ctx, func() (err error) {
		vm, err = find(ctx, c.backend.Driver, ref)
		return err
	})
	if err != nil {
		return err
	}
	members := []core.Member{{Name: c.machine.Name, VM: &vm, IPs: []netip.Addr{c.machine.IP}}}
	endpoints := []core.Endpoint{{VM: &vm, IPs: members[0].IPs, Ready: true, Serving: true}}
	c.members = members

	if c.backend.Balancer != nil {
		ctx, c.stop = context.WithCancel(ctx)
		c.backend.Balancer.Start(ctx, core.Cluster{
			Name:      clusterName,
			Owner:     c.owner,
			Client:    fake.NewSimpleClientset(),
			Changed:   func(name string) { c.changed.Store(name, true) },
			Services:  c.oldestFirst,
			Service:   c.service,
			VMs:       func() ([]*core.VM, bool) { return []*core.VM{&vm}, true },
			Members:   func() ([]core.Member, bool) { return members, true },
			Endpoints: func(*v1.Service) ([]core.Endpoint, bool) { return endpoints, true },
		})
	}
	return nil
}

func (c *cluster) previewer() (core.Previewer, bool) {
	if previewer, ok := c.backend.Balancer.(core.Previewer); ok {
		return previewer, true
	}
	previewer, ok := c.backend.SharedBalancer.(core.Previewer)
	return previewer, ok
}

func (c *cluster) service(key string) *v1.Service {
	item, _ := c.services.Load(key)
	service, _ := item.(*v1.Service)
	return service
}

func (c *cluster) oldestFirst() (services []*v1.Service) {
	for _, item := range c.services.Range {
		services = append(services, item.(*v1.Service))
	}
	slices.SortFunc(services, core.CompareAge)
	return services
}

// demand asks for what the cluster's other Services have, and for this one to be served or released.
func (c *cluster) demand(service *v1.Service, leaving bool) core.Demand {
	demand := core.Demand{ClusterName: clusterName, Owner: c.owner, Members: c.members}
	isIt := func(other *v1.Service) bool { return other.UID == service.UID }
	demand.Services = slices.DeleteFunc(c.oldestFirst(), isIt)
	if leaving {
		demand.Leaving = []*v1.Service{service}
	} else {
		demand.Services = append(demand.Services, service)
		slices.SortFunc(demand.Services, core.CompareAge)
	}
	return demand
}

// ensure makes one sync of a Service that wants a load balancer.
func (c *cluster) ensure(ctx context.Context, service *v1.Service) core.Outcome {
	service = service.DeepCopy()
	c.services.Store(keyOf(service), service)
	if c.backend.Balancer == nil {
		return c.balance(ctx, service, false)
	}
	balance, err := c.backend.Balancer.Ensure(ctx, service)
	// An Announcer's program writes the status, once it has been given an address.
	if _, isAnnouncer := c.backend.Balancer.(core.Announcer); isAnnouncer && len(balance.Addresses) > 0 {
		balance.Status = &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: balance.Addresses[0]}}}
	}
	return core.Outcome{Balance: balance, Err: err}
}

// remove makes one sync of a Service that has been deleted.
func (c *cluster) remove(ctx context.Context, service *v1.Service) error {
	service = service.DeepCopy()
	service.DeletionTimestamp = new(metav1.Now())
	c.services.Delete(keyOf(service))
	if c.backend.Balancer == nil {
		return c.balance(ctx, service, true).Err
	}
	return c.backend.Balancer.Remove(ctx, service)
}

func (c *cluster) balance(ctx context.Context, service *v1.Service, leaving bool) core.Outcome {
	outcome, answered := c.backend.SharedBalancer.Balance(ctx, c.demand(service, leaving))[service.UID]
	if !answered {
		outcome.Err = errors.New("the Service gets no Outcome")
	}
	return outcome
}

func (c *cluster) release(ctx context.Context, service *v1.Service) error {
	return eventually(ctx, func() error { return c.remove(ctx, service) })
}

// refused is the error of a balancer that does not serve a Service.
type refused struct{ error }

// serve syncs a Service until it has its address and nothing is pending. It writes each result to the Service.
func (c *cluster) serve(ctx context.Context, service *v1.Service) (address string, _ error) {
	var pending string
	err := eventually(ctx, func() error {
		if pending != "" && !c.isDue(service) {
			return fmt.Errorf("the Service stays pending, and Cluster.Changed is not called for it: %s", pending)
		}
		pending = ""
		outcome := c.ensure(ctx, service)
		switch {
		case errors.Is(outcome.Err, core.ErrOvertaken):
			return outcome.Err
		case outcome.Err != nil:
			return final{refused{outcome.Err}}
		}
		if apply(service, outcome.Balance) {
			return errors.New("each sync changes the Service")
		}
		if pending = outcome.Pending; pending != "" {
			return fmt.Errorf("the Service stays pending: %s", pending)
		}
		ingress := service.Status.LoadBalancer.Ingress
		if len(ingress) == 0 {
			return final{errors.New("the Service has no address in its status, and nothing is Pending")}
		}
		address = cmp.Or(ingress[0].IP, ingress[0].Hostname)
		return nil
	})
	return address, err
}

// isDue reports whether the core would sync a pending Service again. It polls only a SharedBalancer.
func (c *cluster) isDue(service *v1.Service) bool {
	if c.backend.Balancer == nil {
		return true
	}
	_, changed := c.changed.LoadAndDelete(c.backend.Balancer.ObjectName(clusterName, service))
	return changed
}

// apply writes a Balance to its Service, and reports whether that has changed the Service.
func apply(service *v1.Service, balance core.Balance) bool {
	before := service.DeepCopy()
	if balance.Status != nil {
		service.Status.LoadBalancer = *balance.Status
	}
	maps.Copy(service.Labels, balance.Labels)
	maps.Copy(service.Annotations, balance.Annotations)
	isEmpty := func(_, value string) bool { return value == "" }
	maps.DeleteFunc(service.Labels, isEmpty)
	maps.DeleteFunc(service.Annotations, isEmpty)
	return !equality.Semantic.DeepEqual(before, service)
}

func keyOf(service *v1.Service) string { return service.Namespace + "/" + service.Name }

// newService returns a LoadBalancer Service with the API server's defaults.
func newService(name string, port int32) *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now(),
			Labels: map[string]string{}, Annotations: map[string]string{},
		},
		Spec: v1.ServiceSpec{
			Type:                  v1.ServiceTypeLoadBalancer,
			Ports:                 servicePorts(port),
			IPFamilies:            []v1.IPFamily{v1.IPv4Protocol},
			SessionAffinity:       v1.ServiceAffinityNone,
			ExternalTrafficPolicy: v1.ServiceExternalTrafficPolicyCluster,
		},
	}
}

func servicePorts(numbers ...int32) (ports []v1.ServicePort) {
	for _, number := range numbers {
		ports = append(ports, v1.ServicePort{
			Name: fmt.Sprint("port-", number), Protocol: v1.ProtocolTCP, Port: number, NodePort: 30000 + number,
		})
	}
	return ports
}
