package virt

import (
	"context"
	"net/http"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
)

var _ core.Rotator = (*driver)(nil)

// rotating is the transport of every client. It passes each request to the current
// transport, which holds the credentials and is replaced when they rotate.
type rotating struct {
	current atomic.Pointer[http.RoundTripper]
}

func (r *rotating) RoundTrip(request *http.Request) (*http.Response, error) {
	return r.WrappedRoundTripper().RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the transport to close its connections.
func (r *rotating) WrappedRoundTripper() http.RoundTripper { return *r.current.Load() }

// Probe lists one object of each kind.
func (d *driver) Probe(ctx context.Context, _ core.Scope) error {
	_, _, err := d.vms.page(ctx, metav1.ListOptions{Limit: 1})
	if err == nil {
		_, _, err = d.vmis.page(ctx, metav1.ListOptions{Limit: 1})
	}
	if err != nil {
		return explainRead(err)
	}
	return nil
}

// Rotate leaves open watches as they are. Each is renewed within two minutes.
func (d *driver) Rotate(_ core.Scope, from core.Driver) {
	d.access.current.Store(from.(*driver).access.current.Load())
}
