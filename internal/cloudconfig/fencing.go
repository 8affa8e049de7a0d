package cloudconfig

import "github.com/hyperccm/hyperccm/core"

// checkFencing notes what is wrong with a backend's keys for fencing, and turns on the failover that fencing is for.
func (f *File) checkFencing(backend *core.Backend) {
	fencing := backend.Nodes.Fencing
	if f.Has("nodes.fenceAfter") && fencing.After < core.MinFenceAfter {
		f.Errorf("nodes.fenceAfter", "a healthy kubelet renews its Lease only every 10s; write at least %s",
			core.MinFenceAfter)
	}
	if fencing.MaxSilentPercent < 0 || fencing.MaxSilentPercent > 100 {
		f.Errorf("nodes.fenceMaxSilentPercent", "write a number from 0 to 100")
	}
	// A driver that has an error, or has been opened offline, may be missing.
	_, canFence := backend.Driver.(core.Fencer)
	switch {
	case !fencing.On && fencing.DryRun:
		f.Warnf("nodes.fenceDryRun", "this has no effect; set nodes.fence too")
	case !fencing.On:
	case !canFence && backend.Driver != nil:
		f.Errorf("nodes.fence", "the driver %s cannot power a VM off; remove this, or set it only in other backends",
			backend.Provider)
	case f.Has("nodes.outOfService") && !backend.Nodes.OutOfService:
		f.Errorf("nodes.fence", "a fence is only for failing a Node over; remove this, or nodes.outOfService")
	default:
		backend.Nodes.OutOfService = true
	}
}
