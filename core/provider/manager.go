package provider

import (
	"context"
	"fmt"
	"os"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	appconfig "k8s.io/cloud-provider/app/config"
	managerapp "k8s.io/controller-manager/app"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/controller/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/controller/node"
	"github.com/hyperccm/hyperccm/core/internal/controller/service"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
	"github.com/hyperccm/hyperccm/core/internal/state"
	"github.com/hyperccm/hyperccm/core/internal/upstream"
)

// manager holds what the controllers share.
type manager struct {
	config   *appconfig.CompletedConfig
	provider cloudprovider.Interface
	backends []core.Backend
	ipam     NodeIPAMFlags

	store     *state.Store
	client    *kube.NodeClient
	recorder  record.EventRecorder
	nodes     *node.Controller
	lifecycle *lifecycle.Controller
	// gate and guarded are the informer and the client of the framework's cloud-node controller.
	gate    *upstream.Gate
	guarded *upstream.Client
}

// startManager runs the store. The Node informer has not been started yet, so nothing here may wait for it.
func startManager(ctx context.Context, options Options, provider cloudprovider.Interface) (*manager, error) {
	cluster := options.Config.ClientBuilder.ClientOrDie("node-controller")
	informer := options.Config.SharedInformers.Core().V1().Nodes()
	events := kube.OptionalEvents(cluster.CoreV1().Events(""))
	m := &manager{
		config: options.Config, provider: provider, backends: options.Backends, ipam: options.IPAM,
		store:    state.New(options.Backends...),
		client:   kube.NewNodeClient(cluster.CoreV1().Nodes()),
		recorder: kube.NewRecorder(ctx, events),
		gate:     upstream.NewGate(informer),
	}
	// Kubernetes' own role for the node-controller has none of the permissions that a failover needs.
	own := options.Config.VersionedClient
	failover := kube.NewFailoverClient(own.CoordinationV1().Leases(v1.NamespaceNodeLease), own.CoreV1(),
		own.StorageV1().VolumeAttachments())
	m.lifecycle = lifecycle.NewController(m.store, m.client, failover, m.recorder)
	m.store.EnableControllers(snapshot.Controllers{Failover: true})
	// A container sees the boot ID of its host's kernel. Elsewhere than on Linux, we are on no Node.
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	m.store.NoteFailover(func(f *snapshot.Failovers) { f.OwnBootID = strings.TrimSpace(string(bootID)) })
	m.nodes = node.NewController(node.Options{
		Store: m.store, Nodes: cluster.CoreV1().Nodes(), Client: m.client, Recorder: m.recorder,
		Admit: m.gate.Admit, HandOver: m.lifecycle.Take,
	})
	m.guarded = upstream.NewClient(cluster, events, m.nodes.Initialize)

	synced, err := m.watchNodes(informer.TypedInformer())
	if err != nil {
		return nil, fmt.Errorf("watching Nodes: %w", err)
	}
	go m.store.Run(ctx)
	go m.run(ctx, synced)
	return m, nil
}

func (m *manager) watchNodes(informer cache.TypedSharedIndexInformer[*v1.Node]) (cache.DoneChecker, error) {
	if err := informer.SetTransform(upstream.TrimNode(node.ProblemCondition)); err != nil {
		return nil, err
	}
	registration, err := informer.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*v1.Node]{
		AddFunc:    m.store.ObserveNode,
		UpdateFunc: func(_, object *v1.Node) { m.store.ObserveNode(object) },
		DeleteFunc: func(object cache.DeletedObject[*v1.Node]) { m.store.ForgetNode(object.GetName()) },
	})
	if err != nil {
		return nil, err
	}
	return registration.HasSyncedChecker(), nil
}

// run starts our Node controllers. The framework starts the informers last, so once
// the Nodes have synced it is known which controllers are on.
func (m *manager) run(ctx context.Context, nodesSynced cache.DoneChecker) {
	if !cache.WaitFor(ctx, "", nodesSynced) {
		return
	}
	var enabled snapshot.Controllers
	m.store.Read(func(s *snapshot.Snapshot) { enabled = s.Controllers })
	if enabled.Node {
		services := m.store.WatchServiceIPs(ctx, m.config.VersionedClient)
		go service.WarnOfUnserved(ctx, services.GetStore(), m.backends, m.recorder)
	} else if enabled.Lifecycle {
		klog.FromContext(ctx).Info("The cloud-node controller is off, " +
			"so another one must give Nodes their providerID and addresses, and lift their uninitialized taint")
	}
	m.store.WatchLeases(ctx, m.config.VersionedClient)
	m.store.SetNodesSynced()
	if enabled.Node || enabled.Lifecycle {
		workers := m.config.ComponentConfig.NodeLifecycleController.ConcurrentNodeLifecycleSyncs
		go m.lifecycle.Run(ctx, max(int(workers), 1))
		m.nodes.Run(ctx)
	}
}

func (m *manager) startNodeController(ctx context.Context, framework managerapp.ControllerContext) error {
	m.store.EnableControllers(snapshot.Controllers{Node: true})
	return upstream.StartNodeController(ctx, m.gate, m.guarded, m.provider,
		m.config.ComponentConfig, framework.ControllerManagerMetrics)
}

// startLifecycleController lets plans delete and taint Nodes. The controller itself runs whether
// or not it is turned on, because it also takes back the taints that are ours.
func (m *manager) startLifecycleController(_ context.Context, framework managerapp.ControllerContext) error {
	m.store.EnableControllers(snapshot.Controllers{Lifecycle: true})
	framework.ControllerManagerMetrics.ControllerStarted("cloud-node-lifecycle")
	return nil
}
