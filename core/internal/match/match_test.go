package match

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const (
	uuidA, uuidB = fake.UUIDA, fake.UUIDB
	machineID    = "3d1219c7c4c5404aaa1f6d2a48adfda4"
)

var registered = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// Node is the Node that a test is about. Its kubelet reports, unless it is silent.
type Node struct {
	Name, ProviderID, InstanceID, SystemUUID string
	Record                                   *record.Record
	New, silent                              bool
}

func (n Node) facts() *snapshot.Node {
	node := fake.Node{
		Name: n.Name, ProviderID: n.ProviderID, UUID: n.SystemUUID,
		Record: n.Record, New: n.New, Status: v1.ConditionTrue,
	}
	if n.InstanceID != "" {
		node.Labels = map[string]string{snapshot.InstanceIDLabel: n.InstanceID}
	}
	if n.silent {
		node.Status = v1.ConditionUnknown
	}
	return snapshot.NewNode(node.Object(registered), registered)
}

// machine is a VM of region "eu", with what others know of it.
type machine struct {
	id, name, uuid, hostname, guest string
	state                           core.State
	// started is set if a live read would show that a VM which is listed as stopped runs.
	unread, queued, unasked, started bool
	// silentFor is how long after registration its guest last failed to answer.
	silentFor time.Duration
	// holder is a Node that is bound to it. Unless it has a name, it is named after the VM.
	holder *fake.Node
}

type world struct {
	View
	*snapshot.Backend
}

func newWorld(machines ...machine) world {
	s := NewSnapshot(core.Backend{Name: "lab", Driver: fake.New("eu"), Nodes: core.DefaultNodeSettings()})
	w := world{NewView(s, registered), s.Backends[0]}
	w.PutList("eu", nil, nil, registered, registered)
	w.Surveys[snapshot.AllGuests] = snapshot.Survey{Since: registered}
	w.Surveys[snapshot.GuestsWithoutUUID] = snapshot.Survey{Since: registered}
	for _, m := range machines {
		vm := fake.VM("eu", m.id, m.uuid)
		vm.Hostname = m.hostname
		vm.GuestAgent = m.guest != ""
		vm.UUIDUnread = m.unread || m.queued
		vm.UUIDQueued = m.queued
		vm.Name, vm.State = cmp.Or(m.name, m.id), cmp.Or(m.state, core.Running)
		w.PutVM(vm, registered)
		if m.started {
			vm.State = core.Running
		}
		w.LiveVMs[vm.Ref] = snapshot.Result[core.VM]{Value: vm, Began: registered}
		if m.silentFor > 0 {
			failure := snapshot.Result[string]{Err: errors.New("silent"), Began: registered.Add(m.silentFor)}
			w.SetGuestHostname(vm.Ref, failure)
		} else if !m.unasked {
			w.SetGuestHostname(vm.Ref, snapshot.Result[string]{Value: m.guest, Began: registered})
		}
		if m.holder != nil {
			holder := *m.holder
			holder.Name, holder.On = cmp.Or(holder.Name, "on-"+m.id), m.id
			s.Nodes.Observe(holder.Object(registered), registered)
		}
	}
	return w
}

// result is "<VM ID> by <rule>", or the reason to wait.
func (w world) result(node Node) string {
	node.New = true
	outcome := w.Find(node.facts())
	if outcome.Problem != nil {
		return outcome.Problem.Reason
	}
	return outcome.VM.Ref.ID + " by " + string(outcome.Rule)
}

var ready, notReady = &fake.Node{Status: v1.ConditionTrue}, &fake.Node{}

