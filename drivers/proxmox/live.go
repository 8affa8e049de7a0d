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
	var lastHost string
	var lastErr error
	if m, listed := r.snapshot(vmid); listed && !m.hostOffline() {
		var vm core.VM
		lastHost = string(m.row.Node)
		if vm, lastErr = r.readOn(ctx, lastHost, vmid); lastErr == nil {
			return vm, nil
		}
	}

	if free, err := r.api.isFree(ctx, vmid); err != nil {
		return core.VM{}, err
	} else if free {
		return core.VM{}, core.ErrGone
	}
	rows, err := r.api.resources(ctx)
	if err != nil {
		return core.VM{}, err
	}
	i := slices.IndexFunc(rows, func(row resource) bool { return string(row.VMID) == vmid })
	switch {
	case i < 0:
		return core.VM{}, errors.New("its VMID is in use, but the credentials do not see it; grant VM.Audit on the VM")
	case rows[i].Type == "lxc":
		return core.VM{}, core.ErrGone
	case lastErr != nil && string(rows[i].Node) == lastHost:
		return core.VM{}, lastErr
	}
	return r.readOn(ctx, string(rows[i].Node), vmid)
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
