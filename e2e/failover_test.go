package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

const (
	// quickRenewal makes a Lease lapse in four seconds. `make bench` measures a failover with every default.
	quickRenewal = 2 * time.Second
	failoverOn   = quickNodes + "  outOfService: true\n"
)

func nodeReady(n Node) string {
	if n.HasCondition(v1.NodeReady, v1.ConditionTrue) {
		return ""
	}
	return "it is not Ready"
}

// failoverRig is a cluster whose kubelets renew their Leases. Each Node has the name of its VM.
// Only a test that runs Kubernetes' own controllers ever has a Node that is not Ready.
type failoverRig struct {
	*Guest
	t        *testing.T
	vms      estate.VMs
	kubelets map[string]*LiveKubelet
}

func newFailoverRig(t *testing.T, driver string, names ...string) failoverRig {
	guest, vms := newGuestAndVMs(t, driver)
	return failoverRig{Guest: guest, t: t, vms: vms}.with(names...)
}

// with puts each Node on the next host.
func (r failoverRig) with(names ...string) failoverRig {
	r.kubelets = map[string]*LiveKubelet{}
	for i, name := range names {
		id, ip := uuid.NewString(), fmt.Sprint("192.0.2.", i+1)
		r.vms.Create(estate.Machine{Name: name, UUID: id, IPs: []string{ip}, Host: i % estate.Hosts})
		r.Register(Kubelet{Name: name, UUID: id})
		r.kubelets[name] = r.RunKubelet(name, quickRenewal)
	}
	return r
}

func (r failoverRig) start(nodes string, flags ...string) *Process {
	ccm := r.Start(r.vms.CloudConfig()+nodes, append(flags, quickFlags...)...)
	for name := range r.kubelets {
		r.Await(name, Initialised, Recorded)
	}
	return ccm
}

func (r failoverRig) pullThePlug(name string) {
	r.kubelets[name].Silence()
	r.vms.Stop(name)
}

// attachSlowVolume gives a Node a volume that stays until the test deletes it.
func (r failoverRig) attachSlowVolume(node string) *storagev1.VolumeAttachment {
	attachment := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "slow"}}
	attachment.Spec = storagev1.VolumeAttachmentSpec{Attacher: "slow.example.com", NodeName: node}
	attachment.Spec.Source.PersistentVolumeName = new("slow")
	require.NoError(r.t, r.Objects.Create(r.t.Context(), attachment))
	return attachment
}

func TestAVMThatIsPoweredOffFailsOverAndComesBack(t *testing.T) {
	t.Parallel()
	for _, driver := range estate.AllDrivers {
		t.Run(driver, func(t *testing.T) {
			r := newFailoverRig(t, driver, "a", "b")
			// With polls this far apart, only the lapse of the Lease can have the platform read.
			ccm := r.start(failoverOn + "  pollInterval: 10m\n")
			r.PlayDatabase("a", "b")
			require.Equal(t, "a", r.AwaitDatabaseOff(""))

			spare(t, r.Guest, "b")
			r.pullThePlug("a")
			r.AwaitDatabaseOff("a")
			r.Expect("a", nodeReady, outOfService(true))
			evidence := r.AwaitNormal("a", "TaintAdded", "out-of-service")
			assert.Regexp(t, `kubelet is silent, and live reads .* showed VM .* off`, evidence)
			r.AwaitNormal("a", "PodsForceDeleted", "default/"+DatabasePod)
			assert.EqualValues(t, 1, ccm.Metric("hyperccm_failovers_total"))
			assert.EqualValues(t, 1, ccm.Metric("hyperccm_failover_pods_deleted_total"))

			r.vms.Start("a")
			r.kubelets["a"].Resume()
			r.Await("a", untainted, Problem(""))
		})
	}
}

