package drivertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// BalancerPlatform is the test's own handle on a platform that has load balancers. The platform must
// have addresses to give. Its methods fail the test if they cannot do their work.
type BalancerPlatform interface {
	// Open returns a new backend, as a start of hyperccm does. It has a Balancer or a SharedBalancer.
	Open() core.Backend
	// Create and Faults are those of a Platform.
	Create(machine Machine) (providerID string)
	Faults() []Fault
	// Objects names everything that the platform has for load balancers, in any order.
	Objects() []string
	// Writes counts the requests so far in which a driver has tried to change the platform.
	Writes() int
}

// PortPlatform is a BalancerPlatform that forwards traffic port by port. One that only reserves addresses is not.
type PortPlatform interface {
	BalancerPlatform
	// Ports returns those that are open at an address, in any order.
	Ports(address string) []int32
}

// RunBalancer is Run for a driver's core.Balancer or core.SharedBalancer. The suite calls the balancer as the
// core does, and stands in for the program of a core.Announcer.
func RunBalancer(t *testing.T, newPlatform func(*testing.T) BalancerPlatform) {
	t.Helper()
	runChecks(t, balancerChecks, newPlatform)
}

var balancerChecks = []check[BalancerPlatform]{
	{"GivesEachServiceAnAddress", withService(givesAddresses)},
	{"WritesNothingIfNothingHasChanged", withService(staysQuiet)},
	{"FollowsAChangeOfPorts", withService(followsPorts)},
	{"ReleaseRemovesWhatWasMade", releases},
	{"NoFaultReadsAsReleased", withService(releaseSurvivesFaults)},
	{"LeavesAnotherServiceAlone", withService(sparesAnotherService)},
	{"LeavesAnotherClusterAlone", withService(sparesAnotherCluster)},
	{"ADryRunWritesNothing", withService(previews)},
}

// served is a Service that has its load balancer.
type served struct {
	cluster *cluster
	service *v1.Service
	address string
}

// withService starts a check on a cluster whose Service "web" has a load balancer for port 80.
func withService(run func(context.Context, served) error) func(context.Context, BalancerPlatform) error {
	return func(ctx context.Context, p BalancerPlatform) error {
		c := newCluster(p, first)
		defer c.stop()
		if err := c.start(ctx); err != nil {
			return err
		}
		service := newService("web", 80)
		address, err := c.serve(ctx, service)
		if err != nil {
			return err
		}
		return run(ctx, served{cluster: c, service: service, address: address})
	}
}

func givesAddresses(ctx context.Context, web served) error {
	if len(web.cluster.platform.Objects()) == 0 {
		return errors.New("the Service has an address, but the platform has no object")
	}
	address, err := web.cluster.serve(ctx, newService("other", 80))
	if err == nil && address == web.address {
		return fmt.Errorf("two Services on the same port have the address %s", address)
	}
	return err
}

func staysQuiet(ctx context.Context, web served) error {
	// A balancer whose cache lags may repeat its last write, so this need not hold at once.
	if err := eventually(ctx, func() error { return web.isUnchanged(ctx) }); err != nil {
		return err
	}
	return web.isIntact(ctx)
}

// isUnchanged fails unless a sync of the Service changes neither the platform nor the Service.
func (s served) isUnchanged(ctx context.Context) error {
	writes := s.cluster.platform.Writes()
	outcome := s.cluster.ensure(ctx, s.service)
	switch {
	case outcome.Err != nil:
		return outcome.Err
	case s.cluster.platform.Writes() > writes:
		return errors.New("a Service that has not changed causes a write")
	case apply(s.service.DeepCopy(), outcome.Balance):
		return fmt.Errorf("want the Service to stay as it is, at %s, got %+v", s.address, outcome.Balance)
	}
	return nil
}

// isIntact fails if a new balancer, which has no cache to mislead it, finds anything of the Service's to repair.
func (s served) isIntact(ctx context.Context) error {
	if err := s.cluster.start(ctx); err != nil {
		return err
	}
	if err := s.isUnchanged(ctx); err != nil {
		return fmt.Errorf("after a restart: %w", err)
	}
	return nil
}

func followsPorts(ctx context.Context, web served) error {
	platform, hasPorts := web.cluster.platform.(PortPlatform)
	for _, want := range [][]int32{{80}, {80, 443}, {443}} {
		web.service.Spec.Ports = servicePorts(want...)
		address, err := web.cluster.serve(ctx, web.service)
		if err != nil {
			return err
		}
		if address != web.address {
			return fmt.Errorf("a change of ports has changed the address from %s to %s", web.address, address)
		}
		if !hasPorts {
			continue
		}
		if got := sorted(platform.Ports(address)); !slices.Equal(got, want) {
			return fmt.Errorf("want the ports %v open, got %v", want, got)
		}
	}
	if !hasPorts {
		return skipped("the address is kept, but the ports are not checked, as the platform is no PortPlatform")
	}
	return nil
}

