package proxmox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

// fencedFor is how long one list counts as proof that a host is fenced, so that the reads of its VMs can share it.
const fencedFor = time.Second

// get reads one VM live, from a host that is not cut off.
func (r *region) get(ctx context.Context, vmid string) (vm core.VM, err error) {
	err = r.api.fromOneMember(func() (err error) {
		vm, err = r.find(ctx, vmid)
		provesNothing := vm.State == core.Unknown && !r.host(vm.Host).fenced
		if !errors.Is(err, core.ErrGone) && (err != nil || provesNothing) {
			return err
		}
		return cmp.Or(r.checkMember(ctx), err)
	})
	if err != nil {
		return core.VM{}, err
	}
	// A host that has only just left its cluster may still get calls, and answers them from its old files.
	if !r.host(vm.Host).isMember() {
		vm.State, vm.Idle = core.Unknown, false
	}
	return vm, nil
}

// find looks for a VM. The API has no 404: a VM that is deleted, on another
// host or a container gives the same 500, and one that an ACL hides is simply not
// listed. So a VM is gone only if its VMID is free or a container's.
func (r *region) find(ctx context.Context, vmid string) (core.VM, error) {
	last, wasListed := r.snapshot(vmid)
	lastHost := r.host(string(last.row.Node))
	var lastErr error
	if wasListed && lastHost.isMember() {
		var vm core.VM
		if vm, lastErr = r.readLive(ctx, last); lastErr == nil {
			return vm, nil
		}
	}

	if free, err := r.api.isFree(ctx, vmid); err != nil {
		return core.VM{}, err
	} else if free {
		return core.VM{}, core.ErrGone
	}
	// Only a list shows where the VM is now. Reads that keep failing share one list,
	// which is safe because an old list can keep a Node but never delete one.
	began := time.Now()
	since := began
	switch {
	case !wasListed:
		since = r.sharedListSince(vmid)
	case lastHost.fenced:
		since = began.Add(-fencedFor)
	case lastErr == nil || hostFailed(lastErr):
		since = r.sharedListSince(string(last.row.Node))
	}
	err := r.refresh(ctx, since)
	if err == nil && r.isContainer(vmid) {
		err = r.refresh(ctx, began)
	}
	m, listed := r.snapshot(vmid)
	switch {
	case err != nil:
		return core.VM{}, err
	case r.isContainer(vmid):
		return core.VM{}, core.ErrGone
	case !listed:
		return core.VM{}, errors.New("its VMID is in use, but the credentials do not see it; grant VM.Audit on the VM")
	case !r.host(string(m.row.Node)).isMember():
		return r.lastKnown(m), nil
	}

	var vm core.VM
	if lastErr == nil || m.row.Node != last.row.Node {
		vm, lastErr = r.readLive(ctx, m)
	}
	if _, unreachable := errors.AsType[unreachableError](lastErr); unreachable {
		return r.lastKnown(m), nil
	}
	return vm, lastErr
}

// lastKnown describes a VM whose host does not answer.
func (r *region) lastKnown(m machine) core.VM {
	m.row.Status = "unknown"
	return r.describe(&m, r.host(string(m.row.Node)))
}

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

// readLive asks the host on which a VM is listed.
func (r *region) readLive(ctx context.Context, listed machine) (core.VM, error) {
	host, vmid := string(listed.row.Node), string(listed.row.VMID)
	config, err := r.readConfig(ctx, host, vmid)
	if err != nil {
		return core.VM{}, err
	}
	status, err := r.api.status(ctx, host, vmid)
	if err != nil {
		return core.VM{}, err
	}
	m := machine{row: resource{
		VMID: listed.row.VMID, Node: listed.row.Node, Tags: listed.row.Tags,
		Status: status.Status, Lock: status.Lock, HAState: status.HA.State,
	}}
	if status.Status == "running" {
		m.row.Status = cmp.Or(status.QMPStatus, status.Status)
	}
	m.setConfig(config, time.Now())
	return r.describe(&m, r.host(host)), nil
}
