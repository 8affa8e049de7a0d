package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/controllertest"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// These tests count calls, plans and writes. Their times are those of a fake clock.

func inBubble(t *testing.T, wrap func(*fake.Driver) core.Driver, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		settings := core.DefaultNodeSettings()
		settings.PollInterval = time.Minute
		test(t, &rig{Rig: controllertest.NewOn(t, settings, wrap)})
	})
}

func polled(driver *fake.Driver) core.Driver  { return driver }
func crowded(driver *fake.Driver) core.Driver { return &fake.Crowded{Driver: driver} }

func (r *rig) addStrangers(count int, change func(*core.VM)) {
	for i := range count {
		name := fmt.Sprint("stranger-", i)
		vm := fake.VM("eu", name, uuid.NewSHA1(uuid.NameSpaceDNS, []byte(name)).String())
		change(&vm)
		r.Driver.Put(vm)
		r.Driver.SetGuestHostname(vm.Ref, name)
	}
}

func (r *rig) silence(t *testing.T, name string) {
	node := r.Node(name)
	node.Status.Conditions[0].Status = v1.ConditionUnknown
	_, err := r.Cluster.CoreV1().Nodes().UpdateStatus(t.Context(), node, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// verdict says what has been done to a Node.
func (r *rig) verdict(name string) string {
	switch node := r.Node(name); {
	case node == nil:
		return "gone"
	case len(node.Spec.Taints) > 0:
		return "stopped"
	}
	return ""
}

var bound = fake.Node{Name: "web", On: "1", UUID: fake.UUIDA, IP: "10.0.0.1", Status: v1.ConditionTrue}

func TestANodeThatStopsBeingReadyDoesNotWaitForThePoll(t *testing.T) {
	for want, change := range map[string]func(*rig, core.VM){
		"gone": func(r *rig, vm core.VM) { r.Driver.Remove(vm.Ref) },
		"stopped": func(r *rig, vm core.VM) {
			vm.State = core.Stopped
			r.Driver.Put(vm)
		},
	} {
		inBubble(t, polled, func(t *testing.T, r *rig) {
			r.start(t, bound)
			change(r, controllertest.VM())
			r.silence(t, "web")
			time.Sleep(9 * time.Second)
			assert.Empty(t, r.verdict("web"))
			time.Sleep(2 * time.Second)
			assert.Equal(t, want, r.verdict("web"))
		})
	}
}

func TestProbesThatBringNoNewsSlowDown(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*rig, core.VM)
		// perTenMinutes is the number of probes once they have slowed down.
		perTenMinutes int
	}{
		"listed as running": {func(*rig, core.VM) {}, 40},
		"listed with no state": {func(r *rig, vm core.VM) {
			vm.State = core.Unknown
			r.Driver.Put(vm)
		}, 40},
		"unreadable": {func(r *rig, _ core.VM) {
			r.Driver.SetFault("eu", func(context.Context) error { return errors.New("down") })
		}, 10},
	} {
		inBubble(t, polled, func(t *testing.T, r *rig) {
			r.start(t, bound)
			c.change(r, controllertest.VM())
			r.silence(t, "web")
			time.Sleep(25 * time.Second)
			assert.Equal(t, 3, r.Driver.Calls("Get"), name)
			time.Sleep(5 * time.Minute)
			before := r.Driver.Calls("Get")
			time.Sleep(10 * time.Minute)
			assert.Equal(t, c.perTenMinutes, r.Driver.Calls("Get")-before, name)
		})
	}
}

func TestANodeThatRegistersInitialisedDoesNotWaitForThePoll(t *testing.T) {
	inBubble(t, polled, func(t *testing.T, r *rig) {
		r.start(t)
		vm := controllertest.VM()
		vm.Ref.ID, vm.UUID = "2", fake.UUIDB
		r.Driver.Put(vm)
		r.Register(fake.Node{Name: "new", ProviderID: "fake://eu/2", Status: v1.ConditionTrue})
		time.Sleep(2 * time.Second)
		members, _ := r.Store.Members("lab")
		assert.NotNil(t, members[0].VM)
		assert.Equal(t, 2, r.Driver.Calls("List"))
	})
}

func TestLikelyVMsAreReadAheadOfTheirTurn(t *testing.T) {
	for name, c := range map[string]struct {
		node  fake.Node
		early bool
	}{
		"a providerID": {fake.Node{Name: "web", ProviderID: "fake://eu/1"}, true},
		"a label":      {fake.Node{Name: "web", Labels: map[string]string{snapshot.InstanceIDLabel: "1"}}, true},
		"a name":       {fake.Node{Name: "1"}, true},
		"only a UUID":  {fake.Node{Name: "web"}, false},
	} {
		inBubble(t, crowded, func(t *testing.T, r *rig) {
			r.addStrangers(400, func(*core.VM) {})
			c.node.UUID = fake.UUIDA
			c.node.New = true
			c.node.Status = v1.ConditionTrue
			r.start(t, c.node)
			time.Sleep(3 * time.Second)
			assert.Equal(t, c.early, r.admitted.Load() == 1, name)
			time.Sleep(50 * time.Second)
			assert.EqualValues(t, 1, r.admitted.Load(), name)
			assert.LessOrEqual(t, r.Driver.Calls("Get"), 401+2, name)
			assert.LessOrEqual(t, r.Driver.Calls("List"), 2, name)
		})
	}
}

