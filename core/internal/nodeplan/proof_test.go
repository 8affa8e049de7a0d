package nodeplan

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/proof"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// These tests follow the rules under "Proof" and "What a kubelet can claim" in docs/nodes.md.

func on(host string) func(*core.VM) { return func(vm *core.VM) { vm.Host, vm.Zone = host, host } }

func in(state core.State) func(*core.VM) { return func(vm *core.VM) { vm.State = state } }

func copies(all ...core.Copy) func(*core.VM) { return func(vm *core.VM) { vm.Copies = all } }

// hosts returns the host "a", which has long been up, and "b" in the given state.
func hosts(b core.HostState) []core.Host {
	booted := start.Add(-time.Hour)
	return []core.Host{{Name: "a", State: core.HostUp, Since: booted}, {Name: "b", State: b, Since: booted}}
}

// ranOn returns a silent Node whose VM "1" was last seen running on a host.
func ranOn(host string, changes ...func(*record.Record)) fake.Node {
	recorded := &record.Record{Backend: "lab", Scope: "eu", ID: "1", Name: "1", UUID: uuidA, Host: host}
	for _, change := range changes {
		change(recorded)
	}
	labels := map[string]string{snapshot.HostLabel: host, v1.LabelTopologyZone: host}
	return fake.Node{On: "1", UUID: uuidA, IP: "10.0.0.1", Record: recorded, Labels: labels}
}

func own(changes ...func(*core.VM)) []core.VM { return []core.VM{vm("1", uuidA, changes...)} }

func TestNotSeenRunningIsNotStopped(t *testing.T) {
	const taint, unreachable, unknown = "taint on=1 +1", "keep on=1 PlatformUnreadable", "keep on=1 VMStateUnknown"
	up := hosts(core.HostUp)
	down := hosts(core.HostUnreachable)
	fenced := hosts(core.HostFenced)
	ended, spare := core.Copy{Host: "a", State: core.Stopped}, core.Copy{Host: "a", State: core.Stopped, Spare: true}
	silent := core.Copy{Host: "b"}
	unwitnessed := func(vm *core.VM) { vm.Unwitnessed = true }
	lost := ranOn("a", func(r *record.Record) { r.Lost = true })
	released := ranOn("b", func(r *record.Record) { r.Host = "" })
	for name, c := range map[string]struct {
		web   fake.Node
		hosts []core.Host
		vms   []core.VM
		want  string
	}{
		"its host says so": {ranOn("a"), down, own(on("a"), stopped), taint},
		"its host is in maintenance": {
			ranOn("b"), hosts(core.HostInMaintenance), own(on("b"), stopped),
			"taint on=1 HostInMaintenance +1",
		},
		"a row of an unreachable host":   {ranOn("b"), down, own(on("b"), stopped), unreachable},
		"a row of a removed host":        {ranOn("c"), up, own(on("c"), stopped), unreachable},
		"its host is fenced":             {ranOn("b"), fenced, own(on("b")), taint},
		"a definition on another host":   {ranOn("b"), down, own(on("a"), stopped), unreachable},
		"by the label of an old release": {released, down, own(on("a"), stopped), unreachable},
		"moved from a fenced host":       {ranOn("b"), fenced, own(on("a"), stopped), taint},
		"migrated, then powered off":     {ranOn("b"), up, own(on("a"), stopped, copies(spare)), taint},
		"migrated unseen":                {ranOn("a"), down, own(on("a"), stopped, copies(spare, silent)), unknown},
		"another host is silent":         {ranOn("a"), down, own(on("a"), stopped, copies(ended, silent)), taint},
		"an older run ended here": {
			ranOn("b"), up, own(on("a"), stopped, copies(ended, core.Copy{Host: "c"})), unreachable,
		},
		"suspended":                   {ranOn("a"), up, own(on("a"), in(core.Suspended)), "keep on=1 VMSuspended"},
		"migrating":                   {ranOn("a"), up, own(on("a"), in(core.Changing)), "none on=1"},
		"failed on a host that is up": {lost, up, own(on("a"), stopped, unwitnessed), taint},
		"failed on a hidden host":     {lost, nil, own(on("a"), stopped, unwitnessed), unknown},
		"and then removed":            {lost, nil, own(stopped), unknown},
		"declared dead":               {lost, up, own(on("a"), in(core.Unknown), unwitnessed), unknown},
	} {
		followMigration := func(b *core.Backend, _ *fake.Driver) { b.Nodes.FollowMigration = true }
		decision := world{web: c.web, hosts: c.hosts, vms: c.vms, settings: followMigration}.plan()
		assert.Equal(t, c.want, summary(decision), name)
		assert.Empty(t, decision.Metadata.Labels, "%s: the labels stay where the VM last ran", name)
	}
}

