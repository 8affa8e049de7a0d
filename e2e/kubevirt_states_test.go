package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	virtv1 "kubevirt.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func TestOnlyAStoppedVMIsShutDown(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Grant("", kubevirtsim.ReadHosts)
	host := r.vms.AddHost("a", "west")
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
		{"unschedulable", virtv1.RunStrategyAlways, r.vms.Reschedule, false},
		{"starting", virtv1.RunStrategyAlways, phase(virtv1.Scheduling), false},
		{"unknown", virtv1.RunStrategyAlways, phase(virtv1.Unknown), false},
		{"restart-requested", virtv1.RunStrategyManual, func(name string) {
			r.vms.EditStatus(name, func(status *virtv1.VirtualMachineStatus) {
				status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StartRequest}}
			})
			r.vms.DeleteVMI(name)
		}, false},
		{"paused", virtv1.RunStrategyAlways, r.vms.Pause, false},
		{"migrating", virtv1.RunStrategyAlways, func(name string) {
			r.vms.EditVMI(name, func(vmi *virtv1.VirtualMachineInstance) {
				vmi.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{TargetNode: "elsewhere"}
			})
		}, false},
	}
	var untouched []string
	for _, c := range cases {
		r.vms.Create(kubevirtsim.Machine{Name: c.name, Strategy: c.strategy, IPs: anIP, Host: host})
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

const takeOutOfService = "  outOfService: true\n"

// joinOn gives a running VM on a host a Ready Node, and waits until they are bound.
func (r kubevirtRig) joinOn(host, name string, strategy virtv1.VirtualMachineRunStrategy, labels map[string]string) {
	machine := r.vms.Create(kubevirtsim.Machine{Name: name, Strategy: strategy, IPs: anIP, Host: host})
	r.Register(Kubelet{Name: name, UUID: machine.UUID, Labels: labels})
	r.Await(name, Initialised, Recorded)
}

// stopWitness shows that hyperccm has had the time to taint the Nodes that fell silent before.
func (r kubevirtRig) stopWitness(name string) {
	r.vms.Stop(name)
	r.SetReady(false, name)
	r.Await(name, ShutDown)
}

func TestAPausedVMIsSuspended(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start(takeOutOfService)
	r.join("paused", "witness")
	r.vms.Pause("paused")
	r.SetReady(false, "paused")
	r.stopWitness("witness")
	r.Await("paused", Problem("VMSuspended"), untainted, InternalIPs("192.0.2.10"))
	r.AwaitWarning("paused", "VMSuspended")

	r.vms.Stop("paused")
	r.Await("paused", ShutDown, outOfService(true))
}

func TestMachineControllerIsHandedOnlyAFailedVM(t *testing.T) {
	t.Parallel()
	for _, takesOut := range []bool{false, true} {
		t.Run(fmt.Sprint("outOfService=", takesOut), func(t *testing.T) {
			r := newKubeVirtRig(t)
			r.vms.Grant("", kubevirtsim.ReadHosts)
			host := r.vms.AddHost("a", "west")
			r.start(fmt.Sprintf("  outOfService: %t\n", takesOut))
			owned := map[string]string{"machine-controller/owned-by": someUUID}
			kept := []string{"stopped", "killed", "powered-off"}
			for _, name := range append(kept, "crashed") {
				r.joinOn(host, name, virtv1.RunStrategyOnce, owned)
			}

			r.vms.Stop("stopped")
			// A guest that ignores `virtctl stop` is killed, and its VMI ends as Failed.
			r.vms.SetStrategy("killed", virtv1.RunStrategyHalted)
			r.vms.Fail("killed", "")
			r.vms.PowerOff("powered-off")
			r.SetReady(false, kept...)
			for _, name := range kept {
				r.Await(name, NotShutDown, outOfService(takesOut), Problem("VMStopped"))
			}

			r.vms.Fail("crashed", "")
			r.SetReady(false, "crashed")
			r.Await("crashed", ShutDown, outOfService(takesOut))
			r.Hold(settle, NotShutDown, kept...)

			r.vms.Start("stopped")
			r.Await("stopped", untainted)
		})
	}
}

// Every VM on the lost host may still be running, with its disks mounted.
func TestWhatKubeVirtWritesOfALostHostIsNoProof(t *testing.T) {
	t.Parallel()
	for _, seesHosts := range []bool{true, false} {
		t.Run(fmt.Sprint("seesHosts=", seesHosts), func(t *testing.T) {
			r := newKubeVirtRig(t)
			doubt := Problem("VMStateUnknown")
			lost, healthy := r.vms.AddHost("a", "west"), r.vms.AddHost("b", "west")
			if seesHosts {
				r.vms.Grant("", kubevirtsim.ReadHosts)
				doubt = func(n Node) string { return Problem("PlatformUnreadable")(n) + ProblemSays(lost)(n) }
			}
			first := r.start(takeOutOfService)
			r.joinOn(healthy, "witness-1", virtv1.RunStrategyAlways, nil)
			r.joinOn(healthy, "witness-2", virtv1.RunStrategyAlways, nil)
			cases := []struct {
				name, reason string
				strategy     virtv1.VirtualMachineRunStrategy
				then         func(name string)
			}{
				{"unresponsive", "NodeUnresponsive", virtv1.RunStrategyOnce, func(string) {}},
				{"pod-deleted", "", virtv1.RunStrategyOnce, func(string) {}},
				{"halted", "NodeUnresponsive", virtv1.RunStrategyAlways, r.vms.Stop},
				{"missing", "NodeUnresponsive", virtv1.RunStrategyAlways, r.vms.DeleteVMI},
				{"new", "NodeUnresponsive", virtv1.RunStrategyAlways, r.vms.Reschedule},
			}
			var names []string
			for _, c := range cases {
				r.joinOn(lost, c.name, c.strategy, nil)
				names = append(names, c.name)
			}
			inDoubt := func(witness string) {
				r.stopWitness(witness)
				r.Hold(settle, untainted, names...)
				for _, name := range names {
					r.Await(name, doubt)
				}
			}

			endCutOff := r.vms.CutOffHost(lost)
			r.SetReady(false, names...)
			for _, c := range cases {
				r.vms.Fail(c.name, c.reason)
			}
			inDoubt("witness-1")

			first.Stop()
			for _, c := range cases {
				c.then(c.name)
			}
			r.start(takeOutOfService)
			inDoubt("witness-2")

			if seesHosts {
				endCutOff()
				r.Await("pod-deleted", ShutDown, outOfService(true))
				r.Await("halted", ShutDown, outOfService(true))
				r.Await("unresponsive", Problem("VMStateUnknown"), untainted)
			}
		})
	}
}

// virt-controller removes a failed VMI within moments, long before the Node counts as silent.
func TestAFailedVMIThatIsRemovedAtOnceIsRemembered(t *testing.T) {
	r := newHarvesterRig(t)
	host := r.vms.AddHost("a", "west")
	r.start()
	for _, name := range []string{"lost", "witness"} {
		r.vms.create(kubevirtsim.Machine{Name: name, Host: host})
		r.Register(Kubelet{Name: name})
		r.Await(name, Initialised, Recorded)
	}
	r.vms.SetStrategy("lost", virtv1.RunStrategyHalted)
	r.vms.Fail("lost", "")
	r.vms.DeleteVMI("lost")
	r.vms.Stop("witness")
	r.SetReady(false, "lost", "witness")

	r.Await("witness", ShutDown)
	r.Hold(settle, NotShutDown, "lost")
	r.Await("lost", Problem("VMStateUnknown"))
}
