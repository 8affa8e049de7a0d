package virt

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

const reasonZoneDenied = "ZoneDenied"

// These say how long a host's zone is kept before the host is read again, and how long the lack of one is.
const (
	zoneKeptFor   = 10 * time.Minute
	noZoneKeptFor = time.Minute
)

type place struct{ zone, region string }

// refreshZone reads a host unless that was done lately, and returns when it is next due.
func (h *hosts) refreshZone(ctx context.Context, name string) time.Time {
	if !time.Now().Before(h.latest(name).zoneDue()) {
		_, _ = h.get(ctx, name) // The reading keeps the error.
	}
	last := h.latest(name)
	if errors.Is(last.err, core.ErrDenied) {
		h.warnDenied.Do(func() { klog.Warning(zoneDenied(last.err).Message) })
	}
	return last.zoneDue()
}

func (r reading) zoneDue() time.Time {
	switch {
	case r.err != nil && !apierrors.IsNotFound(r.err):
		return r.servesUntil()
	case r.place == nil:
		return r.ended.Add(noZoneKeptFor)
	}
	return r.ended.Add(zoneKeptFor)
}

// place gives a VM the zone and region of its host, or says why it has none.
func (h *hosts) place(vm *core.VM) {
	switch last := h.latest(vm.Host); {
	case last.place != nil:
		vm.Zone = last.place.zone
		vm.Region = last.place.region
	case last.ended.IsZero():
		vm.Awaiting = fmt.Sprintf("the zone of host %q", vm.Host)
	case errors.Is(last.err, core.ErrDenied):
		vm.Warnings = append(vm.Warnings, zoneDenied(last.err))
	case last.err != nil && !apierrors.IsNotFound(last.err):
		vm.Awaiting = fmt.Sprintf("the zone of host %q (%v)", vm.Host, last.err)
	}
}

func zoneDenied(err error) core.Problem {
	return core.Problem{Reason: reasonZoneDenied, Message: fmt.Sprintf(
		"Nodes get no zone or region: %v, or set instancesV2.zoneAndRegionEnabled: false.", err)}
}
