package libvirt

import (
	"context"
	"sync"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hyperccm/hyperccm/core"
)

const (
	reconnectPause = time.Second
	// pingInterval is the time between the calls that notice a dead peer, which sends no events either.
	pingInterval = 5 * time.Second
)

// Watch follows each host on its own, so that one which is down holds up no other.
func (d *driver) Watch(ctx context.Context, sink core.Sink) {
	d.setMirror(&mirror{sink: sink, due: sets.New[golibvirt.UUID](), notRunning: sets.New[golibvirt.UUID]()})
	defer d.setMirror(nil)
	var watches sync.WaitGroup
	defer watches.Wait()
	var started sets.Set[*host]
	for ctx.Err() == nil {
		d.mu.Lock()
		current := sets.New(d.hosts...)
		d.mu.Unlock()
		for h := range current.Difference(started) {
			watches.Go(func() { d.keepFollowing(ctx, h) })
		}
		started = current
		select {
		case <-ctx.Done():
		case <-d.reloaded:
		}
	}
}

func (d *driver) keepFollowing(ctx context.Context, h *host) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.lifetime, cancel)()
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := d.follow(ctx, h); ctx.Err() == nil {
			d.sawHost(h, nil, explain(err))
		}
	}, reconnectPause, 1, true)
}

// follow keeps one host current until it stops answering. Events may be lost meanwhile, so it starts with a list.
// It leaves the connection open, to see the answers to any calls that hang.
func (d *driver) follow(ctx context.Context, h *host) error {
	c, err := h.connect(ctx)
	if err != nil {
		return err
	}
	if err := c.ping(ctx); err != nil {
		return err
	}
	if err := c.subscribe(ctx); err != nil {
		return err
	}
	all, err := c.list(ctx)
	if err != nil {
		return err
	}
	d.sawHost(h, all, nil)

	for ping := time.Tick(pingInterval); err == nil; {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.lifetime.Done():
			err = context.Cause(c.lifetime)
		case <-ping:
			if err = c.ping(ctx); err == nil {
				d.sawHanging(h, c.budget.hangs())
				err = d.readAgain(ctx, h, c, d.unreadable(h)...)
			}
		case handle := <-c.changed:
			// The domain is read, whatever the event says: a rename is announced as "undefined", and then as "defined".
			err = d.readAgain(ctx, h, c, handle)
		}
	}
	return err
}

func (d *driver) readAgain(ctx context.Context, h *host, c *connection, handles ...golibvirt.Domain) error {
	for _, handle := range handles {
		found, err := c.read(ctx, handle)
		if err != nil {
			return err
		}
		d.sawDomain(h, handle.UUID, found)
	}
	return nil
}

// unreadable returns the domains whose last read failed. No event says when they can be read again.
func (d *driver) unreadable(h *host) (handles []golibvirt.Domain) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, one := range h.domains {
		if one.failure != nil {
			handles = append(handles, golibvirt.Domain{UUID: id, Name: one.name})
		}
	}
	return handles
}

// subscribe fills changed, for as long as the connection lasts.
func (c *connection) subscribe(ctx context.Context) (err error) {
	if c.changed != nil {
		return nil
	}
	c.changed, err = call(ctx, c, subject{kind: subscribing}, func(api daemon) (<-chan golibvirt.Domain, error) {
		events, err := api.LifecycleEvents(c.lifetime)
		if err != nil {
			return nil, err
		}
		changed := make(chan golibvirt.Domain)
		go func() {
			// The library's goroutine ends only once its channel has been emptied.
			for event := range events {
				select {
				case changed <- event.Dom:
				case <-c.lifetime.Done():
				}
			}
		}()
		return changed, nil
	})
	return err
}
