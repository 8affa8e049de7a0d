package virt

import (
	"slices"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// reasonNodeUnresponsive is given by virt-controller to the VMIs of a host that it has not heard from for 5 minutes.
const reasonNodeUnresponsive = "NodeUnresponsive"

// state follows the run strategy, because printableStatus also says "Stopped" in
// the gap of a restart.
func (m machine) state() core.State {
	if m.vmi != nil && !m.vmi.IsFinal() {
		return m.activeState()
	}
	if m.hasFailed() && m.vmi.Status.Reason == reasonNodeUnresponsive {
		return core.Unknown
	}
	if m.vm == nil {
		return core.Stopped // Nothing restarts a standalone VMI.
	}
	strategy, err := m.vm.RunStrategy()
	if err != nil {
		return core.Unknown
	}
	if m.requests(virtv1.StartRequest) || m.vm.Status.RestoreInProgress != nil {
		return core.Changing
	}

	var staysOff bool
	switch strategy {
	case virtv1.RunStrategyAlways, virtv1.RunStrategyWaitAsReceiver:
	case virtv1.RunStrategyHalted, virtv1.RunStrategyManual:
		staysOff = true
	case virtv1.RunStrategyOnce: // It starts again if its VMI is deleted.
		staysOff = m.vmi != nil && m.vmi.DeletionTimestamp == nil
	case virtv1.RunStrategyRerunOnFailure:
		staysOff = m.endedCleanly()
	default:
		return core.Unknown
	}
	if staysOff {
		return core.Stopped
	}
	return core.Changing
}

func (m machine) activeState() core.State {
	migration := m.vmi.Status.MigrationState
	switch {
	case m.vmi.Status.Phase == virtv1.Unknown:
		return core.Unknown
	case m.vmi.Status.Phase != virtv1.Running,
		m.vmi.DeletionTimestamp != nil,
		migration != nil && !migration.Completed && !migration.Failed:
		return core.Changing
	case m.hasCondition(virtv1.VirtualMachineInstancePaused):
		return core.Suspended
	}
	return core.Running
}

// isIdle reports whether the machine is on its way to a start, with no guest running. From the phase
// Scheduled on, the host may have started one. The receiver of a migration is not idle: its guest runs elsewhere.
func (m machine) isIdle() bool {
	if m.state() != core.Changing || m.hasStrategy(virtv1.RunStrategyWaitAsReceiver) {
		return false
	}
	return m.vmi == nil || m.vmi.IsFinal() || m.vmi.IsUnprocessed() || m.vmi.IsScheduling()
}

// hasFailed reports whether the VMI has failed, which does not prove that its guest has stopped.
// virt-controller writes the same phase, with no reason, when the launcher Pod of a lost host is deleted by force.
func (m machine) hasFailed() bool { return m.vmi != nil && m.vmi.Status.Phase == virtv1.Failed }

// failedForGood reports whether the guest has failed and nothing will restart it. A stop that
// was asked for does not count, although it also ends as Failed if the guest has to be killed.
func (m machine) failedForGood() bool {
	if !m.hasFailed() || m.state() != core.Stopped {
		return false
	}
	stopAskedFor := m.hasStrategy(virtv1.RunStrategyHalted) || m.requests(virtv1.StopRequest)
	return !stopAskedFor && m.vmi.DeletionTimestamp == nil
}

func (m machine) hasStrategy(wanted virtv1.VirtualMachineRunStrategy) bool {
	if m.vm == nil {
		return false
	}
	strategy, err := m.vm.RunStrategy()
	return err == nil && strategy == wanted
}

func (m machine) requests(action virtv1.StateChangeRequestAction) bool {
	asks := func(request virtv1.VirtualMachineStateChangeRequest) bool { return request.Action == action }
	return m.vm != nil && slices.ContainsFunc(m.vm.Status.StateChangeRequests, asks)
}

// endedCleanly reports whether RerunOnFailure will leave the VM off. It starts a VM with no VMI
// unless the status shows that strategy. Releases that show none always start it.
func (m machine) endedCleanly() bool {
	if m.vmi != nil {
		return m.vmi.Status.Phase == virtv1.Succeeded
	}
	status := m.vm.Status
	return status.PrintableStatus == virtv1.VirtualMachineStatusStopped && status.StartFailure == nil &&
		status.RunStrategy == virtv1.RunStrategyRerunOnFailure
}
