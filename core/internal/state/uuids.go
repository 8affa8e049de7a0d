package state

import (
	"context"
	"time"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// readUUID makes the first read of a VM's UUID, unless a Node has had that done ahead of its turn.
func (inv *inventory) readUUID(ctx context.Context, ref core.Ref) {
	var vm *core.VM
	inv.store.Read(func(*snapshot.Snapshot) { vm = inv.backend.VMs.Get(ref) })
	completer, ok := inv.backend.Driver.(core.Completer)
	if vm == nil || !vm.UUIDQueued || !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var result snapshot.Result[core.VM]
	result.Value, result.Err = completer.Complete(ctx, *vm, time.Time{})
	inv.updateVM(ref, func() bool {
		// If a list has changed the VM meanwhile, that has queued it again.
		unchanged := inv.backend.VMs.Get(ref) == vm
		if unchanged {
			inv.backend.ResolveUUID(ref, result, time.Now())
		}
		return unchanged
	})
}
