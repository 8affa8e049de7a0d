package simulation

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/lifecycle"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/nodeplan"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	monitorPeriod = 5 * time.Second
	slowList      = 7 * time.Second
)

// ccm is one life of a hyperccm process. It stands in for the store and the controllers:
// it makes the reads that a plan wants, and the writes that it says.
type ccm struct {
	*world
	snapshot *snapshot.Snapshot
	lists    []*list
	states   map[*node]*nodeState
	// changed has every Node planned again.
	changed bool
}

// list is the latest list of one scope.
type list struct {
	platform *platform
	backend  *snapshot.Backend
	scope    core.Scope
	// since is when the next must begin at the earliest, if one has been asked for.
	since, began, ends time.Time
	running            bool
	vms                []core.VM
	err                error
}

type nodeState struct {
	history  lifecycle.History
	decision nodeplan.Decision
	// next is when to plan again, and nextPass when the framework asks about the Node again.
	next, nextPass time.Time
	// A pass may be waiting for a last look that began at lookBegan, or for the API server until writeAt.
	look      []nodeplan.List
	lookBegan time.Time
	writeAt   time.Time
}

func newCCM(w *world) *ccm {
	var backends []core.Backend
	for _, p := range w.platforms {
		backends = append(backends, p.backend())
	}
	c := &ccm{world: w, snapshot: match.NewSnapshot(backends...), states: map[*node]*nodeState{}}
	c.snapshot.Controllers = snapshot.Controllers{Node: true, Lifecycle: true}
	for i, p := range w.platforms {
		c.lists = append(c.lists, &list{platform: p, backend: c.snapshot.Backends[i], scope: home})
	}
	for _, n := range w.nodes {
		c.observe(n)
	}
	return c
}

// clock returns the time, which moves a little with each reading.
func (c *ccm) clock() time.Time {
	c.now = c.now.Add(time.Microsecond)
	return c.now
}

func (c *ccm) observe(n *node) {
	c.changed = true
	c.snapshot.Nodes.Observe(n.Node, c.clock())
	if c.states[n] == nil {
		c.states[n] = &nodeState{}
	}
	for _, l := range c.lists {
		if scope := l.backend.NamedScope(c.snapshot.Nodes.Get(n.Name)); scope != "" && l.backend.Traits.OpenScopes && l.backend.AddScope(scope) {
			c.lists = append(c.lists, &list{platform: l.platform, backend: l.backend, scope: scope})
		}
	}
}

func (c *ccm) tick() {
	for _, l := range c.lists {
		c.runWatch(l)
		c.runList(l)
		c.readQueuedUUID(l)
	}
	changed := c.changed
	c.changed = false
	for _, n := range slices.Clone(c.nodes) {
		state := c.states[n]
		if changed || !state.next.IsZero() && !c.now.Before(state.next) {
			c.reconcile(n, state)
		}
		midPass := state.look != nil || !state.writeAt.IsZero()
		if midPass || n.Spec.ProviderID != "" && n.Status.Conditions[0].Status != v1.ConditionTrue {
			c.monitor(n, state)
		}
	}
}

func (c *ccm) runWatch(l *list) {
	status := l.backend.Status(l.scope)
	if !l.backend.Watched || status.Watching && c.now.Before(l.platform.stalledUntil) {
		return
	}
	vms, err := l.platform.List(context.Background(), l.scope)
	if status.Unread() || (err == nil) != status.Watching {
		l.backend.SetWatchStatus(l.scope, err, c.clock())
		c.changed = true
	}
	if err != nil {
		return
	}
	for vm := range l.backend.VMs.All() {
		if l.platform.machine(vm.Ref.ID) == nil {
			c.changed = l.backend.RemoveVM(vm.Ref) || c.changed
		}
	}
	for _, vm := range vms {
		if old := l.backend.VMs.Get(vm.Ref); old == nil || old.State != vm.State || old.Addresses[0] != vm.Addresses[0] {
			c.changed = l.backend.PutVM(vm, c.clock()) || c.changed
		}
	}
}

func (c *ccm) runList(l *list) {
	poll := !l.backend.Watched && c.now.Sub(l.began) >= l.backend.Nodes.PollInterval
	if !l.running && (poll || l.began.Before(l.since)) {
		l.running, l.began, l.ends = true, c.clock(), c.now
		l.vms, l.err = l.platform.List(context.Background(), l.scope)
		if c.now.Before(l.platform.slowUntil) {
			l.ends = c.now.Add(slowList)
		}
	}
	if l.running && !c.now.Before(l.ends) {
		l.running, c.changed = false, true
		l.backend.PutList(l.scope, l.vms, l.err, l.began, c.clock())
	}
}

// readQueuedUUID reads one UUID every 20 seconds, as if many strangers' VMs were in line too.
func (c *ccm) readQueuedUUID(l *list) {
	if c.now.Second()%20 != 0 || l.backend.VMs.Counts().UUIDQueued == 0 {
		return
	}
	queued := slices.DeleteFunc(slices.Clone(l.backend.VMs.UUIDUnread()), func(vm *core.VM) bool { return !vm.UUIDQueued })
	ref := slices.MinFunc(queued, func(a, b *core.VM) int { return strings.Compare(a.Ref.ID, b.Ref.ID) }).Ref
	var result snapshot.Result[core.VM]
	result.Value, result.Err = l.platform.Get(context.Background(), ref)
	l.backend.ResolveUUID(ref, result, c.clock())
	c.changed = true
}

func (c *ccm) listOf(request nodeplan.List) *list {
	return c.lists[slices.IndexFunc(c.lists, func(l *list) bool { return l.backend.Name == request.Backend && l.scope == request.Scope })]
}

