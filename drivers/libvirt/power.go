package libvirt

import (
	"context"
	"errors"
	"slices"
	"sync"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/core"
)

const errTransient plainError = "the domain is transient, so it would cease to exist if it were powered off; " +
	"define it on that host, and migrate with --persistent"

// CheckFencing asks each host to stop a domain that does not exist, which a read-only connection refuses first.
// What polkit allows cannot be tried without a real domain, so PowerOff does that.
func (d *driver) CheckFencing(ctx context.Context) error {
	var asking sync.WaitGroup
	d.mu.Lock()
	refusals := make([]error, len(d.hosts))
	for i, h := range d.hosts {
		vm := core.VM{Ref: refOf(golibvirt.UUID(uuid.New())), Host: h.name, Server: h.server}
		asking.Go(func() {
			if err := d.do(ctx, vm, askingPower, daemon.DomainDestroy); errors.Is(err, core.ErrDenied) {
				refusals[i] = err
			}
		})
	}
	d.mu.Unlock()
	asking.Wait()
	return errors.Join(refusals...)
}

func (d *driver) CanFence(ctx context.Context, vm core.VM) error {
	return d.do(ctx, vm, askingPower, checkPersistent)
}

func checkPersistent(api daemon, handle golibvirt.Domain) error {
	persistent, err := api.DomainIsPersistent(handle)
	if err == nil && persistent == 0 {
		return errTransient
	}
	return err
}

func (d *driver) PowerOff(ctx context.Context, vm core.VM) error {
	return d.do(ctx, vm, powering, func(api daemon, handle golibvirt.Domain) error {
		if err := checkPersistent(api, handle); err != nil {
			return err
		}
		// Starting a domain that runs does nothing, but shows that we will be allowed to start it again.
		if err := api.DomainCreate(handle); isDenied(err) {
			return err
		}
		return unlessSoAlready(api.DomainDestroy(handle))
	})
}

func (d *driver) PowerOn(ctx context.Context, vm core.VM) error {
	return d.do(ctx, vm, powering, func(api daemon, handle golibvirt.Domain) error {
		err := api.DomainCreate(handle)
		if active, _ := api.DomainIsActive(handle); active != 0 {
			return nil
		}
		return err
	})
}

// unlessSoAlready drops the error with which the daemon refuses to stop a domain that is off.
func unlessSoAlready(err error) error {
	reported, ok := errors.AsType[golibvirt.Error](err)
	if ok && reported.Code == uint32(golibvirt.ErrOperationInvalid) {
		return nil
	}
	return err
}

// do is callAbout for calls that have no answer.
func (d *driver) do(ctx context.Context, vm core.VM, kind kind, act func(daemon, golibvirt.Domain) error) error {
	_, err := callAbout(ctx, d, vm, kind, func(api daemon, handle golibvirt.Domain) (struct{}, error) {
		return struct{}{}, act(api, handle)
	})
	return err
}

// hostNamed returns the host of that name, or nil. The caller holds the lock.
func (d *driver) hostNamed(name string) *host {
	if i := slices.IndexFunc(d.hosts, func(h *host) bool { return h.name == name }); i >= 0 {
		return d.hosts[i]
	}
	return nil
}
