// Package provider wires the packages under core/internal to the Kubernetes cloud-provider framework.
// It is public for the sake of package app. A program with a driver of its own calls app.Main.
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
	"k8s.io/klog/v2"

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

// Options say what a cloud provider serves.
type Options struct {
	Name     string
	Config   *appconfig.CompletedConfig
	Backends []core.Backend
	IPAM     NodeIPAMFlags
}

// Serve returns the cloud provider of the controllers, which calls no platform before they start.
// A controller that has no work leaves the table, because the framework would warn that it did not start.
func (c Controllers) Serve(options Options) cloudprovider.Interface {
	l := &launcher{options: options}
	servesNodes := slices.ContainsFunc(options.Backends, func(b core.Backend) bool { return !b.IgnoreNodes })
	l.Provider = upstream.Provider{Name: options.Name, ServesNodes: servesNodes, V2: l}
	for name, controller := range controllers {
		if why := controller.whyOff(l); why != "" {
			klog.InfoS("Controller stays off", "controller", name, "why", why)
			delete(c, name)
		}
	}
	return l
}

// launcher bridges the time between the making of a provider, on every replica, and the
// start of the first controller on the leader. Only then does the framework give it clients.
type launcher struct {
	upstream.Provider
	options Options

	once    sync.Once
	err     error
	started atomic.Pointer[manager]
}

// start starts the manager with whichever controller comes first.
func (l *launcher) start(ctx context.Context) (*manager, error) {
	l.once.Do(func() {
		var m *manager
		m, l.err = startManager(ctx, l.options, l)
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