func TestTheRecordFollowsARunningVM(t *testing.T) {
	decision := world{web: ranOn("a"), hosts: hosts(core.HostUp), vms: own(on("b"))}.plan()
	assert.Equal(t, "b", decision.Record.Host)
	assert.Equal(t, "b", decision.Metadata.Labels[snapshot.HostLabel])

	both := copies(core.Copy{Host: "a", State: core.Running}, core.Copy{Host: "b", State: core.Running})
	decision = world{web: ranOn("a"), hosts: hosts(core.HostUp), vms: own(on("b"), both)}.plan()
	assert.Equal(t, "none on=1 VMAmbiguous", summary(decision))

	failed := own(on("b"), stopped, func(vm *core.VM) { vm.Unwitnessed = true })
	assert.True(t, world{web: ranOn("a"), hosts: hosts(core.HostUp), vms: failed}.plan().Record.Lost)
}

func TestEveryPassingStateEnds(t *testing.T) {
	idle := own(on("a"), in(core.Changing), func(vm *core.VM) { vm.Idle = true })
	onBoot := own(on("a"), stopped, func(vm *core.VM) { vm.StartsWithHost = true })
	booted := func(age time.Duration) []core.Host {
		return []core.Host{{Name: "a", State: core.HostUp, Since: now.Add(-age)}}
	}
	noUptime := []core.Host{{Name: "a", State: core.HostUp}}
	sawItRun := func(_ *snapshot.Snapshot, b *snapshot.Backend) {
		b.PutVM(vm("1", uuidA, on("a"), func(vm *core.VM) { vm.StartsWithHost = true }), start)
		b.PutVM(onBoot[0], now)
	}
	forLong := func(first, _ *snapshot.Probe) { ago(first, proof.IdleLimit) }
	web := ranOn("a")
	cases{
		"about to start":      {world{web: web, vms: idle}, "keep on=1 VMStopped"},
		"for too long":        {world{web: web, vms: idle, probes: forLong}, "taint on=1 +1"},
		"its host is booting": {world{web: web, vms: onBoot, hosts: booted(40 * time.Second)}, "keep on=1 VMStopped"},
		"its host has booted": {world{web: web, vms: onBoot, hosts: booted(proof.BootLimit)}, "taint on=1 +1"},
		"it has run since": {
			world: world{web: web, vms: onBoot, hosts: booted(2 * time.Minute), then: sawItRun},
			want:  "taint on=1 +1",
		},
		"or so an old row says": {
			world: world{web: web, vms: onBoot, hosts: booted(25 * time.Second), then: sawItRun},
			want:  "keep on=1 VMStopped",
		},
		"a new leader":         {world{web: web, vms: onBoot, hosts: noUptime}, "keep on=1 VMStopped"},
		"that has seen it run": {world{web: web, vms: onBoot, hosts: noUptime, then: sawItRun}, "taint on=1 +1"},
	}.run(t)
}

func TestAbsenceCountsOnlyWhereTheVMCouldBe(t *testing.T) {
	web := fake.Node{On: "1", UUID: uuidA}
	second := func(provider string) []core.Backend {
		far := core.Backend{Name: "far", Provider: provider, Driver: fake.New("us"), Nodes: core.DefaultNodeSettings()}
		return []core.Backend{far}
	}
	failing := func(s *snapshot.Snapshot, _ *snapshot.Backend) {
		s.Backend("far").PutList("us", nil, errDown, now.Add(-time.Hour), now.Add(-time.Hour))
		s.Backend("far").PutList("us", nil, errDown, now, now)
	}
	hanging := func(length time.Duration) func(*snapshot.Snapshot, *snapshot.Backend) {
		return func(s *snapshot.Snapshot, _ *snapshot.Backend) { s.Backend("far").BeginList("us", now.Add(-length)) }
	}
	cases{
		"the same driver fails": {
			world: world{web: web, backends: second("fake"), then: failing},
			want:  "keep PlatformUnreadable",
		},
		"the same driver hangs":    {world{web: web, backends: second("fake"), then: hanging(time.Hour)}, "none"},
		"another driver fails":     {world{web: web, backends: second("other"), then: failing}, "delete"},
		"another driver is slow":   {world{web: web, backends: second("other"), then: hanging(time.Second)}, "none"},
		"another driver hangs":     {world{web: web, backends: second("other"), then: hanging(patience)}, "delete"},
		"its host is still listed": {world{web: ranOn("b"), hosts: hosts(core.HostUnreachable)}, "delete"},
		"its host is not":          {world{web: ranOn("c"), hosts: hosts(core.HostUp)}, "keep WrongScope"},
		"a VM of a removed host": {
			world: world{web: ranOn("a"), hosts: hosts(core.HostUp), vms: []core.VM{vm("2", "", queued, on("c"))}},
			want:  "delete",
		},
	}.run(t)
}

