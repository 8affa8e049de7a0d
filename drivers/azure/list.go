package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const (
	setsAtOnce = 4
	// withState follows a URL, and adds the power state to each VM.
	withState = "&%24expand=instanceView"
)

// List takes at most four lists for the group, and three for each Uniform scale set.
func (d *driver) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	arm, group, err := d.reach(ctx, scope)
	if err != nil {
		return nil, err
	}
	plain, err := readPages[machine](ctx, arm.rest, arm.rest.url(d.collection(group, "Microsoft.Compute/virtualMachines")))
	// The configured group may be misspelt. Any other comes from a Node.
	if hasCode(err, groupNotFound) && scope != d.home {
		return nil, nil
	} else if err != nil {
		return nil, explain(err)
	}
	// A role that may not list scale sets still sees the standalone VMs.
	sets, err := uniformSets(ctx, arm, group)
	parts, failures := make([][]core.VM, len(sets)+1), make([]error, len(sets)+1)
	if isDenied(err) {
		failures[len(sets)] = fmt.Errorf("the scale sets: %w", explain(err))
	} else if err != nil {
		return nil, explain(err)
	}
	var tasks errgroup.Group
	tasks.SetLimit(setsAtOnce)
	tasks.Go(func() error {
		parts[len(sets)] = d.withAddresses(ctx, scope, plain, d.groupNetwork(arm.rest))
		return nil
	})
	for i, set := range sets {
		tasks.Go(func() error {
			instances, err := readPages[machine](ctx, arm.rest, arm.rest.url(d.inSet(group, set, "virtualMachines"))+withState)
			if err == nil {
				parts[i] = d.withAddresses(ctx, scope, instances, d.setNetwork(arm.rest, set))
			} else if !provesAbsent(err) { // The list of sets keeps a deleted one for a while.
				failures[i] = fmt.Errorf("scale set %q: %w", set, explain(err))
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

// uniformSets leaves out the Flex sets, whose members are listed as ordinary VMs.
func uniformSets(ctx context.Context, arm *clients, group string) (names []string, _ error) {
	pager := arm.sets.NewListPager(group, nil)
	var limits limit.Pager
	for pager.More() {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return nil, err
		} else if page.Value == nil { // An empty page still has its `value`.
			return nil, errNotARM
		}
		for _, set := range page.Value {
			if set != nil && isUniform(set) && value(set.Name) != "" {
				names = append(names, *set.Name)
			}
		}
		if err := limits.Check(value(page.NextLink), len(names)); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// collection returns the path of something in a group, given from its provider on.
func (d *driver) collection(group, rest string) string {
	return "/subscriptions/" + d.subscription + "/resourceGroups/" + group + "/providers/" + rest
}

func (d *driver) inSet(group, set, rest string) string {
	return d.collection(group, "Microsoft.Compute/virtualMachineScaleSets/"+set+"/"+rest)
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
			vm.Warnings = []core.Problem{{Reason: "AddressesDenied", Message: "Some of the VM's addresses cannot be read: " + err.Error() + "."}}
		case err != nil: // A part of them would take the rest off the Node.
			vm.Addresses, vm.Awaiting = nil, "the VM's addresses ("+err.Error()+")"
		}
		vms = append(vms, vm)
	}
	return vms
}