func TestFailoverUnderKubernetesOwnControllers(t *testing.T) {
	if _, err := os.Stat(Kubernetes("kube-scheduler")); err != nil {
		t.Skip("needs `make kubernetes`")
	}
	t.Parallel()
	cluster, err := StartCluster()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	guest := NewLastGuest(t, cluster)
	r := failoverRig{Guest: guest, t: t, vms: estate.New(t, "proxmox", guest, nil, 0)}.with("a", "b", "c")
	r.start(failoverOn)
	r.RunDatabase()
	serving := func() (nodes []string) {
		var slices discoveryv1.EndpointSliceList
		ofService := client.MatchingLabels{discoveryv1.LabelServiceName: "db"}
		require.NoError(t, r.Objects.List(t.Context(), &slices, ofService))
		for _, slice := range slices.Items {
			for _, endpoint := range slice.Endpoints {
				if *endpoint.Conditions.Serving {
					nodes = append(nodes, *endpoint.NodeName)
				}
			}
		}
		return nodes
	}
	servesOnlyOn := func(node string) {
		Until(t, "only "+node+" serves", func() bool { return strings.Join(serving(), " ") == node })
	}

	first := r.AwaitDatabaseOff("")
	servesOnlyOn(first)
	r.pullThePlug(first)
	second := r.AwaitDatabaseOff(first)
	servesOnlyOn(second)

	// The volume of a VM that is deleted must not wait the six minutes that Kubernetes gives a Node that is gone.
	r.kubelets[second].Silence()
	r.vms.Delete(second)
	r.AwaitDatabaseOff(second)

	r.vms.Start(first)
	r.kubelets[first].Resume()
	r.Await(first, untainted, nodeReady)
}

