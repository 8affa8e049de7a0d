package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hyperccm/hyperccm/core"
)

const (
	powerPrivilege = "VM.PowerMgmt"
	// stopPatience is how many seconds QEMU gets to quit, before the host sends it a signal.
	stopPatience = "5"
	taskPoll     = 500 * time.Millisecond
)

var errStopIsQueued = errors.New("the HA manager has been told to stop it")

func (d *driver) CheckFencing(ctx context.Context) error {
	var refusals []error
	for _, scope := range d.Scopes() {
		if holds, err := d.regions[scope].api.holds(ctx, powerPrivilege, ""); err == nil && !holds {
			refusals = append(refusals,
				fmt.Errorf("%w in region %q; grant %s on the Nodes' VMs", core.ErrDenied, scope, powerPrivilege))
		}
	}
	return errors.Join(refusals...)
}

func (d *driver) CanFence(ctx context.Context, vm core.VM) error {
	_, err := d.checkStoppable(ctx, vm)
	return err
}

// checkStoppable reads whether a VM can be stopped, and whether the HA manager would do that.
func (d *driver) checkStoppable(ctx context.Context, vm core.VM) (byHA bool, _ error) {
	api := d.regions[vm.Ref.Scope].api
	if holds, err := api.holds(ctx, powerPrivilege, "/vms/"+vm.Ref.ID); err != nil {
		return false, err
	} else if !holds {
		return false, fmt.Errorf("%w; grant %s on the VM", core.ErrDenied, powerPrivilege)
	}
	status, err := api.status(ctx, vm.Host, vm.Ref.ID)
	if err != nil {
		return false, err
	}
	if status.Lock != "" {
		return false, fmt.Errorf("it has the lock %.20q; wait for that task, or run qm unlock %s",
			status.Lock, vm.Ref.ID)
	}
	switch state := status.HA.State; state {
	case "", "ignored":
		return false, nil
	case "started":
		return true, nil
	case "request_stop", "stopped", "disabled":
		return true, errStopIsQueued
	default:
		return true, fmt.Errorf(
			"its HA state is %.30q, in which the HA manager does not stop it; see ha-manager status", state)
	}
}

// PowerOff only queues the stop of an HA guest. The HA manager then keeps that off until PowerOn.
func (d *driver) PowerOff(ctx context.Context, vm core.VM) error {
	byHA, err := d.checkStoppable(ctx, vm)
	if errors.Is(err, errStopIsQueued) {
		return nil
	} else if err != nil {
		return err
	}
	api := d.regions[vm.Ref.Scope].api
	if !byHA {
		// A shutdown that the guest ignores would hold up the stop. Releases before 8.1.2 refuse this parameter.
		err := api.runTask(ctx, vm, "stop", url.Values{"timeout": {stopPatience}, "overrule-shutdown": {"1"}})
		if !hasStatus(err, http.StatusBadRequest) {
			return err
		}
	}
	return api.runTask(ctx, vm, "stop", url.Values{"timeout": {stopPatience}})
}

func (d *driver) PowerOn(ctx context.Context, vm core.VM) error {
	api := d.regions[vm.Ref.Scope].api
	err := api.runTask(ctx, vm, "start", url.Values{})
	if err != nil {
		if status, _ := api.status(ctx, vm.Host, vm.Ref.ID); status.Status == "running" {
			return nil
		}
	}
	return err
}

// runTask has the VM's host stop or start it, and waits for that task.
func (api *client) runTask(ctx context.Context, vm core.VM, command string, form url.Values) error {
	task, err := get[text](ctx, api, call{
		path: vmPath(vm.Host, vm.Ref.ID, "/status/"+command), form: form,
		host: vm.Host, needs: powerPrivilege + " on the VM",
	})
	if err != nil {
		return err
	}
	progress := call{path: "/nodes/" + url.PathEscape(vm.Host) + "/tasks/" + url.PathEscape(string(task)) + "/status"}
	progress.host = vm.Host
	var outcome struct{ Status, ExitStatus text }
	err = wait.PollUntilContextCancel(ctx, taskPoll, true, func(ctx context.Context) (_ bool, err error) {
		outcome, err = get[struct{ Status, ExitStatus text }](ctx, api, progress)
		return outcome.Status == "stopped", err
	})
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("its %s task has not ended; see the tasks of the host %q", command, vm.Host)
	case err == nil && outcome.ExitStatus != "OK" && !strings.HasPrefix(string(outcome.ExitStatus), "WARNINGS"):
		return fmt.Errorf("its %s task failed with %.200q", command, outcome.ExitStatus)
	}
	return err
}