func TestFind(t *testing.T) {
	for name, c := range map[string]struct {
		node     Node
		machines []machine
		want     string
	}{
		"providerID is final": {
			node:     Node{Name: "web", ProviderID: "fake://eu/1"},
			machines: []machine{{id: "1", uuid: uuidA, state: core.Stopped}, {id: "web", uuid: uuidB}},
			want:     "1 by providerID",
		},
		"providerID against the UUID": {
			node:     Node{Name: "web", ProviderID: "fake://eu/1", SystemUUID: uuidB},
			machines: []machine{{id: "1", uuid: uuidA}, {id: "web", uuid: uuidB}},
			want:     "UUIDMismatch",
		},
		"providerID has no fallback": {
			node:     Node{Name: "web", ProviderID: "fake://eu/1"},
			machines: []machine{{id: "web"}},
			want:     "VMNotFound",
		},
		"providerID of another scope": {
			node:     Node{Name: "web", ProviderID: "fake://us/web"},
			machines: []machine{{id: "web"}},
			want:     "WrongScope",
		},
		"foreign providerID goes on": {
			node:     Node{Name: "web", ProviderID: "rke2://web"},
			machines: []machine{{id: "web"}},
			want:     "web by name",
		},
		"label overrides UUID": {
			node:     Node{InstanceID: "DB", SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA}, {id: "2", name: "db", holder: ready}},
			want:     "2 by instanceID",
		},
		"label takes an ID first": {
			node:     Node{InstanceID: "2"},
			machines: []machine{{id: "1", name: "2"}, {id: "2", name: "db"}},
			want:     "2 by instanceID",
		},
		"label has no fallback": {Node{Name: "web", InstanceID: "db"}, []machine{{id: "web"}}, "VMNotFound"},
		"label is narrowed": {
			node:     Node{InstanceID: "db", SystemUUID: uuidA},
			machines: []machine{{id: "1", name: "db"}, {id: "2", name: "db", uuid: uuidA}, {id: "3", uuid: uuidA}},
			want:     "2 by uuid",
		},
		"UUID overrides name": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web"}, {id: "1", uuid: uuidA}},
			want:     "1 by uuid",
		},
		"clones narrowed by name": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web", uuid: uuidA}, {id: "1", uuid: uuidA}},
			want:     "web by name",
		},
		"a name outside a tie": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA}, {id: "2", uuid: uuidA}, {id: "web"}},
			want:     "VMAmbiguous",
		},
		"clones narrowed by guest": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA, guest: "db"}, {id: "2", uuid: uuidA, guest: "web"}},
			want:     "2 by guestHostname",
		},
		"stopped clone": {
			node: Node{SystemUUID: uuidA},
			machines: []machine{
				{id: "1", uuid: uuidA, state: core.Stopped},
				{id: "2", uuid: uuidA, state: core.Changing},
			},
			want: "2 by uuid",
		},
		"stopped in the list only": {
			node:     Node{SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA, state: core.Stopped, started: true}, {id: "2", uuid: uuidA}},
			want:     "ReadingPlatform",
		},
		"a silent Node may be the stopped one": {
			node:     Node{SystemUUID: uuidA, silent: true},
			machines: []machine{{id: "1", uuid: uuidA, state: core.Stopped}, {id: "2", uuid: uuidA}},
			want:     "VMAmbiguous",
		},
		"it waits for its own clone": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web", uuid: uuidA, holder: ready}, {id: "2", uuid: uuidA}},
			want:     "VMNotFound",
		},
		"also by its guest": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA, guest: "web", holder: ready}, {id: "2", uuid: uuidA}},
			want:     "VMNotFound",
		},
		"a namesake may be a clone": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web", unread: true}, {id: "2", uuid: uuidA}},
			want:     "ReadingPlatform",
		},
		"VM of an unhealthy Node": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "web", holder: &fake.Node{Status: v1.ConditionFalse}}},
			want:     "VMNotFound",
		},
		"VM of a Ready Node": {Node{Name: "web"}, []machine{{id: "web", holder: ready}}, "VMNotFound"},
		"VM of a dead Node":  {Node{Name: "web"}, []machine{{id: "web", holder: notReady}}, "web by name"},
		"its own claim": {
			node:     Node{Name: "other"},
			machines: []machine{{id: "other", holder: &fake.Node{Name: "other", Status: v1.ConditionTrue}}},
			want:     "other by name",
		},
		"UUID refuses a name": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web", hostname: "web", guest: "web", uuid: uuidB}},
			want:     "VMNotFound",
		},
		"machine-id refuses nothing": {
			node:     Node{Name: "web", SystemUUID: machineID},
			machines: []machine{{id: "web", uuid: uuidB}},
			want:     "web by name",
		},
		"unread UUID is awaited": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web", unread: true}},
			want:     "ReadingPlatform",
		},
		"unread UUID cannot refuse": {Node{Name: "web"}, []machine{{id: "web", unread: true}}, "web by name"},
		"a queued UUID holds up a UUID alone": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA}, {id: "2", queued: true}},
			want:     "ReadingPlatform",
		},
		"and a name alone": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web"}, {id: "2", queued: true}},
			want:     "ReadingPlatform",
		},
		"and a guest": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "1", guest: "web"}, {id: "2", queued: true}},
			want:     "ReadingPlatform",
		},
		"but not a name with its UUID": {
			node:     Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{{id: "web", uuid: uuidA}, {id: "2", queued: true}},
			want:     "web by uuid",
		},
		"nor a label": {
			node:     Node{InstanceID: "1", SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA}, {id: "2", queued: true}},
			want:     "1 by instanceID",
		},
		"and a stopped one holds up nothing": {
			node:     Node{SystemUUID: uuidA},
			machines: []machine{{id: "1", uuid: uuidA}, {id: "2", queued: true, state: core.Stopped}},
			want:     "1 by uuid",
		},
		"whole name first": {
			node:     Node{Name: "web.example.com"},
			machines: []machine{{id: "1", name: "web"}, {id: "2", name: "Web.Example.com"}},
			want:     "2 by name",
		},
		"an address has no label": {Node{Name: "10.0.0.1"}, []machine{{id: "10", hostname: "10"}}, "VMNotFound"},
		"name overrides hostname": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "web"}, {id: "1", hostname: "web"}},
			want:     "web by name",
		},
		"hostname with a domain": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "1", hostname: "WEB.example.com."}},
			want:     "1 by hostname",
		},
		"another domain": {
			node:     Node{Name: "web.a.com"},
			machines: []machine{{id: "1", hostname: "web.b.com", guest: "web.b.com"}},
			want:     "VMNotFound",
		},
		"hostname overrides guest": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "1", hostname: "web"}, {id: "2", guest: "web"}},
			want:     "1 by hostname",
		},
		"every guest is heard first": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "1", guest: "web"}, {id: "2", guest: "web", unasked: true}},
			want:     "ReadingPlatform",
		},
		"a silent guest is awaited": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "1", guest: "web"}, {id: "2", guest: "web", silentFor: time.Second}},
			want:     "ReadingPlatform",
		},
		"but not for ever": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "1", guest: "web"}, {id: "2", guest: "web", silentFor: time.Minute}},
			want:     "1 by guestHostname",
		},
		"unless it is a clone": {
			node: Node{Name: "web", SystemUUID: uuidA},
			machines: []machine{
				{id: "1", uuid: uuidA, guest: "web"},
				{id: "2", uuid: uuidA, guest: "web", silentFor: time.Hour},
			},
			want: "VMAmbiguous",
		},
		"a bound guest is not heard": {
			node:     Node{Name: "web"},
			machines: []machine{{id: "1", guest: "web", holder: notReady}},
			want:     "VMNotFound",
		},
	} {
		assert.Equal(t, c.want, newWorld(c.machines...).result(c.node), name)
	}
}

