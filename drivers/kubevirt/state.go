package kubevirt

import (
	"slices"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// state follows the run strategy, because printableStatus also says "Stopped" in
// the gap of a restart.
func (m machine) state() core.State {
	if m.vmi != nil && !m.vmi.IsFinal() {
		return m.activeState()
	}
	if m.vm == nil {
		return core.Stopped // Nothing restarts a standalone VMI.
	}
	strategy, err := m.vm.RunStrategy()
	if err != nil {
		return core.Unknown
	}
	if m.startRequested() || m.vm.Status.RestoreInProgress != nil {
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
		m.hasCondition(virtv1.VirtualMachineInstancePaused),
		migration != nil && !migration.Completed && !migration.Failed:
		return core.Changing
	}
	return core.Running
}

func (m machine) startRequested() bool {
	return slices.ContainsFunc(m.vm.Status.StateChangeRequests, func(r virtv1.VirtualMachineStateChangeRequest) bool {
		return r.Action == virtv1.StartRequest
	})
}

// endedCleanly reports whether RerunOnFailure will leave the VM off. It starts a VM with no VMI
// unless the status shows that strategy. Releases that show none always start it.
func (m machine) endedCleanly() bool {
	if m.vmi != nil {
		return m.vmi.Status.Phase == virtv1.Succeeded
	}
	status := m.vm.Status
	return status.PrintableStatus == virtv1.VirtualMachineStatusStopped && status.StartFailure == nil && status.RunStrategy == virtv1.RunStrategyRerunOnFailure
}