func TestAPlatformIsKnownByMoreThanItsName(t *testing.T) {
	old, moved := []string{"https://old"}, []string{"https://new"}
	recordOn := func(servers []string, node fake.Node, vm core.VM) *record.Record {
		return world{web: node, vms: []core.VM{vm}, servers: servers}.plan().Record
	}
	web := fake.Node{On: "1", UUID: uuidA, IP: "10.0.0.1"}
	released := web
	web.Record = recordOn(old, web, vm("1", uuidA))
	require.NotEmpty(t, web.Record.Server)
	readyWeb, readyElsewhere := web, web
	readyWeb.Status = ready
	readyElsewhere.Status, readyElsewhere.IP = ready, "10.0.0.9"

	db := fake.Node{Name: "db", On: "2", UUID: uuidB, Status: ready}
	newcomer := db
	newcomer.Record = recordOn(moved, db, vm("2", uuidB))
	db.Record = recordOn(old, db, vm("2", uuidB))
	db.Record = recordOn(moved, db, vm("2", uuidB))
	theirs, namesake := []core.VM{vm("2", uuidB)}, own(func(vm *core.VM) { vm.UUIDFromName = true })
	cases{
		"the pool shrinks to nothing": {world{web: web, servers: old}, "delete"},
		"another URL comes first":     {world{web: web, servers: slices.Concat(moved, old)}, "delete"},
		"another server":              {world{web: web, servers: moved}, "keep WrongScope"},
		"with a stranger of its ID": {
			world: world{web: web, servers: moved, vms: []core.VM{vm("1", uuidB)}, settings: reusesIDs},
			want:  "keep WrongScope",
		},
		"with a namesake":          {world{web: readyElsewhere, servers: moved, vms: namesake}, "keep WrongScope"},
		"that has its address":     {world{web: readyWeb, servers: moved, vms: namesake}, "update on=1 record"},
		"with its own VM":          {world{web: web, servers: moved, vms: own(stopped)}, "taint on=1 record +1"},
		"with another recorded VM": {world{web: web, servers: moved, vms: theirs, others: []fake.Node{db}}, "delete"},
		"with a new Node's VM": {
			world: world{web: web, servers: moved, vms: theirs, others: []fake.Node{newcomer}},
			want:  "keep WrongScope",
		},
		"recorded with no server": {world{web: released, servers: old}, "keep VMNeverSeen"},
		"beside a visible VM": {
			world: world{web: released, servers: moved, vms: theirs, others: []fake.Node{db}},
			want:  "delete",
		},
	}.run(t)
}

func TestAClonesNoteIsRevised(t *testing.T) {
	web := ranOn("", func(r *record.Record) { r.Clones = []string{"lab/eu/2"} })
	web.Status = ready
	clone := []core.VM{vm("2", uuidA)}
	heard := func(s *snapshot.Snapshot, _ *snapshot.Backend) {
		web.Name = "web"
		s.Nodes.Observe(web.Object(now.Add(time.Second)), now.Add(-time.Second))
	}
	goneForLong := func(first, _ *snapshot.Probe) { ago(first, outlivedAfter) }
	const follows = "update on=2 StaleProviderID record"
	cases{
		"a dead Node looks Ready for a while": {world{web: web, vms: clone}, "keep VMNotFound"},
		"its kubelet is heard":                {world{web: web, vms: clone, then: heard}, follows},
		"after the last list": {
			world: world{web: web, vms: clone, then: heard, listAge: 5 * time.Second},
			want:  "keep VMNotFound",
		},
		"it stays Ready": {world{web: web, vms: clone, probes: goneForLong}, follows},
	}.run(t)
}

func TestATaintMeansWhatItsReadersTakeItToMean(t *testing.T) {
	web := fake.Node{On: "1", UUID: uuidA, IP: "10.0.0.1", Labels: map[string]string{"owned-by": "1"}}
	destroys := func(_ *core.Backend, driver *fake.Driver) { driver.Character.DestroyerLabel = "owned-by" }
	both := func(b *core.Backend, driver *fake.Driver) {
		destroys(b, driver)
		withOutOfService(b, driver)
	}
	failed := own(stopped, func(vm *core.VM) { vm.Failed = true })
	cases{
		"stopped":             {world{web: web, vms: own(stopped), settings: destroys}, "keep on=1 VMStopped"},
		"failed":              {world{web: web, vms: failed, settings: destroys}, "taint on=1 +1"},
		"on another platform": {world{web: web, vms: own(stopped)}, "taint on=1 +1"},
	}.run(t)
	added := world{web: web, vms: own(stopped), settings: both}.plan().AddTaints
	require.Len(t, added, 1)
	assert.Equal(t, outOfService, added[0].Key)
}

