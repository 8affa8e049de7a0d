package nodeplan

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	uuidA, uuidB           = fake.UUIDA, fake.UUIDB
	ready, unhealthy       = v1.ConditionTrue, v1.ConditionFalse
	shutdown, outOfService = cloudapi.TaintNodeShutdown, v1.TaintNodeOutOfService
)

var (
	start   = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	now     = start.Add(20 * time.Second)
	errDown = errors.New("down")
)

// world is the Node "web" and its surroundings. The platform was listed just now. If the
// plan probes, it gets two probes 10 s apart and a last look, all of which agree with that list.
type world struct {
	web    fake.Node
	others []fake.Node
	vms    []core.VM
	// These change the backend before and after the list, and the probes.
	settings func(*core.Backend, *fake.Driver)
	then     func(*snapshot.Snapshot, *snapshot.Backend)
	probes   func(first, last *snapshot.Probe)

	listAge  time.Duration
	hosts    []core.Host
	servers  []string
	backends []core.Backend
}

func vm(id, uuid string, changes ...func(*core.VM)) core.VM {
	vm := fake.VM("eu", id, uuid)
	vm.Addresses = []core.Address{{IP: netip.MustParseAddr("10.0.0.1"), Primary: true}}
	for _, change := range changes {
		change(&vm)
	}
	return vm
}

func stopped(vm *core.VM) { vm.State = core.Stopped }
func unread(vm *core.VM)  { vm.UUIDUnread = true }

func queued(vm *core.VM) { vm.UUIDUnread, vm.UUIDQueued = true, true }

func withAddresses(count int) func(*core.VM) {
	return func(vm *core.VM) {
		for len(vm.Addresses) < count {
			next := vm.Addresses[len(vm.Addresses)-1].IP.Next()
			vm.Addresses = append(vm.Addresses, core.Address{IP: next, Primary: true})
		}
	}
}

func reusesIDs(_ *core.Backend, driver *fake.Driver)         { driver.Character.ReusesIDs = true }
func withOutOfService(backend *core.Backend, _ *fake.Driver) { backend.Nodes.OutOfService = true }

func (w world) plan() Decision {
	driver := fake.New("eu")
	settings := core.Backend{Name: "lab", Provider: "fake", Driver: driver, Nodes: core.DefaultNodeSettings()}
	if w.settings != nil {
		w.settings(&settings, driver)
	}
	s := match.NewSnapshot(append([]core.Backend{settings}, w.backends...)...)
	s.Controllers = snapshot.Controllers{Node: true, Lifecycle: true}
	backend, listed := s.Backends[0], now.Add(-w.listAge)
	if w.hosts != nil {
		backend.ListsHosts = true
		backend.SetHosts("eu", w.hosts, start)
	}
	backend.SetServers("eu", w.servers)
	backend.PutList("eu", w.vms, nil, listed, listed)
	w.web.Name = "web"
	for _, node := range append(w.others, w.web) {
		s.Nodes.Observe(node.Object(now), start)
	}
	if w.then != nil {
		w.then(s, backend)
	}
	backend.SetNeighbours("eu", match.NewView(s, now).CountNeighbours(backend, "eu"))

	if target := Plan(s.Nodes.Get("web"), s, now).Probing; !target.IsZero() {
		s.SetProbing("web", target)
		var probes []snapshot.Probe
		for _, at := range []time.Time{now.Add(-10 * time.Second), now} {
			probe := snapshot.Probe{VM: backend.VMs.Get(target.Ref), Began: at, Ended: at}
			if probe.VM == nil {
				probe.Err = core.ErrGone
			}
			probes = append(probes, probe)
		}
		if w.probes != nil {
			w.probes(&probes[0], &probes[1])
		}
		backend.AddProbe(target.Ref, probes[0])
		backend.AddProbe(target.Ref, probes[1])
	}
	return Plan(s.Nodes.Get("web"), s, now)
}

// ago moves a probe into the past.
func ago(probe *snapshot.Probe, age time.Duration) {
	probe.Began, probe.Ended = now.Add(-age), now.Add(-age)
}

func oneProbe(first, _ *snapshot.Probe) { ago(first, 0) }

