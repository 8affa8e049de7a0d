package proxmox

import "github.com/hyperccm/hyperccm/core"

// stateOf reads the status, the lock and the HA state of a row. For idle, see core.VM.
func stateOf(row resource, config vmConfig) (state core.State, idle bool) {
	switch {
	case row.Status == "" || row.Status == "unknown":
		return core.Unknown, false
	case row.Lock == "suspended":
		return core.Suspended, false // The lock shows at once, while the status lags.
	case row.Lock == "migrate" || row.Lock == "suspending":
		// Even a stopped VM is not idle: a migration to another cluster leaves it so, while the guest runs on there.
		return core.Changing, false
	}
	switch row.Status {
	case "running":
		return core.Running, false
	case "paused", "suspended", "io-error", "internal-error", "guest-panicked", "watchdog", "debug":
		return core.Suspended, false
	case "stopped":
		if config.VMState != "" {
			return core.Suspended, false // It resumes with its memory, even after its lock was removed.
		}
		if row.Lock != "" || !haLeavesOff(row.HAState) {
			return core.Changing, true
		}
		return core.Stopped, false
	}
	return core.Changing, false
}

// haLeavesOff reports whether the HA manager will not start a stopped VM. In "error", it waits for an operator.
func haLeavesOff(haState text) bool {
	switch haState {
	case "", "ignored", "request_stop", "stopped", "disabled", "error":
		return true
	}
	return false
}
