package proxmox

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
	"github.com/hyperccm/hyperccm/drivers/internal/transport"
)

// These are the first and the last status with which pveproxy says that it could not forward a call.
const (
	statusNoRoute       = 595
	statusForwardFailed = 599
)

func isForwardingFailure(status int) bool {
	return status >= statusNoRoute && status <= statusForwardFailed
}

var errNotProxmox = errors.New("the answer is not that of the Proxmox VE API; check the url, and any proxy between")

// statusError is a failed call in our own words. We do not use the server's words,
// because they are in the HTTP reason phrase, which HTTP/2 and proxies lose.
type statusError struct {
	status  int
	message string
}

func (e statusError) Error() string { return e.message }

func (e statusError) Is(target error) bool {
	return target == core.ErrDenied && e.status == http.StatusForbidden
}

// unreachableError marks a call that did not get to the host that it was for.
type unreachableError struct{ error }

func (e unreachableError) Unwrap() error { return e.error }

func explainStatus(status int, c call) error {
	var message string
	switch {
	case status == http.StatusUnauthorized && c.path == loginPath:
		message = "the login was refused (401); check the username, its realm and the password"
	case status == http.StatusUnauthorized:
		message = "the credentials were refused (401); check token_id and token_secret, " +
			"and that the token has not expired"
	case status == http.StatusForbidden && c.needs != "":
		message = "permission denied (403); grant " + c.needs
	case isForwardingFailure(status) && c.host == "":
		message = fmt.Sprintf("pvedaemon is down at the url (%d); start it, or add fallback_urls", status)
	case isForwardingFailure(status):
		message = fmt.Sprintf("host %q cannot be reached from the rest of its cluster (%d); "+
			"check that it is up, and runs pveproxy and pvedaemon", c.host, status)
	case status == http.StatusInternalServerError && c.guest:
		message = "the guest agent did not answer; check that qemu-guest-agent runs in the VM"
	case status < http.StatusInternalServerError && status != http.StatusBadRequest,
		status == http.StatusNotImplemented:
		message = fmt.Sprintf("the server answered %d %s; check the url, and any proxy between",
			status, http.StatusText(status))
	default:
		message = fmt.Sprintf("the API failed (%d %s); check the health of the cluster",
			status, http.StatusText(status))
	}
	return statusError{status: status, message: message}
}

// blamesTheURL is true for a redirect or a 404, which come from some other server,
// and for the 400 with which a TLS port answers plain HTTP.
func blamesTheURL(status int, endpoint string) bool {
	isRedirect := status >= http.StatusMultipleChoices && status < http.StatusBadRequest
	isHTTPToTLS := status == http.StatusBadRequest && strings.HasPrefix(endpoint, "http://")
	return isRedirect || isHTTPToTLS || status == http.StatusNotFound
}

// withAddress adds to an error the address that was called.
func withAddress(err error, endpoint string) error {
	tried := parseEndpoint(endpoint)
	address := tried.Scheme + "://" + hostAndPort(tried)
	if tried.Scheme == "http" || tried.Port() == "" {
		return fmt.Errorf("%w (tried %s; Proxmox VE itself listens at https://%s)",
			err, address, net.JoinHostPort(tried.Hostname(), "8006"))
	}
	return fmt.Errorf("%w (tried %s)", err, address)
}

func explainTransport(err error) error {
	return transport.Explain(err, transport.Words{
		Server:  "the Proxmox VE API",
		Address: "the url",
		Trust: "give the cluster's /etc/pve/pve-root-ca.pem as ca_file or ca_data, " +
			"and use a name that is in the certificate",
	})
}

// hostFailed reports whether further calls to the same host would fail too.
func hostFailed(err error) bool {
	if failure, answered := errors.AsType[statusError](err); answered {
		return failure.status > http.StatusNotImplemented || failure.status == http.StatusUnauthorized
	}
	return !errors.Is(err, errNotProxmox) && !limit.Exceeded(err)
}
