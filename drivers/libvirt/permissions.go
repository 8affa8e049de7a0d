package libvirt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	golibvirt "github.com/digitalocean/go-libvirt"

	"github.com/hyperccm/hyperccm/core"
)

// CheckRights tries each host on its own, as each has its own socket and polkit rules.
func (d *driver) CheckRights(ctx context.Context, _ core.VM) (rights []core.Right) {
	for _, vm := range d.sampleOfEachHost() {
		try := func(name, loses string, ask func(daemon, golibvirt.Domain) error) {
			err := d.do(ctx, vm, askingGuest, ask)
			// The daemon checks the permission first, so any other failure shows that we have it.
			right := core.Right{Name: fmt.Sprintf("host %s: %s", vm.Host, name), Loses: loses}
			if errors.Is(err, core.ErrDenied) {
				right.Err = fmt.Errorf("tried with the domain %.100q on %w", vm.Name, err)
			}
			rights = append(rights, right)
		}
		try("read domains", "", func(api daemon, handle golibvirt.Domain) error {
			_, err := readDomain(api, handle.UUID)
			return err
		})
		try("ask guest agents", "the addresses and hostnames of guests that have no DHCP lease from libvirt",
			func(api daemon, handle golibvirt.Domain) error {
				_, err := readDevices(api, handle)
				return err
			})
		try("read DHCP leases", "the addresses and hostnames of guests that have no agent",
			func(api daemon, handle golibvirt.Domain) error {
				definition, _ := readDefinition(api, handle) // The first try has reported a failure.
				_, err := readLeases(api, definition)
				return err
			})
	}
	return rights
}

// sampleOfEachHost returns a domain of each host that has any, and one with a guest to ask if there is such a one.
func (d *driver) sampleOfEachHost() (samples []core.VM) {
	byBytes := func(a, b golibvirt.UUID) int { return bytes.Compare(a[:], b[:]) }
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, h := range d.hosts {
		ids := slices.SortedFunc(maps.Keys(h.domains), byBytes)
		best := slices.IndexFunc(ids, func(id golibvirt.UUID) bool { return h.domains[id].hasGuestFacts })
		if len(ids) > 0 {
			id := ids[max(best, 0)]
			samples = append(samples, core.VM{Ref: refOf(id), Name: h.domains[id].name, Host: h.name, Server: h.server})
		}
	}
	return samples
}
