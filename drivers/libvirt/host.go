package libvirt

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hyperccm/hyperccm/core"
)

const (
	callTimeout = 10 * time.Second
	// guestTimeout allows for a wait behind other guests whose agents are silent.
	guestTimeout = 30 * time.Second
)

// host is one daemon. It stays the same for as long as the cloud-config has its server, under whatever name.
type host struct {
	// access is replaced when the credentials rotate. Connections that are open stay.
	access     atomic.Pointer[access]
	instrument core.Instrument
	// A question to a guest can hang, so those have a connection apart from the reads and the watch.
	reads, guests *line
	// lifetime ends when the host leaves the cloud-config, and its connections with it.
	lifetime context.Context
	retire   context.CancelFunc

	// The driver's lock guards the rest.
	report
	// followed says that the watch keeps the report current. Otherwise each List and Get does.
	followed bool
}

func newHost(name, zone string, to access, instrument core.Instrument) *host {
	h := &host{instrument: instrument}
	h.report = report{name: name, zone: zone, server: to.server(), failure: errUnread, domains: domains{}}
	h.lifetime, h.retire = context.WithCancel(context.Background())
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
		l.current, err = l.host.connect(ctx, l.timeout)
	}
	return l.current, err
}
