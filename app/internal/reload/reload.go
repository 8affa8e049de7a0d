// Package reload gives running drivers the hosts and the credentials of a changed cloud-config.
// Credentials are tried first, so wrong ones never replace those that work.
package reload

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

const (
	lookEvery    = time.Second
	probeTimeout = 30 * time.Second
)

// The reasons for which a changed file is not in force.
const (
	invalid      = "Invalid"
	unproven     = "CredentialsUnproven"
	needsRestart = "NeedsRestart"
)

var (
	// Probes never give up, as a new secret may take minutes to reach all of a platform.
	probes = wait.Backoff{Duration: time.Second, Factor: 2, Steps: 5, Cap: 15 * time.Second}

	notInForce = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Namespace: "hyperccm", Name: "config_not_in_force",
		Help: "Above zero while a change to the cloud-config, or to a file that it names, " +
			"is not in force for this reason.",
	}, []string{"reason"})
)

func init() { legacyregistry.MustRegister(notInForce) }

// Run opens the cloud-config again whenever it changes, until ctx ends. It notices changes to
// files itself, and asks changed about a cloud-config that is no file.
func Run(
	ctx context.Context, running cloudconfig.Opened, changed func() bool, open func() (cloudconfig.Opened, error),
) {
	r := reloader{running: running, origins: slices.Repeat([]cloudconfig.Opened{running}, len(running.Blocks))}
	sources := running.Sources
	abandon := func() {}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if !sources.Changed() && !changed() {
			return
		}
		next, err := open()
		sources = next.Sources
		// Credentials that are still being tried are out of date now.
		abandon()
		r.rotations.Wait()
		ctx, abandon = context.WithCancel(ctx)
		r.apply(ctx, next, err)
	}, lookEvery)
	abandon()
}

type reloader struct {
	running cloudconfig.Opened
	// origins holds the last cloud-config that had credentials for each backend.
	origins   []cloudconfig.Opened
	rotations sync.WaitGroup
}

// apply gives each running backend what it can take from the next cloud-config, and reports the rest.
// The error is the one from opening that cloud-config.
func (r *reloader) apply(ctx context.Context, next cloudconfig.Opened, err error) {
	log := klog.FromContext(ctx)
	pending := changedKeys(r.running.Settings, next.Settings)
	for i, block := range r.running.Blocks {
		from := counterpart(next, block)
		if err == nil && from != nil {
			r.origins[i] = next
		} else {
			// The edit is not in force, but a token in a file of its own must still be kept current.
			from = counterpart(r.origins[i].Again(next.Sources), block)
			pending = append(pending, "the place of backend "+block.Name)
		}
		if from == nil {
			continue
		}
		backend := r.running.Backends[i]
		// A VM can move to a new host whether or not we can reach it, so hosts do not wait for a probe.
		if driver, ok := backend.Driver.(core.HostReloader); ok && driver.ReloadHosts(from) {
			log.Info("Reloaded the hosts", "backend", backend.Name)
		}
		for _, scope := range backend.Driver.Scopes() {
			r.rotations.Go(func() { rotate(ctx, backend, from, scope) })
		}
	}

	if err != nil {
		notInForce.WithLabelValues(invalid).Set(1)
		log.Error(err, "The changed cloud-config is not valid; the old one stays in use")
		return
	}
	notInForce.WithLabelValues(invalid).Set(0)
	notInForce.WithLabelValues(needsRestart).Set(float64(len(pending)))
	if len(pending) > 0 {
		log.Error(nil, "Changes to the cloud-config need a restart; until then the old values stay in use",
			"changes", pending)
	}
}

// counterpart returns the driver that another cloud-config has for the same backend and place. It is nil if there
// is none, or if that block has an error. The places of a core.HostReloader are its hosts, which may change.
func counterpart(in cloudconfig.Opened, block cloudconfig.Block) core.Driver {
	for i, other := range in.Blocks {
		if other.Name != block.Name || other.Provider != block.Provider || other.Err() != nil {
			continue
		}
		if _, reloads := in.Backends[i].Driver.(core.HostReloader); reloads || other.SamePlaces(block) {
			return in.Backends[i].Driver
		}
	}
	return nil
}

// changedKeys names the settings that differ, apart from those that need no restart.
func changedKeys(before, after []cloudconfig.Key) []string {
	mayChange := func(key cloudconfig.Key) bool { return key.Live || key.Value == "" }
	fixed := func(keys []cloudconfig.Key) sets.Set[cloudconfig.Key] {
		return sets.New(slices.DeleteFunc(slices.Clone(keys), mayChange)...)
	}
	paths := sets.New[string]()
	for key := range fixed(before).SymmetricDifference(fixed(after)) {
		paths.Insert(key.Path)
	}
	return sets.List(paths)
}

// rotate takes one scope's credentials from another driver, as soon as they work.
func rotate(ctx context.Context, backend core.Backend, from core.Driver, scope core.Scope) {
	log := klog.FromContext(ctx).WithValues("backend", backend.Name, "scope", scope)
	running, rotates := backend.Driver.(core.Rotator)
	next, _ := from.(core.Rotator)
	if !rotates {
		log.Error(nil, "New credentials need a restart with this driver")
		return
	}
	var failed bool
	// Until fails only once ctx has ended.
	_ = probes.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		err := next.Probe(probeCtx, scope)
		if err == nil {
			running.Rotate(scope, from)
			log.Info("Reloaded the credentials")
		} else if !failed && ctx.Err() == nil {
			failed = true
			notInForce.WithLabelValues(unproven).Inc()
			log.Error(err, "The reloaded credentials do not work; the old ones stay in use until they do")
		}
		return err == nil, nil
	})
	if failed {
		notInForce.WithLabelValues(unproven).Dec()
	}
}
