package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hyperccm/hyperccm/core"
)

const (
	setsAtOnce = 4
	// withState follows a URL, and adds the power state to each VM.
	withState = "&%24expand=instanceView"
)

// List makes at most four lists for the group, and three for each Uniform scale set.
func (d *driver) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	arm, group, err := d.reach(ctx, scope)
	if err != nil {
		return nil, err
	}
	plain, err := readPages[machine](ctx, arm, arm.url(d.inCompute(group, "virtualMachines")))
	// The configured group may be misspelt, so its absence is an error. Any other group comes from a Node.
	if hasCode(err, groupNotFound) && scope != d.home {
		return nil, nil
	} else if err != nil {
		return nil, explain(err)
	}
	sets, err := readPages[scaleSet](ctx, arm, arm.url(d.inCompute(group, "virtualMachineScaleSets")))
	// The members of Flex sets have been listed as ordinary VMs.
	sets = slices.DeleteFunc(sets, func(set scaleSet) bool { return !set.isUniform() || set.Name == "" })
	parts, failures := make([][]core.VM, len(sets)+1), make([]error, len(sets)+1)
	// A role that may not list scale sets still sees the standalone VMs.
	if isDenied(err) {
		failures[len(sets)] = fmt.Errorf("the scale sets: %w", explain(err))
	} else if err != nil {
		return nil, explain(err)
	}
	var tasks errgroup.Group
	tasks.SetLimit(setsAtOnce)
	tasks.Go(func() error {
		parts[len(sets)] = d.withAddresses(ctx, scope, plain, d.groupNetwork(arm))
		return nil
	})
	for i, set := range sets {
		tasks.Go(func() error {
			url := arm.url(d.inSet(group, set.Name, "virtualMachines")) + withState
			instances, err := readPages[machine](ctx, arm, url)
			if err == nil {
				parts[i] = d.withAddresses(ctx, scope, instances, d.setNetwork(arm, set.Name))
			} else if !provesAbsent(err) { // The list of sets keeps a deleted one for a while.
				failures[i] = fmt.Errorf("scale set %q: %w", set.Name, explain(err))
			}
			return nil
		})
	}
	_ = tasks.Wait() // No task fails, so that one set holds up no other.
	if err := cmp.Or(failures...); err != nil {
		return slices.Concat(parts...), core.PartialError{Cause: err}
	}
	return slices.Concat(parts...), nil
}

func (d *driver) withAddresses(ctx context.Context, scope core.Scope, machines []machine, network *network) []core.VM {
	vms := make([]core.VM, 0, len(machines))
	for _, m := range machines {
		vm, ok := d.describe(m)
		if !ok || vm.Ref.Scope != scope {
			continue
		}
		var err error
		vm.Addresses, err = network.addresses(ctx, m)
		switch {
		case errors.Is(err, core.ErrDenied):
			message := "Some of the VM's addresses cannot be read: " + err.Error() + "."
			vm.Warnings = []core.Problem{{Reason: "AddressesDenied", Message: message}}
		case err != nil: // Reporting only some of the addresses would take the others off the Node.
			vm.Addresses, vm.Awaiting = nil, "the VM's addresses ("+err.Error()+")"
		}
		vms = append(vms, vm)
	}
	return vms
}
