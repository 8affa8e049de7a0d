package proxmox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

const (
	// configBudget is how long a list goes on starting reads of configs.
	// The core asks for the remaining ones in the background.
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

// region is one cluster, and what has been read of it. Its list of resources has no UUIDs,
// so each VM's config is read once, and kept until the list suggests that it has changed.
type region struct {
	features
	name core.Scope
	api  *client
	ha   haGroups

	// listing is held during a list of the resources or of the hosts. It guards the endpoints' verdicts.
	listing  *semaphore.Weighted
	verdicts []verdict

	mu       sync.Mutex
	machines map[string]*machine
	hosts    map[string]host
	// sampleVMs holds one VMID for each host that has VMs.
	sampleVMs map[string]string
	// containers holds the containers' names by their VMIDs. listedAt is when the last whole list began.
	containers map[string]string
	listedAt   time.Time
	// hostsDown holds when each host last failed to answer.
	hostsDown map[string]time.Time
	// missingSince holds when a live read first failed on a host, or first missed a VMID.
	missingSince map[string]time.Time
}

func newRegion(name core.Scope, api *client, features features) *region {
	return &region{
		features: features, name: name, api: api,
		listing: semaphore.NewWeighted(1), verdicts: make([]verdict, len(api.endpoints)),
		machines: map[string]*machine{}, hosts: map[string]host{},
		hostsDown: map[string]time.Time{}, missingSince: map[string]time.Time{},
	}
}

func (r *region) list(ctx context.Context) ([]core.VM, error) {
	err := r.api.fromOneMember(func() error { return r.refresh(ctx, time.Now()) })
	if doubt, isCutOff := errors.AsType[*cutOffError](err); isCutOff {
		return r.listRunning(ctx, doubt)
	}
	if err != nil {
		return nil, err
	}
	if r.isEmpty() {
		if err := r.explainEmptyList(ctx); err != nil {
			return nil, err
		}
	}
	r.recheckHosts(ctx)
	return r.describeAll(ctx), nil
}

// listRunning returns what even a host that is cut off knows first hand: which VMs run on the hosts that it
// hears from. So new Nodes can still join when half of the hosts are down and we may not read the quorum.
func (r *region) listRunning(ctx context.Context, doubt *cutOffError) ([]core.VM, error) {
	running := r.mergeRunning(doubt.rows)
	if running.Len() == 0 {
		return nil, doubt
	}
	r.recheckHosts(ctx)
	vms := slices.DeleteFunc(r.describeAll(ctx), func(vm core.VM) bool { return !running.Has(vm.Ref.ID) })
	return vms, core.PartialError{Cause: doubt}
}

// describeAll reads the configs and the HA groups, which a list leaves out, and then describes every VM.
func (r *region) describeAll(ctx context.Context) []core.VM {
	due := r.dueConfigs()
	r.ha.refresh(ctx, r.api, r.zoneIsHAGroup)
	r.readConfigs(ctx, due, time.Now().Add(configBudget))

	r.mu.Lock()
	defer r.mu.Unlock()
	vms := make([]core.VM, 0, len(r.machines))
	for _, m := range r.machines {
		if !m.isTemplate() {
			vms = append(vms, r.describe(m, r.hosts[string(m.row.Node)]))
		}
	}
	return vms
}

// refresh lists the resources, unless a list that began at since or later has done so.
// It takes nothing from an endpoint that is cut off.
func (r *region) refresh(ctx context.Context, since time.Time) error {
	if err := r.listing.Acquire(ctx, 1); err != nil {
		return explainTransport(err)
	}
	defer r.listing.Release(1)
	began, turn := time.Now(), r.api.turn.Load()
	last := r.verdicts[r.api.indexAt(turn)]
	if last.doubt != nil && !last.began.Before(since) {
		return last.doubt
	}
	if last.doubt == nil && !r.listedAt.Before(since) {
		return nil
	}
	rows, err := r.api.resources(ctx)
	if err != nil {
		return err
	}
	// The quorum costs a further call, so it is asked for only after a doubt, or if the list moves or drops a VM.
	thorough := last.doubt != nil || r.movesOrDropsVMs(rows)
	if err := r.judge(ctx, rows, turn, verdict{began: began, thorough: thorough}); err != nil {
		return err
	}
	r.mergeList(rows, began)
	return nil
}

// mergeList replaces the VMs, containers and hosts with those of a whole list.
func (r *region) mergeList(rows []resource, began time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listedAt = began
	r.containers, r.sampleVMs = map[string]string{}, map[string]string{}
	vms := make([]resource, 0, len(r.machines))
	for _, row := range rows {
		if row.Type == "lxc" {
			r.containers[string(row.VMID)] = string(row.Name)
		}
		if row.isVM() {
			vms = append(vms, row)
			r.sampleVMs[string(row.Node)] = string(row.VMID)
		}
	}
	r.mergeHosts(rows)

	before, fenced := r.machines, sets.New[string]()
	r.machines = make(map[string]*machine, len(vms))
	for _, row := range vms {
		if m := r.mergeVM(before[string(row.VMID)], row); m.showsFencing {
			fenced.Insert(string(row.Node))
		}
	}
	for name, h := range r.hosts {
		h.fenced = fenced.Has(name)
		r.hosts[name] = h
	}
}

// mergeRunning takes in the running VMs of the hosts that are online, and returns their VMIDs.
// It moves and drops no VM.
func (r *region) mergeRunning(rows []resource) sets.Set[string] {
	r.mu.Lock()
	defer r.mu.Unlock()
	online, running := sets.New[text](), sets.New[string]()
	for _, row := range rows {
		if row.isHost() && row.Status == "online" {
			online.Insert(row.Node)
			r.hosts[string(row.Node)] = r.hosts[string(row.Node)].updated(row, time.Now())
		}
	}
	for _, row := range rows {
		known := r.machines[string(row.VMID)]
		staysPut := known == nil || known.row.Node == row.Node
		if row.isVM() && row.Status == "running" && online.Has(row.Node) && staysPut {
			r.mergeVM(known, row)
			running.Insert(string(row.VMID))
		}
	}
	return running
}

// mergeVM takes in the row of a known VM, or of a new one if m is nil. The caller holds the lock.
func (r *region) mergeVM(m *machine, row resource) *machine {
	if m == nil {
		m = &machine{stale: true, reading: &sync.Mutex{}}
	}
	m.update(row, r.hosts[string(row.Node)], time.Now())
	r.machines[string(row.VMID)] = m
	delete(r.missingSince, string(row.VMID))
	return m
}

func (r *region) isEmpty() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.machines) == 0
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
	allowed, err := r.api.holds(ctx, "VM.Audit", "")
	if err != nil || allowed {
		return err
	}
	return errors.New("the credentials see no VM, as they hold VM.Audit nowhere; " +
		"a token with privilege separation needs an ACL of its own: " +
		"pveum acl modify /vms --tokens <token_id> --roles <role>")
}