func TestNothingBindsOnOldOrMissingData(t *testing.T) {
	byName, byUUID := Node{Name: "web"}, Node{SystemUUID: uuidA}
	down, earlier := errors.New("down"), registered.Add(-time.Second)
	listed := func(id string, err error, began time.Time) func(*snapshot.Backend) {
		return func(b *snapshot.Backend) {
			b.PutList("eu", []core.VM{fake.VM("eu", id, map[string]string{"web": uuidA}[id])}, err, began, began)
		}
	}
	partly := core.PartialError{Cause: down}
	notRead := func(b *snapshot.Backend) { b.SetWatchStatus("eu", snapshot.ErrNotRead, registered) }
	watched := func(b *snapshot.Backend) {
		listed("web", nil, earlier)(b)
		b.SetWatchStatus("eu", nil, earlier)
	}
	otherRegionDown := func(b *snapshot.Backend) {
		b.AddScope("us")
		b.PutList("us", nil, down, registered, registered)
	}
	for name, c := range map[string]struct {
		change         func(*snapshot.Backend)
		byName, byUUID string
	}{
		"not read yet":          {notRead, "ReadingPlatform", "ReadingPlatform"},
		"read before":           {listed("web", nil, earlier), "ReadingPlatform", "ReadingPlatform"},
		"watched":               {watched, "web by name", "web by uuid"},
		"down":                  {listed("web", down, registered), "PlatformUnreadable", "PlatformUnreadable"},
		"another Node's region": {otherRegionDown, "web by name", "web by uuid"},
		"in the part read":      {listed("web", partly, registered), "PlatformUnreadable", "web by uuid"},
		"in an old part":        {listed("web", partly, earlier), "PlatformUnreadable", "PlatformUnreadable"},
		"in the part unread":    {listed("other", partly, registered), "PlatformUnreadable", "PlatformUnreadable"},
	} {
		w := newWorld(machine{id: "web", uuid: uuidA})
		c.change(w.Backend)
		assert.Equal(t, c.byName, w.result(byName), name)
		assert.Equal(t, c.byUUID, w.result(byUUID), name)
	}

	w := newWorld(machine{id: "web", uuid: uuidA})
	other := NewSnapshot(core.Backend{Name: "other", Driver: fake.New("us")}).Backends[0]
	other.PutList("us", nil, down, registered, registered)
	w.Backends = append(w.Backends, other)
	assert.Equal(t, "PlatformUnreadable", w.result(byName), "another backend is down")
	assert.Equal(t, "web by uuid", w.result(byUUID), "another backend is down")
}

