package drivertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
)

// frontend is the object of a Service.
type frontend struct {
	namespace, name, address string
	ports                    []int32
}

// frontends is a BalancerPlatform whose balancers have the flaw that it names, if any.
type frontends struct {
	*platform
	flaw   string
	shared bool

	objects       map[string]*frontend
	writes, given int
}

func (f *frontends) Objects() []string { return slices.Collect(maps.Keys(f.objects)) }
func (f *frontends) Writes() int       { return f.writes }

func (f *frontends) Ports(address string) (ports []int32) {
	for _, object := range f.objects {
		if object.address == address {
			ports = append(ports, object.ports...)
		}
	}
	return ports
}

func (f *frontends) Open() core.Backend {
	b := &balancer{frontends: f, changed: func(string) {}, made: map[string]bool{}}
	if f.shared {
		return core.Backend{Driver: f.driver, SharedBalancer: b}
	}
	return core.Backend{Driver: f.driver, Balancer: b}
}

// balancer is of either kind. It reports an address only in the sync after the one that made the object.
type balancer struct {
	core.Balancer
	*frontends
	changed func(string)
	// made holds the objects that were made since the start.
	made map[string]bool
}

func (b *balancer) Start(_ context.Context, cluster core.Cluster) {
	if b.flaw != "never calls Changed" {
		b.changed = cluster.Changed
	}
}

func (b *balancer) ObjectName(_ string, service *v1.Service) string {
	if b.flaw == "names an object after its Service" {
		return keyOf(service)
	}
	return string(service.UID)
}

func (b *balancer) Ensure(_ context.Context, service *v1.Service) (core.Balance, error) {
	name := b.ObjectName("", service)
	object := b.objects[name]
	if object == nil || b.flaw == "forgets its objects at a restart" && !b.made[name] {
		b.create(name, service)
		return core.Balance{Pending: "soon"}, nil
	}
	var ports []int32
	for _, port := range service.Spec.Ports {
		ports = append(ports, port.Port)
	}
	if b.flaw == "never closes a port" {
		ports = slices.Compact(sorted(append(ports, object.ports...)))
	}
	if b.flaw == "renumbers for new ports" && object.ports != nil && !slices.Equal(ports, object.ports) {
		object = b.create(name, service)
	}
	if !slices.Equal(ports, object.ports) || b.flaw == "always writes" {
		object.ports = ports
		b.writes++
	}
	balance := core.Balance{Addresses: []string{object.address}}
	if b.flaw != "gives no status" {
		balance.Status = &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: object.address}}}
	}
	return balance, nil
}

func (b *balancer) create(name string, service *v1.Service) *frontend {
	if b.flaw != "has one address for all" {
		b.given++
	}
	address := fmt.Sprint("203.0.113.", b.given)
	b.objects[name] = &frontend{namespace: service.Namespace, name: service.Name, address: address}
	b.made[name] = true
	b.writes++
	b.changed(name)
	return b.objects[name]
}

func (b *balancer) Remove(ctx context.Context, service *v1.Service) error {
	if _, err := b.driver.List(ctx, "eu"); err != nil {
		if b.flaw == "takes an error for gone" {
			return nil
		}
		return err
	}
	own := b.ObjectName("", service)
	if b.flaw == "fails if the object is gone" && b.objects[own] == nil {
		return errors.New("not found")
	}
	for name, object := range b.objects {
		isNamesake := object.name == service.Name
		switch {
		case b.flaw == "removes nothing":
		case name == own,
			b.flaw == "removes by name in any namespace" && isNamesake && object.namespace != service.Namespace,
			b.flaw == "removes by name in any cluster" && isNamesake && object.namespace == service.Namespace:
			delete(b.objects, name)
			b.writes++
		}
	}
	return nil
}

func (b *balancer) Balance(ctx context.Context, demand core.Demand) map[types.UID]core.Outcome {
	outcomes := map[types.UID]core.Outcome{}
	for _, service := range demand.Services {
		balance, err := b.Ensure(ctx, service)
		outcomes[service.UID] = core.Outcome{Balance: balance, Err: err}
	}
	for _, service := range demand.Leaving {
		outcomes[service.UID] = core.Outcome{Err: b.Remove(ctx, service)}
	}
	return outcomes
}

