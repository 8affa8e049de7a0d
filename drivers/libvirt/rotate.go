package libvirt

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/hyperccm/hyperccm/core"
)

// Probe passes if a host accepts the credentials and none refuses them, so that one which is down holds up no rotation.
func (d *driver) Probe(ctx context.Context, _ core.Scope) error {
	errs := make([]error, len(d.hosts))
	var connecting sync.WaitGroup
	for i, h := range d.hosts {
		connecting.Go(func() {
			if c, err := connect(ctx, h.access.Load(), callTimeout, h.instrument); err != nil {
				errs[i] = h.explain(err)
			} else {
				c.close(nil)
			}
		})
	}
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

func (d *driver) Rotate(_ core.Scope, from core.Driver) {
	for i, h := range d.hosts {
		h.access.Store(from.(*driver).hosts[i].access.Load())
	}
}