func TestEliminationDoesNotTrustAWatch(t *testing.T) {
	node, clones := Node{SystemUUID: uuidA}, []machine{{id: "1", uuid: uuidA, holder: ready}, {id: "2", uuid: uuidA}}
	w := newWorld(clones...)
	w.Watched = true
	for ids, want := range map[string]string{"12": "2 by uuid", "123": "ReadingPlatform"} {
		var vms []core.VM
		for _, id := range ids {
			vms = append(vms, fake.VM("eu", string(id), uuidA))
		}
		w.PutList("eu", vms, nil, registered, registered)
		assert.Equal(t, want, w.result(node))
	}
}

func TestOnlyGuestsThatCouldBeTheNodeAreAsked(t *testing.T) {
	w := newWorld(
		machine{id: "free", guest: "x"}, machine{id: "no-agent"}, machine{id: "bound", guest: "x", holder: notReady},
		machine{id: "paused", guest: "x", state: core.Changing}, machine{id: "refused", guest: "x", uuid: uuidB})
	surveys := w.Find(Node{Name: "web", SystemUUID: uuidA}.facts()).Surveys
	require.Len(t, surveys, 1)
	ask := w.Free(surveys[0], nil)
	require.Len(t, ask, 1)
	assert.Equal(t, "free", ask[0].VM.Name)
	assert.Empty(t, w.Find(Node{Name: "free"}.facts()).Surveys)
}

func TestSuccessor(t *testing.T) {
	recorded := &record.Record{Backend: "lab", Scope: "eu", ID: "1", Name: "old", UUID: uuidA}
	for name, c := range map[string]struct {
		traits     core.Traits
		machines   []machine
		candidates int
		successor  string
	}{
		"same UUID":            {machines: []machine{{id: "2", uuid: uuidA}}, candidates: 1, successor: "2"},
		"a stopped spare":      {machines: []machine{{id: "2", uuid: uuidA, state: core.Stopped}}, candidates: 1},
		"two twins":            {machines: []machine{{id: "2", uuid: uuidA}, {id: "3", uuid: uuidA}}, candidates: 2},
		"twin of a Ready Node": {machines: []machine{{id: "2", uuid: uuidA, holder: ready}}},
		"twin of a dead Node":  {machines: []machine{{id: "2", uuid: uuidA, holder: notReady}}, candidates: 1},
		"same name":            {machines: []machine{{id: "2", name: "old", uuid: uuidB}}},
		"same name where it counts": {
			traits:     core.Traits{RestoresByName: true},
			machines:   []machine{{id: "2", name: "old", uuid: uuidB}},
			candidates: 1,
			successor:  "2",
		},
	} {
		w := newWorld(c.machines...)
		w.Traits = c.traits
		target := w.Locate(Node{Name: "web", ProviderID: "fake://eu/1", Record: recorded}.facts())
		assert.Len(t, target.RestoreCandidates(), c.candidates, name)
		var successor string
		if vm := target.Successor(false); vm != nil {
			successor = vm.Ref.ID
		}
		assert.Equal(t, c.successor, successor, name)
	}
}

