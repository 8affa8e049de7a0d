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

// follow keeps one host current until its connection is lost. Events are lost
// while there is no connection, so each new one starts with a list.
func (d *driver) follow(ctx context.Context, h *host) (err error) {
	c, err := h.reads.open(ctx)
	if err != nil {
		return err
	}
	defer func() { c.close(err) }()
	changed, err := call(ctx, c, func(api *golibvirt.Libvirt) (<-chan golibvirt.UUID, error) {
		return subscribe(c.lifetime, api)
	})
	if err != nil {
		return err
	}
	all, err := c.list(ctx)
	if err != nil {
		return err
	}
	d.sawHost(h, all, nil)

	for ping := time.Tick(pingInterval); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.lifetime.Done():
			return context.Cause(c.lifetime)
		case <-ping:
			if _, err := call(ctx, c, (*golibvirt.Libvirt).ConnectGetLibVersion); err != nil {
				return err
			}
		case id := <-changed:
			// The domain is read, whatever the event says: a rename is announced as "undefined", and then as "defined".
			found, err := c.read(ctx, id)
			if err != nil {
				return err
			}
			d.sawDomain(h, id, found)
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