// summary is the action, and then whatever else the plan has.
func summary(d Decision) string {
	words := []string{string(d.Action)}
	add := func(word string, present bool) {
		if present {
			words = append(words, word)
		}
	}
	if d.VM != nil {
		add("on="+d.VM.Ref.ID, true)
	}
	if d.Problem != nil {
		add(d.Problem.Reason, true)
	}
	add("addresses", d.Addresses != nil && d.Init == nil)
	add("record", d.Metadata.Annotations[record.Annotation] != "" && d.Init == nil)
	add("+"+strconv.Itoa(len(d.AddTaints)), d.AddTaints != nil)
	add("-"+strconv.Itoa(len(d.RemoveTaints)), d.RemoveTaints != nil)
	has := func(reads []snapshot.Read, kinds ...snapshot.ReadKind) bool {
		return slices.ContainsFunc(reads, func(read snapshot.Read) bool { return slices.Contains(kinds, read.Kind) })
	}
	add("last-look?", has(d.Stale, snapshot.ScopeList))
	add("final-probe?", has(d.Stale, snapshot.VMProbe))
	add("fetch?", has(d.Reads, snapshot.LiveVM, snapshot.Details))
	return strings.Join(words, " ")
}

type cases map[string]struct {
	world
	want string
}

func (cs cases) run(t *testing.T) {
	for name, c := range cs {
		assert.Equal(t, c.want, summary(c.plan()), name)
	}
}

func TestNewNodes(t *testing.T) {
	label := map[string]string{snapshot.InstanceIDLabel: "1"}
	owner := fake.Node{Name: "owner", On: "1", UUID: uuidA, Status: ready}
	newA, newB := fake.Node{New: true, UUID: uuidA, Status: ready}, fake.Node{New: true, UUID: uuidB, Status: ready}
	adopts := func(b *core.Backend, _ *fake.Driver) { b.Nodes.Adopt = true }
	cases{
		"found":          {world{web: newA, vms: []core.VM{vm("1", uuidA)}}, "initialise on=1"},
		"not found":      {world{web: newA}, "wait VMNotFound"},
		"no address yet": {world{web: newA, vms: []core.VM{fake.VM("eu", "1", uuidA)}}, "wait on=1 WaitingForAddress"},
		"its VM is held": {
			world: world{web: newA, others: []fake.Node{owner}, vms: []core.VM{vm("1", uuidA)}},
			want:  "wait VMNotFound",
		},
		"a disproved holder": {
			world: world{web: newB, others: []fake.Node{owner}, vms: []core.VM{vm("1", uuidB)}},
			want:  "initialise on=1",
		},
		"a label overrides": {
			world: world{web: fake.Node{New: true, UUID: uuidB, Labels: label}, vms: []core.VM{vm("1", uuidA)}},
			want:  "initialise on=1",
		},
		"but not an owner": {
			world: world{
				web:    fake.Node{New: true, UUID: uuidB, Labels: label},
				others: []fake.Node{owner},
				vms:    []core.VM{vm("1", uuidA)},
			},
			want: "wait UUIDMismatch",
		},
		"another's providerID": {
			world: world{
				web: fake.Node{New: true, UUID: uuidB, Status: ready, ProviderID: "fake://eu/1"},
				vms: []core.VM{vm("1", uuidA), vm("2", uuidB)},
			},
			want: "wait UUIDMismatch",
		},
		"its own VM is stopped": {
			world: world{web: newA, vms: []core.VM{vm("web", uuidA, stopped), vm("2", uuidA)}},
			want:  "wait VMNotFound",
		},
		"elimination is checked": {
			world: world{web: newA, vms: []core.VM{vm("1", uuidA, stopped), vm("2", uuidA)}},
			want:  "wait ReadingPlatform fetch?",
		},
		"not external": {
			world: world{web: fake.Node{UUID: uuidA}, vms: []core.VM{vm("1", uuidA)}},
			want:  "ignore KubeletNotExternal",
		},
		"adopted": {world{web: fake.Node{UUID: uuidA}, vms: []core.VM{vm("1", uuidA)}, settings: adopts}, "adopt on=1"},
		"instances are off": {
			world: world{
				web:      newA,
				vms:      []core.VM{vm("1", uuidA)},
				settings: func(b *core.Backend, _ *fake.Driver) { b.IgnoreNodes = true },
			},
			want: "ignore",
		},
	}.run(t)
}

