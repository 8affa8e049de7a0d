// Package libvirt reports the domains of any number of libvirt hosts. The hosts know nothing
// of each other, so this driver puts together what each says of a domain, by its UUID.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package libvirt

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	golibvirt "github.com/digitalocean/go-libvirt"
	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/kubevip"
)

const (
	providerIDPrefix = "libvirt://"
	// scope holds all hosts, as a domain keeps its providerID when it moves between them.
	scope core.Scope = "libvirt"
)

type driver struct {
	region string
	// answered holds, by UUID, the domain ID under which the guest agent last gave addresses.
	// A domain gets a new ID at each start.
	answered sync.Map
	// roster is read without the lock, as the core may ask for it while a call to its sink waits.
	roster atomic.Pointer[roster]
	// reloaded wakes the watch when the hosts have changed.
	reloaded chan struct{}

	mu    sync.Mutex
	hosts []*host
	// mirror is nil while no watch runs.
	mirror *mirror
}

var (
	_ core.Watcher        = (*driver)(nil)
	_ core.HostLister     = (*driver)(nil)
	_ core.HostReloader   = (*driver)(nil)
	_ core.ServerLister   = (*driver)(nil)
	_ core.GuestNamer     = (*driver)(nil)
	_ core.GuestAddresser = (*driver)(nil)
	_ core.Checker        = (*driver)(nil)
	_ core.Fencer         = (*driver)(nil)
	_ core.Rotator        = (*driver)(nil)
	_ core.VIPReporter    = (*driver)(nil)
)

func (d *driver) Traits() core.Traits {
	return core.Traits{
		ScopeKind:   "host list",
		ProviderIDs: []string{providerIDPrefix + "<UUID>", providerIDPrefix + "/<UUID>"},
		Hidden:      "With polkit's access driver, a user sees only the domains on which it has domain.getattr.",
	}
}

func (d *driver) Scopes() []core.Scope { return []core.Scope{scope} }

func (d *driver) VIPAnnotation() string { return kubevip.Addresses }

func (d *driver) Hosts(core.Scope) []core.Host { return d.roster.Load().hosts }
func (d *driver) Servers(core.Scope) []string  { return d.roster.Load().servers }

// Parse takes libvirt:///<UUID> too, which some Cluster API providers write.
func (d *driver) Parse(providerID string) (core.Ref, bool) {
	rest, ours := strings.CutPrefix(providerID, providerIDPrefix)
	id, err := uuid.Parse(strings.TrimPrefix(rest, "/"))
	if !ours || err != nil {
		return core.Ref{}, false
	}
	return refOf(golibvirt.UUID(id)), true
}

func refOf(id golibvirt.UUID) core.Ref  { return core.Ref{Scope: scope, ID: uuidText(id)} }
func uuidText(id golibvirt.UUID) string { return uuid.UUID(id).String() }

func idOf(ref core.Ref) (golibvirt.UUID, error) {
	id, err := uuid.Parse(ref.ID)
	if err != nil || ref.Scope != scope {
		return golibvirt.UUID{}, fmt.Errorf("%.100q names no libvirt domain", ref)
	}
	return golibvirt.UUID(id), nil
}
