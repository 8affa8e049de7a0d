package proxmox

import (
	"context"
	"net/http"
	"slices"
	"time"
)

const (
	noQuorum   = "the host that answered has no quorum, so its view may be out of date; restore the quorum"
	inMinority = "the host that answered sees half of its cluster's hosts or fewer, so it may have no quorum; " +
		"bring them back, or grant Sys.Audit on /, which shows the quorum"
	seemsAlone = "the host that answered lists no other host, but there are VMs of others, so it may have no quorum; " +
		"start corosync there, or grant Sys.Audit on /, which shows the quorum"
)

// cutOffError says that the host which answered may be missing the changes that the rest of its cluster makes.
type cutOffError struct {
	message string
	// rows is the host's list, if that shows which other hosts it still hears from.
	rows []resource
}

func (e *cutOffError) Error() string { return e.message }

// verdict is the outcome of the last check of one endpoint.
type verdict struct {
	began time.Time
	// doubt is nil if the endpoint passed.
	doubt *cutOffError
	// thorough says that the quorum was asked for.
	thorough bool
	// lastHost says that the endpoint had quorum as the only host, although VMs of removed hosts are still listed.
	lastHost bool
}

// checkMember fails if the endpoint in use is cut off, and otherwise brings the hosts up to date.
// Callers that ask at the same time share one check.
func (r *region) checkMember(ctx context.Context) error {
	since := time.Now()
	if err := r.listing.Acquire(ctx, 1); err != nil {
		return explainTransport(err)
	}
	defer r.listing.Release(1)
	began, turn := time.Now(), r.api.turn.Load()
	if last := r.verdicts[r.api.indexAt(turn)]; last.thorough && last.began.After(since) {
		return last.err()
	}
	rows, err := r.api.hostRows(ctx)
	if err == nil && len(rows) == 1 {
		rows, err = r.api.resources(ctx) // Only the VMs tell a lone host from one that started without corosync.
	}
	if err != nil {
		return err
	}
	if err := r.judge(ctx, rows, turn, verdict{began: began, thorough: true}); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mergeHosts(rows)
	return nil
}

func (v verdict) err() error {
	if v.doubt == nil {
		return nil
	}
	return v.doubt
}

// judge decides whether the endpoint that gave the rows is cut off, and keeps the verdict. If the
// credentials may read the quorum, that decides, because votes need not follow the number of hosts.
func (r *region) judge(ctx context.Context, rows []resource, turn int64, v verdict) error {
	if !slices.ContainsFunc(rows, resource.isHost) {
		return errNotProxmox
	}
	sign := r.signOfIsolation(rows)
	if sign == seemsAlone && !v.thorough && r.verdicts[r.api.indexAt(turn)].lastHost {
		v.lastHost = true // Those VMs may be left for good, and are not worth a call with every list.
	} else if sign != "" {
		v.doubt, v.thorough = &cutOffError{message: sign, rows: rows}, true
	}
	if v.thorough {
		switch quorate, err := r.api.isQuorate(ctx); {
		case hasStatus(err, http.StatusForbidden):
		case err != nil:
			return err
		case quorate:
			v.doubt, v.lastHost = nil, sign == seemsAlone
		case v.doubt != nil:
			v.doubt.message = noQuorum
		default:
			v.doubt = &cutOffError{message: noQuorum}
		}
	}
	if r.api.movedSince(turn) {
		return errEndpointChanged
	}
	r.verdicts[r.api.indexAt(turn)] = v
	return v.err()
}

// signOfIsolation says what in the rows suggests that their host is cut off, if anything does.
func (r *region) signOfIsolation(rows []resource) string {
	var hosts []text
	online := 0
	for _, row := range rows {
		if row.isHost() {
			hosts = append(hosts, row.Node)
		}
		// A host whose corosync has stopped lists the others as "unknown", once their statistics expire.
		if row.isHost() && row.Status == "online" {
			online++
		}
	}
	switch {
	case len(hosts) == 1 && r.hasGuestsBeyond(hosts[0], rows):
		return seemsAlone
	case len(hosts) > 1 && 2*online <= len(hosts):
		return inMinority
	}
	return ""
}

// hasGuestsBeyond reports whether any guest is on another host than this one.
// A VM that the rows lack counts as being where it was last seen.
func (r *region) hasGuestsBeyond(host text, rows []resource) bool {
	hostOf := r.placements()
	for _, row := range rows {
		if row.isVM() || row.Type == "lxc" {
			hostOf[row.VMID] = row.Node
		}
	}
	for _, other := range hostOf {
		if other != host {
			return true
		}
	}
	return false
}

// movesOrDropsVMs reports whether a list moves or lacks a VM that we know, as a stale list would.
func (r *region) movesOrDropsVMs(rows []resource) bool {
	hostOf := r.placements()
	for _, row := range rows {
		if row.isVM() && hostOf[row.VMID] == row.Node {
			delete(hostOf, row.VMID)
		}
	}
	return len(hostOf) > 0
}

// placements returns the host of each known VM, by VMID.
func (r *region) placements() map[text]text {
	r.mu.Lock()
	defer r.mu.Unlock()
	hostOf := make(map[text]text, len(r.machines))
	for _, m := range r.machines {
		hostOf[m.row.VMID] = m.row.Node
	}
	return hostOf
}