func TestLimitsAndQueuedUUIDs(t *testing.T) {
	newA := fake.Node{New: true, UUID: uuidA, Status: ready}
	current := fake.Node{On: "1", UUID: uuidA, Status: ready, IP: "10.0.0.1"}
	silent := fake.Node{On: "1", UUID: uuidA}
	cases{
		"as many addresses as allowed": {
			world: world{web: newA, vms: []core.VM{vm("1", uuidA, withAddresses(256))}},
			want:  "initialise on=1",
		},
		"too many for a new Node": {
			world: world{web: newA, vms: []core.VM{vm("1", uuidA, withAddresses(10_000))}},
			want:  "wait on=1 TooManyAddresses",
		},
		"an old Node keeps its own": {
			world: world{web: current, vms: []core.VM{vm("1", uuidA, withAddresses(257))}},
			want:  "none on=1 TooManyAddresses",
		},
		"a namesake is read first": {
			world: world{web: newA, vms: []core.VM{vm("web", "", queued), vm("2", "", queued)}},
			want:  "wait ReadingPlatform fetch?",
		},
		"a queued VM may be a clone": {
			world: world{web: silent, vms: []core.VM{vm("1", uuidA, stopped), vm("2", "", queued)}},
			want:  "keep on=1 ReadingPlatform addresses",
		},
		"a stopped one may be a restore": {
			world: world{web: silent, vms: []core.VM{vm("2", "", queued, stopped)}},
			want:  "keep ReadingPlatform",
		},
	}.run(t)

	tagged := vm("1", uuidA, func(vm *core.VM) { vm.NodeTags = map[string]string{} })
	for i := range maxTags + 1 {
		tagged.NodeTags["tag"+strconv.Itoa(i)] = "true"
	}
	allTags := func(b *core.Backend, _ *fake.Driver) { b.Nodes.Labels.Tags = []string{"*"} }
	decision := world{web: newA, vms: []core.VM{tagged}, settings: allTags}.plan()
	assert.Empty(t, decision.Init.Labels)
	require.Len(t, decision.Warnings, 1)
	assert.Contains(t, decision.Warnings[0].Message, "has 101 that nodes.labels.tags allows, and the limit is 100")
}

func TestReadyNodes(t *testing.T) {
	web := fake.Node{On: "1", UUID: uuidA, Status: ready}
	current := fake.Node{On: "1", UUID: uuidA, Status: ready, IP: "10.0.0.1"}
	madeAgain := fake.Node{On: "1", UUID: uuidB, Status: ready}
	madeAgain.Record = &record.Record{Backend: "lab", Scope: "eu", ID: "1", UUID: uuidA}
	uuidOff := func(b *core.Backend, _ *fake.Driver) { b.Nodes.MatchBy = nil }
	cases{
		"current":       {world{web: current, vms: []core.VM{vm("1", uuidA)}}, "none on=1"},
		"a new address": {world{web: web, vms: []core.VM{vm("1", uuidA)}}, "update on=1 addresses"},
		"no record yet": {
			world: world{
				web: fake.Node{ProviderID: "fake://eu/1", Status: ready, IP: "10.0.0.1"},
				vms: []core.VM{vm("1", uuidA)},
			},
			want: "update on=1 record",
		},
		"another provider's": {
			world: world{web: fake.Node{ProviderID: "rke2://web"}, vms: []core.VM{vm("web", "")}},
			want:  "ignore",
		},
		"a disproved claim": {world{web: web, vms: []core.VM{vm("1", uuidB)}}, "keep UUIDMismatch +1"},
		"with the UUID rule off": {
			world: world{web: web, vms: []core.VM{vm("1", uuidB)}, settings: uuidOff},
			want:  "update on=1 addresses",
		},
		"its UUID is unread": {world{web: web, vms: []core.VM{vm("1", "", unread)}}, "keep ReadingPlatform fetch?"},
		"registered from the new VM": {
			world: world{web: madeAgain, vms: []core.VM{vm("1", uuidB)}},
			want:  "update on=1 addresses record",
		},
		"gone":     {world{web: web}, "keep VMNotFound"},
		"restored": {world{web: web, vms: []core.VM{vm("2", uuidA)}}, "update on=2 StaleProviderID addresses record"},
		"swapped": {
			world: world{
				web:      web,
				others:   []fake.Node{{Name: "db", On: "2", UUID: uuidB}},
				vms:      []core.VM{vm("1", uuidB), vm("2", uuidA)},
				settings: reusesIDs,
			},
			want: "update on=2 StaleProviderID addresses record +1",
		},
		"a shared UUID is no proof": {
			world: world{
				web:    web,
				others: []fake.Node{{Name: "db", On: "3", UUID: uuidA, Status: ready}},
				vms:    []core.VM{vm("2", uuidA), vm("3", uuidA)},
			},
			want: "keep VMNotFound",
		},
		"two on one VM": {
			world: world{
				web:    current,
				others: []fake.Node{{Name: "db", On: "1", UUID: uuidA}},
				vms:    []core.VM{vm("1", uuidA)},
			},
			want: "none on=1 DuplicateNode",
		},
		"a clone is noted": {world{web: current, vms: []core.VM{vm("1", uuidA), vm("2", uuidA)}}, "update on=1 record"},
	}.run(t)
}