func (c *ccm) request(lists []nodeplan.List) {
	for _, request := range lists {
		if l := c.listOf(request); l.since.Before(request.Since) {
			l.since = request.Since
		}
	}
}

func (c *ccm) fetch(fetch snapshot.Fetch) {
	backend := c.snapshot.Backend(fetch.Backend)
	results := map[snapshot.FetchKind]map[core.Ref]snapshot.Result[core.VM]{snapshot.Details: backend.Details, snapshot.LiveVM: backend.LiveVMs}[fetch.Kind]
	if results[fetch.VM.Ref].Began.Before(fetch.Since) {
		result := snapshot.Result[core.VM]{Began: c.clock()}
		result.Value, result.Err = backend.Driver.Get(context.Background(), fetch.VM.Ref)
		if listed := backend.VMs.Get(fetch.VM.Ref); listed != nil && fetch.Kind == snapshot.Details {
			backend.ResolveUUID(fetch.VM.Ref, result, c.clock())
		}
		results[fetch.VM.Ref], c.changed = result, true
	}
}

func (c *ccm) probe(state *nodeState, target snapshot.Key) {
	probe := lifecycle.Probe{Began: c.clock()}
	vm, err := c.snapshot.Backend(target.Backend).Driver.Get(context.Background(), target.Ref)
	if probe.Err, probe.Ended = err, c.clock(); err == nil {
		probe.VM = &vm
	}
	state.history = state.history.With(target, probe)
}

func (c *ccm) plan(n *node, state *nodeState) nodeplan.Decision {
	c.stats.decisions++
	return nodeplan.Plan(c.snapshot.Nodes.Get(n.Name), state.history, c.snapshot, c.clock())
}

// reconcile is the node controller, and the worker of the lifecycle controller.
func (c *ccm) reconcile(n *node, state *nodeState) {
	d := c.plan(n, state)
	if d.Reads.Probe && state.look == nil && state.writeAt.IsZero() {
		c.probe(state, d.Reads.Target)
		d = c.plan(n, state)
	}
	if !d.Reads.Probing {
		state.history = lifecycle.History{}
	}
	if d.Problem != nil && (state.decision.Problem == nil || state.decision.Problem.Reason != d.Problem.Reason) {
		c.say("Node %s has the problem %s", n.Name, d.Problem.Reason)
	}
	state.decision, state.next = d, time.Time{}
	if d.RequeueAfter > 0 || d.Reads.Probe {
		state.next = c.now.Add(d.RequeueAfter)
	}
	if known := c.snapshot.Nodes.Get(n.Name); !c.snapshot.Nodes.IsBound(known, d.Matched, d.Record) {
		c.snapshot.Nodes.Bind(known, d.Matched, d.Record, c.clock())
		c.changed = true
	}
	c.request(d.Reads.Lists)
	for _, fetch := range d.Reads.Fetches {
		c.fetch(fetch)
	}
	if d.Init != nil || d.Addresses != nil || d.RemoveTaints != nil || !d.Metadata.IsZero() {
		c.judgeUpdate(n, d)
		c.edit(n, func(object *v1.Node) { update(object, d) })
	}
}

func update(object *v1.Node, d nodeplan.Decision) {
	remove := d.RemoveTaints
	if d.Init != nil {
		object.Spec.ProviderID, remove = d.Init.ProviderID, []string{cloudapi.TaintExternalCloudProvider}
	}
	object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(taint v1.Taint) bool { return slices.Contains(remove, taint.Key) })
	if d.Addresses != nil {
		object.Status.Addresses = d.Addresses
	}
	for key, value := range d.Metadata.Annotations {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, value)
	}
	object.Labels = maps.Clone(object.Labels)
	for key, value := range d.Metadata.Labels {
		metav1.SetMetaDataLabel(&object.ObjectMeta, key, value)
	}
}

// monitor is the framework's pass over a Node that is not Ready, which may span several ticks.
func (c *ccm) monitor(n *node, state *nodeState) {
	switch {
	case state.look != nil && !c.lookEnded(state), c.now.Before(state.writeAt):
		return
	case state.look != nil:
		state.look, state.history.LastLookBegan, state.history.LastLookEnded = nil, state.lookBegan, c.clock()
	case state.writeAt.IsZero() && c.now.Before(state.nextPass):
		return
	}
	state.nextPass, state.lookBegan = c.now.Add(monitorPeriod), c.now
	d := c.plan(n, state)
	if d.Reads.FinalProbe {
		c.probe(state, d.Reads.Target)
		d = c.plan(n, state)
	}
	writes := d.Action == nodeplan.Delete || d.Action == nodeplan.Taint
	switch {
	case d.Reads.LastLook != nil:
		state.look = d.Reads.LastLook
		c.request(state.look)
		return
	case writes && state.writeAt.IsZero() && c.now.Before(c.frozenUntil):
		state.writeAt = c.now.Add(c.frozenFor)
		return
	case d.Action == nodeplan.Delete:
		c.judgeDeletion(n)
		c.nodes = slices.DeleteFunc(c.nodes, func(other *node) bool { return other == n })
		c.snapshot.Nodes.Forget(n.Name)
		c.changed = true
	case d.Action == nodeplan.Taint:
		c.judgeTaint(n)
		c.edit(n, func(object *v1.Node) {
			for _, key := range d.AddTaints {
				object.Spec.Taints = append(object.Spec.Taints, v1.Taint{Key: key})
			}
		})
	}
	state.writeAt = time.Time{}
}

func (c *ccm) lookEnded(state *nodeState) bool {
	return !slices.ContainsFunc(state.look, func(request nodeplan.List) bool {
		timedOut := request.Timeout > 0 && c.now.Sub(state.lookBegan) > request.Timeout
		return !timedOut && c.listOf(request).backend.Status(request.Scope).LastList.Began.Before(request.Since)
	})
}
