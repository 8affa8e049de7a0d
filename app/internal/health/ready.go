package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

const (
	apiServerTimeout = 10 * time.Second
	platformTimeout  = 30 * time.Second
)

// retries are slow enough that a refused password locks no account.
var retries = wait.Backoff{Duration: time.Second, Factor: 2, Steps: 6, Cap: 30 * time.Second}

// Readiness is the handler of /readyz. A replica is ready once one call to the API server and one to a
// platform have worked. It then stays ready, as neither a restart nor a rollback would end a later outage.
type Readiness struct {
	apiServer, platform atomic.Bool
	// tryPlatforms is put off until the first probe, so that a manifest with no such probe costs the platform no call.
	tryPlatforms func()
}

// NewReadiness tries the API server at that address, and the backends, until they answer or ctx ends.
func NewReadiness(ctx context.Context, api kubernetes.Interface, address string, backends []core.Backend) *Readiness {
	r := &Readiness{}
	go retry(ctx, &r.apiServer, "Not ready, as the API server cannot be used", func(ctx context.Context) error {
		return tryAPIServer(ctx, api, address)
	})
	r.tryPlatforms = sync.OnceFunc(func() {
		for _, backend := range backends {
			for _, scope := range backend.Driver.Scopes() {
				ctx := klog.NewContext(ctx, klog.FromContext(ctx).WithValues("backend", backend.Name, "scope", scope))
				go retry(ctx, &r.platform, "Not ready, as no platform can be read", func(ctx context.Context) error {
					return tryPlatform(ctx, backend.Driver, scope)
				})
			}
		}
	})
	return r
}

// ServeHTTP leaves the cause of a failure to the log, because /readyz needs no login.
func (r *Readiness) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	r.tryPlatforms()
	switch {
	case !r.apiServer.Load():
		http.Error(w, "no call to the API server has worked yet; the log says why", http.StatusServiceUnavailable)
	case !r.platform.Load():
		http.Error(w, "no call to a platform has worked yet; the log says why", http.StatusServiceUnavailable)
	default:
		fmt.Fprint(w, "ok")
	}
}

// retry calls try until it works, or until another retry has set worked. It logs each cause of failure once.
func retry(ctx context.Context, worked *atomic.Bool, message string, try func(context.Context) error) {
	var logged string
	// Until fails only once ctx has ended.
	_ = retries.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		if worked.Load() {
			return true, nil
		}
		err := try(ctx)
		if err == nil {
			worked.Store(true)
		} else if err.Error() != logged && !worked.Load() && ctx.Err() == nil {
			logged = err.Error()
			klog.FromContext(ctx).Error(err, message)
		}
		return err == nil, nil
	})
}

func tryAPIServer(ctx context.Context, cluster kubernetes.Interface, address string) error {
	ctx, cancel := context.WithTimeout(ctx, apiServerTimeout)
	defer cancel()
	_, err := cluster.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
	switch {
	case err == nil:
		return nil
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%s refuses hyperccm's credentials; "+
			"check its ServiceAccount, or the file of --kubeconfig", address)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; set the chart's rbac.create, or apply deploy/rbac.yaml", err)
	}
	return fmt.Errorf("%w; if no kube-proxy serves %s yet, "+
		"set the chart's apiServer.host, such as to 127.0.0.1", err, address)
}

func tryPlatform(ctx context.Context, driver core.Driver, scope core.Scope) error {
	ctx, cancel := context.WithTimeout(ctx, platformTimeout)
	defer cancel()
	if cheap, ok := driver.(core.Rotator); ok {
		return cheap.Probe(ctx, scope)
	}
	_, err := driver.List(ctx, scope)
	if _, partly := errors.AsType[core.PartialError](err); partly {
		return nil
	}
	return err
}