func TestOnlyPodsThatTheTaintHasEvictedAreDeleted(t *testing.T) {
	r := newFailoverRig(t, "kubevirt", "a", "b")
	r.start(failoverOn)
	pods := r.Client.CoreV1().Pods(metav1.NamespaceDefault)
	for name, edit := range map[string]func(*v1.Pod){
		"tolerant":  func(pod *v1.Pod) { pod.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}} },
		"finalized": func(pod *v1.Pod) { pod.Finalizers = []string{"example.com/keep"} },
		"evicted":   func(*v1.Pod) {},
	} {
		pod := &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       v1.PodSpec{NodeName: "a", Containers: []v1.Container{{Name: "c", Image: "example.com/c"}}},
		}
		edit(pod)
		_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	phase := func(name string) v1.PodPhase {
		pod, _ := pods.Get(t.Context(), name, metav1.GetOptions{})
		return pod.Status.Phase
	}
	for _, name := range []string{"tolerant", "finalized", "evicted"} {
		Until(t, name+" runs", func() bool { return phase(name) == v1.PodRunning })
	}
	attachment := r.attachSlowVolume("a")

	r.pullThePlug("a")
	r.Await("a", outOfService(true))
	require.NoError(t, pods.Delete(t.Context(), "finalized", metav1.DeleteOptions{}))
	Until(t, "the Pod that a finalizer keeps has failed", func() bool { return phase("finalized") == v1.PodFailed })
	assert.Equal(t, v1.PodRunning, phase("evicted"), "Kubernetes has not evicted it yet")
	require.NoError(t, pods.Delete(t.Context(), "evicted", metav1.DeleteOptions{}))
	Until(t, "the evicted Pod is gone", func() bool { return phase("evicted") == "" })
	assert.Equal(t, v1.PodRunning, phase("tolerant"))

	// The taint outlasts the VM's start, until the last volume has left.
	r.vms.Start("a")
	r.Await("a", NotShutDown)
	r.Hold(settle, outOfService(true), "a")
	require.NoError(t, r.Objects.Delete(t.Context(), attachment))
	r.Await("a", outOfService(false))

	_, err := pods.Patch(t.Context(), "finalized", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`),
		metav1.PatchOptions{})
	require.NoError(t, err)
}

func TestAnOutageOfTheAPIServerTaintsAndFencesNothing(t *testing.T) {
	r := newFailoverRig(t, "libvirt", "a", "b", "c")
	var away atomic.Bool
	kubeconfig := proxyAPI(t, r.Guest, func(*http.Request) {
		if away.Load() {
			panic(http.ErrAbortHandler)
		}
	})
	// Any share of the Nodes may be silent, so only what hyperccm knows of its own view can hold it back.
	ccm := r.start(fenceOn+"  fenceMaxSilentPercent: 100\n", "--kubeconfig="+kubeconfig)
	spare(t, r.Guest, "a", "b", "c")

	away.Store(true)
	for _, kubelet := range r.kubelets {
		kubelet.Silence()
	}
	Elapse(t.Context(), 2*time.Minute)
	away.Store(false)
	// A kubelet waits up to seven seconds before it tries again.
	r.kubelets["a"].Resume()
	Elapse(t.Context(), 7*time.Second)
	r.kubelets["b"].Resume()
	r.kubelets["c"].Resume()

	r.Hold(2*quickRenewal, Annotation(fenceAnnotation, ""), "a", "b", "c")
	assert.Zero(t, ccm.Metric("hyperccm_fence_calls_total"))
}

func TestAnOperatorDeclaresAHostDead(t *testing.T) {
	r := newFailoverRig(t, "libvirt", "a", "b")
	ccm, hosts := r.start(failoverOn), r.vms.(*estate.Libvirt)
	r.PlayDatabase("a", "b")
	require.Equal(t, "a", r.AwaitDatabaseOff(""))
	run := func(input string, args ...string) (string, int) {
		command := Command(t, append(args, "--cloud-config="+WriteFile(t, "c", hosts.CloudConfig()+failoverOn),
			"--kubeconfig="+WriteFile(t, "k", r.AdminKubeconfig()))...)
		command.Stdin = strings.NewReader(input)
		output, _ := command.CombinedOutput()
		return string(output), command.ProcessState.ExitCode()
	}
	expect := func(code int, pattern, input string, args ...string) {
		t.Helper()
		output, got := run(input, args...)
		assert.Regexp(t, pattern, output)
		assert.Equal(t, code, got, output)
	}
	expect(0, `kvm1 +Up +a\nkvm2 +Up +b\n`, "", "hosts")
	expect(2, "answers, so it is not dead", "", "hosts", "--declare-dead=kvm1", "--yes")
	expect(2, `no host "kvm9"`, "", "hosts", "--declare-dead=kvm9", "--yes")

	hosts.Proxies[0].Break(libvirtd.Down)
	expect(2, `kubelet of the Node "a" on that host reports`, "", "hosts", "--declare-dead=kvm1", "--yes")
	r.kubelets["a"].Silence()
	r.SetReady(false, "a")
	r.Await("a", Problem("PlatformUnreadable"), untainted)
	expect(1, `kvm1 +Unreachable +a\n`, "", "hosts")
	expect(1, `"state": "Unreachable"`, "", "hosts", "-o", "json")
	expect(1, `host kvm1 +Unreachable(.|\n)*host kvm2 +Up`, "", "check")
	expect(1, `(?m)^\w+ +Node a +.*kvm1`, "", "check")
	Eventually(t, func() error { return ccm.MetricAbove(0, "hyperccm_host_state", "kvm1", "Unreachable") })

	expect(2, `last ran there: a\.(.|\n)*deleted by force(.|\n)*nothing was written`, "yes\n", "hosts",
		"--declare-dead=kvm1")
	r.Hold(3*quickRenewal, untainted, "a")
	expect(0, "kvm1 is declared dead", "kvm1\n", "hosts", "--declare-dead=kvm1")
	r.AwaitDatabaseOff("a")
	r.AwaitNormal("a", "TaintAdded", `an operator has declared dead the host "kvm1"`)
	expect(1, `kvm1 +Unreachable, declared dead +a\n`, "", "hosts")

	hosts.Proxies[0].Break(libvirtd.NoFault)
	r.AwaitNormal("a", "DeadHostLapsed", "answers")
	r.Await("a", untainted, Annotation("hyperccm.io/dead-hosts", ""))
}

func TestAHostInMaintenanceShowsOnItsNodes(t *testing.T) {
	r := newFailoverRig(t, "proxmox", "a", "b")
	r.start(quickNodes + "  pollInterval: 1s\n")
	pve := r.vms.(*estate.Proxmox)
	pve.SetHostHAState("pve1", "maintenance")
	r.Await("a", Problem("HostInMaintenance"), ProblemSays(`"pve1"`))
	r.Expect("b", Problem(""))
	pve.SetHostHAState("pve1", "online")
	r.Await("a", Problem(""))
}

func TestCheckTestsTheRightsOfAFailover(t *testing.T) {
	r := newFailoverRig(t, "proxmox")
	kubeconfig := r.KubeconfigWith(Rule("list watch", "", "nodes"))
	check := func(nodes string) string {
		output, _ := inspect(t, r.Guest, r.vms.CloudConfig()+nodes, "check", "--kubeconfig="+kubeconfig)
		return output
	}
	with, without := check(failoverOn), check("")
	for _, right := range []string{"pods", "volumeattachments", "kube-node-lease"} {
		assert.Contains(t, with, right)
		assert.NotContains(t, without, right)
	}
}
