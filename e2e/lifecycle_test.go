package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func TestDeletedVMLosesItsNode(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	r.join("worker", "still-ready", "witness-1", "witness-2")
	r.vms.Create(kubevirtsim.Machine{Name: "standalone", Standalone: true, IPs: anIP})
	r.Register(Kubelet{Name: "standalone"})
	r.Await("standalone", Initialised)

	for _, name := range []string{"worker", "standalone", "still-ready"} {
		r.vms.Delete(name)
	}
	r.SetReady(false, "worker", "standalone")
	r.AwaitDeleted("worker")
	r.AwaitDeleted("standalone")
	r.Hold(settle, Problem(""), "still-ready")
}

// Each fault strikes while one VM lives and one is gone. That the second Node goes
// once the fault ends shows that only the fault kept it.
func TestNoFaultCostsANode(t *testing.T) {
	t.Parallel()
	for _, fault := range kubevirtsim.Faults {
		t.Run(fault.Name, func(t *testing.T) {
			r := newKubeVirtRig(t)
			ccm := r.start("")
			r.join("alive", "gone")

			r.vms.Break(fault.Fault)
			r.vms.Delete("gone")
			r.SetReady(false, "alive", "gone")
			r.Await("gone", Problem("PlatformUnreadable"), ProblemSays(fault.Cause))
			r.Hold(settle, NotShutDown, "alive", "gone")
			assert.Contains(t, r.AwaitWarning("alive", "PlatformUnreadable"), fault.Cause)
			assert.Positive(t, ccm.Metric("hyperccm_node_deletions_refused_total", `reason="PlatformUnreadable"`))
			assert.Positive(t, ccm.Metric("hyperccm_inventory_age_seconds"))

			r.vms.Break(nil)
			r.AwaitDeleted("gone")
			r.Await("alive", Problem(""), NotShutDown, InternalIPs(anIP...))
			assert.NotContains(t, ccm.Log(), r.vms.Token)
			for _, event := range r.Warnings("alive") {
				assert.NotContains(t, event.Message, r.vms.Token)
			}
		})
	}
}

func TestAClusterWithoutKubeVirtCostsNoNode(t *testing.T) {
	r := newKubeVirtRig(t)
	first := r.start("")
	r.join("worker")
	first.Stop()

	r.SetReady(false, "worker")
	r.Register(Kubelet{Name: "new"})
	// The commonest mistake is to give the guest cluster's own kubeconfig.
	r.Start(kubevirtsim.CloudConfig(r.AdminKubeconfig(), r.vms.Name)+quickNodes, quickFlags...)
	r.Await("worker", Problem("PlatformUnreadable"), ProblemSays("does not serve KubeVirt's API"))
	r.Await("new", Waiting, Problem("PlatformUnreadable"))
	r.Hold(settle, NotShutDown, "worker")
}

