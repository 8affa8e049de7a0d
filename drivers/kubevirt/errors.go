package kubevirt

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// apiError is a failure in our own words, over the cause that client-go reported.
type apiError struct {
	message string
	causes  []error
}

func (e apiError) Error() string   { return e.message }
func (e apiError) Unwrap() []error { return e.causes }

// explain names the cause of a failed call and its cure. It repeats nothing that
// the server sent: a proxy's error page may echo the request's credentials.
func explain(err error, verb, what string) error {
	say := func(format string, args ...any) error {
		return apiError{message: fmt.Sprintf(format, args...), causes: []error{err}}
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		switch code := status.Status().Code; code {
		case http.StatusUnauthorized:
			return say("the API server refused the credentials (401); renew the token or certificate in the kubeconfig")
		case http.StatusForbidden:
			return apiError{message: fmt.Sprintf("permission denied (403); grant %s on %s", verb, what), causes: []error{err, core.ErrDenied}}
		case http.StatusNotFound:
			return say("the server does not serve KubeVirt's API (404); check that the kubeconfig points at the cluster that runs the VMs")
		default:
			return say("the API server failed (%d %s); check its health", code, http.StatusText(int(code)))
		}
	}

	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	dns, _ := errors.AsType[*net.DNSError](err)
	system, _ := errors.AsType[*os.SyscallError](err)
	switch {
	case untrusted:
		return say("the API server's certificate is not trusted; check the server and certificate-authority in the kubeconfig")
	case dns != nil:
		return say("the name %q does not resolve; cluster DNS may be waiting for these very Nodes, so use the host's DNS or an address", dns.Name)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled), os.IsTimeout(err):
		return say("the API server did not answer in time; check its health and the network")
	case system != nil:
		return say("the API server cannot be reached (%v); check the server in the kubeconfig", system.Err)
	}
	return say("no usable answer came from the API server; check the server and the credentials in the kubeconfig, and any proxy between")
}

// provesAbsent tells the API server's word that this very object does not exist
// from the 404 of an unserved API or a proxy, for which client-go makes up the
// same details.
func provesAbsent(err error, resource, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := status.Status().Details
	return details != nil && details.Group == virtv1.GroupVersion.Group && details.Kind == resource && details.Name == name
}
