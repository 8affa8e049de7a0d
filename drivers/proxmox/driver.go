// Package proxmox reports the QEMU VMs of Proxmox VE 8 and 9 clusters, each of
// which is a region. It takes the cloud-config of proxmox-cloud-controller-manager,
// and gives Nodes the same providerIDs and labels.
//
// It is for a program that builds its own hyperccm, which passes Open to app.Main.
package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/kubevip"
)

const (
	providerIDPrefix = "proxmox://"

	instanceIDAnnotation = "proxmox.sinextra.dev/instance-id"
	regionLabel          = "topology.proxmox.sinextra.dev/region"
	zoneLabel            = "topology.proxmox.sinextra.dev/zone"
	haGroupLabelPrefix   = "group.topology.proxmox.sinextra.dev/"
)

var vmidPattern = regexp.MustCompile(`^[1-9][0-9]{2,8}$`)

type driver struct{ regions map[core.Scope]*region }

var (
	_ core.GuestNamer     = (*driver)(nil)
	_ core.GuestAddresser = (*driver)(nil)
	_ core.Completer      = (*driver)(nil)
	_ core.Fencer         = (*driver)(nil)
	_ core.Rotator        = (*driver)(nil)
	_ core.NonVMLister    = (*driver)(nil)
	_ core.Locator        = (*driver)(nil)
	_ core.HostLister     = (*driver)(nil)
	_ core.ServerLister   = (*driver)(nil)
	_ core.VIPReporter    = (*driver)(nil)
)

// Traits says that IDs are reused, because a new VM gets the lowest free VMID.
func (d *driver) Traits() core.Traits {
	return core.Traits{
		ScopeKind:   "region",
		ProviderIDs: []string{providerIDPrefix + "<region>/<VMID>", providerIDPrefix + "<UUID>"},
		ReusesIDs:   true,
		Hidden:      "The token sees only the VMs on which it has VM.Audit, so check its ACL and the VM's pool.",
	}
}

func (d *driver) Scopes() []core.Scope { return slices.Sorted(maps.Keys(d.regions)) }

func (d *driver) VIPAnnotation() string { return kubevip.Addresses }

// Parse takes `proxmox://<region>/<vmid>`, and the `proxmox://<uuid>` of Cluster API.
func (d *driver) Parse(providerID string) (core.Ref, bool) {
	rest, ours := strings.CutPrefix(providerID, providerIDPrefix)
	if region, vmid, _ := strings.Cut(rest, "/"); ours && region != "" && vmidPattern.MatchString(vmid) {
		return core.Ref{Scope: core.Scope(region), ID: vmid}, true
	}
	return core.Ref{}, uuidOf(providerID) != ""
}

func uuidOf(providerID string) string {
	if rest, ours := strings.CutPrefix(providerID, providerIDPrefix); ours && uuid.Validate(rest) == nil {
		return rest
	}
	return ""
}

// Locate reads the VMID and the region that proxmox-cloud-controller-manager leaves on a Node.
func (d *driver) Locate(providerID string, labels, annotations map[string]string) core.Clue {
	clue := core.Clue{UUID: uuidOf(providerID)}
	region := core.Scope(cmp.Or(labels[regionLabel], labels[v1.LabelTopologyRegion]))
	vmid := annotations[instanceIDAnnotation]
	if d.regions[region] != nil && vmidPattern.MatchString(vmid) {
		clue.Ref = core.Ref{Scope: region, ID: vmid}
	}
	return clue
}

func (d *driver) List(ctx context.Context, scope core.Scope) ([]core.VM, error) {
	r, err := d.region(scope)
	if err != nil {
		return nil, err
	}
	return r.list(ctx)
}

func (d *driver) Get(ctx context.Context, ref core.Ref) (core.VM, error) {
	r, err := d.region(ref.Scope)
	if err != nil {
		return core.VM{}, err
	}
	return r.get(ctx, ref.ID)
}

func (d *driver) Hosts(scope core.Scope) []core.Host {
	if r := d.regions[scope]; r != nil {
		return r.describeHosts()
	}
	return nil
}

// Servers returns the address of the url, and those of the fallback_urls.
func (d *driver) Servers(scope core.Scope) (servers []string) {
	if r := d.regions[scope]; r != nil {
		for _, endpoint := range r.api.endpoints {
			parsed := parseEndpoint(endpoint)
			// One proxy may serve several clusters, each under its own path.
			path := strings.TrimSuffix(parsed.Path, "/api2/json")
			servers = append(servers, strings.ToLower(hostAndPort(parsed))+path)
		}
	}
	return servers
}

func (d *driver) NonVMs(scope core.Scope) (containers []core.NonVM) {
	r := d.regions[scope]
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, vmid := range slices.Sorted(maps.Keys(r.containers)) {
		ref := core.Ref{Scope: scope, ID: vmid}
		containers = append(containers, core.NonVM{Ref: ref, Name: r.containers[vmid], Kind: "an LXC container"})
	}
	return containers
}

// Complete reads the VM's config again, as another VM may have taken its VMID since the last read.
func (d *driver) Complete(ctx context.Context, vm core.VM, since time.Time) (core.VM, error) {
	r, err := d.region(vm.Ref.Scope)
	if err != nil {
		return core.VM{}, err
	}
	return r.complete(ctx, vm, since)
}

// Probe asks which permissions the credentials hold. A list would not fail without them, but come back empty.
func (d *driver) Probe(ctx context.Context, scope core.Scope) error {
	r, err := d.region(scope)
	if err != nil {
		return err
	}
	return r.explainEmptyList(ctx)
}

func (d *driver) Rotate(scope core.Scope, from core.Driver) {
	d.regions[scope].api.access.Store(from.(*driver).regions[scope].api.access.Load())
}

func (d *driver) region(scope core.Scope) (*region, error) {
	if r := d.regions[scope]; r != nil {
		return r, nil
	}
	return nil, fmt.Errorf("the cloud-config has no cluster with region %q; add it", scope)
}
