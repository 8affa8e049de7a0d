package simulation

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"sync"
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
	// hangs says that it is mute only until its VM is started anew.
	hangs bool
	// skew is how far its clock is ahead.
	skew time.Duration
	// finalized gives its Node a finalizer.
	finalized bool

	// A kubelet that lies may register with another VM's providerID, and report another's UUID.
	lies                   bool
	providerID, forgedUUID string
}

func (g *guest) String() string {
	text := fmt.Sprintf("the kubelet %s (boots in %s, skew %s, labels %v", g.nodeName, g.bootTime, g.skew, g.labels)
	traits := map[string]bool{
		"no SMBIOS": g.noSMBIOS, "mute": g.mute, "unhealthy": g.unhealthy, "finalizer": g.finalized,
		"claims " + g.providerID + " " + g.forgedUUID: g.lies,
	}
	for _, trait := range slices.Sorted(maps.Keys(traits)) {
		if traits[trait] {
			text += ", " + trait
		}
	}
	return text + ")"
}

// node is a Node object, and what is really so of it.
type node struct {
	*v1.Node
	// guest is the one whose kubelet last reported as this Node, at heard. It last posted its status at posted.
	guest         *guest
	heard, posted time.Time
	// renewed is when its Lease was last renewed.
	renewed time.Time
	// pod is the one that has a volume on the Node. It is nil while the volume is elsewhere.
	pod *v1.Pod
	// beside counts the seconds for which hyperccm could see each other machine beside the Node's own.
	beside map[*machine]int
	// elders holds the machines that had its VM's UUID when it was bound, and whether hyperccm could see that.
	elders map[*machine]bool
	// seenOn is the host on which hyperccm could last see the Node's VM. seenDeclared says that
	// hyperccm could see that VM declared dead.
	seenOn       *host
	seenDeclared bool
	// misled is set once the Node has been taken for another machine that nothing tells from its own.
	misled bool
}

// alive reports whether the API shows the kubelet as reporting, which it may have ceased to do.
func (n *node) alive() bool { return n.Status.Conditions[0].Status != v1.ConditionUnknown }

func (n *node) uuid() string { return n.Status.NodeInfo.SystemUUID }

func (n *node) hasTaint(key string) bool { return snapshot.HasTaint(n.Node, key) }

func (n *node) hasAddressOf(m *machine) bool {
	return len(n.Status.Addresses) > 0 && n.Status.Addresses[0].Address == m.ip.String()
}

// problem returns the reason of the Node's condition, or "".
func (n *node) problem() string {
	if len(n.Status.Conditions) > 1 {
		return n.Status.Conditions[1].Reason
	}
	return ""
}

// world is the ground truth.
type world struct {
	// mu is held by the story, except while that sleeps or waits for hyperccm.
	mu        sync.Mutex
	platforms []*platform
	machines  []*machine
	// deleted holds the machines that a backup could bring back.
	deleted []*machine
	nodes   []*node
	// The API server takes slowAPIBy to answer a get, until slowAPIUntil.
	slowAPIBy    time.Duration
	slowAPIUntil time.Time
	// Nobody reaches the API server until apiDownUntil.
	apiDownUntil time.Time
	// hasLeases says that hyperccm may see the kubelets' Leases.
	outOfService, hasLeases, fences bool

	ccm     *ccm
	counter int
	// log tells the story, if that is wanted.
	log   *[]string
	start time.Time
	stats *stats
	// wrong is the first wrong decision, which ends the story. excused says that one has been excused.
	wrong   error
	excused bool
}

func (w *world) say(format string, args ...any) {
	if w.log != nil {
		*w.log = append(*w.log, fmt.Sprintf("%4.0fs  ", time.Since(w.start).Seconds())+fmt.Sprintf(format, args...))
	}
}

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

// add makes a VM like the template. It returns nil if the platform refuses it.
func (w *world) add(template machine) *machine {
	m, number := &template, w.next()
	if m.on != nil && m.host == nil && m.on.hosts != nil {
		m.host = m.on.hosts[m.uuid[0]%2]
		if m.host.down() {
			m.host = m.on.otherHost(m.host)
		}
	}
	if m.on != nil && m.id == "" {
		m.id = m.on.newID(m.name, m.uuid)
	}
	if m.on != nil && (m.id == "" || m.host.down() && !m.host.backAt.IsZero()) {
		return nil
	}
	m.ip = netip.AddrFrom4([4]byte{10, 0, byte(number / 250), byte(number%250 + 1)})
	m.created, m.powered = time.Now(), time.Now()
	w.machines = append(w.machines, m)
	return m
}

func (w *world) remove(m *machine) {
	w.machines = slices.DeleteFunc(w.machines, func(other *machine) bool { return other == m })
	w.deleted = append(w.deleted, m)
}