func TestWrongNamespaceCostsNoNode(t *testing.T) {
	t.Parallel()
	startIn := func(r kubevirtRig, wrong *kubevirtsim.Namespace) *Process {
		return r.Start(wrong.CloudConfig()+quickNodes+"  deletionGrace: 0s\n", quickFlags...)
	}

	t.Run("Recorded", func(t *testing.T) {
		r := newKubeVirtRig(t)
		first := r.start("")
		r.join("a", "b", "c")
		first.Stop()

		// The other tenant has VMs of the same names, one running and one stopped.
		wrong := newNamespace(t)
		wrong.Create(kubevirtsim.Machine{Name: "a", IPs: []string{"198.51.100.1"}})
		wrong.Create(kubevirtsim.Machine{Name: "b"})
		wrong.Stop("b")
		r.SetReady(false, "a", "b", "c")
		second := startIn(r, wrong)
		for _, name := range []string{"a", "b", "c"} {
			r.Await(name, Problem("WrongScope"), ProblemSays(r.vms.Name), ProblemSays(wrong.Name))
		}
		r.Hold(settle, NotShutDown, "a", "b", "c")
		r.Await("a", InternalIPs(anIP...))

		second.Stop()
		r.start("")
		r.Await("a", Problem(""))
	})

	t.Run("NoRecordAndEveryNodeNotReady", func(t *testing.T) {
		r := newKubeVirtRig(t)
		for _, name := range []string{"a", "b"} {
			r.Register(Kubelet{Name: name, ProviderID: "kubevirt://" + name, Initialised: true, NotReady: true})
		}
		ccm := startIn(r, r.vms)
		r.Await("a", Problem("VMNeverSeen"), ProblemSays(r.vms.Name))
		r.Hold(settle, NotShutDown, "a", "b")
		assert.Contains(t, ccm.Log(), "sees no VM")
	})

	t.Run("NoRecordAndNamesInCommon", func(t *testing.T) {
		r := newKubeVirtRig(t)
		r.vms.Create(kubevirtsim.Machine{Name: "running", IPs: anIP})
		r.vms.Create(kubevirtsim.Machine{Name: "stopped"})
		r.vms.Stop("stopped")
		for _, name := range []string{"running", "stopped", "other"} {
			r.Register(Kubelet{
				Name: name, UUID: someUUID, ProviderID: "kubevirt://" + name, Initialised: true, NotReady: true,
			})
		}
		startIn(r, r.vms)
		r.Await("other", Problem("VMNeverSeen"))
		r.Await("stopped", Problem("UUIDMismatch"))
		r.Hold(settle, NotShutDown, "running", "stopped", "other")
		assert.NotContains(t, r.Await("running", Problem("UUIDMismatch"), InternalIPs()).Annotations, RecordAnnotation)
	})

	t.Run("MostReadyNodesHaveNoVM", func(t *testing.T) {
		r := newKubeVirtRig(t)
		r.start("")
		r.join("down", "up-1", "up-2", "up-3")
		for _, name := range []string{"down", "up-1", "up-2"} {
			r.vms.Delete(name)
		}
		r.SetReady(false, "down")
		r.Await("down", Problem("ViewContradicted"))
		r.Hold(settle, NotShutDown, "down")
		r.SetReady(false, "up-1")
		r.AwaitDeleted("down")
	})
}

func TestNodeOfAnEarlierCCMGoesOnlyAfterItsGrace(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "witness", IPs: anIP})
	r.Register(Kubelet{Name: "witness", ProviderID: "kubevirt://witness", Initialised: true})
	r.Register(Kubelet{Name: "orphan", ProviderID: "kubevirt://orphan", Initialised: true, NotReady: true})
	first := r.start("")
	assert.Equal(t, "providerID", r.Await("witness", Recorded).Record().Rule)
	r.Await("orphan", Problem("VMNeverSeen"), ProblemSays("deletionGrace"))
	r.Hold(settle, NotShutDown, "orphan")

	first.Stop()
	r.start("  deletionGrace: 1s\n")
	r.AwaitDeleted("orphan")
}

func TestRestartWithAColdCacheCostsNoNode(t *testing.T) {
	r := newKubeVirtRig(t)
	first := r.start("")
	r.join("a", "b", "gone")
	first.Stop()
	r.SetReady(false, "a", "b", "gone")
	r.vms.Delete("gone")

	r.vms.Break(kubevirtsim.Hang)
	r.start("").AwaitLog(`Started "cloud-node-lifecycle-controller"`)
	r.Hold(settle, NotShutDown, "a", "b", "gone")

	r.vms.Break(nil)
	r.AwaitDeleted("gone")
	r.Hold(settle, NotShutDown, "a", "b")
}

func TestAStalledWatchCostsNoNode(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Break(kubevirtsim.StalledWatches)
	r.vms.Create(kubevirtsim.Machine{Name: "witness", IPs: anIP})
	r.Register(Kubelet{Name: "witness"})
	r.start("  deletionGrace: 0s\n")
	r.Await("witness", Initialised)

	// The watch misses a new VM, and the restored twin of another.
	r.vms.Create(kubevirtsim.Machine{Name: "unseen"})
	r.Register(Kubelet{Name: "unseen", ProviderID: "kubevirt://unseen", Initialised: true, NotReady: true})
	r.vms.Create(kubevirtsim.Machine{Name: "restored", UUID: someUUID})
	r.Register(Kubelet{Name: "lost", UUID: someUUID, ProviderID: "kubevirt://lost", Initialised: true, NotReady: true})
	r.Await("lost", Problem("PossibleRestore"), ProblemSays("restored"))
	r.Hold(settle, NotShutDown, "unseen", "lost")
}

