package libvirt

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"

	golibvirt "github.com/digitalocean/go-libvirt"
	"golang.org/x/sync/errgroup"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// readsAtOnce leaves room for another call while a list reads its domains.
const readsAtOnce = callsAtOnce - 1

func (d *driver) List(ctx context.Context, _ core.Scope) ([]core.VM, error) {
	answers := d.askEachHost(ctx, func(c *connection) (domains, error) { return c.list(ctx) })
	d.mu.Lock()
	defer d.mu.Unlock()
	reports := d.takeIn(answers, func(known domains) { clear(known) })
	all := domains{}
	for _, r := range reports {
		maps.Copy(all, r.domains)
	}
	var vms []core.VM
	for id := range all {
		vms = append(vms, d.describe(reports, leading(reports, id), id))
	}
	return vms, outage(reports)
}

// Get finds a domain gone only if every host says that it has none.
func (d *driver) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	id, err := idOf(ref)
	if err != nil {
		return core.VM{}, err
	}
	answers := d.askEachHost(ctx, func(c *connection) (domains, error) {
		return c.read(ctx, golibvirt.Domain{UUID: id})
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	reports := d.takeIn(answers, func(known domains) { delete(known, id) })
	host, err := leading(reports, id), outage(reports)
	if _, partial := errors.AsType[core.PartialError](err); host == nil || err != nil && !partial {
		return core.VM{}, cmp.Or(err, core.ErrGone)
	}
	if failure := host.domains[id].failure; failure != nil && host.failure == nil {
		return core.VM{}, onHost(host.name, failure)
	}
	return d.describe(reports, host, id), nil
}

// answer is what one host said to one read.
type answer struct {
	found   domains
	failure error
}

// askEachHost asks all hosts at once. It does not wait for a host that the watch knows to be down.
func (d *driver) askEachHost(ctx context.Context, ask func(*connection) (domains, error)) map[*host]*answer {
	answers := map[*host]*answer{}
	var asking sync.WaitGroup
	defer asking.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, h := range d.hosts {
		a := &answer{failure: h.failure}
		answers[h] = a
		if h.followed && h.failure != nil {
			continue
		}
		asking.Go(func() {
			c, err := h.connect(ctx)
			if err == nil {
				a.found, err = ask(c)
			}
			a.failure = explain(err)
		})
	}
	return answers
}

// takeIn keeps the answers, and returns a report for each host. A host that was added during the read
// counts as down. forget drops the domains that the answers replace. The caller holds the lock.
func (d *driver) takeIn(answers map[*host]*answer, forget func(known domains)) (reports []*report) {
	for _, h := range d.hosts {
		a := cmp.Or(answers[h], &answer{failure: errUnread})
		r := h.report
		if r.failure = a.failure; a.failure == nil {
			r.domains = a.found
		}
		reports = append(reports, &r)
		// What a watch has seen may be newer than this answer.
		if h.followed {
			continue
		}
		if h.failure = a.failure; a.failure == nil {
			forget(h.domains)
			maps.Copy(h.domains, a.found)
		}
	}
	if !d.mirrors() {
		d.publishHosts()
	}
	return reports
}

// list reads every domain, stopped ones too.
func (c *connection) list(ctx context.Context) (domains, error) {
	handles, err := call(ctx, c, subject{kind: listing}, func(api daemon) ([]golibvirt.Domain, error) {
		handles, _, err := api.ConnectListAllDomains(1, 0)
		return handles, err
	})
	if err != nil {
		return nil, err
	}
	if err := limit.CheckItems(len(handles)); err != nil {
		return nil, err
	}
	all := make(domains, len(handles))
	var mu sync.Mutex
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(readsAtOnce)
	for _, handle := range handles {
		reads.Go(func() error {
			found, err := c.read(ctx, handle)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, found)
			return err
		})
	}
	return all, reads.Wait()
}

// read returns a domain, or none if the daemon says that it has none with the UUID.
// It fails only if the daemon does. A domain that cannot be read is returned with its failure.
func (c *connection) read(ctx context.Context, handle golibvirt.Domain) (domains, error) {
	id := handle.UUID
	found, err := call(ctx, c, subject{reading, id}, func(api daemon) (domain, error) { return readDomain(api, id) })
	if golibvirt.IsNotFound(err) {
		return domains{}, nil
	}
	if err != nil {
		if err := c.ping(ctx); err != nil {
			return nil, err
		}
		found = domain{name: strings.ToValidUTF8(handle.Name, "?"), firmwareUUID: uuidText(id), failure: explain(err)}
	}
	return domains{id: found}, nil
}
