package service

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	clienttesting "k8s.io/client-go/testing"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/controllertest"
)

// platform is a balancer of either kind, which always gives the same outcome.
type platform struct {
	core.Balancer
	outcome       core.Outcome
	usesEndpoints bool
	// delay is how long Ensure takes.
	delay time.Duration
	// withhold and narrowErr are what Narrow returns.
	withhold  bool
	narrowErr error
	narrowed  atomic.Bool

	mu      sync.Mutex
	ensured int
	removed bool
}

func (p *platform) Start(context.Context, core.Cluster)      {}
func (p *platform) ObjectName(string, *v1.Service) string    { return "object" }
func (p *platform) UsesEndpoints() bool                      { return p.usesEndpoints }
func (p *platform) VMsChanged(context.Context) (bool, error) { return false, nil }
func (p *platform) CheckRights(context.Context) []core.Right { return nil }

func (p *platform) Ensure(_ context.Context, service *v1.Service) (core.Balance, error) {
	time.Sleep(p.delay)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ensured++
	if !servicehelpers.HasLBFinalizer(service) {
		return core.Balance{}, errors.New("asked before the finalizer was there")
	}
	return p.outcome.Balance, p.outcome.Err
}

func (p *platform) Narrow(context.Context, *v1.Service) (bool, error) {
	p.narrowed.Store(true)
	return p.withhold, p.narrowErr
}

func (p *platform) syncs() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ensured
}

func (p *platform) Remove(context.Context, *v1.Service) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removed = true
	return p.outcome.Err
}

func (p *platform) Balance(ctx context.Context, demand core.Demand) map[types.UID]core.Outcome {
	outcomes := map[types.UID]core.Outcome{}
	for _, service := range demand.Services {
		balance, err := p.Ensure(ctx, service)
		outcomes[service.UID] = core.Outcome{Balance: balance, Err: err}
	}
	for _, service := range demand.Leaving {
		outcomes[service.UID] = core.Outcome{Err: p.Remove(ctx, service)}
	}
	return outcomes
}

// result is what became of the Service, and which Events it got.
type result struct {
	ensured, removed, finalizer, address bool
	// events holds their reasons, without the word LoadBalancer.
	events string
}

func TestBothKindsOfBalancerTakeTheSamePaths(t *testing.T) {
	status := v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: "192.0.2.1"}}}
	ready := core.Outcome{Balance: core.Balance{Status: &status}}
	pending := core.Outcome{Balance: core.Balance{Pending: "soon"}}
	failing := core.Outcome{Err: errors.New("down")}
	overtaken := core.Outcome{Err: core.ErrOvertaken}
	unchanged := func(*v1.Service) {}
	ofAnotherClass := func(s *v1.Service) { s.Spec.LoadBalancerClass = new("example.com/other") }
	leaving := func(s *v1.Service) {
		s.Spec.Type = v1.ServiceTypeClusterIP
		s.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
		s.Status.LoadBalancer = status
	}
	choosing := func(backend string) func(*v1.Service) {
		return func(s *v1.Service) { s.Annotations = map[string]string{core.BackendKey: backend} }
	}
	for name, c := range map[string]struct {
		change  func(*v1.Service)
		outcome core.Outcome
		want    result
	}{
		"ready": {unchanged, ready, result{ensured: true, finalizer: true, address: true, events: "Ensuring Ensured"}},

		"pending":   {unchanged, pending, result{ensured: true, finalizer: true, events: "Ensuring Pending"}},
		"failing":   {unchanged, failing, result{ensured: true, finalizer: true, events: "Ensuring SyncFailed"}},
		"overtaken": {unchanged, overtaken, result{ensured: true, finalizer: true, events: "Ensuring"}},

		"leaving": {leaving, ready, result{removed: true, events: "Deleting Deleted"}},
		"failing to leave": {
			leaving, failing, result{removed: true, finalizer: true, address: true, events: "Deleting SyncFailed"},
		},

		"another backend's": {choosing("other"), ready, result{}},
		"no such backend":   {choosing("typo"), ready, result{events: "SyncFailed"}},
		"another class":     {ofAnotherClass, ready, result{}},
	} {
		for kind, shared := range map[string]bool{"Balancer": false, "SharedBalancer": true} {
			t.Run(name+", "+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					service := newService()
					c.change(service)
					assert.Equal(t, c.want, resultOf(t, service, &platform{outcome: c.outcome}, shared))
				})
			})
		}
	}
}

