package simulation

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1client "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/hyperccm/hyperccm/core"
)

// Each Node that works has one Pod with a volume. The promise is that this volume never goes
// to another Node while the first VM can still write to it, and that no healthy Node is fenced.

const renewal = 10 * time.Second

func (w *world) apiIsDown() bool { return time.Now().Before(w.apiDownUntil) }

// reports says whether hyperccm has to take the Node's kubelet for alive.
func (w *world) reports(n *node) bool {
	return n.alive() && (!w.hasLeases || time.Since(n.renewed) < 2*renewal)
}

func (n *node) lease() *coordinationv1.Lease {
	stamp := metav1.NewMicroTime(n.renewed.Add(n.guest.skew))
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name}, Spec: coordinationv1.LeaseSpec{RenewTime: &stamp},
	}
}

// runWorkloads plays the scheduler, the eviction by taints, and each kubelet that is alive.
func (w *world) runWorkloads() {
	for _, n := range w.nodes {
		outOfService, isHeard := n.hasTaint(v1.TaintNodeOutOfService), time.Since(n.heard) < time.Second
		switch {
		case n.pod == nil && isHeard && len(n.Spec.Taints) == 0:
			n.pod = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: n.Name, UID: types.UID(fmt.Sprint(w.next()))}}
			w.setAttached(n, []v1.AttachedVolume{{Name: "data"}})
		case n.pod == nil:
		case n.pod.DeletionTimestamp == nil && outOfService:
			n.pod = n.pod.DeepCopy()
			n.pod.DeletionTimestamp = new(metav1.Now())
		case n.pod.DeletionTimestamp != nil && isHeard:
			n.pod = nil
			w.setAttached(n, nil)
		}
	}
}

func (w *world) setAttached(n *node, volumes []v1.AttachedVolume) {
	w.edit(n, func(object *v1.Node) { object.Status.VolumesAttached = volumes })
}

type leaseAPI struct {
	coordinationv1client.LeaseInterface
	api *apiServer
}

func (l leaseAPI) Get(ctx context.Context, name string, _ metav1.GetOptions) (lease *coordinationv1.Lease, err error) {
	err = l.api.with(ctx, name, "", "", func(n *node) { lease = n.lease() })
	return lease, err
}

type podAPI struct {
	corev1client.PodInterface
	api *apiServer
}

func (p podAPI) Pods(string) corev1client.PodInterface { return p }

func (p podAPI) List(ctx context.Context, options metav1.ListOptions) (*v1.PodList, error) {
	list := &v1.PodList{}
	return list, p.api.with(ctx, options.FieldSelector[len("spec.nodeName="):], "", "", func(n *node) {
		if n.pod != nil {
			list.Items = append(list.Items, *n.pod)
		}
	})
}

func (p podAPI) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	return p.api.with(ctx, name, "", "", func(n *node) {
		if n.pod != nil && n.pod.UID == *options.Preconditions.UID {
			p.api.world.judgeEviction(n)
			n.pod = nil
			p.api.world.setAttached(n, nil)
		}
	})
}

type attachmentAPI struct {
	storagev1client.VolumeAttachmentInterface
	api *apiServer
}

func (a attachmentAPI) List(context.Context, metav1.ListOptions) (*storagev1.VolumeAttachmentList, error) {
	a.api.world.mu.Lock()
	defer a.api.world.mu.Unlock()
	list := &storagev1.VolumeAttachmentList{}
	for _, n := range a.api.world.nodes {
		if n.pod != nil {
			attachment := storagev1.VolumeAttachment{Spec: storagev1.VolumeAttachmentSpec{NodeName: n.Name}}
			list.Items = append(list.Items, attachment)
		}
	}
	return list, nil
}

// fencer powers the machines of a platform. On Proxmox VE a stop is only queued, as for an HA guest.
type fencer struct{ d *driver }

func (fencer) CheckFencing(context.Context) error { return nil }

func (f fencer) CanFence(ctx context.Context, vm core.VM) error {
	return f.power(ctx, vm, func(*machine) {})
}

