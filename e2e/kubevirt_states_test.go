package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func TestOnlyAStoppedVMIsShutDown(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	phase := func(phase virtv1.VirtualMachineInstancePhase) func(string) {
		return func(name string) {
			r.vms.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) { vmi.Status.Phase = phase })
		}
	}
	cases := []struct {
		name     string
		strategy virtv1.VirtualMachineRunStrategy
		act      func(name string)
		stopped  bool
	}{
		{"halted", virtv1.RunStrategyAlways, r.vms.Stop, true},
		{"failed-once", virtv1.RunStrategyOnce, phase(virtv1.Failed), true},
		{"powered-off", virtv1.RunStrategyManual, phase(virtv1.Succeeded), true},
		{"restart-gap", virtv1.RunStrategyAlways, r.vms.DeleteVMI, false},
		{"restart-gap-once", virtv1.RunStrategyOnce, r.vms.DeleteVMI, false},
		{"about-to-rerun", virtv1.RunStrategyRerunOnFailure, phase(virtv1.Failed), false},
		{"starting", virtv1.RunStrategyAlways, phase(virtv1.Scheduling), false},
		{"unknown", virtv1.RunStrategyAlways, phase(virtv1.Unknown), false},
		{"restart-requested", virtv1.RunStrategyManual, func(name string) {
			r.vms.EditStatus(name, func(status *virtv1.VirtualMachineStatus) {
				status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StartRequest}}
			})
			r.vms.DeleteVMI(name)
		}, false},
		{"paused", virtv1.RunStrategyAlways, func(name string) {
			r.vms.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) {
				vmi.Status.Conditions = []virtv1.VirtualMachineInstanceCondition{{Type: virtv1.VirtualMachineInstancePaused, Status: v1.ConditionTrue}}
			})
		}, false},
		{"migrating", virtv1.RunStrategyAlways, func(name string) {
			r.vms.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) {
				vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{TargetNode: "elsewhere"}
			})
		}, false},
	}
	var untouched []string
	for _, c := range cases {
		r.vms.Create(kubevirtsim.Machine{Name: c.name, Strategy: c.strategy, IPs: anIP})
		r.Register(Kubelet{Name: c.name})
		r.Await(c.name, Initialised, InternalIPs(anIP...))
		c.act(c.name)
		r.SetReady(false, c.name)
		if !c.stopped {
			untouched = append(untouched, c.name)
		}
	}
	for _, c := range cases {
		if c.stopped {
			r.Await(c.name, ShutDown, InternalIPs(anIP...))
		}
	}
	r.Hold(settle, NotShutDown, untouched...)

	reads := r.vms.Requests("/halted")
	r.Hold(settle, ShutDown, "halted")
	assert.Equal(t, reads, r.vms.Requests("/halted"), "a Node that has the taint costs no more reads")
	assert.Zero(t, r.vms.Requests("/paused"), "a VM that the watch shows alive costs no read")

	r.vms.Start("halted")
	r.SetReady(true, "halted")
	r.Await("halted", NotShutDown)
}