func TestDeletion(t *testing.T) {
	web := fake.Node{On: "1", UUID: uuidA}
	withClone, withElder := web, web
	withClone.Record = &record.Record{Backend: "lab", Scope: "eu", ID: "1", UUID: uuidA, Clones: []string{"lab/eu/2"}}
	withElder.Record = &record.Record{Backend: "lab", Scope: "eu", ID: "1", UUID: uuidA, Elders: []string{"lab/eu/2"}}
	onSuccessor := fake.Node{On: "1", UUID: uuidA, IP: "10.0.0.1"}
	onSuccessor.Record = &record.Record{Backend: "lab", Scope: "eu", ID: "2", UUID: uuidA, Rule: "successor"}
	holder := func(vm, uuid string, status v1.ConditionStatus) []fake.Node {
		return []fake.Node{{Name: "db", On: vm, UUID: uuid, Status: status}}
	}
	readAgain := func(result snapshot.Result[core.VM]) func(*snapshot.Snapshot, *snapshot.Backend) {
		result.Began = now
		return func(_ *snapshot.Snapshot, b *snapshot.Backend) { b.LiveVMs[core.Ref{Scope: "eu", ID: "2"}] = result }
	}
	onlyInTheList := func(vms ...core.VM) func(*snapshot.Snapshot, *snapshot.Backend) {
		return func(_ *snapshot.Snapshot, b *snapshot.Backend) {
			b.Watched = true
			b.PutList("eu", vms, nil, now, now)
		}
	}
	otherScopeFailing := func(length time.Duration) func(*snapshot.Snapshot, *snapshot.Backend) {
		return func(_ *snapshot.Snapshot, b *snapshot.Backend) {
			b.AddScope("us")
			b.PutList("us", nil, errDown, now.Add(-length), now)
			b.PutList("us", nil, errDown, now, now)
		}
	}
	failed := snapshot.Result[core.VM]{Err: errDown}
	cases{
		"gone":      {world{web: web}, "delete"},
		"one probe": {world{web: web, probes: oneProbe}, "none"},
		"a failed probe": {
			world: world{web: web, probes: func(_, last *snapshot.Probe) { last.Err = errDown }},
			want:  "keep PlatformUnreadable",
		},
		"an old probe": {world{web: web, probes: func(first, last *snapshot.Probe) {
			ago(first, 12*time.Second)
			ago(last, 2*time.Second)
		}}, "delete final-probe?"},
		"an old last look": {world{web: web, listAge: 2 * time.Second}, "delete last-look?"},
		"no last look":     {world{web: web, listAge: 11 * time.Second}, "none"},
		"a kubelet that reports": {
			world: world{web: fake.Node{On: "1", Status: unhealthy, HeartbeatAge: 7 * time.Minute}},
			want:  "keep VMNotFound",
		},
		"an old heartbeat": {
			world: world{web: fake.Node{On: "1", Status: unhealthy, HeartbeatAge: 8 * time.Minute}},
			want:  "keep VMNotFound",
		},
		"the controller is off": {
			world: world{
				web:  web,
				then: func(s *snapshot.Snapshot, _ *snapshot.Backend) { s.Controllers.Lifecycle = false },
			},
			want: "none",
		},
		"its ID is reused": {world{web: web, vms: []core.VM{vm("1", uuidB)}, settings: reusesIDs}, "delete +1"},
		"made again":       {world{web: web, vms: []core.VM{vm("1", uuidB)}}, "keep UUIDMismatch +1"},
		"for a silent Node": {
			world: world{web: web, others: holder("1", uuidB, ""), vms: []core.VM{vm("1", uuidB)}},
			want:  "keep UUIDMismatch +1",
		},
		"for a Node that reports": {
			world: world{web: web, others: holder("1", uuidB, unhealthy), vms: []core.VM{vm("1", uuidB)}},
			want:  "delete +1",
		},
		"a possible successor":        {world{web: web, vms: []core.VM{vm("2", uuidA)}}, "keep PossibleRestore"},
		"that was seen beside":        {world{web: withClone, vms: []core.VM{vm("2", uuidA)}}, "keep PossibleRestore"},
		"that is older than the Node": {world{web: withElder, vms: []core.VM{vm("2", uuidA)}}, "delete"},
		"that is another's": {
			world: world{web: web, others: holder("2", uuidA, ready), vms: []core.VM{vm("2", uuidA)}},
			want:  "delete",
		},
		"by a disproved claim": {
			world: world{web: web, others: holder("2", uuidB, ready), vms: []core.VM{vm("2", uuidA)}},
			want:  "keep PossibleRestore",
		},
		"a successor stays": {world{web: onSuccessor, vms: []core.VM{vm("2", uuidA)}}, "none on=2 StaleProviderID"},
		"a successor yields": {
			world: world{web: onSuccessor, others: holder("2", uuidA, ready), vms: []core.VM{vm("2", uuidA)}},
			want:  "delete",
		},
		"an unread UUID": {world{web: web, vms: []core.VM{vm("2", "", unread)}}, "keep ReadingPlatform fetch?"},
		"that cannot be read": {
			world: world{web: web, vms: []core.VM{vm("2", "", unread)}, then: readAgain(failed)},
			want:  "keep PossibleRestore fetch?",
		},
		"of a stopped VM": {
			world: world{web: web, vms: []core.VM{vm("2", "", unread, stopped)}, then: readAgain(failed)},
			want:  "delete",
		},
		"that is another": {
			world: world{
				web:  web,
				vms:  []core.VM{vm("2", "", unread)},
				then: readAgain(snapshot.Result[core.VM]{Value: vm("2", uuidB)}),
			},
			want: "delete",
		},
		"on an offline host": {
			world: world{web: web, vms: []core.VM{vm("2", "", unread, on("b"))}, hosts: hosts(core.HostUnreachable)},
			want:  "delete",
		},
		"the watch missed a VM":     {world{web: web, then: onlyInTheList(vm("2", uuidA))}, "keep PossibleRestore"},
		"the watch missed its own":  {world{web: web, then: onlyInTheList(vm("1", uuidA))}, "none"},
		"another scope just failed": {world{web: web, then: otherScopeFailing(time.Second)}, "keep PlatformUnreadable"},
		"another scope is down":     {world{web: web, then: otherScopeFailing(10 * time.Second)}, "delete"},
	}.run(t)
}

