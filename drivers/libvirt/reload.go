package libvirt

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/hyperccm/hyperccm/core"
)

func (d *driver) ReloadHosts(from core.Driver) (changed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var hosts []*host
	for _, given := range from.(*driver).hosts {
		h := d.hostAt(given.server)
		switch {
		case h == nil:
			h = newHost(given.name, given.zone, given.currentAccess(), given.instrument)
			// The watch does not wait for a new host, but has it as unreachable until it answers.
			h.followed = d.mirror != nil
			d.touch(h)
		case h.name != given.name || h.zone != given.zone:
			h.name, h.zone = given.name, given.zone
			d.touch(h)
			changed = true
		}
		hosts = append(hosts, h)
	}
	for _, h := range d.hosts {
		if !slices.Contains(hosts, h) {
			h.retire()
			d.touch(h)
		}
	}
	if !changed && slices.Equal(d.hosts, hosts) {
		return false
	}
	d.hosts = hosts
	d.publishHosts()
	select {
	case d.reloaded <- struct{}{}:
	default:
	}
	return true
}

// hostAt returns the host that has a server, or nil. The caller holds the lock.
func (d *driver) hostAt(server string) *host {
	if i := slices.IndexFunc(d.hosts, func(h *host) bool { return h.server == server }); i >= 0 {
		return d.hosts[i]
	}
	return nil
}

// Probe passes if one host accepts the credentials and none refuses them.
// So a host that is down does not hold up a rotation.
func (d *driver) Probe(ctx context.Context, _ core.Scope) error {
	var connecting sync.WaitGroup
	d.mu.Lock()
	errs := make([]error, len(d.hosts))
	for i, h := range d.hosts {
		name := h.name
		if !h.proven {
			connecting.Go(func() {
				if err := d.prove(ctx, h); err != nil {
					errs[i] = onHost(name, explain(err))
				}
			})
		}
	}
	d.mu.Unlock()
	connecting.Wait()
	for _, err := range errs {
		if _, refused := errors.AsType[refusal](err); refused || errors.Is(err, core.ErrDenied) {
			return err
		}
	}
	if slices.Contains(errs, nil) {
		return nil
	}
	return errs[0]
}

// prove logs in on a host. A driver that no watch uses may be thrown away, so it keeps no connection.
func (d *driver) prove(ctx context.Context, h *host) error {
	if _, err := h.connect(ctx); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	h.proven = true
	if d.mirror == nil {
		h.disconnect()
	}
	return nil
}

func (d *driver) Rotate(_ core.Scope, from core.Driver) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, given := range from.(*driver).hosts {
		if h := d.hostAt(given.server); h != nil {
			h.rotate(given.currentAccess())
		}
	}
}
