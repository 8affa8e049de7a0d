package proxmox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// get reads one VM live. The API has no 404: a VM that is deleted, on another
// host or a container gives the same 500, and one that an ACL hides is simply not
// listed. So a VM is gone only if its VMID is free or a container's.
func (r *region) get(ctx context.Context, vmid string) (core.VM, error) {
	vm, err := r.find(ctx, vmid)
	if err == nil || errors.Is(err, core.ErrGone) {
		if quorumErr := r.api.checkQuorum(ctx); quorumErr != nil {
			return core.VM{}, quorumErr
		}
	}
	return vm, err
}

func (r *region) find(ctx context.Context, vmid string) (core.VM, error) {
	var lastErr error
	last, wasListed := r.snapshot(vmid)
	lastHost := string(last.row.Node)
	if wasListed && last.hostOffline() {
		lastErr = hostOfflineError(lastHost)
	} else if wasListed {
		var vm core.VM
		vm, lastErr = r.readOn(ctx, lastHost, vmid)
		if lastErr == nil {
			return vm, nil
		}
	}

	if free, err := r.api.isFree(ctx, vmid); err != nil {
		return core.VM{}, err
	} else if free {
		return core.VM{}, core.ErrGone
	}
	// Only a list shows where the VM is now. Failures that last share one, as an old list can only keep a Node.
	began := time.Now()
	since := began
	if wasListed && (last.hostOffline() || hostFailed(lastErr)) {
		since = r.sharedListSince(lastHost)
	} else if !wasListed {
		since = r.sharedListSince(vmid)
	}
	err := r.refresh(ctx, since)
	if err == nil && r.isContainer(vmid) {
		err = r.refresh(ctx, began)
	}
	switch m, listed := r.snapshot(vmid); {
	case err != nil:
		return core.VM{}, err
	case r.isContainer(vmid):
		return core.VM{}, core.ErrGone
	case !listed:
		return core.VM{}, errors.New("its VMID is in use, but the credentials do not see it; grant VM.Audit on the VM")
	case m.hostOffline():
		return core.VM{}, hostOfflineError(string(m.row.Node))
	case wasListed && string(m.row.Node) == lastHost && !last.hostOffline():
		return core.VM{}, lastErr
	default:
		return r.readOn(ctx, string(m.row.Node), vmid)
	}
}

func hostOfflineError(host string) error { return explainStatus(statusNoRoute, call{host: host}) }

// sharedListSince returns how recent a list must be to explain a failing host or a missing VMID:
// one from after the first such failure, and not older than failedFor.
func (r *region) sharedListSince(missing string) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.missingSince[missing]; !known {
		r.missingSince[missing] = time.Now()
	}
	return slices.MaxFunc([]time.Time{r.missingSince[missing], time.Now().Add(-failedFor)}, time.Time.Compare)
}

func (r *region) isContainer(vmid string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, listed := r.containers[vmid]
	return listed
}

func (r *region) readOn(ctx context.Context, host, vmid string) (core.VM, error) {
	config, err := r.readConfig(ctx, host, vmid)
	if err != nil {
		return core.VM{}, err
	}
	status, err := r.api.status(ctx, host, vmid)
	if err != nil {
		return core.VM{}, err
	}
	m := machine{row: resource{VMID: text(vmid), Node: text(host)}}
	m.setConfig(config, time.Now())
	runState := status.Status
	if runState == "running" && status.QMPStatus != "" {
		runState = status.QMPStatus
	}
	return r.describe(&m, stateOf(runState, status.Lock, status.HA.State)), nil
}
