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

// refusedLogin is a refusal that counts as a failed login on the host.
type refusedLogin struct{ refusal }

func (r refusedLogin) Unwrap() error { return r.refusal }

// plainError needs no further explanation.
type plainError string

func (e plainError) Error() string { return string(e) }

const (
	errNotLibvirt refusal = "the answer is not libvirt's; check the socket or the port in the uri"

	errConnectionLost plainError = "the connection was closed; check that libvirtd runs, and its log"
	errUnread         plainError = "it has not been read yet"
	errSSHDropped     plainError = "the SSH server hung up before the login; check the port in the uri, " +
		"and in the server's log whether it has banned this address after failed logins"
	errHangs plainError = "a call to libvirtd hangs, and no more like it are sent until it ends; " +
		"check that the host is up, and for a domain whose start or whose guest hangs, as on its storage"
	errGuestHangs plainError = "a question to a guest agent hangs, and no more are sent until it ends; " +
		"check for a guest that is frozen"
)

func onHost(name string, err error) error { return fmt.Errorf("host %q: %w", name, err) }

// explain names the cause and the fix.
func explain(err error) error {
	_, isRefusal := errors.AsType[refusal](err)
	_, isPlain := errors.AsType[plainError](err)
	reported, fromDaemon := errors.AsType[golibvirt.Error](err)
	switch {
	case err == nil, isRefusal, isPlain, limit.Exceeded(err):
	case isDenied(err):
		err = fmt.Errorf("%w: libvirt says %.200q; %s", core.ErrDenied, reported.Message, fixOf(reported))
	case fromDaemon:
		message := fmt.Sprintf("libvirt says %.200q; %s", reported.Message, fixOf(reported))
		err = transport.Error{Message: message, Causes: []error{err}}
	case errors.Is(err, fs.ErrPermission):
		err = errors.New("hyperccm's user may not open the socket; give it the socket's group, as a rule libvirt")
	default:
		err = transport.Explain(err, transport.Words{Server: "libvirtd", Address: "that it runs, and the uri"})
	}
	return err
}

func fixOf(reported golibvirt.Error) string {
	switch code := codeOf(reported); {
	case code == golibvirt.ErrOperationDenied:
		return "use its read-write socket"
	case code == golibvirt.ErrAccessDenied:
		return "in a polkit rule, allow the user domain.read and network.read, " +
			"for guest agents domain.write, and for fencing domain.stop and domain.start"
	case wantsSASL(reported):
		return "hyperccm has no SASL, so use a socket or a TLS port whose auth setting is none or polkit"
	case isDenied(reported):
		return "allow org.libvirt.unix.manage to the user in a polkit rule, add the user to the group libvirt, " +
			"or use the read-only socket"
	case code == golibvirt.ErrNoConnect:
		return "check the start and the path of the uri, and that the host has that hypervisor's driver"
	case code == golibvirt.ErrAgentUnresponsive, code == golibvirt.ErrArgumentUnsupported:
		return "check that the domain has a channel for the guest agent, and that qemu-guest-agent runs in it"
	}
	return "check the uri, and the daemon's log"
}

func isFromDaemon(err error) bool {
	_, ok := errors.AsType[golibvirt.Error](err)
	return ok
}

// isDenied reports whether libvirt refused for lack of rights, as when a read-only connection asks a guest agent.
func isDenied(err error) bool {
	reported, ok := errors.AsType[golibvirt.Error](err)
	denials := []golibvirt.ErrorNumber{
		golibvirt.ErrOperationDenied, golibvirt.ErrAccessDenied,
		golibvirt.ErrAuthFailed, golibvirt.ErrAuthCancelled, golibvirt.ErrAuthUnavailable,
	}
	return ok && (slices.Contains(denials, codeOf(reported)) || wantsSASL(reported))
}

// wantsSASL goes by the message, as the daemon gives this refusal no code of its own.
func wantsSASL(reported golibvirt.Error) bool { return reported.Message == "authentication required" }

func codeOf(reported golibvirt.Error) golibvirt.ErrorNumber {
	return golibvirt.ErrorNumber(reported.Code) //nolint:gosec // On the wire the code is a signed number.
}