func TestAClaimOnAVMWithAnotherUUID(t *testing.T) {
	recorded := &record.Record{Backend: "lab", Scope: "eu", ID: "1", UUID: uuidA}
	byLabel := &record.Record{Backend: "lab", Scope: "eu", ID: "1", UUID: uuidB, Rule: "instanceID"}
	for name, c := range map[string]struct {
		node Node
		// The verdicts are those with the uuid rule on and off, and then the same where IDs are reused.
		want []Verdict
	}{
		"by the record":            {Node{Record: recorded}, []Verdict{Holds, Holds, Replaced, Replaced}},
		"by the Node":              {Node{SystemUUID: uuidA}, []Verdict{Disproved, Holds, Replaced, Replaced}},
		"the guest has it too now": {Node{Record: recorded, SystemUUID: uuidB}, []Verdict{Holds, Holds, Holds, Holds}},
		"a machine-id":             {Node{SystemUUID: machineID}, []Verdict{Holds, Holds, Holds, Holds}},
		"a label":                  {Node{SystemUUID: uuidA, InstanceID: "1"}, []Verdict{Holds, Holds, Holds, Holds}},
		"bound by a label": {
			node: Node{SystemUUID: uuidA, Record: byLabel, silent: true},
			want: []Verdict{Holds, Holds, Holds, Holds},
		},
		"a label for an older VM": {
			node: Node{SystemUUID: uuidA, InstanceID: "1", Record: recorded},
			want: []Verdict{Disproved, Holds, Replaced, Replaced},
		},
	} {
		c.node.ProviderID = "fake://eu/1"
		for i, want := range c.want {
			w := newWorld(machine{id: "1", uuid: uuidB})
			w.Traits.ReusesIDs = i >= 2
			if i%2 == 1 {
				w.Backend.Nodes.MatchBy = nil
			}
			assert.Equal(t, want, w.Locate(c.node.facts()).Judge(slices.Collect(w.VMs.All())[0]), "%s, %d", name, i)
		}
	}
}

func TestARecordFromElsewhereRaisesDoubt(t *testing.T) {
	w := newWorld(machine{id: "1"})
	locate := func(r record.Record) Target { return w.Locate(Node{ProviderID: "fake://eu/1", Record: &r}.facts()) }
	assert.Equal(t, "WrongScope", locate(record.Record{Backend: "lab", Scope: "us", ID: "1"}).Doubt.Reason)
	assert.Equal(t, "WrongScope", locate(record.Record{Backend: "old", Scope: "eu", ID: "1"}).Doubt.Reason)
	successor := record.Record{Backend: "lab", Scope: "us", ID: "2", Rule: "successor"}
	assert.Equal(t, "WrongScope", locate(successor).Doubt.Reason)

	copied := locate(record.Record{Backend: "lab", Scope: "eu", ID: "2", Rule: "name"})
	assert.Equal(t, "1", copied.VM().Ref.ID)
	assert.Nil(t, copied.Record)
}

func TestTheProviderIDsOwnVMTakesBackItsNode(t *testing.T) {
	successor := &record.Record{Backend: "lab", Scope: "eu", ID: "2", UUID: uuidA, Rule: "successor"}
	node := Node{ProviderID: "fake://eu/1", Record: successor}
	stopped := machine{id: "2", uuid: uuidA, state: core.Stopped}
	for name, c := range map[string]struct {
		machines []machine
		want     string
	}{
		"the successor is gone":    {[]machine{{id: "1", uuid: uuidA}}, "1"},
		"the successor is stopped": {[]machine{{id: "1", uuid: uuidA}, stopped}, "1"},
		"both run":                 {[]machine{{id: "1", uuid: uuidA}, {id: "2", uuid: uuidA}}, "2"},
		"both are stopped":         {[]machine{{id: "1", uuid: uuidA, state: core.Stopped}, stopped}, "2"},
		"another machine":          {[]machine{{id: "1", uuid: uuidB}, stopped}, "2"},
		"another Node's":           {[]machine{{id: "1", uuid: uuidA, holder: ready}, stopped}, "2"},
	} {
		assert.Equal(t, c.want, newWorld(c.machines...).Locate(node.facts()).Ref.ID, name)
	}
}

func TestAStoppedCopyIsNotTakenWhileAUUIDIsUnread(t *testing.T) {
	stopped := machine{id: "copy", uuid: uuidA, state: core.Stopped}
	locate := func(w world) Target { return locateByUUID([]Target{{Backend: w.Backend, uuid: uuidA}}) }
	assert.Equal(t, "copy", locate(newWorld(stopped, machine{id: "other", uuid: uuidB})).Ref.ID)

	target := locate(newWorld(stopped, machine{id: "original", unread: true}))
	require.NotNil(t, target.Doubt)
	assert.Equal(t, "PlatformUnreadable", target.Doubt.Reason)
}
