package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// These tests are about what hyperccm writes to a Node: once, with a trace, and never over another's.

const (
	deletionsTotal = "hyperccm_node_deletions_total"
	taintsTotal    = "hyperccm_node_taints_total"
)

func setKeep(guest *Guest, name, value string) {
	guest.Edit(name, func(node *v1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, "hyperccm.io/keep", value) })
}

// awaitLogLine waits for a line that has all the parts, in this order.
func awaitLogLine(t *testing.T, ccm *Process, parts ...string) {
	t.Helper()
	var quoted []string
	for _, part := range parts {
		quoted = append(quoted, regexp.QuoteMeta(part))
	}
	Eventually(t, func() error { return matches(strings.Join(quoted, ".*"), ccm.Log()) })
}

func TestOurOutOfServiceTaintGoesAfterTheSettingIsTurnedOff(t *testing.T) {
	r := newKubeVirtRig(t)
	first := r.start("  outOfService: true\n")
	both := []string{"ours", "operators"}
	r.join(both...)
	r.SetReady(false, both...)
	operators := v1.Taint{Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute}
	r.Edit("operators", func(node *v1.Node) { node.Spec.Taints = append(node.Spec.Taints, operators) })
	for _, name := range both {
		r.vms.Stop(name)
		r.Await(name, ShutDown, outOfService(true))
	}

	first.Stop()
	r.start("")
	for _, name := range both {
		r.vms.Start(name)
		r.Await(name, NotShutDown)
	}
	r.Await("ours", outOfService(false))

	r.SetReady(true, "operators")
	r.vms.SetIPs("operators", "192.0.2.2")
	r.Await("operators", InternalIPs("192.0.2.2"))
	r.Hold(settle, outOfService(true), "operators")
	assert.Contains(t, r.Node("operators").Spec.Taints, operators)
}

func TestEachDeletionAndTaintLeavesAnEventALogLineAndACount(t *testing.T) {
	t.Parallel()
	s := newSite(t, clusters.guest(t), "proxmox")
	ccm := s.Start(quickEstate+"  outOfService: true\n"+s.vms.CloudConfig(), quickFlags...)
	s.join("stopped", "deleted")
	const backend = `backend="proxmox"`
	both := []string{ShutdownTaint, v1.TaintNodeOutOfService}

	s.vms.Stop("stopped")
	s.SetReady(false, "stopped")
	for _, taint := range both {
		assert.Contains(t, s.AwaitNormal("stopped", "TaintAdded", taint), "100", "the Event names the VM")
		awaitLogLine(t, ccm, "Added", `node="stopped"`, taint)
		awaitGauge(t, ccm, 1, taintsTotal, backend, taint, `change="added"`)
	}
	assert.Zero(t, ccm.Metric(taintsTotal, `change="removed"`))

	s.vms.Start("stopped")
	for _, taint := range both {
		s.AwaitNormal("stopped", "TaintRemoved", taint)
		awaitLogLine(t, ccm, "Removed", `node="stopped"`, taint)
		awaitGauge(t, ccm, 1, taintsTotal, backend, taint, `change="removed"`)
	}
	s.Expect("stopped", NotShutDown, outOfService(false))

	s.destroy("deleted")
	assert.Contains(t, s.AwaitNormal("deleted", "DeletingNode", ""), "101", "the Event names the VM")
	s.AwaitDeleted("deleted")
	awaitLogLine(t, ccm, "Deleted", `node="deleted"`, "101")
	awaitGauge(t, ccm, 1, deletionsTotal, backend)
	assert.InDelta(t, 2*len(both), ccm.Metric(taintsTotal), 0)
}

func TestADeletionThatIsRefusedAtTheLastLookLeavesNoTrace(t *testing.T) {
	t.Parallel()
	s := newSite(t, clusters.guest(t), "kubevirt")
	api := newFreezer(t, s.Guest, http.MethodDelete)
	ccm := s.Start(quickEstate+s.vms.CloudConfig(), append(quickFlags, "--kubeconfig="+api.kubeconfig)...)
	s.join("heard-again", "witness", "other")
	spare(t, s.Guest, "heard-again")

	s.destroy("heard-again")
	api.awaitHeld(t, "heard-again")
	s.SetReady(true, "heard-again")
	api.thaw()

	// Events are sent in order, so a false one would be there before the witness's.
	s.loseWitness("witness")
	s.AwaitNormal("witness", "DeletingNode", "")
	for _, event := range s.Events("heard-again", v1.EventTypeNormal) {
		assert.NotEqual(t, "DeletingNode", event.Reason, event.Message)
	}
	awaitGauge(t, ccm, 1, deletionsTotal)
	assert.NotRegexp(t, `(?i)delet(ed|ing) (the )?node.*heard-again`, ccm.Log())
}

func TestDeadNodesWithAFinalizerAreDeletedOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, clusters.guest(t), "kubevirt")
	vms := s.vms.(*estate.KubeVirt)
	var dead []string
	for i := range 200 {
		dead = append(dead, fmt.Sprint("dead-", i))
	}
	ccm := s.start()
	s.join("witness")
	s.join(dead...)
	for _, name := range dead {
		s.Edit(name, func(node *v1.Node) { node.Finalizers = []string{"example.com/hold"} })
	}
	s.SetReady(false, dead...)
	for _, name := range dead {
		vms.Delete(name)
	}
	for _, name := range dead {
		s.Await(name, func(n Node) string {
			if n.DeletionTimestamp == nil {
				return "it is not being deleted"
			}
			return ""
		})
	}

	reads := vms.Requests("/dead-")
	s.loseWitness("witness")
	calls := vms.Calls()
	// Many times the pause between two reads of a VM passes here.
	s.Hold(settle, NotShutDown, dead[0])
	assert.Equal(t, reads, vms.Requests("/dead-"), "reads of the VMs")
	assert.LessOrEqual(t, vms.Calls()-calls, 2, "calls at rest, which may be those of one list")
	deletions := ccm.Metric("rest_client_requests_total", `method="DELETE"`, `code="200"`)
	assert.InDelta(t, len(dead)+1, deletions, 0, "requests to delete")
	assert.InDelta(t, len(dead)+1, ccm.Metric(deletionsTotal), 0)
}

func TestTwoReleasesInOneClusterComeToRest(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kubelet Kubelet
		reason  string
	}{
		"WaitingNode": {Kubelet{Name: "disputed", UUID: someUUID}, "VMNotFound"},
		"InitialisedNode": {
			Kubelet{Name: "disputed", ProviderID: "kubevirt://disputed", Initialised: true, NotReady: true},
			"VMNeverSeen",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			guest := clusters.guest(t)
			sites := []site{newSite(t, guest, "kubevirt"), newSite(t, guest, "proxmox")}
			for i, s := range sites {
				s.start()
				s.join(fmt.Sprint("witness-", i))
			}
			var writes atomic.Int32
			guest.WatchNodes(func(before, _ *v1.Node) {
				if before != nil && before.Name == "disputed" {
					writes.Add(1)
				}
			})
			guest.Register(c.kubelet)
			guest.Await("disputed", Problem(c.reason))

			// In each round, both releases are seen at work.
			round := func(host int) {
				for i, s := range sites {
					s.moveWitness(fmt.Sprint("witness-", i), host)
				}
			}
			round(1)
			round(2)
			version := guest.Node("disputed").ResourceVersion
			round(3)
			guest.Hold(settle, Problem(c.reason), "disputed")
			assert.Equal(t, version, guest.Node("disputed").ResourceVersion)
			assert.Less(t, writes.Load(), int32(5))
		})
	}
}