func (w *world) sleep(length time.Duration) {
	w.mu.Unlock()
	defer w.mu.Lock()
	time.Sleep(length)
}

// pass lets time go by, a tick at a time.
func (w *world) pass(length, tick time.Duration) {
	for end := time.Now().Add(length); time.Now().Before(end) && w.wrong == nil; {
		// The ticks lie half-way between the whole seconds, at which the process's own timers fire.
		w.sleep(time.Until(time.Now().Truncate(time.Second).Add(tick + time.Second/2)))
		for _, p := range w.platforms {
			p.advance()
			if !p.misdirectedUntil.IsZero() && time.Now().After(p.misdirectedUntil) {
				p.misdirectedUntil = time.Time{}
				w.restartCCM("with the right address for " + p.name)
			}
		}
		if !w.apiIsDown() {
			w.runKubelets()
			w.runWorkloads()
		}
		w.ccm.store.Pulse(!w.apiIsDown())
		w.ccm.tick()
		w.noteWhatWasShown(tick)
	}
}

func (w *world) restartCCM(how string) {
	w.say("hyperccm restarts %s", how)
	w.ccm.stop()
	w.ccm = startCCM(w)
}

func (w *world) runKubelets() {
	for _, m := range w.machines {
		reaches := m.guest != nil && !m.guest.mute && (m.host == nil || !m.host.mutes)
		// After an outage, each kubelet takes its own time to try again.
		backsOff := time.Since(w.apiDownUntil) < time.Duration(m.ip.As4()[3]%8)*2*time.Second
		if reaches && !backsOff && m.running() && time.Since(m.powered) >= m.guest.bootTime {
			w.report(m)
		}
	}
	for _, n := range slices.Clone(w.nodes) {
		if n.alive() && min(time.Since(n.heard), time.Since(w.apiDownUntil)) > monitorGrace {
			w.say("Node %s falls silent", n.Name)
			w.edit(n, func(object *v1.Node) { object.Status.Conditions[0].Status = v1.ConditionUnknown })
		}
		if n.DeletionTimestamp != nil && time.Since(n.DeletionTimestamp.Time) > 2*time.Minute {
			w.forget(n)
		}
	}
}

// report registers a machine's Node, or updates the Node that has its name. Like a kubelet,
// it sends an unchanged status only when it has started, and every five minutes.
func (w *world) report(m *machine) {
	status, uuid := v1.ConditionTrue, m.uuid
	if m.guest.unhealthy {
		status = v1.ConditionFalse
	}
	if m.guest.noSMBIOS {
		uuid = m.guest.forgedUUID
	}
	n := w.node(m.guest.nodeName)
	if n == nil {
		n = w.register(m)
	}
	if n.guest != m.guest {
		n.guest, n.beside = m.guest, map[*machine]int{}
	}
	n.heard = time.Now()
	changed := n.Status.Conditions[0].Status != status || n.uuid() != uuid
	if changed || n.posted.Before(m.powered) || time.Since(n.posted) >= 5*time.Minute {
		n.posted = time.Now()
		w.edit(n, func(object *v1.Node) {
			heartbeat := metav1.NewTime(time.Now().Add(m.guest.skew))
			object.Status.NodeInfo.SystemUUID = uuid
			object.Status.Conditions[0] = v1.NodeCondition{
				Type: v1.NodeReady, Status: status, LastHeartbeatTime: heartbeat,
			}
		})
	}
	if time.Since(n.renewed) >= renewal || n.renewed.Before(m.powered) {
		n.renewed = time.Now()
		w.ccm.observeLease(n)
	}
}

func (w *world) register(m *machine) *node {
	w.say("Node %s registers from %s", m.guest.nodeName, m)
	n := &node{Node: &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: m.guest.nodeName, UID: types.UID(strconv.Itoa(w.next())),
			Labels: m.guest.labels, CreationTimestamp: metav1.Now(),
		},
		Spec: v1.NodeSpec{
			ProviderID: m.guest.providerID,
			Taints:     []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider}},
		},
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady}}},
	}}
	if m.guest.finalized {
		n.Finalizers = []string{"example.com/drain"}
	}
	w.nodes = append(w.nodes, n)
	return n
}

func (w *world) edit(n *node, change func(*v1.Node)) {
	version, _ := strconv.Atoi(n.ResourceVersion)
	n.Node = n.DeepCopy()
	change(n.Node)
	n.ResourceVersion = strconv.Itoa(version + 1)
	w.ccm.store.ObserveNode(n.Node)
}

func (w *world) forget(n *node) {
	w.nodes = slices.DeleteFunc(w.nodes, func(other *node) bool { return other == n })
	w.ccm.store.ForgetNode(n.Name)
	w.ccm.store.ForgetLease(n.Name)
}
