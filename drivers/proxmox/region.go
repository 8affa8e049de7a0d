package proxmox

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hyperccm/hyperccm/core"
)

const (
	// configBudget is how long a list goes on starting reads of configs. The core has the rest read in the background.
	configBudget = 500 * time.Millisecond
	// failedFor is how long a host or a config that could not be read is left alone.
	failedFor = 20 * time.Second
)

type features struct {
	// uuidIDs gives Nodes the providerIDs of Cluster API.
	uuidIDs       bool
	zoneIsHAGroup bool
	labels        core.LabelPolicy
}

// region is one cluster, and what has been read of it. Its list of resources has
// no UUIDs, so each VM's config is read once and kept until there is cause.
type region struct {
	features
	name core.Scope
	api  *client
	ha   haGroups

	// listing is held during a list of the resources.
	listing *semaphore.Weighted

	mu       sync.Mutex
	machines map[string]*machine
	// containers holds the containers' names by their VMIDs, and listedAt is when the list began that showed both.
	containers map[string]string
	listedAt   time.Time
	// hostsDown holds when each host last failed to answer.
	hostsDown map[string]time.Time
	// missingSince holds when a live read first failed on a host, or first missed a VMID.
	missingSince map[string]time.Time
}

func newRegion(name core.Scope, api *client, features features) *region {
	return &region{
		features: features, name: name, api: api, listing: semaphore.NewWeighted(1),
		machines: map[string]*machine{}, hostsDown: map[string]time.Time{}, missingSince: map[string]time.Time{},
	}
}

func (r *region) list(ctx context.Context) ([]core.VM, error) {
	if err := r.refresh(ctx, time.Now()); err != nil {
		return nil, err
	}
	due, total := r.dueConfigs()
	if total == 0 {
		if err := r.explainEmptyList(ctx); err != nil {
			return nil, err
		}
	}
	r.ha.refresh(ctx, r.api, r.zoneIsHAGroup)
	r.readConfigs(ctx, due, time.Now().Add(configBudget))

	r.mu.Lock()
	defer r.mu.Unlock()
	vms := make([]core.VM, 0, len(r.machines))
	for _, m := range r.machines {
		if !m.isTemplate() {
			vms = append(vms, r.describe(m, m.listedState()))
		}
	}
	return vms, nil
}

// refresh lists the resources, unless a list that began at since or later has done so.
func (r *region) refresh(ctx context.Context, since time.Time) error {
	if err := r.listing.Acquire(ctx, 1); err != nil {
		return explainTransport(err)
	}
	defer r.listing.Release(1)
	began := time.Now()
	if !r.listedAt.Before(since) {
		return nil
	}
	rows, err := r.api.resources(ctx)
	if err != nil {
		return err
	}
	if inMinority(rows) {
		r.api.avoidEndpoint()
	}
	r.mergeList(rows, began)
	return nil
}

// inMinority reports whether the host that answered sees half of the hosts or
// fewer. If it is the one that is cut off, it never learns of new VMs.
func inMinority(rows []resource) bool {
	hosts, offline := 0, 0
	for _, row := range rows {
		if row.Type == "node" {
			hosts++
			if row.Status == "offline" {
				offline++
			}
		}
	}
	return offline > 0 && 2*offline >= hosts
}

// mergeList takes in a list.
func (r *region) mergeList(rows []resource, began time.Time) {
	hosts := map[text]resource{}
	for _, row := range rows {
		if row.Type == "node" {
			hosts[row.Node] = row
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	now, before := time.Now(), r.machines
	r.machines, r.containers, r.listedAt = make(map[string]*machine, len(before)), map[string]string{}, began
	for _, row := range rows {
		vmid := string(row.VMID)
		if row.Type == "lxc" {
			r.containers[vmid] = string(row.Name)
		}
		if row.Type == "qemu" && row.Node != "" && vmidPattern.MatchString(vmid) {
			m := before[vmid]
			if m == nil {
				m = &machine{stale: true, reading: &sync.Mutex{}}
			}
			m.update(row, hosts[row.Node], now)
			r.machines[vmid] = m
			delete(r.missingSince, vmid)
		}
	}
}

func (r *region) snapshot(vmid string) (machine, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.machines[vmid]; m != nil {
		return *m, true
	}
	return machine{}, false
}

// explainEmptyList tells a cluster with no VMs from credentials that see none.
func (r *region) explainEmptyList(ctx context.Context) error {
	allowed, err := r.api.mayAuditVMs(ctx)
	if err != nil || allowed {
		return err
	}
	return errors.New("the credentials see no VM, as they hold VM.Audit nowhere; a token with privilege separation needs " +
		"an ACL of its own: pveum acl modify /vms --tokens <token_id> --roles <role>")
}