func newService() *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "web", UID: "web"},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer},
	}
}

type rig struct {
	*controllertest.Rig
	controller *Controller
}

func start(t *testing.T, service *v1.Service, p *platform, shared bool) rig {
	r := controllertest.New(t, core.DefaultNodeSettings())
	factory := informers.NewSharedInformerFactory(r.Cluster, 0)
	_, err := r.Cluster.CoreV1().Services(service.Namespace).Create(t.Context(), service, metav1.CreateOptions{})
	require.NoError(t, err)
	members := func() ([]core.Member, bool) { return []core.Member{{Name: "one"}}, true }
	options := Options{
		Backend: "lab", Backends: []string{"lab", "other"}, Default: "lab", Balancer: p, Interval: time.Minute,
		Cluster: core.Cluster{Client: r.Cluster, Members: members},
		Writer:  r.Cluster, Recorder: r.Recorder, Informers: factory,
	}
	if shared {
		options.Balancer, options.SharedBalancer = nil, p
	}
	controller, err := NewController(options)
	require.NoError(t, err)
	factory.StartWithContext(t.Context())
	r.Go(func() { controller.Run(t.Context(), 2) })
	return rig{r, controller}
}

func (r rig) service(t *testing.T) *v1.Service {
	service, err := r.Cluster.CoreV1().Services("ns").Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	return service
}

func (r rig) edit(t *testing.T, change func(*v1.Service)) {
	service := r.service(t)
	change(service)
	_, err := r.Cluster.CoreV1().Services("ns").Update(t.Context(), service, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// resultOf runs a controller until every retry has been made several times.
func resultOf(t *testing.T, service *v1.Service, p *platform, shared bool) result {
	r := start(t, service, p, shared)
	time.Sleep(5 * time.Minute)
	service = r.service(t)
	p.mu.Lock()
	defer p.mu.Unlock()
	var reasons []string
	for _, event := range r.Events() {
		reasons = append(reasons, strings.ReplaceAll(strings.Fields(event)[1], "LoadBalancer", ""))
	}
	return result{
		ensured:   p.ensured > 0,
		removed:   p.removed,
		finalizer: servicehelpers.HasLBFinalizer(service),
		address:   len(service.Status.LoadBalancer.Ingress) > 0,
		events:    strings.Join(reasons, " "),
	}
}

func TestARefusedServiceIsNarrowed(t *testing.T) {
	const failed = "Warning SyncLoadBalancerFailed "
	down := errors.New("down")
	for name, c := range map[string]struct {
		platform               *platform
		annotations            map[string]string
		narrowed, keepsAddress bool
		event                  string
	}{
		"the platform refuses": {
			platform: &platform{outcome: core.Outcome{Err: down}},
			narrowed: true, keepsAddress: true, event: failed + "down",
		},
		"it must be withheld": {
			platform: &platform{outcome: core.Outcome{Err: down}, withhold: true},
			narrowed: true, event: failed + "down",
		},
		"narrowing fails too": {
			platform: &platform{outcome: core.Outcome{Err: down}, narrowErr: errors.New("locked")},
			narrowed: true, keepsAddress: true,
			event: failed + "down; and it may be open to more than it asks for: locked",
		},
		"it names no backend that exists": {
			platform: &platform{withhold: true}, annotations: map[string]string{core.BackendKey: "typo"},
			narrowed: true, event: failed + `the annotation hyperccm.io/backend is "typo"`,
		},
		"its load balancer is on a backend that is gone": {
			platform: &platform{withhold: true}, annotations: map[string]string{servedAnnotation: `{"backend":"old"}`},
			keepsAddress: true, event: failed + `its backend "old" is no longer in the cloud-config`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				service := newService()
				service.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
				service.Annotations = c.annotations
				service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.1"}}
				r := start(t, service, c.platform, false)
				time.Sleep(time.Minute)

				assert.Equal(t, c.narrowed, c.platform.narrowed.Load())
				assert.Equal(t, c.keepsAddress, len(r.service(t).Status.LoadBalancer.Ingress) > 0)
				events := r.Events()
				require.Len(t, events, 1)
				assert.Contains(t, events[0], c.event)
			})
		})
	}
}

