package vsphere

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/transport"
)

var (
	errRefused = errors.New("vCenter refused the user or the password; correct them. " +
		"The same ones are tried again only after some minutes, so that the account is not locked")
	errSessionEnded = errors.New("vCenter has ended the session; hyperccm logs in again")
	errNotFound     = errors.New("vCenter no longer has an object that was asked for")
	errNoVCenter    = errors.New("the answer is not one of vCenter; check " + words.Address + ", and any proxy between")
	errPowerState   = errors.New("the VM's power state does not allow this")
)

var words = transport.Words{
	Server: "vCenter", Address: "`server` and `port`",
	Trust: "set caFile to its certificate authority, or thumbprint to the certificate's own",
}

// httpStatus fits the end of govmomi's error for an answer that is not one of vCenter's APIs.
var httpStatus = regexp.MustCompile(`: ([3-5][0-9][0-9]) [A-Za-z ]+$`)

// explained makes SOAP calls, and gives their errors in our own words.
type explained struct{ next soap.RoundTripper }

func (e explained) RoundTrip(ctx context.Context, request, response soap.HasFault) error {
	if err := e.next.RoundTrip(ctx, request, response); err != nil {
		return explain(err)
	}
	// govmomi takes an envelope with nothing in it for a success, and returns nil as the result.
	if reflect.ValueOf(response).Elem().FieldByName("Res").IsNil() {
		return errNoVCenter
	}
	return nil
}

// explain puts an error of govmomi into our own words. Those of the server may hold anything, so none is repeated.
func explain(err error) error {
	if err == nil {
		return nil
	}
	var first types.BaseMethodFault
	fault.In(err, func(found types.BaseMethodFault, _ string, _ []types.LocalizableMessage) bool {
		first = found
		return true
	})
	if first != nil {
		return explainFault(first)
	}
	status := httpStatus.FindStringSubmatch(err.Error())
	switch {
	case status == nil:
		return transport.Explain(err, words)
	case status[1] == "401":
		return errSessionEnded
	case status[1] == "403":
		return fmt.Errorf("%w by vCenter, or by a proxy before it; grant the user the Read-only role", core.ErrDenied)
	case status[1] >= "500":
		return fmt.Errorf("vCenter answers with the HTTP status %s; it may be starting, so check its health", status[1])
	}
	return fmt.Errorf("the server answers with the HTTP status %s; check that %s are vCenter's",
		status[1], words.Address)
}

func explainFault(found types.BaseMethodFault) error {
	switch found := found.(type) {
	case *types.InvalidLogin:
		return errRefused
	case *types.NotAuthenticated:
		return errSessionEnded
	case *types.ManagedObjectNotFound:
		return errNotFound
	case *types.InvalidPowerState:
		return errPowerState
	case *types.NoPermission:
		return fmt.Errorf("%w: the user lacks %.60q; grant it the Read-only role on the datacenter, "+
			"and let that propagate", core.ErrDenied, found.PrivilegeId)
	}
	return fmt.Errorf("vCenter answers with the fault %s; see its tasks and events",
		reflect.Indirect(reflect.ValueOf(found)).Type().Name())
}
