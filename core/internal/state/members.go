package state

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/address"
	"github.com/hyperccm/hyperccm/core/internal/kube"
	"github.com/hyperccm/hyperccm/core/internal/match"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// Members returns the Nodes by name, for a backend's pools and routes, and whether
// they are known yet. Only the backend's own get their VM, by providerID alone.
func (s *Store) Members(backend string) ([]core.Member, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	inv := s.inventories[backend]
	if !s.hasNodes() || inv.unread() {
		return nil, false
	}
	view := s.wholeView()
	members := make([]core.Member, 0, s.snapshot.Nodes.Len())
	for node := range s.snapshot.Nodes.All() {
		member := core.Member{
			Name: node.Name, Labels: node.Labels, PodCIDRs: kube.PodCIDRs(node.Node),
			Excluded: !s.snapshot.GetsTraffic(node),
		}
		if target := view.Locate(node); target.Backend == inv.backend && !s.snapshot.Unmanaged(node) {
			member.VM = target.VM()
		}
		for _, published := range node.Status.Addresses {
			if ip, err := netip.ParseAddr(published.Address); err == nil && published.Type == v1.NodeInternalIP {
				member.IPs = append(member.IPs, ip)
			}
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b core.Member) int { return cmp.Compare(a.Name, b.Name) })
	return members, true
}

// wholeView also has the backends that do no work on Nodes, as they may still serve Services.
func (s *Store) wholeView() match.View {
	return match.View{Backends: s.snapshot.Backends, Nodes: s.snapshot.Nodes, Now: time.Now()}
}

// VMs returns a backend's VMs, and whether they are current.
func (s *Store) VMs(backend string) ([]*core.VM, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(s.inventories[backend].backend.VMs.All()), s.isCurrent(backend)
}

// IsCurrent reports whether the Nodes and a backend's VMs are current.
func (s *Store) IsCurrent(backend string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.isCurrent(backend)
}

func (s *Store) isCurrent(backend string) bool {
	return s.hasNodes() && match.View{Backends: []*snapshot.Backend{s.inventories[backend].backend}}.Current()
}

// EndpointsOf returns the VM that the named Node has in a backend. With "" it returns the VMs of all workers.
// The caller sets their conditions.
func (s *Store) EndpointsOf(backend, name string) (endpoints []core.Endpoint) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	view, own := s.wholeView(), s.inventories[backend].backend
	add := func(node *snapshot.Node) {
		found := view.VMOf(node)
		// Another backend's outage must take no endpoint from this one.
		if found.VM == nil && !view.Current() {
			found = view.Only(func(b *snapshot.Backend) bool { return b == own }).VMOf(node)
		}
		if found.Backend == own && found.VM != nil {
			inUse := s.snapshot.ServiceUse(view.Now)
			endpoints = append(endpoints, core.Endpoint{
				VM:       found.VM,
				IPs:      address.ForTraffic(own.Nodes.Addresses, found.VM.Addresses, node.Node, inUse),
				Excluded: !s.snapshot.GetsTraffic(node),
			})
		}
	}
	if name != "" {
		if node := s.snapshot.Nodes.Get(name); node != nil {
			add(node)
		}
		return endpoints
	}
	for node := range s.snapshot.Nodes.All() {
		if _, controlPlane := node.Labels[controlPlaneLabel]; !controlPlane {
			add(node)
		}
	}
	return endpoints
}
