package libvirt

import (
	"maps"
	"slices"

	golibvirt "github.com/digitalocean/go-libvirt"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

// roster is the hosts as the core sees them. It is never modified.
type roster struct {
	hosts   []core.Host
	servers []string
}

// mirror keeps the sink of one watch current with the hosts' reports.
type mirror struct {
	sink core.Sink
	// due holds the domains that have to be put again, or removed.
	due sets.Set[golibvirt.UUID]
	// notRunning holds the domains whose Copies name every host that is down.
	notRunning sets.Set[golibvirt.UUID]
}

// setMirror begins a watch, or with nil ends it.
func (d *driver) setMirror(m *mirror) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mirror = m
	for _, h := range d.hosts {
		h.followed = false
	}
}

// sawHost takes in the list that the watch has made of a host, or why it has none.
func (d *driver) sawHost(h *host, all domains, failure error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A host that stays down changes no VM, even if the cause is another.
	if !h.followed || h.failure == nil || failure == nil {
		d.touch(h)
	} else if h.failure.Error() == failure.Error() {
		return
	}
	h.followed = true
	if h.failure = failure; failure == nil {
		h.domains = all
		d.touch(h)
	}
	d.publishHosts()
}

// sawHanging takes in whether a host that answers has left a call unanswered.
func (d *driver) sawHanging(h *host, hangs bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.hangs != hangs {
		h.hangs = hangs
		d.publishHosts()
	}
}

// sawDomain takes in the watch's read of one domain, which found it or not.
func (d *driver) sawDomain(h *host, id golibvirt.UUID, found domains) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(h.domains, id)
	maps.Copy(h.domains, found)
	d.mirror.due.Insert(id)
	if d.mirrors() {
		d.publishDomains()
	}
}

// touch marks as due the domains that a change to a host affects: its own, and those that might be running there.
// The caller holds the lock, as it does for the rest of this file.
func (d *driver) touch(h *host) {
	if m := d.mirror; m != nil {
		maps.Copy(m.due, sets.KeySet(h.domains))
		maps.Copy(m.due, m.notRunning)
	}
}

// mirrors reports whether a watch runs and has tried every host. Nothing is published before that,
// because a domain that is off on one host may be running on another.
func (d *driver) mirrors() bool {
	return d.mirror != nil && !slices.ContainsFunc(d.hosts, func(h *host) bool { return !h.followed })
}

func (d *driver) publishHosts() {
	var current roster
	for _, h := range d.hosts {
		host := core.Host{Name: h.name, State: core.HostUp}
		if h.failure != nil {
			host.State, host.Cause = core.HostUnreachable, h.failure.Error()
		} else if h.hangs {
			host.Cause = errHangs.Error()
		}
		current.hosts = append(current.hosts, host)
		current.servers = append(current.servers, h.server)
	}
	d.roster.Store(&current)
	if d.mirrors() {
		d.mirror.sink.SetHosts(scope, current.hosts)
		d.publishDomains()
		d.mirror.sink.Status(scope, outage(d.reports()))
	}
}

func (d *driver) publishDomains() {
	m, reports := d.mirror, d.reports()
	for id := range m.due {
		m.notRunning.Delete(id)
		host := leading(reports, id)
		if host == nil {
			m.sink.Remove(refOf(id))
			d.answered.Delete(id)
			continue
		}
		if host.domains[id].state != core.Running {
			m.notRunning.Insert(id)
		}
		m.sink.Put(d.describe(reports, host, id))
	}
	// A map that is only cleared would keep its size, and be slow to walk.
	m.due = sets.New[golibvirt.UUID]()
}

func (d *driver) reports() []*report {
	reports := make([]*report, len(d.hosts))
	for i, h := range d.hosts {
		reports[i] = &h.report
	}
	return reports
}