func releases(ctx context.Context, p BalancerPlatform) error {
	before := p.Objects()
	return withService(func(ctx context.Context, web served) error {
		// A leader may be killed before it has removed the finalizer, and the next one then releases again.
		for _, attempt := range []string{"the first release", "a second release"} {
			if err := web.cluster.start(ctx); err != nil {
				return err
			}
			if err := web.cluster.release(ctx, web.service); err != nil {
				return fmt.Errorf("%s: %w", attempt, err)
			}
			if err := awaitObjects(ctx, p, before); err != nil {
				return fmt.Errorf("after %s: %w", attempt, err)
			}
		}
		return nil
	})(ctx, p)
}

// releaseSurvivesFaults guards against a leak: after a release that succeeds, nothing leads to the objects any more.
func releaseSurvivesFaults(ctx context.Context, web served) error {
	faults := web.cluster.platform.Faults()
	if len(faults) == 0 {
		return errors.New("the platform offers no fault to test with")
	}
	remove := func(ctx context.Context) error { return web.cluster.remove(ctx, web.service) }
	for _, fault := range faults {
		// A new balancer remembers no earlier fault, which could make it fail without asking the platform.
		if err := web.cluster.start(ctx); err != nil {
			return err
		}
		end := fault.Begin()
		err := mustFail(ctx, "a release", remove)
		end()
		if err != nil {
			return fmt.Errorf("under fault %s: %w", fault.Name, err)
		}
	}
	return nil
}

func sparesAnotherService(ctx context.Context, web served) error {
	before := web.cluster.platform.Objects()
	namesake := newService(web.service.Name, 443)
	namesake.Namespace = "elsewhere"
	if _, err := web.cluster.serve(ctx, namesake); err != nil {
		return err
	}
	return errors.Join(web.cluster.release(ctx, namesake), web.isAllThatIsLeft(ctx, before))
}

// sparesAnotherCluster has a second cluster use the same names, both for itself and for its Service.
func sparesAnotherCluster(ctx context.Context, web served) error {
	before := web.cluster.platform.Objects()
	twin := newCluster(web.cluster.platform, second)
	defer twin.stop()
	if err := twin.start(ctx); err != nil {
		return err
	}
	namesake := newService(web.service.Name, 443)
	// The balancer may refuse the second cluster, as long as the first keeps what it has.
	address, err := twin.serve(ctx, namesake)
	if _, isRefused := errors.AsType[refused](err); err != nil && !isRefused {
		return err
	}
	if address == web.address {
		return fmt.Errorf("the second cluster is given the address %s of the first", address)
	}
	return errors.Join(twin.release(ctx, namesake), web.isAllThatIsLeft(ctx, before))
}

// isAllThatIsLeft fails unless the platform is as it was when it had only this Service.
func (s served) isAllThatIsLeft(ctx context.Context, objects []string) error {
	if err := awaitObjects(ctx, s.cluster.platform, objects); err != nil {
		return err
	}
	return s.isIntact(ctx)
}

// previews also checks what the core concludes from a dry run: a Service that is leaving has
// an object if, and only if, some change is for that Service.
func previews(ctx context.Context, web served) error {
	c := web.cluster
	if err := c.start(ctx); err != nil {
		return err
	}
	previewer, ok := c.previewer()
	if !ok {
		return skipped("the balancer is no Previewer")
	}
	stranger := newService("stranger", 443)
	for _, step := range []struct {
		what    string
		service *v1.Service
		leaving bool
		changes bool
	}{
		{what: "a Service that is served", service: web.service},
		{what: "the release of a Service that is served", service: web.service, leaving: true, changes: true},
		{what: "a new Service", service: stranger, changes: true},
		{what: "the release of a Service that has nothing", service: stranger, leaving: true},
	} {
		writes := c.platform.Writes()
		preview := previewer.Preview(ctx, c.demand(step.service, step.leaving))
		// A balancer may want a note on a new Service before it makes anything. The core then asks again.
		if outcome := preview.Outcomes[step.service.UID]; !step.leaving && apply(step.service, outcome.Balance) {
			preview = previewer.Preview(ctx, c.demand(step.service, step.leaving))
		}
		outcome, answered := preview.Outcomes[step.service.UID]
		changes := slices.ContainsFunc(preview.Changes, func(change core.Change) bool {
			return change.Service == step.service.UID
		})
		switch {
		case c.platform.Writes() > writes:
			return fmt.Errorf("the dry run of %s writes to the platform", step.what)
		case !answered || outcome.Err != nil:
			return errors.Join(fmt.Errorf("the dry run of %s has no good Outcome", step.what), outcome.Err)
		case changes != step.changes:
			return fmt.Errorf("in the dry run of %s, want changes for it: %t, got %+v",
				step.what, step.changes, preview.Changes)
		}
	}
	return nil
}

// awaitObjects allows for a platform that deletes in the background.
func awaitObjects(ctx context.Context, p BalancerPlatform, want []string) error {
	return eventually(ctx, func() error {
		if got := p.Objects(); !slices.Equal(sorted(got), sorted(want)) {
			return fmt.Errorf("want the objects %q, got %q", want, got)
		}
		return nil
	})
}

func sorted[T cmp.Ordered](items []T) []T { return slices.Sorted(slices.Values(items)) }
