// Package health serves hyperccm's port. It adds /readyz to what the framework serves, which has no hook for that.
package health

import (
	"k8s.io/apiserver/pkg/server/healthz"
	appconfig "k8s.io/cloud-provider/app/config"
	"k8s.io/component-base/metrics/prometheus/slis"
	managerapp "k8s.io/controller-manager/app"
	managerhealthz "k8s.io/controller-manager/pkg/healthz"
)

// Serve takes the port away from the framework, and serves it until stop is closed.
func Serve(c *appconfig.CompletedConfig, live healthz.HealthChecker, ready *Readiness, stop <-chan struct{}) error {
	serving := c.SecureServing
	if serving == nil {
		return nil
	}
	c.SecureServing = nil
	liveness := managerhealthz.NewMutableHealthzHandler(live)
	mux := managerapp.NewBaseHandler(&c.ComponentConfig.Generic.Debugging, liveness)
	slis.SLIMetricsWithReset{}.Install(mux)
	mux.Handle("/readyz", ready)
	_, _, err := serving.Serve(managerapp.BuildHandlerChain(mux, &c.Authorization, &c.Authentication), 0, stop)
	return err
}