func (b *balancer) Preview(_ context.Context, demand core.Demand) core.Preview {
	preview := core.Preview{Outcomes: map[types.UID]core.Outcome{}}
	for _, service := range slices.Concat(demand.Services, demand.Leaving) {
		preview.Outcomes[service.UID] = core.Outcome{}
		exists := b.objects[b.ObjectName("", service)] != nil
		isLeaving := slices.Contains(demand.Leaving, service)
		switch {
		case b.flaw == "a dry run shows nothing":
		case exists == isLeaving, b.flaw == "a dry run always finds an object" && isLeaving:
			preview.Changes = append(preview.Changes, core.Change{Service: service.UID})
		}
	}
	if b.flaw == "a dry run writes" {
		b.writes++
	}
	return preview
}

func newFrontends(flaw string, shared bool) *frontends {
	driver := fake.New("eu")
	vms := &platform{fake: driver, driver: driver, vms: map[string]core.VM{}}
	return &frontends{platform: vms, flaw: flaw, shared: shared, objects: map[string]*frontend{}}
}

const (
	addressCheck = "GivesEachServiceAnAddress"
	quietCheck   = "WritesNothingIfNothingHasChanged"
	portsCheck   = "FollowsAChangeOfPorts"
	releaseCheck = "ReleaseRemovesWhatWasMade"
	faultCheck   = "NoFaultReadsAsReleased"
	serviceCheck = "LeavesAnotherServiceAlone"
	clusterCheck = "LeavesAnotherClusterAlone"
	dryRunCheck  = "ADryRunWritesNothing"
)

var everyCheck = []string{
	addressCheck, quietCheck, portsCheck, releaseCheck, faultCheck, serviceCheck, clusterCheck, dryRunCheck,
}

func TestTheSuiteCatchesABrokenBalancer(t *testing.T) {
	for flaw, fails := range map[string][]string{
		"":                                  nil,
		"gives no status":                   everyCheck,
		"has one address for all":           {addressCheck, clusterCheck},
		"always writes":                     {quietCheck, serviceCheck, clusterCheck},
		"forgets its objects at a restart":  {quietCheck, serviceCheck, clusterCheck},
		"never closes a port":               {portsCheck},
		"renumbers for new ports":           {portsCheck},
		"removes nothing":                   {releaseCheck, serviceCheck, clusterCheck},
		"fails if the object is gone":       {releaseCheck},
		"takes an error for gone":           {faultCheck},
		"removes by name in any namespace":  {serviceCheck},
		"removes by name in any cluster":    {clusterCheck},
		"names an object after its Service": {clusterCheck},
		"a dry run writes":                  {dryRunCheck},
		"a dry run shows nothing":           {dryRunCheck},
		"a dry run always finds an object":  {dryRunCheck},
	} {
		for _, shared := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				newPlatform := func() BalancerPlatform { return newFrontends(flaw, shared) }
				failed, notRun := outcome(t, balancerChecks, newPlatform)
				assert.Equal(t, fails, failed, "%s, shared: %t", flaw, shared)
				assert.Empty(t, notRun)
			})
		}
	}
}

func TestABalancerMustReportTheAddressThatItWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := withService(givesAddresses)(t.Context(), newFrontends("never calls Changed", false))
		assert.ErrorContains(t, err, "Cluster.Changed is not called")
	})
}

// bare hides the optional interfaces of a platform and of its Balancer.
type bare struct{ BalancerPlatform }

func (b bare) Open() core.Backend {
	backend := b.BalancerPlatform.Open()
	backend.Balancer = struct{ core.Balancer }{backend.Balancer}
	return backend
}

func TestBalancerChecksFollowTheOptionalInterfaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failed, notRun := outcome(t, balancerChecks, func() BalancerPlatform { return bare{newFrontends("", false)} })
		assert.Empty(t, failed)
		assert.Equal(t, []string{portsCheck, dryRunCheck}, notRun)
	})
}
