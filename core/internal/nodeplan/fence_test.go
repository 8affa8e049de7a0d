package nodeplan

import (
	"cmp"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/fake"
	"github.com/hyperccm/hyperccm/core/internal/record"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// peer is another Node. Its Lease was last renewed that long ago.
type peer struct {
	silentFor           time.Duration
	labels, annotations map[string]string
}

// hang is the Node "web", which still looks Ready, but whose Lease has stood still for nodes.fenceAfter.
type hang struct {
	labels, annotations map[string]string
	// silentFor and peers replace 20 s and two peers that report.
	silentFor time.Duration
	peers     []peer
	vms       []core.VM
	// apiBackFor is how long ago an outage of the API server ended, if there was one.
	apiBackFor time.Duration
	then       func(*snapshot.Snapshot, *snapshot.Backend)
}

func renew(s *snapshot.Snapshot, name string, at time.Time) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	lease.Spec.RenewTime = new(metav1.NewMicroTime(at))
	s.Leases.Observe(lease, at)
}

func (h hang) plan() Decision {
	if h.peers == nil {
		h.peers = []peer{{}, {}}
	}
	if h.vms == nil {
		h.vms = []core.VM{vm("1", uuidA)}
	}
	w := world{vms: h.vms}
	w.web = fake.Node{On: "1", UUID: uuidA, Status: ready, IP: "10.0.0.1", Labels: h.labels, Annotations: h.annotations}
	silences := map[string]time.Duration{"web": cmp.Or(h.silentFor, core.MinFenceAfter)}
	for i, peer := range h.peers {
		name := fmt.Sprint("peer-", i)
		w.others = append(w.others, fake.Node{
			Name: name, ProviderID: "other://" + name, Status: ready,
			Labels: peer.labels, Annotations: peer.annotations,
		})
		silences[name] = peer.silentFor
	}
	w.settings = func(b *core.Backend, _ *fake.Driver) {
		b.Nodes.OutOfService = true
		b.Nodes.Fencing.On, b.Nodes.Fencing.After = true, core.MinFenceAfter
	}
	w.then = func(s *snapshot.Snapshot, b *snapshot.Backend) {
		s.Controllers.Failover, b.Fences = true, true
		b.Fenceable[h.vms[0].Ref] = snapshot.Result[struct{}]{Began: now}
		for name, silentFor := range silences {
			renew(s, name, now.Add(-time.Hour))
			renew(s, name, now.Add(-silentFor))
		}
		for before := time.Minute; before >= 0; before -= snapshot.PulseInterval {
			s.Pulse(before != h.apiBackFor || before == 0, now.Add(-before))
		}
		if h.then != nil {
			h.then(s, b)
		}
	}
	return w.plan()
}

func fenceAt(step record.Step, began time.Duration) map[string]string {
	fence := record.Fence{VM: "lab/eu/1", Began: now.Add(-began)}
	return map[string]string{record.FenceAnnotation: fence.At(step)}
}