func TestADeadNodeWaitsForUUIDsWithOneWrite(t *testing.T) {
	inBubble(t, crowded, func(t *testing.T, r *rig) {
		r.addStrangers(1200, func(vm *core.VM) { vm.State = core.Stopped })
		r.start(t, fake.Node{Name: "dead", On: "2", UUID: fake.UUIDB})
		time.Sleep(140 * time.Second)
		assert.Empty(t, r.verdict("dead"))
		events := r.Events()
		require.Len(t, events, 1)
		assert.Contains(t, events[0], "UUIDs of other VMs are still being read")
		assert.Equal(t, 1, r.Writes())
		time.Sleep(15 * time.Second)
		assert.Equal(t, "gone", r.verdict("dead"))
	})
}

func TestStrangersGuestsAreAskedThreeTimesInAnHour(t *testing.T) {
	inBubble(t, polled, func(t *testing.T, r *rig) {
		r.addStrangers(100, func(vm *core.VM) { vm.GuestAgent = true })
		r.start(t,
			fake.Node{Name: "lost", New: true, Status: v1.ConditionTrue},
			fake.Node{Name: "astray", New: true, Status: v1.ConditionTrue})
		time.Sleep(time.Hour)
		assert.Equal(t, "VMNotFound", r.problem("lost"))
		assert.Equal(t, 300, r.Driver.Calls("GuestHostname"))

		late := controllertest.VM()
		late.GuestAgent = true
		r.Driver.Put(late)
		r.Driver.SetGuestHostname(late.Ref, "lost")
		time.Sleep(time.Minute + time.Second)
		assert.EqualValues(t, 1, r.admitted.Load(), "a guest that appears later is asked")
		assert.Equal(t, 301, r.Driver.Calls("GuestHostname"))
	})
}

func TestAnOversizedGuestHostnameIsRefused(t *testing.T) {
	inBubble(t, polled, func(t *testing.T, r *rig) {
		vm := controllertest.VM()
		vm.GuestAgent = true
		r.Driver.Put(vm)
		r.Driver.SetGuestHostname(vm.Ref, "web."+strings.Repeat("x", 1000))
		r.start(t, fake.Node{Name: "web", New: true, Status: v1.ConditionTrue})
		time.Sleep(5 * time.Second)
		r.Store.Read(func(s *snapshot.Snapshot) {
			assert.Empty(t, s.Backends[0].GuestHostname(vm.Ref).Value)
			assert.EqualError(t, s.Backends[0].GuestHostname(vm.Ref).Err,
				"the guest's hostname has 1004 bytes, and the limit is 254")
		})
	})
}

// watched hands its sink to the test.
type watched struct {
	*fake.Driver
	sink chan core.Sink
}

func (w watched) Watch(_ context.Context, sink core.Sink) {
	sink.Status("eu", nil)
	w.sink <- sink
}

func TestAVMWakesOnlyTheNodesThatItMayBe(t *testing.T) {
	sinks := make(chan core.Sink, 1)
	watch := func(driver *fake.Driver) core.Driver { return watched{driver, sinks} }
	for name, change := range map[string]func(*core.VM){
		"":         func(*core.VM) {},
		"UUID":     func(vm *core.VM) { vm.UUID = fake.UUIDB },
		"name":     func(vm *core.VM) { vm.Name = "WEB" },
		"hostname": func(vm *core.VM) { vm.Hostname = "web.example.com" },
		"label":    func(vm *core.VM) { vm.Ref.ID = "chosen" },
	} {
		inBubble(t, watch, func(t *testing.T, r *rig) {
			r.Driver.Remove(controllertest.VM().Ref)
			r.start(t,
				fake.Node{Name: "web.example.com", UUID: fake.UUIDB, New: true, Status: v1.ConditionTrue},
				fake.Node{Name: "other", New: true},
				fake.Node{
					Name: "labelled", New: true, Status: v1.ConditionTrue,
					Labels: map[string]string{snapshot.InstanceIDLabel: "chosen"},
				})
			time.Sleep(20*time.Minute + 17*time.Second)
			var mu sync.Mutex
			var woken []string
			r.Store.Subscribe(func(change state.Change) {
				mu.Lock()
				defer mu.Unlock()
				assert.False(t, change.Unsettled && woken == nil, name)
				woken = slices.Concat(woken, change.Nodes, change.Candidates)
			})
			vm := controllertest.VM()
			vm.UUID = ""
			change(&vm)
			(<-sinks).Put(vm)
			time.Sleep(100 * time.Millisecond)
			assert.EqualValues(t, min(len(name), 1), r.admitted.Load(), name)
			mu.Lock()
			defer mu.Unlock()
			assert.Len(t, slices.Compact(woken), min(len(name), 1), name)
		})
	}
}

// slowPatches is an API server that takes ten seconds for each patch.
type slowPatches struct{ corev1client.NodeInterface }

func (s slowPatches) Patch(
	ctx context.Context, name string, kind types.PatchType, body []byte,
	options metav1.PatchOptions, subresources ...string,
) (*v1.Node, error) {
	time.Sleep(10 * time.Second)
	return s.NodeInterface.Patch(ctx, name, kind, body, options, subresources...)
}

func TestAGoodNodeDoesNotWaitBehindConditions(t *testing.T) {
	inBubble(t, polled, func(t *testing.T, r *rig) {
		r.Client = kube.NewNodeClient(slowPatches{r.Cluster.CoreV1().Nodes()})
		var lost []fake.Node
		for i := range 4 * workers {
			lost = append(lost, fake.Node{Name: fmt.Sprint("lost-", i), New: true})
		}
		r.start(t, lost...)
		time.Sleep(2 * time.Second)
		r.Register(fake.Node{Name: "1", New: true, Status: v1.ConditionTrue})
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 1, r.admitted.Load())
		time.Sleep(5 * time.Minute)
		assert.Equal(t, len(lost), r.Writes())
	})
}
