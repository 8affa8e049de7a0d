package libvirt

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const (
	callTimeout = 10 * time.Second
	// guestTimeout allows for a wait behind other guests whose agents are silent.
	guestTimeout = 30 * time.Second
	// readsAtOnce stays below the five calls that libvirtd serves at a time for one connection.
	readsAtOnce = 4
)

// host is one daemon.
type host struct {
	name, zone string
	// access is replaced when the credentials rotate. Connections that are open stay.
	access     atomic.Pointer[access]
	instrument core.Instrument
	// A question to a guest can hang, so those have a connection apart from the reads.
	reads, guests *line
}

func newHost(name, zone string, to access, instrument core.Instrument) *host {
	h := &host{name: name, zone: zone, instrument: instrument}
	h.access.Store(&to)
	h.reads = &line{host: h, timeout: callTimeout, connecting: semaphore.NewWeighted(1)}
	h.guests = &line{host: h, timeout: guestTimeout, connecting: semaphore.NewWeighted(1)}
	return h
}

// line is a connection that is opened when it is first needed, and again after it was lost.
type line struct {
	host       *host
	timeout    time.Duration
	connecting *semaphore.Weighted
	current    *connection
}

func (l *line) open(ctx context.Context) (_ *connection, err error) {
	if err := l.connecting.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.connecting.Release(1)
	if l.current == nil || l.current.lifetime.Err() != nil {
		l.current, err = connect(ctx, l.host.access.Load(), l.timeout, l.host.instrument)
	}
	return l.current, err
}

// list reads every domain, stopped ones too.
func (h *host) list(ctx context.Context, c *connection) ([]domain, error) {
	handles, err := call(ctx, c, func(api *golibvirt.Libvirt) ([]golibvirt.Domain, error) {
		handles, _, err := api.ConnectListAllDomains(1, 0)
		return handles, err
	})
	if err != nil {
		return nil, err
	}
	if err := limit.CheckItems(len(handles)); err != nil {
		return nil, err
	}
	found := make([][]domain, len(handles))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for i, handle := range handles {
		reads.Go(func() (err error) {
			found[i], err = h.read(ctx, c, handle.UUID)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(found...), nil
}

// read returns the domain with a UUID, or none if the daemon says that it has no such domain.
func (h *host) read(ctx context.Context, c *connection, id golibvirt.UUID) ([]domain, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	found, err := call(ctx, c, func(api *golibvirt.Libvirt) (domain, error) { return readDomain(api, id) })
	if golibvirt.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	found.host = h
	return []domain{found}, nil
}