func TestEachBrakeHoldsAFence(t *testing.T) {
	role := func(name string) map[string]string { return map[string]string{"node-role.kubernetes.io/" + name: ""} }
	plane, etcd := role("control-plane"), role("etcd")
	silent, healthy := peer{silentFor: time.Minute}, make([]peer, 4)
	beingFenced := func(began time.Duration) peer {
		return peer{silentFor: time.Minute, annotations: fenceAt(record.FailingOver, began)}
	}
	for name, c := range map[string]struct {
		hang
		// heldBy is a part of the reason, or "" if the fence begins.
		heldBy string
	}{
		"no brake":              {hang{}, ""},
		"one of two is silent":  {hang{peers: []peer{{}}}, ""},
		"the only Node":         {hang{peers: []peer{}}, "fenceMaxSilentPercent"},
		"two of six are silent": {hang{peers: append(healthy, silent)}, ""},
		"two of five":           {hang{peers: append(healthy[1:], silent)}, "fenceMaxSilentPercent"},
		"all were cut off at once, and the others have not lapsed yet": {
			hang{peers: []peer{{silentFor: 11 * time.Second}, {silentFor: 15 * time.Second}}}, "fenceMaxSilentPercent",
		},
		"a wide silence has just ended": {
			hang{then: func(_ *snapshot.Snapshot, b *snapshot.Backend) { b.WidespreadAt = now.Add(-time.Second) }},
			"or were just now",
		},
		"another fence is under way": {hang{peers: append(healthy, beingFenced(time.Minute))}, "comes first"},
		"another fence is stuck":     {hang{peers: append(healthy, beingFenced(turnLimit))}, ""},
		"another fence is not in the cache yet": {hang{
			peers: append(healthy, silent),
			then: func(s *snapshot.Snapshot, _ *snapshot.Backend) {
				s.Failovers.LastFenced, s.Failovers.LastFencedAt = "peer-4", now
			},
		}, "comes first"},
		"one of three members":   {hang{labels: plane, peers: []peer{{labels: plane}, {labels: plane}}}, ""},
		"one of two members":     {hang{labels: plane, peers: []peer{{labels: plane}, {}}}, "no quorum"},
		"the only member":        {hang{labels: etcd, peers: []peer{{labels: plane}, {labels: plane}}}, "no quorum"},
		"etcd has its own Nodes": {hang{labels: plane, peers: []peer{{labels: etcd}, {}}}, ""},
		"exempt":                 {hang{annotations: map[string]string{record.NoFenceAnnotation: ""}}, "no-fence"},
		"not exempt after all":   {hang{annotations: map[string]string{record.NoFenceAnnotation: "false"}}, ""},
		"fenced a while ago":     {hang{annotations: fenceAt(record.Done, 59*time.Minute)}, "fenceCooldown"},
		"fenced long ago":        {hang{annotations: fenceAt(record.Done, time.Hour)}, ""},
		"a copy runs":            {hang{vms: []core.VM{vm("1", uuidA), vm("2", uuidA)}}, "another VM with its UUID"},
		"a copy is off":          {hang{vms: []core.VM{vm("1", uuidA), vm("2", uuidA, stopped)}}, ""},
		"the VM has no UUID":     {hang{vms: []core.VM{vm("1", "")}}, "UUID both name"},
		"hyperccm runs on the VM": {hang{then: func(s *snapshot.Snapshot, _ *snapshot.Backend) {
			s.Nodes.Get("web").Status.NodeInfo.BootID, s.Failovers.OwnBootID = "ours", "ours"
		}}, "hyperccm itself"},
		"the VM is booting": {hang{then: func(s *snapshot.Snapshot, _ *snapshot.Backend) {
			s.Nodes.Get("web").Record.Booting = true
		}}, "to boot"},
		"the driver refuses": {hang{then: func(_ *snapshot.Snapshot, b *snapshot.Backend) {
			b.Fenceable[vm("1", uuidA).Ref] = snapshot.Result[struct{}]{Began: now, Err: errors.New("it is locked")}
		}}, "it is locked"},
	} {
		t.Run(name, func(t *testing.T) {
			d := c.plan()
			assert.Nil(t, d.Power, "the fence is written before the VM is powered off")
			assert.Empty(t, d.AddTaints)
			if c.heldBy == "" {
				require.Len(t, d.Marks, 1, "%+v", d.Problem)
				assert.True(t, d.Marks[0].BeginsFence)
				return
			}
			assert.Empty(t, d.Marks)
			require.NotNil(t, d.Problem)
			assert.Contains(t, d.Problem.Message, c.heldBy)
		})
	}
}

func TestTheStepsOfAFence(t *testing.T) {
	off := []core.VM{vm("1", uuidA, stopped)}
	at := func(step record.Step) map[string]string { return fenceAt(step, time.Minute) }
	stopping, vacating := at(record.PoweringOff), at(record.FailingOver)
	exempt := at(record.PoweringOn)
	exempt[record.NoFenceAnnotation] = "true"
	for name, c := range map[string]struct {
		hang
		next  record.Step
		power string
	}{
		"the silence is too short":    {hang: hang{silentFor: 19 * time.Second}},
		"the API server was away":     {hang: hang{silentFor: time.Hour, apiBackFor: 18 * time.Second}},
		"it has begun":                {hang: hang{annotations: stopping}, power: "off"},
		"the kubelet is back":         {hang: hang{annotations: stopping, silentFor: time.Second}},
		"all have fallen silent too":  {hang: hang{annotations: stopping, peers: []peer{{silentFor: time.Hour}}}},
		"the VM is off":               {hang: hang{annotations: stopping, vms: off}, next: record.FailingOver},
		"its volumes have left":       {hang: hang{annotations: vacating, vms: off}, next: record.PoweringOn},
		"it is to be started":         {hang: hang{annotations: at(record.PoweringOn), vms: off}, power: "on"},
		"it runs again":               {hang: hang{annotations: at(record.PoweringOn)}, next: record.Done},
		"an operator wants it off":    {hang: hang{annotations: exempt, vms: off}, next: record.Done},
		"someone else has stopped it": {hang: hang{annotations: at(record.Done), vms: off}},
	} {
		var next record.Step
		var power string
		d := c.plan()
		for _, mark := range d.Marks {
			next = record.ReadFence(map[string]string{mark.Key: mark.Value}).Step
		}
		if d.Power != nil {
			power = OnOrOff(d.Power.On)
		}
		assert.Equal(t, c.next, next, name)
		assert.Equal(t, c.power, power, name)
	}
}
