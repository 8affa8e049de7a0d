package libvirt

import (
	"context"
	"sync"
	"time"

	golibvirt "github.com/digitalocean/go-libvirt"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/hyperccm/hyperccm/core"
)

const (
	reconnectPause = time.Second
	// pingInterval is the time between the calls that notice a dead peer, which sends no events either.
	pingInterval = 5 * time.Second
	// relistInterval is for the few changes that come with no event, such as autostart being turned off.
	relistInterval = 10 * time.Minute
)

// Watch follows each host on its own, so that one which is down holds up no other.
func (d *driver) Watch(ctx context.Context, sink core.Sink) {
	d.mirror.start(sink)
	defer d.mirror.start(nil)
	var watches sync.WaitGroup
	for _, h := range d.hosts {
		watches.Go(func() {
			wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
				if err := d.follow(ctx, h); ctx.Err() == nil {
					d.mirror.setDown(h, h.explain(err))
				}
			}, reconnectPause, 1, true)
		})
	}
	watches.Wait()
}

// follow returns when the connection is lost. Its events are lost with it, so each starts with a list.
func (d *driver) follow(ctx context.Context, h *host) error {
	c, err := connect(ctx, h.access.Load(), callTimeout, h.instrument)
	if err != nil {
		return err
	}
	defer c.close(nil)
	changed, err := call(ctx, c, func(api *golibvirt.Libvirt) (<-chan golibvirt.UUID, error) { return subscribe(c.lifetime, api) })
	if err != nil {
		return err
	}

	for {
		found, err := h.list(ctx, c)
		if err != nil {
			return err
		}
		d.mirror.setAll(h, found)
		if err := d.followEvents(ctx, h, c, changed); err != nil {
			return err
		}
	}
}

// followEvents returns nil when the next list is due.
func (d *driver) followEvents(ctx context.Context, h *host, c *connection, changed <-chan golibvirt.UUID) error {
	relist, ping := time.After(relistInterval), time.Tick(pingInterval)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.lifetime.Done():
			return context.Cause(c.lifetime)
		case <-relist:
			return nil
		case <-ping:
			if _, err := call(ctx, c, (*golibvirt.Libvirt).ConnectGetLibVersion); err != nil {
				return err
			}
		case id := <-changed:
			// The domain is read, whatever the event says: a rename is announced as "undefined", and then as "defined".
			found, err := h.read(ctx, c, id)
			if err != nil {
				return err
			}
			d.mirror.setOne(h, id, found)
		}
	}
}

// subscribe gives the UUID of each domain that changes, until ctx ends.
func subscribe(ctx context.Context, api *golibvirt.Libvirt) (<-chan golibvirt.UUID, error) {
	events, err := api.LifecycleEvents(ctx)
	if err != nil {
		return nil, err
	}
	changed := make(chan golibvirt.UUID)
	go func() {
		// The library's goroutine ends only once its channel has been emptied.
		for event := range events {
			select {
			case changed <- event.Dom.UUID:
			case <-ctx.Done():
			}
		}
	}()
	return changed, nil
}
