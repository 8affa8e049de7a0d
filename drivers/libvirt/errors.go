package libvirt

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	golibvirt "github.com/digitalocean/go-libvirt"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
	"github.com/hyperccm/hyperccm/drivers/internal/transport"
)

// refusal is a failure of a host that does answer, so the fault is in the cloud-config or the credentials.
type refusal string

func (r refusal) Error() string { return string(r) }

const errNotLibvirt refusal = "the answer is not libvirt's; check the socket or the port in the uri"

var (
	errConnectionLost = errors.New("the connection was closed; check that libvirtd runs, and its log")
	errUnread         = errors.New("it has not been read yet")
)

func onHost(name string, err error) error { return fmt.Errorf("host %q: %w", name, err) }

// explain names the cause and the fix.
func explain(err error) error {
	_, isRefusal := errors.AsType[refusal](err)
	reported, fromDaemon := errors.AsType[golibvirt.Error](err)
	switch {
	case err == nil, isRefusal, limit.Exceeded(err), errors.Is(err, errConnectionLost):
	case isDenied(err):
		err = fmt.Errorf("%w: libvirt says %.200q; use its read-write socket, and check its access rules",
			core.ErrDenied, reported.Message)
	case fromDaemon:
		err = transport.Error{Message: fmt.Sprintf("libvirt says %.200q", reported.Message), Causes: []error{err}}
	case errors.Is(err, fs.ErrPermission):
		err = errors.New("hyperccm's user may not open the socket; give it the socket's group, as a rule libvirt")
	default:
		err = transport.Explain(err, transport.Words{Server: "libvirtd", Address: "that it runs, and the uri"})
	}
	return err
}

// isDenied reports whether libvirt refused for lack of rights, as when a read-only connection asks a guest agent.
func isDenied(err error) bool {
	reported, ok := errors.AsType[golibvirt.Error](err)
	denials := []uint32{
		uint32(golibvirt.ErrOperationDenied), uint32(golibvirt.ErrAccessDenied), uint32(golibvirt.ErrAuthFailed),
	}
	return ok && slices.Contains(denials, reported.Code)
}
