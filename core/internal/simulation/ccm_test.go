package simulation

import (
	"context"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/lifecycle"
	nodecontroller "github.com/hyperccm/hyperccm/core/internal/controller/node"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
)

// ccm is one life of a hyperccm process. The store runs by itself, as in the product.
// The controllers are stepped, so that a story takes the same course each time.
type ccm struct {
	world   *world
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Time

	drivers   []*driver
	store     *state.Store
	client    *kube.NodeClient
	nodes     *nodecontroller.Controller
	lifecycle *lifecycle.Controller
	// framework holds the Nodes that have been admitted to the cloud-node controller.
	framework kube.NodeQueue
}

func startCCM(w *world) *ccm {
	c := &ccm{world: w, started: time.Now(), framework: kube.NewNodeQueue("")}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	var backends []core.Backend
	for _, p := range w.platforms {
		d := newDriver(p)
		c.drivers, backends = append(c.drivers, d), append(backends, d.backend(w.outOfService, w.fences))
	}
	api, events := &apiServer{world: w}, &record.FakeRecorder{}
	c.store, c.client = state.New(backends...), kube.NewNodeClient(api)
	failover := kube.NewFailoverClient(leaseAPI{api: api}, podAPI{api: api}, attachmentAPI{api: api})
	c.lifecycle = lifecycle.NewController(c.store, c.client, failover, events)
	c.nodes = nodecontroller.NewController(nodecontroller.Options{
		Store: c.store, Nodes: api, Client: c.client, Recorder: events,
		Admit:    func(node *v1.Node) { c.framework.Add(node.Name) },
		HandOver: c.lifecycle.Take,
	})
	c.store.EnableControllers(snapshot.Controllers{Node: true, Lifecycle: true, Failover: true})
	for _, n := range w.nodes {
		c.store.ObserveNode(n.Node)
		c.observeLease(n)
	}
	c.store.SetNodesSynced()
	go c.store.Run(c.ctx)
	return c
}

// observeLease plays the watch of Leases, which runs only where Nodes are failed over.
func (c *ccm) observeLease(n *node) {
	if c.world.hasLeases && c.world.outOfService {
		c.store.ObserveLease(n.lease())
	}
}

func (c *ccm) stop() {
	c.cancel()
	c.step()
}

// tick lets the process work until it has nothing left to do but wait.
func (c *ccm) tick() {
	for range 100 {
		for _, d := range c.drivers {
			d.deliver()
		}
		if !c.step() && !c.isCalling() {
			return
		}
		c.world.sleep(time.Millisecond)
	}
	c.world.fail(&node{Node: &v1.Node{}}, "is worked on without end")
}

func (c *ccm) isCalling() bool {
	for _, d := range c.drivers {
		if d.calling > 0 {
			return true
		}
	}
	return false
}

func (c *ccm) step() (worked bool) {
	c.world.mu.Unlock()
	defer c.world.mu.Lock()
	synctest.Wait()
	start := func(work func()) {
		c.world.stats.decisions++
		go work()
		synctest.Wait()
	}
	worked = c.nodes.Step(c.ctx, start)
	worked = c.framework.Step(c.ctx, start, c.initialize) || worked
	return c.lifecycle.Step(c.ctx, start) || worked
}

// initialize plays the framework's cloud-node controller. A failure has the Node admitted again.
func (c *ccm) initialize(ctx context.Context, name string) error {
	known := c.store.Node(name)
	if known == nil || !known.Uninitialized {
		return nil
	}
	node := known.DeepCopy()
	metadata, err := c.nodes.InstanceMetadata(ctx, node)
	if err != nil {
		return nil //nolint:nilerr // The node controller admits it again.
	}
	node.Spec.ProviderID, node.Spec.Taints = metadata.ProviderID, nil
	node.Status.Addresses = metadata.NodeAddresses
	_, err = c.nodes.Initialize(ctx, node)
	return err
}

// listed returns a machine as the inventory has it, or nil if that is not current or has another under its ID.
func (c *ccm) listed(m *machine) (vm *core.VM) {
	if m == nil || m.on == nil {
		return nil
	}
	c.store.Read(func(s *snapshot.Snapshot) {
		backend := s.Backend(m.on.name)
		if found := backend.VMs.Get(m.ref()); found != nil && backend.Status(home).Err == nil {
			vm = found
		}
	})
	if vm == nil || vm.Addresses[0].IP != m.ip || vm.Name != m.name {
		return nil
	}
	return vm
}
