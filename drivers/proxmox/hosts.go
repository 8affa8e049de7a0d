package proxmox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

const (
	// bootSlack is how far a host's boot time may seem to move without a reboot.
	// We work that time out from the uptime in its statistics, whose age varies.
	bootSlack = time.Minute
	// recheckBudget is how long a list waits for a host that failed before.
	recheckBudget = 2 * time.Second
)

// host is what the cluster says of one host. The zero value is a host that was removed.
type host struct {
	row resource
	// upSince is when it booted, or came back to the cluster. It is zero if neither is known.
	upSince time.Time
	// fenced says that it is offline, and that the HA manager has seen to it that nothing runs there.
	fenced bool
}

// isMember reports whether the host is in the cluster now. If it is not, the rows of its VMs may be out of date.
func (h host) isMember() bool { return h.row.isHost() && h.row.Status != "offline" }

// updated returns the host with a new row.
func (h host) updated(row resource, now time.Time) host {
	next := host{row: row, upSince: h.upSince}
	uptime, before := row.Uptime.number(), h.row.Uptime.number()
	booted := now.Add(-time.Duration(uptime) * time.Second)
	switch {
	case !next.isMember():
		return host{row: row, fenced: h.fenced}
	case h.row.Status == "offline":
		// A host starts its VMs only once it has quorum, and its uptime may still be that of its last life.
		next.upSince = now
	case uptime == 0 || uptime == before:
	case uptime < before || booted.Sub(h.upSince) > bootSlack:
		next.upSince = booted
	}
	return next
}

// mergeHosts takes in the hosts among the rows. The caller holds the lock.
func (r *region) mergeHosts(rows []resource) {
	now, before := time.Now(), r.hosts
	r.hosts = make(map[string]host, len(before))
	for _, row := range rows {
		if name := string(row.Node); row.isHost() {
			r.hosts[name] = before[name].updated(row, now)
			if before[name].row.Status == "offline" && r.hosts[name].isMember() {
				r.api.forgetFailure(name)
			}
		}
	}
	for name := range r.sampleVMs {
		if _, listed := r.hosts[name]; !listed {
			r.hosts[name] = host{}
		}
	}
}

func (r *region) host(name string) host {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hosts[name]
}

// absence says why a host is no member, or returns nil.
func (h host) absence(name string) error {
	switch {
	case h.isMember():
		return nil
	case h.row.isHost():
		return fmt.Errorf("host %q is offline in its cluster; check that it is up, and runs corosync", name)
	}
	return fmt.Errorf("host %q was removed from its cluster, but its VMs were left; "+
		"move or delete their files in /etc/pve/nodes/%s/qemu-server", name, name)
}

func (r *region) describeHosts() []core.Host {
	r.mu.Lock()
	defer r.mu.Unlock()
	hosts := make([]core.Host, 0, len(r.hosts))
	for _, name := range slices.Sorted(maps.Keys(r.hosts)) {
		h := r.hosts[name]
		described := core.Host{Name: name, State: core.HostUnreachable}
		switch failure := r.api.failureOf(name); {
		case h.fenced:
			described.State = core.HostFenced
		case !h.isMember():
			described.Cause = h.absence(name).Error()
		case failure.err != nil:
			described.Cause = failure.err.Error()
		case h.row.HAState == "maintenance":
			described.State, described.Since = core.HostInMaintenance, h.upSince
		default:
			described.State, described.Since = core.HostUp, h.upSince
		}
		hosts = append(hosts, described)
	}
	return hosts
}

// recheckHosts finds out whether the members that failed a call are well again, as no other call may ever go to them.
// It asks each for the status of one VM.
func (r *region) recheckHosts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, recheckBudget)
	defer cancel()
	var group sync.WaitGroup
	for name, vmid := range r.dueRechecks() {
		group.Go(func() {
			// The client notes every outcome itself, except that our budget ran out.
			if _, err := r.api.status(ctx, name, vmid); err != nil && ctx.Err() != nil {
				r.api.prolongFailure(name)
			}
		})
	}
	group.Wait()
}

// dueRechecks returns a VMID for each host that is to be asked.
func (r *region) dueRechecks() map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	due := map[string]string{}
	for name, h := range r.hosts {
		failure := r.api.failureOf(name)
		if failure.err == nil || failure.isRecent() || !h.isMember() {
			continue
		}
		if vmid, ok := r.sampleVMs[name]; ok {
			due[name] = vmid
		} else {
			r.api.forgetFailure(name) // There is no VM to ask about.
		}
	}
	return due
}
