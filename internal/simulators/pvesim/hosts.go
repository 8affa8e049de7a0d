package pvesim

import (
	"net/http/httptest"
	"time"
)

// Isolation is a way in which a host is cut off from its cluster while its API goes on answering.
type Isolation int

// The kinds of isolation.
const (
	// Partitioned sees every other host offline.
	Partitioned Isolation = iota + 1
	// CorosyncStopped keeps its last list of members. They are online until their statistics expire.
	CorosyncStopped
	// StartedWithoutCorosync lists itself as the only host.
	StartedWithoutCorosync
)

type host struct {
	server *httptest.Server
	booted time.Time
	// downSince is when the host left its cluster. It is zero for a member.
	downSince time.Time
	// outage is the last time that it was down.
	outage struct{ began, ended time.Time }
	// isolation is set if the host has left, but answers. It then knows only the guests in view.
	isolation Isolation
	view      map[int]*vm

	removed, daemonDown, filesystemDown bool
	haState                             string

	// workers are pvedaemon's.
	workers        chan struct{}
	inFlight, peak int
}

func (h *host) isMember() bool { return h.downSince.IsZero() }

func (h *host) answers() bool { return h.isMember() || h.isolation != 0 }

// SetHostDown takes a host off the network, as of that long ago. Its guests stay
// listed, with their last status for five minutes.
func (c *Cluster) SetHostDown(name string, ago time.Duration) {
	c.locked(func() { c.hosts[name].downSince = time.Now().Add(-ago) })
}

// SetHostUp brings a host back. Until its statistics arrive, lists show those from before it left.
func (c *Cluster) SetHostUp(name string) {
	c.locked(func() {
		h := c.hosts[name]
		h.outage.began, h.outage.ended = h.downSince, time.Now()
		h.downSince = time.Time{}
		h.isolation, h.view = 0, nil
	})
}

// Isolate cuts a host off, as of that long ago. It misses every later change to a guest. The others
// list it as offline, but calls are still forwarded both ways, as when only corosync's network fails.
func (c *Cluster) Isolate(name string, how Isolation, ago time.Duration) {
	c.locked(func() {
		h := c.hosts[name]
		h.downSince = time.Now().Add(-ago)
		h.isolation, h.view = how, map[int]*vm{}
		for vmid, v := range c.vms {
			h.view[vmid] = v.clone()
		}
	})
}

// Reboot stops the guests of a host, and says that it booted that long ago. It starts none of them.
func (c *Cluster) Reboot(name string, ago time.Duration) {
	c.locked(func() {
		c.hosts[name].booted = time.Now().Add(-ago)
		for _, v := range c.guestsKnownTo(name) {
			if v.Host == name {
				v.edit(func(g *Guest) { g.Status = "stopped" })
			}
		}
	})
}

// RemoveHost is pvecm delnode, on a host that was turned off that long ago. Its guests stay listed.
func (c *Cluster) RemoveHost(name string, ago time.Duration) {
	c.SetHostDown(name, ago)
	c.locked(func() { c.hosts[name].removed = true })
}

// SetHostHAState sets what the HA manager says of a host, such as "maintenance" or "fence".
func (c *Cluster) SetHostHAState(name, state string) {
	c.locked(func() { c.hosts[name].haState = state })
}

// SetDaemonDown stops or starts a host's pvedaemon. At worst, that fails each
// call that needs a pvedaemon and either enters at this host or ends there.
func (c *Cluster) SetDaemonDown(name string, down bool) {
	c.locked(func() { c.hosts[name].daemonDown = down })
}

// SetFilesystemDown stops or starts a host's pve-cluster, without which it fails every call.
func (c *Cluster) SetFilesystemDown(name string, down bool) {
	c.locked(func() { c.hosts[name].filesystemDown = down })
}

// SetQuorum takes the quorum from all hosts, or gives it back. Their lists show nothing of that.
func (c *Cluster) SetQuorum(quorate bool) { c.locked(func() { c.noQuorum = !quorate }) }

func (c *Cluster) isQuorate(name string) bool {
	hosts, members := 0, 0
	for _, h := range c.hosts {
		hosts += flag(!h.removed)
		members += flag(h.isMember())
	}
	return !c.noQuorum && c.hosts[name].isMember() && 2*members+flag(c.options.QuorumDevice) > hosts
}

func (c *Cluster) guestsKnownTo(name string) map[int]*vm {
	if h := c.hosts[name]; h.isolation != 0 {
		return h.view
	}
	return c.vms
}

// sighting is what one host knows of another, or of itself.
type sighting struct {
	listed, member bool
	// statisticsAt is when the statistics were taken. It is zero once they have expired.
	statisticsAt time.Time
}

func (c *Cluster) sight(viewer, name string) sighting {
	from, h := c.hosts[viewer], c.hosts[name]
	s := sighting{listed: !h.removed, member: true, statisticsAt: time.Now().Add(-c.options.Lag)}
	var lost time.Time
	switch {
	case from == h:
	case from.isolation != 0:
		lost = from.downSince
		s.listed = from.isolation != StartedWithoutCorosync
		s.member = from.isolation == CorosyncStopped
	case !h.isMember():
		lost = h.downSince
		s.member = time.Since(lost) < c.options.Lag
	case time.Since(h.outage.ended) < c.options.Lag:
		lost = h.outage.began
	}
	if !lost.IsZero() && lost.Before(s.statisticsAt) {
		s.statisticsAt = lost
	}
	if !lost.IsZero() && time.Since(lost) > statusMemory || !s.listed && from.isolation != 0 {
		s.statisticsAt = time.Time{}
	}
	return s
}
