package vspheresim

import (
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// access is what User may do. VCenter.mu guards it.
type access struct {
	password   string
	privileges []string
	denied     bool
	hidden     map[reference]bool
	badLogins  []time.Time
	locked     bool
}

// Password returns that of User.
func (v *VCenter) Password() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.password
}

// SetPassword changes it. As on vCenter, the sessions live on.
func (v *VCenter) SetPassword(password string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.password = password
}

// Grant gives User these privileges, beside those of the Read-only role.
func (v *VCenter) Grant(privileges ...string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.privileges = privileges
}

// Deny takes the Read-only role away from User, or gives it back.
func (v *VCenter) Deny(denied bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.denied = denied
}

// BadLogins counts those that were refused.
func (v *VCenter) BadLogins() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.badLogins)
}

// admits checks a login. Five bad ones within three minutes lock the account.
func (a *access) admits(user, password string) bool {
	if user == User && password == a.password && !a.locked {
		return true
	}
	a.badLogins = append(a.badLogins, time.Now())
	if n := len(a.badLogins); n >= 5 && time.Since(a.badLogins[n-5]) < 3*time.Minute {
		a.locked = true
	}
	return false
}

// authorize sees each SOAP call before the simulator does, which enforces nothing.
func (v *VCenter) authorize(ctx *simulator.Context, call *simulator.Method) (mo.Reference, types.BaseMethodFault) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if login, is := call.Body.(*types.Login); is && v.front != nil && !v.admits(login.UserName, login.Password) {
		return nil, &types.InvalidLogin{}
	}
	if ctx.Session == nil || ctx.Session.UserName != User {
		return nil, nil
	}
	switch request := call.Body.(type) {
	case *types.RetrievePropertiesEx:
		return nil, v.refuseRead(request.SpecSet[0])
	case *types.CreateFilter:
		return nil, v.refuseRead(request.Spec)
	case *types.WaitForUpdatesEx:
		if request.Version != "" && request.Version != v.versions[request.This.Value] {
			return nil, &types.InvalidCollectorVersion{}
		}
	case *types.Logout, *types.CreateContainerView, *types.CreatePropertyCollector, *types.DestroyPropertyCollector,
		*types.ContinueRetrievePropertiesEx, *types.HasPrivilegeOnEntities:
	default:
		needed := "VirtualMachine.Interact." + strings.TrimSuffix(call.Name, "VM_Task")
		if !slices.Contains(v.privileges, needed) {
			return nil, &types.NoPermission{Object: &call.This, PrivilegeId: needed}
		}
	}
	return nil, nil
}

func (v *VCenter) refuseRead(filter types.PropertyFilterSpec) types.BaseMethodFault {
	if start := filter.ObjectSet[0].Obj; v.denied || v.hidden[start] {
		return &types.NoPermission{Object: &start, PrivilegeId: "System.Read"}
	}
	const since702 = "runtime.vmFailoverInProgress"
	for _, kind := range filter.PropSet {
		if v.apiVersion < "7.0.2" && slices.Contains(kind.PathSet, since702) {
			return &types.InvalidProperty{Name: since702}
		}
	}
	return nil
}