func (f fencer) PowerOff(ctx context.Context, vm core.VM) error {
	return f.power(ctx, vm, func(m *machine) {
		f.d.world.judgeFence(m)
		if f.d.kind == proxmox {
			m.stopsAt = time.Now().Add(15 * time.Second)
		} else {
			m.set(core.Stopped)
			m.fenced = true
		}
	})
}

func (f fencer) PowerOn(ctx context.Context, vm core.VM) error {
	return f.power(ctx, vm, func(m *machine) {
		f.d.world.say("hyperccm starts %s", m)
		if m.host.name != vm.Host {
			f.d.world.fail(&node{Node: &v1.Node{}}, "has %s started on the wrong host", m)
		}
		if m.state == core.Stopped {
			m.set(core.Running)
		}
	})
}

func (f fencer) power(ctx context.Context, vm core.VM, act func(*machine)) (err error) {
	f.d.call(ctx, "power "+vm.Ref.ID, func() time.Duration {
		if m := f.d.machine(vm.Ref.ID); ctx.Err() != nil || f.d.down() || m == nil || m.host.down() {
			err = errDown
		} else {
			act(m)
		}
		return 0
	})
	return err
}

// judgeEviction is for the moment at which a volume goes to another Node.
func (w *world) judgeEviction(n *node) {
	w.say("Node %s loses its volume", n.Name)
	w.stats.evictions++
	if own := w.own(n); own != nil && own.state != core.Stopped && !n.guest.lies && !n.misled {
		w.failUnless(w.excuseTaint(n, own), n, "lost its volume, but %s can still write to it", own)
	}
}

func (w *world) judgeFence(m *machine) {
	w.say("hyperccm powers off %s", m)
	w.stats.fences++
	if time.Since(m.powered) < writeRace {
		return
	}
	if m.guest == nil {
		w.failUnless(w.excuseFence(m), &node{Node: &v1.Node{}}, "was fenced by way of a stranger's %s", m)
		return
	}
	n := cmp.Or(w.node(m.guest.nodeName), &node{Node: &v1.Node{}})
	isCutOff := m.guest.mute || m.host.mutes
	bootsSlowly := !n.heard.After(m.powered) && time.Since(n.renewed) >= core.MinFenceAfter
	otherReports := slices.ContainsFunc(w.nodes, func(other *node) bool {
		return other != n && other.heard.After(n.heard)
	})
	switch {
	case !isCutOff && bootsSlowly && !recordOf(n).Booting:
		w.failUnless(slowReboot, n, "was fenced, but %s is booting", m)
	case !isCutOff:
		w.failUnless(w.excuseFence(m), n, "was fenced, but %s is healthy", m)
	case !otherReports:
		w.fail(n, "was fenced while all kubelets were silent")
	}
}

// excuseFence applies to a new VM that has both the ID and the UUID of the one which a silent Node was on.
func (w *world) excuseFence(m *machine) excuse {
	isTakenForIt := func(n *node) bool {
		return hasProviderID(n, m) && n.uuid() == m.uuid && (n.guest != m.guest || n.heard.Before(m.created))
	}
	if slices.ContainsFunc(w.nodes, isTakenForIt) {
		return sameID
	}
	return ""
}

// judgeFencesEnded fails if a VM that hyperccm has powered off is still off, and its Node does not say why.
func (w *world) judgeFencesEnded() {
	for _, n := range w.nodes {
		if own := w.own(n); own != nil && own.fenced && hasProviderID(n, own) && n.problem() == "" {
			w.fail(n, "was fenced, and %s is left off", own)
		}
	}
}

// hang has a guest fall silent until it is powered off. hyperccm may be restarted in the middle of the fence.
func (t teller) hang() {
	if m := t.someVM(); m != nil && m.guest != nil {
		m.guest.mute, m.guest.hangs = true, true
		t.announce("hang", m)
	}
	if t.chance(2) {
		t.pass(time.Duration(18+t.IntN(40))*time.Second, time.Second)
		t.restart()
	}
}

func (t teller) breakAPIServer() {
	length := pick(t.Rand, lengths)
	t.apiDownUntil = time.Now().Add(length)
	t.say("for %s, the API server is away", length)
}

// cutOffKubelets is a failure of the network that spares hyperccm and the platforms.
func (t teller) cutOffKubelets() { t.silence(pick(t.Rand, lengths), t.platforms...) }