func TestTaints(t *testing.T) {
	web := func(status v1.ConditionStatus, taints ...string) fake.Node {
		return fake.Node{On: "1", UUID: uuidA, IP: "10.0.0.1", Status: status, Taints: taints}
	}
	fromTemplate := web("")
	fromTemplate.Record = &record.Record{Backend: "lab", Scope: "eu", ID: "1", UUID: uuidA, ManyClones: true}
	off, on := []core.VM{vm("1", uuidA, stopped)}, []core.VM{vm("1", uuidA)}
	cases{
		"stopped":                {world{web: web(""), vms: off}, "taint on=1 +1"},
		"with out-of-service":    {world{web: web(""), vms: off, settings: withOutOfService}, "taint on=1 +2"},
		"tainted already":        {world{web: web("", shutdown), vms: off}, "none on=1"},
		"one probe":              {world{web: web(""), vms: off, probes: oneProbe}, "none on=1"},
		"a kubelet that reports": {world{web: web(unhealthy), vms: off}, "keep on=1 VMStopped"},
		"a running clone":        {world{web: web(""), vms: append(off, vm("2", uuidA))}, "keep on=1 PossibleRestore"},
		"one of many":            {world{web: fromTemplate, vms: append(off, vm("2", uuidA))}, "taint on=1 +1"},
		"another machine": {
			world: world{web: web(""), vms: []core.VM{vm("1", uuidB, stopped)}},
			want:  "keep UUIDMismatch +1",
		},
		"running again": {
			world: world{web: web("", shutdown, outOfService), vms: on, settings: withOutOfService},
			want:  "update on=1 KubeletSilent -2",
		},
		"only the list says so": {
			world: world{web: web("", shutdown), vms: on, probes: func(_, last *snapshot.Probe) { last.VM = &off[0] }},
			want:  "none on=1",
		},
		"another's taint": {world{web: web("", shutdown, outOfService), vms: on}, "update on=1 -1"},
	}.run(t)
}

