package vsphere

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hyperccm/hyperccm/core"
)

const taskPoll = 250 * time.Millisecond

var powerPrivileges = []string{"VirtualMachine.Interact.PowerOff", "VirtualMachine.Interact.PowerOn"}

// CheckFencing is content with one VM that may be fenced, as the role need be on the Nodes' VMs alone.
func (d *driver) CheckFencing(ctx context.Context) error {
	var refusals []error
	for _, scope := range d.Scopes() {
		v := d.vCenters[scope]
		// A vCenter that cannot be read is reported where it is read.
		if vms, _ := v.list(ctx); len(vms) > 0 {
			if err := v.mayPower(ctx, vms...); errors.Is(err, core.ErrDenied) {
				refusals = append(refusals, fmt.Errorf("in vCenter %q: %w", scope, err))
			}
		}
	}
	return errors.Join(refusals...)
}

func (d *driver) CanFence(ctx context.Context, vm core.VM) error {
	return d.vCenters[vm.Ref.Scope].mayPower(ctx, vm)
}

// mayPower returns nil if the user may power one of the VMs both off and on.
func (v *vCenter) mayPower(ctx context.Context, vms ...core.VM) error {
	return v.read(ctx, func(ctx context.Context, s *session) error {
		if s.ServiceContent.AuthorizationManager == nil {
			return errNoVCenter
		}
		for some := range slices.Chunk(vms, pageSize) {
			request := &types.HasPrivilegeOnEntities{
				This: *s.ServiceContent.AuthorizationManager, SessionId: s.key, PrivId: powerPrivileges,
			}
			for _, vm := range some {
				request.Entity = append(request.Entity, referenceOf(vm.Ref))
			}
			answer, err := methods.HasPrivilegeOnEntities(ctx, s, request)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(answer.Returnval, hasAll) {
				return nil
			}
		}
		return fmt.Errorf("%w; grant %s and %s on the Nodes' VMs",
			core.ErrDenied, powerPrivileges[0], powerPrivileges[1])
	})
}

func hasAll(entity types.EntityPrivilege) bool {
	isLacking := func(privilege types.PrivilegeAvailability) bool { return !privilege.IsGranted }
	return len(entity.PrivAvailability) > 0 && !slices.ContainsFunc(entity.PrivAvailability, isLacking)
}

func (d *driver) PowerOff(ctx context.Context, vm core.VM) error {
	return d.vCenters[vm.Ref.Scope].runTask(ctx, func(ctx context.Context, s *session) (reference, error) {
		answer, err := methods.PowerOffVM_Task(ctx, s, &types.PowerOffVM_Task{This: referenceOf(vm.Ref)})
		if err != nil {
			return reference{}, err
		}
		return answer.Returnval, nil
	}, vm, core.Stopped)
}

func (d *driver) PowerOn(ctx context.Context, vm core.VM) error {
	return d.vCenters[vm.Ref.Scope].runTask(ctx, func(ctx context.Context, s *session) (reference, error) {
		answer, err := methods.PowerOnVM_Task(ctx, s, &types.PowerOnVM_Task{This: referenceOf(vm.Ref)})
		if err != nil {
			return reference{}, err
		}
		return answer.Returnval, nil
	}, vm, core.Running)
}

// runTask starts a task and waits for it. It is no failure if the VM is in the wanted state already.
func (v *vCenter) runTask(
	ctx context.Context, start func(context.Context, *session) (reference, error), vm core.VM, want core.State,
) error {
	err := v.link.Load().do(ctx, func(ctx context.Context, s *session) error {
		task, err := start(ctx, s)
		if err != nil {
			return err
		}
		return s.await(core.AsRead(ctx), task)
	})
	if errors.Is(err, errPowerState) {
		if now, _ := v.get(ctx, vm.Ref); now.State == want {
			return nil
		}
	}
	return err
}

func (s *session) await(ctx context.Context, task reference) error {
	var info types.TaskInfo
	err := wait.PollUntilContextCancel(ctx, taskPoll, true, func(ctx context.Context) (bool, error) {
		value, err := s.property(ctx, task, "info")
		info = as[types.TaskInfo](value)
		return info.State == types.TaskInfoStateSuccess || info.State == types.TaskInfoStateError, err
	})
	switch {
	case ctx.Err() != nil:
		return errors.New("its task has not ended; see the VM's tasks in vCenter")
	case err != nil || info.State == types.TaskInfoStateSuccess:
		return err
	case info.Error == nil || info.Error.Fault == nil:
		return errors.New("its task has failed; see the VM's tasks in vCenter")
	}
	return explainFault(info.Error.Fault)
}
