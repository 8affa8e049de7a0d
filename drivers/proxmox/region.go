package proxmox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/hyperccm/hyperccm/core"
)

const (
	// stoppedBudget is how long one list waits for the configs of stopped VMs. They
	// can be no new Node's, so the rest is left to the next list.
	stoppedBudget = time.Second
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

	mu       sync.Mutex
	machines map[string]*machine
	// hostsDown holds when each host last failed to answer.
	hostsDown map[string]time.Time
}

func newRegion(name core.Scope, api *client, features features) *region {
	return &region{features: features, name: name, api: api, machines: map[string]*machine{}, hostsDown: map[string]time.Time{}}
}

func (r *region) list(ctx context.Context) ([]core.VM, error) {
	rows, err := r.api.resources(ctx)
	if err != nil {
		return nil, err
	}
	if inMinority(rows) {
		r.api.avoidEndpoint()
	}
	active, stopped, total := r.absorb(rows)
	if total == 0 {
		if err := r.explainEmptyList(ctx); err != nil {
			return nil, err
		}
	}
	r.ha.refresh(ctx, r.api, r.zoneIsHAGroup)

	// A UUID is unique only once that of every VM which may be running is known.
	r.readConfigs(ctx, active, func() bool { return true })
	deadline := time.Now().Add(stoppedBudget)
	r.readConfigs(ctx, stopped, func() bool { return time.Now().Before(deadline) })
	if ctx.Err() != nil {
		return nil, errors.New("the configs of its VMs are still being read; this goes on with the next list")
	}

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

// absorb takes in a list, and returns by host the VMs whose config is to be read.
func (r *region) absorb(rows []resource) (active, stopped map[string][]string, total int) {
	hosts := map[text]resource{}
	for _, row := range rows {
		if row.Type == "node" {
			hosts[row.Node] = row
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	now, before := time.Now(), r.machines
	r.machines = make(map[string]*machine, len(before))
	for _, row := range rows {
		if vmid := string(row.VMID); row.Type == "qemu" && row.Node != "" && vmidPattern.MatchString(vmid) {
			m := before[vmid]
			if m == nil {
				m = &machine{stale: true}
			}
			m.update(row, hosts[row.Node], now)
			r.machines[vmid] = m
		}
	}

	active, stopped = map[string][]string{}, map[string][]string{}
	for _, vmid := range slices.Sorted(maps.Keys(r.machines)) {
		m := r.machines[vmid]
		host := string(m.row.Node)
		switch {
		case !m.stale || m.row.Template.isTrue() || now.Sub(m.failedAt) < failedFor:
		case m.hostOffline() || now.Sub(r.hostsDown[host]) < failedFor:
			m.unreadable = true
		case m.listedState() == core.Stopped:
			stopped[host] = append(stopped[host], vmid)
		default:
			active[host] = append(active[host], vmid)
		}
	}
	return active, stopped, len(r.machines)
}

// readConfigs reads on all hosts at once, for as long as there is time.
func (r *region) readConfigs(ctx context.Context, byHost map[string][]string, inTime func() bool) {
	var group sync.WaitGroup
	for host, vmids := range byHost {
		queue := make(chan string, len(vmids))
		for _, vmid := range vmids {
			queue <- vmid
		}
		close(queue)
		for range callsPerHost {
			group.Go(func() {
				for vmid := range queue {
					if ctx.Err() == nil && inTime() && !r.skipIfHostDown(host, vmid) {
						_, _ = r.readConfig(ctx, host, vmid) // It notes its own failure.
					}
				}
			})
		}
	}
	group.Wait()
}

func (r *region) skipIfHostDown(host, vmid string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	down := time.Since(r.hostsDown[host]) < failedFor
	if m := r.machines[vmid]; down && m != nil {
		m.unreadable = true
	}
	return down
}

// readConfig reads a VM's config, and keeps it for later lists.
func (r *region) readConfig(ctx context.Context, host, vmid string) (vmConfig, error) {
	began := time.Now()
	config, err := r.api.config(ctx, host, vmid)

	r.mu.Lock()
	defer r.mu.Unlock()
	switch m := r.machines[vmid]; {
	case m == nil || ctx.Err() != nil:
	case err == nil:
		m.setConfig(config, began)
	case hostFailed(err):
		if _, before := r.hostsDown[host]; !before {
			klog.FromContext(ctx).Error(err, "Cannot read the VMs of a host", "region", r.name, "host", host)
		}
		r.hostsDown[host], m.unreadable = time.Now(), true
	default:
		m.stale, m.unreadable, m.failedAt = true, true, time.Now()
	}
	if err == nil {
		delete(r.hostsDown, host)
	}
	return config, err
}

func (r *region) complete(ctx context.Context, vm core.VM, since time.Time) (core.VM, error) {
	if m, listed := r.snapshot(vm.Ref.ID); listed && (m.stale || m.configAt.Before(since)) {
		if _, err := r.readConfig(ctx, string(m.row.Node), vm.Ref.ID); err != nil {
			return core.VM{}, err
		}
	}
	m, listed := r.snapshot(vm.Ref.ID)
	if !listed || m.isTemplate() {
		return core.VM{}, errors.New("it has just gone from the list")
	}
	return r.describe(&m, m.listedState()), nil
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
