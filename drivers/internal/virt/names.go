package virt

import (
	"context"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// listedNames is the name of each VM by its UID, as one whole list gave them.
type listedNames struct {
	began time.Time
	byUID map[string]string
}

// listVMs lists the VMs. Where IDs are UIDs, it also keeps their names, which a Get needs.
func (d *driver) listVMs(ctx context.Context) ([]*virtv1.VirtualMachine, error) {
	names := &listedNames{began: time.Now(), byUID: map[string]string{}}
	vms, err := d.vms.listAll(ctx)
	if err == nil && d.variant.IDIsUID {
		for _, vm := range vms {
			names.byUID[string(vm.UID)] = vm.Name
		}
		// A list that began earlier may end later, and must not take the place of the newer one.
		for last := d.listed.Load(); last == nil || last.began.Before(names.began); last = d.listed.Load() {
			d.listed.CompareAndSwap(last, names)
		}
	}
	return vms, err
}

// nameOf finds the name behind an ID. The API cannot get by UID, but a UID never moves
// to another name, and a whole list that began after it was issued, and lacks it, proves it gone.
func (d *driver) nameOf(ctx context.Context, id string, since time.Time) (string, error) {
	if !d.variant.IDIsUID {
		return id, nil
	}
	if name, watched := d.names.Load(id); watched {
		return name.(string), nil
	}
	// Those who wait here share the list that the first of them makes.
	if err := d.listing.Acquire(ctx, 1); err != nil {
		return "", explainRead(err)
	}
	defer d.listing.Release(1)
	if last := d.listed.Load(); last == nil || last.byUID[id] == "" && last.began.Before(since) {
		if _, err := d.listVMs(ctx); err != nil {
			return "", err
		}
	}
	if name := d.listed.Load().byUID[id]; name != "" {
		return name, nil
	}
	return "", core.ErrGone
}
