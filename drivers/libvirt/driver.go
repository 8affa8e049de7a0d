// Package libvirt reports the domains of any number of libvirt hosts. The hosts know nothing
// of each other, so this driver puts together what each says of a domain, by its UUID.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package libvirt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/core"
)

const (
	providerIDPrefix = "libvirt://"
	// scope holds all hosts, as a domain keeps its providerID when it moves between them.
	scope core.Scope = "libvirt"
)

type driver struct {
	region string
	hosts  []*host
	mirror *mirror
	// answered holds, by UUID, the ID of the run of a domain in which its agent has given addresses.
	answered sync.Map
}

var (
	_ core.Watcher        = (*driver)(nil)
	_ core.GuestNamer     = (*driver)(nil)
	_ core.GuestAddresser = (*driver)(nil)
	_ core.Rotator        = (*driver)(nil)
)

func (d *driver) Traits() core.Traits  { return core.Traits{ScopeKind: "host list"} }
func (d *driver) Scopes() []core.Scope { return []core.Scope{scope} }

// Parse takes libvirt:///<UUID> too, which some Cluster API providers write.
func (d *driver) Parse(providerID string) (core.Ref, bool) {
	rest, ours := strings.CutPrefix(providerID, providerIDPrefix)
	id, err := uuid.Parse(strings.TrimPrefix(rest, "/"))
	if !ours || err != nil {
		return core.Ref{}, false
	}
	return refOf(golibvirt.UUID(id)), true
}

func refOf(id golibvirt.UUID) core.Ref  { return core.Ref{Scope: scope, ID: uuidText(id)} }
func uuidText(id golibvirt.UUID) string { return uuid.UUID(id).String() }

func idOf(ref core.Ref) (golibvirt.UUID, error) {
	id, err := uuid.Parse(ref.ID)
	if err != nil || ref.Scope != scope {
		return golibvirt.UUID{}, fmt.Errorf("%.100q names no libvirt domain", ref)
	}
	return golibvirt.UUID(id), nil
}

func (d *driver) List(ctx context.Context, _ core.Scope) ([]core.VM, error) {
	found, down := d.askEachHost(ctx, func(h *host, c *connection) ([]domain, error) { return h.list(ctx, c) })
	byID := map[golibvirt.UUID][]domain{}
	for _, one := range found {
		byID[one.id] = append(byID[one.id], one)
	}
	var vms []core.VM
	for id, copies := range byID {
		vms = append(vms, d.describe(append(copies, d.mirror.lastKnown(id, down)...), down))
	}
	return vms, d.outage(down)
}

// Get proves a domain gone only if every host says that it has none.
func (d *driver) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	id, err := idOf(ref)
	if err != nil {
		return core.VM{}, err
	}
	copies, down := d.askEachHost(ctx, func(h *host, c *connection) ([]domain, error) { return h.read(ctx, c, id) })
	copies = append(copies, d.mirror.lastKnown(id, down)...)
	if len(copies) == 0 {
		return core.VM{}, cmp.Or(d.outage(down), core.ErrGone)
	}
	if best := leading(copies); best.presence == unreachable {
		return core.VM{}, down[best.host]
	}
	return d.describe(copies, down), nil
}

// failures says why each host that is down could not be read.
type failures map[*host]error

// askEachHost does not wait for a host that the watch knows to be down.
func (d *driver) askEachHost(ctx context.Context, ask func(*host, *connection) ([]domain, error)) ([]domain, failures) {
	answers, errs := make([][]domain, len(d.hosts)), make([]error, len(d.hosts))
	var asking sync.WaitGroup
	for i, h := range d.hosts {
		errs[i] = d.mirror.failure(h)
		if errs[i] != nil {
			continue
		}
		asking.Go(func() {
			c, err := h.reads.open(ctx)
			if err == nil {
				answers[i], err = ask(h, c)
			}
			if err != nil {
				errs[i] = h.explain(err)
			}
		})
	}
	asking.Wait()
	down := failures{}
	for i, err := range errs {
		if err != nil {
			down[d.hosts[i]] = err
		}
	}
	return slices.Concat(answers...), down
}

// outage names the first host that is down, or returns nil. It is a PartialError unless all are.
func (d *driver) outage(down failures) error {
	i := slices.IndexFunc(d.hosts, func(h *host) bool { return down[h] != nil })
	if i < 0 {
		return nil
	}
	err := down[d.hosts[i]]
	if len(down) > 1 {
		err = fmt.Errorf("%w (%d of the %d hosts cannot be read)", err, len(down), len(d.hosts))
	}
	if len(down) < len(d.hosts) {
		return core.PartialError{Cause: err}
	}
	return err
}
