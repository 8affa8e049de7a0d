package vsphere

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/core"
)

// vCenter is one entry of the cloud-config, and one scope.
type vCenter struct {
	scope       core.Scope
	server      string
	datacenters []string
	families    []family
	tags        *tagReader
	link        atomic.Pointer[link]

	mu    sync.Mutex
	hosts map[string]core.Host
}

func (v *vCenter) read(ctx context.Context, calls func(context.Context, *session) error) error {
	return v.link.Load().read(ctx, calls)
}

func (v *vCenter) list(ctx context.Context) (vms []core.VM, _ error) {
	var found survey
	err := v.read(ctx, func(ctx context.Context, s *session) (err error) {
		if found, err = v.survey(ctx, s); err != nil {
			return err
		}
		return s.retrieve(ctx, found.filter, found.inventory.take)
	})
	if err != nil {
		return nil, err
	}
	v.setHosts(found.inventory, true)
	tags := v.tags.recent(ctx, v.link.Load())
	for ref, o := range found.inventory {
		if ref.Type == vmKind && !o.template {
			vms = append(vms, v.describe(found.inventory, tags, ref))
		}
	}
	return vms, found.partial
}

// get reads a VM by its reference, which finds it in any datacenter, and tells a hidden VM from a deleted one.
func (v *vCenter) get(ctx context.Context, at core.Ref) (core.VM, error) {
	ref := referenceOf(at)
	steps := []types.BaseSelectionSpec{follow(vmKind, "runtime.host")}
	if v.tags.givesZones() {
		steps = []types.BaseSelectionSpec{
			follow(entityKind, "parent", "parent"), follow(vmKind, "runtime.host", "parent"),
			follow(vmKind, "resourcePool", "parent"), follow(vmKind, "parentVApp", "parent"),
		}
	}
	inv := inventory{}
	err := v.read(ctx, func(ctx context.Context, s *session) error {
		missing := errors.New("vCenter left the VM out of its answer")
		filter := types.PropertyFilterSpec{ObjectSet: from(ref, steps...), PropSet: s.properties(v.tags.givesZones())}
		err := s.retrieve(ctx, filter, func(content types.ObjectContent) {
			if inv.take(content); content.Obj == ref {
				missing = faultOf(content.MissingSet)
			}
		})
		switch {
		case errors.Is(err, errNotFound):
			return s.whyAbsent(ctx, ref)
		case err != nil:
			return err
		case inv[ref] != nil && inv[ref].trouble() != "":
			return errors.New(inv[ref].trouble())
		}
		return missing
	})
	if err != nil {
		return core.VM{}, err
	}
	v.setHosts(inv, false)
	return v.describe(inv, v.tags.latest(), ref), nil
}

// whyAbsent tells a VM that was destroyed from one that was unregistered, which only a recent task can do.
func (s *session) whyAbsent(ctx context.Context, vm reference) error {
	// What was not found may also have been the VM's host or folder, which went while it was being read.
	if _, err := s.property(ctx, vm, "name"); !errors.Is(err, errNotFound) {
		return cmp.Or(err, errors.New("the VM was being moved while it was read"))
	}
	verdict := core.ErrUnregistered
	if s.ServiceContent.TaskManager == nil {
		return verdict
	}
	// If the tasks cannot be read, the VM counts as unregistered, and its Node is kept for longer.
	_ = s.retrieve(ctx, types.PropertyFilterSpec{
		ObjectSet: from(*s.ServiceContent.TaskManager, follow("TaskManager", "recentTask")),
		PropSet: []types.PropertySpec{
			{Type: "Task", PathSet: []string{"info.entity", "info.descriptionId", "info.state"}},
		},
	}, func(content types.ObjectContent) {
		task := map[string]types.AnyType{}
		for _, property := range content.PropSet {
			task[property.Name] = property.Val
		}
		destroys := as[string](task["info.descriptionId"]) == "VirtualMachine.destroy"
		failed := as[types.TaskInfoState](task["info.state"]) == types.TaskInfoStateError
		if destroys && !failed && as[reference](task["info.entity"]) == vm {
			verdict = core.ErrGone
		}
	})
	return verdict
}

func (v *vCenter) guestHostname(ctx context.Context, at core.Ref) (hostname string, _ error) {
	err := v.read(ctx, func(ctx context.Context, s *session) error {
		value, err := s.property(ctx, referenceOf(at), "guest.hostName")
		hostname = as[string](value)
		return err
	})
	if err == nil && hostname == "" {
		err = errors.New("the guest gives no hostname; install and start open-vm-tools in it")
	}
	return hostname, err
}