func TestTheRecordListsAFewClones(t *testing.T) {
	for clones, want := range map[int]string{
		0:                      `"name"}`,
		2:                      `"elders":["lab/eu/0","lab/eu/1"]}`,
		snapshot.MaxClones + 1: `"name","manyClones":true}`,
	} {
		w := world{web: fake.Node{New: true, UUID: uuidA}, vms: []core.VM{vm("web", uuidA)}}
		for i := range clones {
			w.vms = append(w.vms, vm(strconv.Itoa(i), uuidA))
		}
		d := w.plan()
		require.NotNil(t, d.Init, d.Problem)
		assert.Contains(t, strings.Replace(d.Init.Record.String(), `"rule":"uuid"`, `"rule":"name"`, 1), want)
	}
}

func TestNoRecordMakesALongCondition(t *testing.T) {
	for _, size := range []int{300, 2500, 200_000} {
		for _, field := range []string{"lab", "eu"} {
			text := strings.Replace(`{"backend":"lab","scope":"eu","id":"1"}`, field, strings.Repeat("\u009b", size), 1)
			web := fake.Node{ProviderID: "fake://eu/1", Annotations: map[string]string{record.Annotation: text}}
			d := world{web: web}.plan()
			require.Equal(t, Keep, d.Action)
			assert.LessOrEqual(t, len(d.Problem.Message), 800)
			assert.Contains(t, d.Problem.Message, record.Annotation, "the fix is still there")
		}
	}
}

func TestANodeThatHasLongBeenNotReadyIsProbedBetweenPolls(t *testing.T) {
	for name, c := range map[string]struct {
		vm      core.VM
		taints  []string
		watched bool
		// others counts the other VMs that are being probed.
		others int
		// want is the time until the next probe, or 0 for none.
		want time.Duration
	}{
		"its VM runs":          {vm: vm("1", uuidA), want: closeInterval},
		"its VM is off":        {vm: vm("1", uuidA, stopped), taints: []string{shutdown}, want: closeInterval},
		"many take turns":      {vm: vm("1", uuidA), others: 59, want: 30 * time.Second},
		"too many wait":        {vm: vm("1", uuidA), others: 200},
		"a watch would say so": {vm: vm("1", uuidA), watched: true},
	} {
		d := world{
			web: fake.Node{On: "1", UUID: uuidA, Status: v1.ConditionUnknown, Taints: c.taints}, vms: []core.VM{c.vm},
			then: func(s *snapshot.Snapshot, b *snapshot.Backend) {
				b.Nodes.PollInterval, b.Watched = time.Minute, c.watched
				for i := range c.others {
					other := snapshot.Key{Backend: "lab", Ref: core.Ref{Scope: "eu", ID: "other-" + strconv.Itoa(i)}}
					s.SetProbing(other.Ref.ID, other)
				}
			},
			probes: func(first, _ *snapshot.Probe) { ago(first, time.Hour) },
		}.plan()
		assert.Equal(t, c.want != 0, !d.Probing.IsZero(), name)
		if c.want != 0 {
			assert.Equal(t, c.want, d.RequeueAfter, name)
		}
	}
}
