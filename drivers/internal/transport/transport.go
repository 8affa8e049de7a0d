// Package transport words the failures of calls that got no answer.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// Words are a platform's own terms.
type Words struct {
	// Server names what was called, and Address the setting that points at it.
	Server, Address string
	// Trust is the fix for an untrusted certificate.
	Trust string
}

// Error is a failure in our own words, over the causes that a library reported.
type Error struct {
	Message string
	Causes  []error
}

func (e Error) Error() string   { return e.Message }
func (e Error) Unwrap() []error { return e.Causes }

// Explain names the cause and the fix. It repeats nothing of the error's text,
// which holds URLs and port numbers that differ each time.
func Explain(err error, words Words) error {
	if tooLarge, ok := errors.AsType[limit.Error](err); ok {
		return tooLarge
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	dns, _ := errors.AsType[*net.DNSError](err)
	system, _ := errors.AsType[*os.SyscallError](err)
	netErr, _ := errors.AsType[net.Error](err)

	var message string
	switch {
	case untrusted:
		message = fmt.Sprintf("the certificate of %s is not trusted; %s", words.Server, words.Trust)
	case dns != nil:
		message = fmt.Sprintf("the name %q does not resolve; "+
			"cluster DNS may be waiting for these very Nodes, so use the host's DNS or an address", dns.Name)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), netErr != nil && netErr.Timeout():
		message = words.Server + " did not answer in time; check its health and the network"
	case system != nil:
		message = fmt.Sprintf("%s cannot be reached (%v); check %s", words.Server, system.Err, words.Address)
	default:
		message = fmt.Sprintf("no usable answer came from %s; check %s, the credentials, and any proxy between",
			words.Server, words.Address)
	}
	return Error{Message: message, Causes: []error{err}}
}
