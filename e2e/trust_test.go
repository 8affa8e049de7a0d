package e2e

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// A kubelet writes its own Node, our record included. What it claims there may harm no other Node.

// A silent Node is kept for the sake of its restored VM only while that VM is no other Node's.
func TestAForgedSuccessorRecordCostsNoOtherNode(t *testing.T) {
	t.Parallel()
	for name, reportedUUID := range map[string]string{"WithNoUUID": "", "WithTheVictimsUUID": someUUID} {
		t.Run(name, func(t *testing.T) {
			r := newKubeVirtRig(t)
			r.start("")
			r.vms.Create(kubevirtsim.Machine{Name: "victim", UUID: someUUID, IPs: anIP})
			r.Register(Kubelet{Name: "victim", UUID: someUUID})
			r.join("liar", "witness")
			r.Await("victim", Initialised, Recorded)
			spare(t, r.Guest, "victim")
			setKeep(r.Guest, "victim", "true")
			r.SetReady(false, "victim")
			r.vms.Delete("victim")
			r.Await("victim", Problem("DeletionDisabled"))
			r.vms.Create(kubevirtsim.Machine{Name: "victim-restored", UUID: someUUID, IPs: []string{copyIP}})
			r.vms.SetIPs("witness", "192.0.2.2")
			r.Await("witness", InternalIPs("192.0.2.2"))
			setKeep(r.Guest, "victim", "false")
			r.Await("victim", Problem("PossibleRestore"))

			r.EditStatus("liar", func(node *v1.Node) {
				var record map[string]any
				require.NoError(t, json.Unmarshal([]byte(node.Annotations[RecordAnnotation]), &record))
				record["id"] = "victim-restored"
				record["name"] = "victim-restored"
				record["uuid"] = someUUID
				record["rule"] = "successor"
				forged, err := json.Marshal(record)
				require.NoError(t, err)
				node.Annotations[RecordAnnotation] = string(forged)
				node.Status.NodeInfo.SystemUUID = reportedUUID
			})
			r.vms.Delete("witness")
			r.SetReady(false, "witness")
			r.AwaitDeleted("witness")
			r.Hold(settle, Problem("PossibleRestore"), "victim")

			r.SetReady(true, "victim")
			r.Await("victim", onVM("victim-restored"), InternalIPs(copyIP))
		})
	}
}

func TestAClaimWithNoUUIDYieldsToTheVMsOwnNode(t *testing.T) {
	watchedAndPolled(t, func(t *testing.T, s site, driver string) {
		next := map[string]string{"kubevirt": "kubevirt://next", "proxmox": "proxmox://lab/100"}[driver]
		s.Register(Kubelet{Name: "squatter", ProviderID: next})
		s.start()
		require.Equal(t, next, s.vms.Create(estate.Machine{Name: "next", UUID: someUUID, IPs: anIP}))
		s.Await("squatter", Initialised, Recorded, Label(hostLabel, s.vms.HostName(0)))

		s.Register(Kubelet{Name: "owner", UUID: someUUID})
		assert.Equal(t, next, s.Await("owner", Initialised, InternalIPs(anIP...), Problem("")).Spec.ProviderID)
		s.Await("squatter", Problem("UUIDMismatch"), ProblemSays(`"owner"`))
		s.vms.Migrate("next", 1)
		s.Await("owner", Label(hostLabel, s.vms.HostName(1)))
		s.Expect("squatter", Label(hostLabel, s.vms.HostName(0)))
	})
}

// wrongVM wants the taint that keeps new Pods, and so their volumes, off a Node.
func wrongVM(n Node) string {
	if !slices.ContainsFunc(n.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Key == WrongVMTaint && taint.Effect == v1.TaintEffectNoSchedule
	}) {
		return "it lacks the NoSchedule taint " + WrongVMTaint
	}
	return ""
}

func TestAProviderIDThatNamesAStrangersVMTaintsTheNode(t *testing.T) {
	t.Parallel()

	t.Run("VMIDReusedAfterARestore", func(t *testing.T) {
		r := newProxmoxRig(t, 9)
		ccm := r.start("")
		r.join("worker")
		r.pve.Delete(100)
		r.pve.Create(pvesim.Guest{VMID: 200, SMBIOS: "uuid=" + r.Node("worker").Record().UUID})
		r.Await("worker", onVM("200"), Problem("StaleProviderID"))
		r.Expect("worker", Taint(WrongVMTaint, false))

		r.pve.Create(pvesim.Guest{VMID: 100, SMBIOS: "uuid=" + otherUUID})
		r.Await("worker", wrongVM, onVM("200"))
		r.AwaitNormal("worker", "TaintAdded", WrongVMTaint)
		awaitGauge(t, ccm, 1, taintsTotal, WrongVMTaint, `change="added"`)

		// Another process takes it back.
		ccm.Stop()
		r.pve.Delete(100)
		r.start("")
		r.Await("worker", Taint(WrongVMTaint, false), Problem("StaleProviderID"))
		r.AwaitNormal("worker", "TaintRemoved", WrongVMTaint)
	})

	t.Run("NameReused", func(t *testing.T) {
		r := newKubeVirtRig(t)
		r.start("")
		r.join("worker")
		r.vms.Delete("worker")
		r.vms.Create(kubevirtsim.Machine{Name: "worker", UUID: someUUID, IPs: anIP})
		r.Await("worker", wrongVM, Problem("UUIDMismatch"))

		// The new VM turns out to be the Node's own, made again.
		r.EditStatus("worker", func(node *v1.Node) { node.Status.NodeInfo.SystemUUID = someUUID })
		r.Await("worker", Taint(WrongVMTaint, false), Problem(""))
	})
}
