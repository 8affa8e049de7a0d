package virt

import (
	"cmp"
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
)

// longestPause is far below client-go's 30 s, as new Nodes wait while a watch is down.
const longestPause = 3 * time.Second

// Watch joins the watches of VMs and of VMIs, and the reads of their hosts.
func (d *driver) Watch(ctx context.Context, sink core.Sink) {
	m := &mirror{
		driver: d, sink: sink, reading: sets.New[string](), due: map[string]time.Time{}, ids: map[string]string{},
	}
	changed := func(name string) { m.publish(ctx, name) }
	statusChanged := func() { m.publishStatus(ctx) }
	m.vms = newStore(d.vms, &m.mu, changed, statusChanged)
	m.vmis = newStore(d.vmis, &m.mu, changed, statusChanged)

	m.group.Go(func() { d.vms.source().Follow(ctx, m.vms, longestPause) })
	m.group.Go(func() { d.vmis.source().Follow(ctx, m.vmis, longestPause) })
	wait.UntilWithContext(ctx, m.renewHosts, time.Second)
	m.group.Wait()
	// The names are dropped, as the next watch would never learn of the VMs that are deleted before it starts.
	d.names.Clear()
}

// mirror turns changes of objects into changes of core.VMs. Unless they say
// otherwise, its methods are called with mu held.
type mirror struct {
	driver *driver
	sink   core.Sink
	group  sync.WaitGroup

	mu   sync.Mutex
	vms  *store[*virtv1.VirtualMachine]
	vmis *store[*virtv1.VirtualMachineInstance]
	// joined says that both kinds have been listed. Before that, every running
	// VM would look stopped or standalone.
	joined bool
	// ids holds the ID under which each name was last published.
	ids map[string]string
	// due holds the hosts in use, and when to read each again.
	due     map[string]time.Time
	reading sets.Set[string]
}

func (m *mirror) publish(ctx context.Context, name string) {
	if !m.joined {
		return
	}
	found := machine{vm: m.vms.objects[name], vmi: m.vmis.objects[name]}
	id := m.driver.idOf(found)
	// The old ID is removed after the new one is put, so that a restored VM's Node never seems to have no VM.
	if old, had := m.ids[name]; had && old != id {
		delete(m.ids, name)
		m.driver.names.Delete(old)
		defer m.sink.Remove(m.driver.ref(old))
	}
	if id == "" {
		return
	}
	m.ids[name] = id
	m.driver.names.Store(id, name)
	if host := found.host(); m.driver.readsZones() && host != "" {
		m.readHost(ctx, host)
	}
	m.sink.Put(m.driver.describe(name, found))
}

func (m *mirror) publishStatus(ctx context.Context) {
	err := cmp.Or(m.vms.err, m.vmis.err)
	if err == nil && (!m.vms.watching || !m.vmis.watching) {
		return
	}
	if err == nil && !m.joined {
		m.joined = true
		for name := range sets.KeySet(m.vms.objects).Union(sets.KeySet(m.vmis.objects)) {
			m.publish(ctx, name)
		}
	}
	m.sink.Status(m.driver.scope(), err)
}

// renewHosts reads each host that is due. Unlike the other methods, it takes the lock itself.
func (m *mirror) renewHosts(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for host := range m.due {
		m.readHost(ctx, host)
	}
}

// readHost reads a host in the background if that is due, and then publishes its VMs again.
func (m *mirror) readHost(ctx context.Context, host string) {
	if ctx.Err() != nil || m.reading.Has(host) || time.Now().Before(m.due[host]) {
		return
	}
	m.reading.Insert(host)
	m.group.Go(func() {
		due := m.driver.hosts.refreshZone(ctx, host)

		m.mu.Lock()
		defer m.mu.Unlock()
		m.reading.Delete(host)
		m.due[host] = due
		inUse := false
		for name, vmi := range m.vmis.objects {
			if vmi.Status.NodeName == host {
				inUse = true
				m.publish(ctx, name)
			}
		}
		if !inUse {
			delete(m.due, host)
		}
	})
}