func TestDeletionCanBeTurnedOff(t *testing.T) {
	r := newKubeVirtRig(t)
	first := r.start("  delete: false\n")
	r.join("worker", "pet")
	r.Edit("pet", func(node *v1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, "hyperccm.io/keep", "true") })
	r.SetReady(false, "worker", "pet")
	r.vms.Delete("worker")
	r.vms.Delete("pet")
	r.Await("worker", Problem("DeletionDisabled"), ProblemSays("nodes.delete"))
	r.Hold(settle, NotShutDown, "worker", "pet")
	assert.InDelta(t, 2, first.Metric("hyperccm_node_deletions_refused_total"), 0, "a standing refusal counts once")
	assert.Len(t, r.Warnings("worker"), 1)

	first.Stop()
	r.start("")
	r.AwaitDeleted("worker")
	r.Await("pet", Problem("DeletionDisabled"), ProblemSays("hyperccm.io/keep"))
	r.Edit("pet", func(node *v1.Node) { delete(node.Annotations, "hyperccm.io/keep") })
	r.AwaitDeleted("pet")
}

func TestRestoredVMKeepsItsNode(t *testing.T) {
	r := newKubeVirtRig(t)
	first := r.start("")
	r.join("worker")
	uuid := r.Node("worker").Record().UUID

	r.SetReady(false, "worker")
	r.vms.Create(kubevirtsim.Machine{Name: "worker-restored", UUID: uuid, IPs: []string{"192.0.2.77"}})
	r.vms.Delete("worker")
	r.Await("worker", Problem("PossibleRestore"), InternalIPs(anIP...))
	r.SetReady(true, "worker")
	node := r.Await("worker", InternalIPs("192.0.2.77"), Problem("StaleProviderID"), ProblemSays("CSI"))
	assert.Equal(t, "kubevirt://worker", node.Spec.ProviderID)
	successor := Record{
		Backend: "kubevirt",
		Scope:   r.vms.Name,
		ID:      "worker-restored",
		Name:    "worker-restored",
		UUID:    uuid,
		Rule:    "successor",
	}
	assert.Equal(t, successor, node.Record())
	r.AwaitWarning("worker", "StaleProviderID")

	first.Stop()
	r.start("")
	r.vms.Stop("worker-restored")
	r.SetReady(false, "worker")
	r.Await("worker", ShutDown)
	r.vms.Delete("worker-restored")
	r.AwaitDeleted("worker")
}

func TestRunningTwinPreventsTheShutdownTaint(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	r.join("worker")
	r.vms.Create(kubevirtsim.Machine{Name: "worker-restored", UUID: r.Node("worker").Record().UUID})
	r.vms.Stop("worker")
	r.SetReady(false, "worker")
	r.Await("worker", Problem("PossibleRestore"), ProblemSays("worker-restored"), NotShutDown)
	r.vms.Stop("worker-restored")
	r.Await("worker", ShutDown)
}

func TestUnreadableRecordKeepsTheNodeUntilRemoved(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	r.join("worker", "gone", "oversized", "long-scope", "witness")
	for name, c := range map[string]struct{ old, replacement, reason string }{
		"worker":     {"}", "", "InvalidRecord"},
		"gone":       {"}", "", "InvalidRecord"},
		"oversized":  {r.vms.Name, strings.Repeat("x", 200_000), "InvalidRecord"},
		"long-scope": {r.vms.Name, strings.Repeat("\u009b", 3000), "WrongScope"},
	} {
		r.Edit(name, func(node *v1.Node) {
			record := node.Annotations[RecordAnnotation]
			node.Annotations[RecordAnnotation] = strings.Replace(record, c.old, c.replacement, 1)
		})
		assert.Less(t, len(r.Await(name, Problem(c.reason), ProblemSays(RecordAnnotation)).Problem().Message),
			1000, name)
	}
	for _, name := range []string{"gone", "oversized", "long-scope", "witness"} {
		r.SetReady(false, name)
		r.vms.Delete(name)
	}
	r.AwaitDeleted("witness")
	r.Hold(settle, NotShutDown, "gone", "oversized", "long-scope")

	r.Edit("worker", func(node *v1.Node) { delete(node.Annotations, RecordAnnotation) })
	r.Await("worker", Recorded, Problem(""))
}
