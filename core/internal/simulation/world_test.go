package simulation

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// monitorGrace is how long Kubernetes takes to notice that a kubelet has fallen silent.
const monitorGrace = 40 * time.Second

// guest is a disk with a kubelet on it. A restore keeps it, and a clone does not.
type guest struct {
	nodeName string
	// noSMBIOS has the kubelet report no UUID.
	noSMBIOS bool
	labels   map[string]string
	bootTime time.Duration
	// A mute kubelet does not reach the API server, and an unhealthy one reports Ready=False.
	mute, unhealthy bool
}

func (g *guest) String() string {
	text := fmt.Sprintf("the kubelet %s, up in %s", g.nodeName, g.bootTime)
	for i, trait := range []string{"no SMBIOS", "mute", "unhealthy", fmt.Sprint(g.labels)} {
		if []bool{g.noSMBIOS, g.mute, g.unhealthy, g.labels != nil}[i] {
			text += ", " + trait
		}
	}
	return text
}

// node is a Node object, and what is really so of it.
type node struct {
	*v1.Node
	// guest is the one whose kubelet last reported as this Node, at heard.
	guest *guest
	heard time.Time
	// beside counts the seconds for which hyperccm could see each other machine beside the Node's own.
	beside map[*machine]int
	// misled is set once the Node has been taken for another machine that nothing tells from its own.
	misled bool
}

// alive reports whether the API shows the kubelet as reporting, which it may have ceased to do.
func (n *node) alive() bool { return n.Status.Conditions[0].Status != v1.ConditionUnknown }

func (n *node) uuid() string { return n.Status.NodeInfo.SystemUUID }

// world is the ground truth.
type world struct {
	now       time.Time
	platforms []*platform
	machines  []*machine
	// deleted holds the machines that a backup could bring back.
	deleted []*machine
	nodes   []*node
	// frozenFor is how long the API server takes to answer, until frozenUntil.
	frozenFor   time.Duration
	frozenUntil time.Time

	ccm     *ccm
	counter int
	// log tells the story, if that is wanted.
	log   *[]string
	start time.Time
	stats *stats
	// wrong is the first wrong decision. The story also ends once it is undecidable.
	wrong       error
	undecidable bool
}

func newWorld(kinds []kind, stats *stats, log *[]string) *world {
	w := &world{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), stats: stats, log: log}
	w.start = w.now
	for _, kind := range kinds {
		w.platforms = append(w.platforms, &platform{kind: kind, world: w})
	}
	w.ccm = newCCM(w)
	return w
}

func (w *world) say(format string, args ...any) {
	if w.log != nil {
		*w.log = append(*w.log, fmt.Sprintf("%4.0fs  ", w.now.Sub(w.start).Seconds())+fmt.Sprintf(format, args...))
	}
}

func (w *world) over() bool { return w.wrong != nil || w.undecidable }

func (w *world) next() int {
	w.counter++
	return w.counter
}

func (w *world) find(fits func(*machine) bool) *machine {
	if at := slices.IndexFunc(w.machines, fits); at >= 0 {
		return w.machines[at]
	}
	return nil
}

// own returns the machine that a Node's kubelet is on, or nil if there is none any more.
func (w *world) own(n *node) *machine {
	return w.find(func(m *machine) bool { return m.guest == n.guest && m.guest.nodeName == n.Name })
}

func (w *world) node(name string) *node {
	if at := slices.IndexFunc(w.nodes, func(n *node) bool { return n.Name == name }); at >= 0 {
		return w.nodes[at]
	}
	return nil
}

func (w *world) nodeNameInUse(name string) bool {
	return w.find(func(m *machine) bool { return m.guest != nil && m.guest.nodeName == name }) != nil
}

// add makes a VM like the template. It returns nil if the platform refuses its name.
func (w *world) add(template machine) *machine {
	m := &template
	if m.id == "" && m.on != nil {
		if m.id = m.on.newID(m.name); m.id == "" {
			return nil
		}
	}
	number := w.next()
	m.ip, m.created, m.powered = netip.AddrFrom4([4]byte{10, 0, byte(number / 250), byte(number%250 + 1)}), w.now, w.now
	w.machines = append(w.machines, m)
	return m
}

func (w *world) remove(m *machine) {
	w.machines = slices.DeleteFunc(w.machines, func(other *machine) bool { return other == m })
	w.deleted = append(w.deleted, m)
}

// pass lets time go by, a second at a time.
func (w *world) pass(length time.Duration) {
	for end := w.now.Add(length); w.now.Before(end) && !w.over(); {
		w.now = w.now.Truncate(time.Second).Add(time.Second)
		w.runKubelets()
		w.ccm.tick()
		w.noteBeside()
	}
}

func (w *world) runKubelets() {
	for _, m := range w.machines {
		if m.guest != nil && m.running && !m.guest.mute && w.now.Sub(m.powered) >= m.guest.bootTime {
			w.report(m)
		}
	}
	for _, n := range w.nodes {
		if n.alive() && w.now.Sub(n.heard) > monitorGrace {
			w.say("Node %s falls silent", n.Name)
			w.edit(n, func(object *v1.Node) { object.Status.Conditions[0].Status = v1.ConditionUnknown })
		}
	}
}

// report registers a machine's Node, or updates the Node that has its name. Like a kubelet,
// it sends an unchanged status only every five minutes.
func (w *world) report(m *machine) {
	status, uuid := v1.ConditionTrue, m.uuid
	if m.guest.unhealthy {
		status = v1.ConditionFalse
	}
	if m.guest.noSMBIOS {
		uuid = ""
	}
	n := w.node(m.guest.nodeName)
	if n == nil {
		w.say("Node %s registers from %s", m.guest.nodeName, m)
		n = &node{Node: &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: m.guest.nodeName, UID: types.UID(fmt.Sprint(w.next())), Labels: m.guest.labels, CreationTimestamp: metav1.NewTime(w.now)},
			Spec:       v1.NodeSpec{Taints: []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider}}},
			Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady}}},
		}}
		w.nodes = append(w.nodes, n)
	}
	if n.guest != m.guest {
		n.guest, n.beside = m.guest, map[*machine]int{}
	}
	n.heard = w.now
	if ready := n.Status.Conditions[0]; ready.Status != status || n.uuid() != uuid || w.now.Sub(ready.LastHeartbeatTime.Time) >= 5*time.Minute {
		w.edit(n, func(object *v1.Node) {
			object.Status.NodeInfo.SystemUUID = uuid
			object.Status.Conditions[0] = v1.NodeCondition{Type: v1.NodeReady, Status: status, LastHeartbeatTime: metav1.NewTime(w.now)}
		})
	}
}

func (w *world) edit(n *node, change func(*v1.Node)) {
	n.Node = n.DeepCopy()
	change(n.Node)
	w.ccm.observe(n)
}

func (n *node) hasTaint(key string) bool { return snapshot.HasTaint(n.Node, key) }
