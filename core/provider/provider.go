// Package provider serves the core's rules to the Kubernetes cloud-provider framework.
// It is the released API, and wires the packages under core/internal together.
//
// It is for a program that sets the framework up itself. Most call app.Main instead.
package provider

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	appconfig "k8s.io/cloud-provider/app/config"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/metrics"
	"github.com/hyperccm/hyperccm/core/internal/upstream"
)

// Instrument returns the transport wrapper for a backend's driver.
func Instrument(backend string) core.Instrument {
	return func(next http.RoundTripper) http.RoundTripper {
		return metrics.Transport{Backend: backend, Next: next}
	}
}

// New returns a cloud provider for the backends. It must run with the
// constructors of Controllers, and it calls no platform before they start.
func New(name string, backends ...core.Backend) cloudprovider.Interface {
	l := &launcher{backends: backends}
	servesNodes := slices.ContainsFunc(backends, func(b core.Backend) bool { return !b.IgnoreNodes })
	l.Provider = upstream.Provider{Name: name, ServesNodes: servesNodes, V2: l}
	return l
}

// launcher bridges the time between the making of a provider, on every replica, and the
// start of the first controller on the leader. Only then does the framework give it clients.
type launcher struct {
	upstream.Provider
	backends []core.Backend

	once    sync.Once
	err     error
	started atomic.Pointer[manager]
}

// start starts the manager with whichever controller comes first.
func (l *launcher) start(ctx context.Context, config *appconfig.CompletedConfig) (*manager, error) {
	l.once.Do(func() {
		var m *manager
		m, l.err = startManager(ctx, config, l, l.backends)
		l.started.Store(m)
	})
	return l.started.Load(), l.err
}

func (l *launcher) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	if m := l.started.Load(); m != nil {
		return m.nodes.InstanceMetadata(ctx, node)
	}
	return nil, errors.New("no controller has been started")
}

func (l *launcher) InstanceExists(_ context.Context, node *v1.Node) (bool, error) {
	if m := l.started.Load(); m != nil {
		return m.lifecycle.InstanceExists(node), nil
	}
	return true, nil
}

func (l *launcher) InstanceShutdown(_ context.Context, node *v1.Node) (bool, error) {
	if m := l.started.Load(); m != nil {
		return m.lifecycle.InstanceShutdown(node), nil
	}
	return false, nil
}