func TestA404FromThePlatformIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &platform{outcome: core.Outcome{Err: apierrors.NewNotFound(v1.Resource("services"), "infra")}}
		r := start(t, newService(), p, false)
		time.Sleep(10 * time.Second)
		assert.Equal(t, 4, p.syncs(), "at once, and after 1, 3 and 7 s")
		assert.Contains(t, r.Events(), `Warning SyncLoadBalancerFailed services "infra" not found`)
	})
}

func TestEventsFollowCausesAndNotSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		service.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
		p := &platform{}
		p.outcome.Annotations = map[string]string{"example.com/ours": "x"}
		r := start(t, service, p, false)
		time.Sleep(time.Minute)
		assert.Positive(t, p.syncs())
		assert.Empty(t, r.Events(), "a start, and our own write, are no news")

		r.edit(t, func(s *v1.Service) { s.Spec.Ports = []v1.ServicePort{{Port: 80}} })
		time.Sleep(time.Minute)
		assert.Equal(t, []string{
			"Normal EnsuringLoadBalancer Ensuring load balancer",
			"Normal EnsuredLoadBalancer Ensured load balancer",
		}, r.Events())

		r.Cluster.PrependReactor("patch", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewInternalError(errors.New("a webhook is down"))
		})
		r.edit(t, func(s *v1.Service) { s.Annotations = nil })
		time.Sleep(time.Minute)
		assert.Contains(t, r.Events(), "Warning SyncLoadBalancerFailed "+
			"the write to this Service failed: Internal error occurred: a webhook is down")
	})
}

func TestAWriteToAServiceThatKeepsBeingUndoneIsBackedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &platform{}
		p.outcome.Labels = map[string]string{"ours": "x"}
		r := start(t, newService(), p, false)
		undone := 0
		for range 600 {
			time.Sleep(100 * time.Millisecond)
			if r.service(t).Labels["ours"] != "" {
				r.edit(t, func(s *v1.Service) { s.Labels = nil })
				undone++
			}
		}
		assert.InDelta(t, 6, undone, 1, "three times at once, and then at doubling intervals")
		assert.Contains(t, strings.Join(r.Events(), "\n"),
			"keeps undoing hyperccm's change to Service ns/web (metadata.labels.ours)")
	})
}

func TestAChangeDuringARetryThatSucceedsIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service := newService()
		service.Labels = map[string]string{"ours": "x"}
		p := &platform{delay: 10 * time.Second, outcome: core.Outcome{Err: errors.New("down")}}
		p.outcome.Labels = map[string]string{"ours": "x"}
		r := start(t, service, p, false)

		// The first try has failed by now, and the second is under way.
		time.Sleep(p.delay * 3 / 2)
		require.Equal(t, 1, p.syncs())
		p.mu.Lock()
		p.outcome.Err = nil
		p.mu.Unlock()
		r.edit(t, func(s *v1.Service) { s.Labels = nil })

		time.Sleep(time.Minute)
		assert.Equal(t, "x", r.service(t).Labels["ours"])
	})
}
