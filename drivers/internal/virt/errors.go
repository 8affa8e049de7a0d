package virt

import (
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/transport"
)

// explain names the cause of a failed call and its fix. It repeats nothing that
// the server sent: a proxy's error page may echo the request's credentials.
func explain(err error, verb, what string) error {
	say := func(format string, args ...any) error {
		return transport.Error{Message: fmt.Sprintf(format, args...), Causes: []error{err}}
	}
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		switch code := status.Status().Code; code {
		case http.StatusUnauthorized:
			return say("the API server refused the credentials (401); renew the token or certificate in the kubeconfig")
		case http.StatusForbidden:
			message := fmt.Sprintf("permission denied (403); grant %s on %s", verb, what)
			return transport.Error{Message: message, Causes: []error{err, core.ErrDenied}}
		case http.StatusNotFound:
			return say("the server does not serve KubeVirt's API (404); " +
				"check that the kubeconfig points at the cluster that runs the VMs")
		default:
			return say("the API server failed (%d %s); check its health", code, http.StatusText(int(code)))
		}
	}

	return transport.Explain(err, transport.Words{
		Server:  "the API server",
		Address: "the server in the kubeconfig",
		Trust:   "check the server and certificate-authority in the kubeconfig",
	})
}