func TestWhatWeSetWeTakeBack(t *testing.T) {
	ourShutdown, operators := shutdownTaint, OutOfServiceTaint
	ourShutdown.TimeAdded, operators.Value = new(metav1.NewTime(start)), "nodeshutdown"
	for name, c := range map[string]struct {
		taints   []v1.Taint
		status   v1.ConditionStatus
		vms      []core.VM
		settings func(*core.Backend, *fake.Driver)
		removed  int
	}{
		"ours, with the setting off": {taints: []v1.Taint{ourShutdown, OutOfServiceTaint}, vms: own(), removed: 2},
		"ours alone":                 {taints: []v1.Taint{OutOfServiceTaint}, vms: own(), removed: 1},
		"ours, with no VM in sight":  {taints: []v1.Taint{OutOfServiceTaint}, status: ready, removed: 1},
		"ours, while the VM is off":  {taints: []v1.Taint{ourShutdown, OutOfServiceTaint}, vms: own(stopped)},
		"a heartbeat of unknown age": {taints: []v1.Taint{ourShutdown}, status: unhealthy, vms: own(stopped)},
		"an operator's": {
			taints:  []v1.Taint{ourShutdown, operators},
			status:  ready,
			vms:     own(),
			removed: 1,
		},
		"an operator's, with it on": {
			taints:   []v1.Taint{ourShutdown, operators},
			vms:      own(),
			settings: withOutOfService,
			removed:  1,
		},
		"an earlier release's": {
			taints:   []v1.Taint{shutdownTaint, operators},
			vms:      own(),
			settings: withOutOfService,
			removed:  2,
		},
		"the wrong VM has gone": {taints: []v1.Taint{wrongVMTaint}, status: ready, vms: own(), removed: 1},
		"the wrong VM is still there": {
			taints: []v1.Taint{wrongVMTaint},
			status: ready,
			vms:    []core.VM{vm("1", uuidB)},
		},
		"the wrong VM cannot be told from": {
			taints: []v1.Taint{wrongVMTaint},
			status: ready,
			vms:    []core.VM{vm("1", "", unread)},
		},
	} {
		taint := func(s *snapshot.Snapshot, _ *snapshot.Backend) { s.Nodes.Get("web").Spec.Taints = c.taints }
		web := fake.Node{On: "1", UUID: uuidA, Status: c.status}
		decision := world{web: web, vms: c.vms, settings: c.settings, then: taint}.plan()
		assert.Len(t, decision.RemoveTaints, c.removed, name)
	}
}

func TestAKubeletHarmsNoOtherNode(t *testing.T) {
	silent, newcomer := fake.Node{On: "1", UUID: uuidA}, fake.Node{New: true, UUID: uuidA, Status: ready}
	forged := &record.Record{Backend: "lab", Scope: "eu", ID: "2", UUID: uuidA, Rule: "successor"}
	forger := func(uuid string) []fake.Node {
		return []fake.Node{{Name: "liar", On: "9", UUID: uuid, Status: ready, Record: forged}}
	}
	squatter := []fake.Node{{Name: "liar", On: "2", Status: ready}}
	restored, twins := []core.VM{vm("2", uuidA)}, []core.VM{vm("1", uuidA, stopped), vm("2", uuidA)}
	named := []core.VM{vm("2", "", func(vm *core.VM) { vm.Name = "web" })}
	cases{
		"a forged record":    {world{web: silent, others: forger(""), vms: restored}, "keep PossibleRestore"},
		"with a forged UUID": {world{web: silent, others: forger(uuidA), vms: restored}, "keep PossibleRestore"},
		"gets no Node tainted": {
			world: world{web: silent, others: forger(uuidA), vms: twins},
			want:  "keep on=1 PossibleRestore addresses",
		},
		"locks no UUID out":       {world{web: newcomer, others: forger(""), vms: restored}, "initialise on=2"},
		"nor a name":              {world{web: newcomer, others: forger(""), vms: named}, "initialise on=2"},
		"another VM's providerID": {world{web: newcomer, others: squatter, vms: restored}, "initialise on=2"},
		"gets no Node deleted":    {world{web: silent, others: squatter, vms: restored}, "keep PossibleRestore"},
		"and yields to its owner": {
			world: world{web: squatter[0], others: []fake.Node{{Name: "db", On: "2", UUID: uuidA}}, vms: restored},
			want:  "keep UUIDMismatch",
		},
	}.run(t)
}
