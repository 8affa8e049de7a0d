package libvirt

import (
	"fmt"
	"sync"

	golibvirt "github.com/digitalocean/go-libvirt"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

// mirror is what the watch has seen of each host, and keeps the sink current with that. It is empty while no watch runs.
type mirror struct {
	driver *driver

	mu   sync.Mutex
	sink core.Sink
	// domains has an entry for each host that has been tried. That of a host which is down is the last known.
	domains map[*host]map[golibvirt.UUID]domain
	down    failures
}

func (m *mirror) start(sink core.Sink) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sink, m.domains, m.down = sink, map[*host]map[golibvirt.UUID]domain{}, failures{}
}

// setAll takes in a host's list.
func (m *mirror) setAll(h *host, found []domain) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := sets.KeySet(m.domains[h])
	m.domains[h] = map[golibvirt.UUID]domain{}
	for _, one := range found {
		m.domains[h][one.id] = one
	}
	delete(m.down, h)
	m.publishAll(before)
}

// setOne takes in a read of one domain, which found none or one.
func (m *mirror) setOne(h *host, id golibvirt.UUID, found []domain) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.domains[h], id)
	for _, one := range found {
		m.domains[h][id] = one
	}
	m.publish(id)
}

func (m *mirror) setDown(h *host, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if fmt.Sprint(m.down[h]) == err.Error() {
		return
	}
	if m.domains[h] == nil {
		m.domains[h] = map[golibvirt.UUID]domain{}
	}
	m.down[h] = err
	m.publishAll(sets.New[golibvirt.UUID]())
}

// publishAll is for a change to a host, which may bear on the domains of the others. The IDs may be of some that are gone.
func (m *mirror) publishAll(ids sets.Set[golibvirt.UUID]) {
	for _, domains := range m.domains {
		for id := range domains {
			ids.Insert(id)
		}
	}
	for id := range ids {
		m.publish(id)
	}
	if m.complete() {
		m.sink.Status(scope, m.driver.outage(m.down))
	}
}

// complete reports whether every host has been tried. Until then a domain that is off on one may be running on another.
func (m *mirror) complete() bool { return len(m.domains) == len(m.driver.hosts) }

func (m *mirror) publish(id golibvirt.UUID) {
	if !m.complete() {
		return
	}
	var copies []domain
	for h, domains := range m.domains {
		if one, found := domains[id]; found && m.down[h] == nil {
			copies = append(copies, one)
		}
	}
	copies = append(copies, m.unreachable(id, m.down)...)
	if len(copies) > 0 {
		m.sink.Put(m.driver.describe(copies, m.down))
		return
	}
	m.sink.Remove(refOf(id))
	m.driver.answered.Delete(id)
}

// failure says why the watch cannot reach a host, or returns nil.
func (m *mirror) failure(h *host) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.down[h]
}

// lastKnown returns the copies of a domain that were last seen on the hosts which are down.
func (m *mirror) lastKnown(id golibvirt.UUID, down failures) []domain {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.unreachable(id, down)
}

func (m *mirror) unreachable(id golibvirt.UUID, down failures) (copies []domain) {
	for h := range down {
		if one, found := m.domains[h][id]; found {
			one.presence = unreachable
			copies = append(copies, one)
		}
	}
	return copies
}
