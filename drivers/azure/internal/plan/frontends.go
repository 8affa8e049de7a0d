package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// findFrontend returns the index of the frontend that serves one family of a Service, or -1.
func (w *World) findFrontend(frontends []Child[Frontend], s *Service, h *familyConfig) int {
	return slices.IndexFunc(frontends, func(child Child[Frontend]) bool {
		frontend := child.Properties
		switch {
		case s.Side == Public:
			return frontend.PublicIP.Is(h.publicIP)
		case h.ip.IsValid():
			return w.addressOf(frontend) == h.ip
		}
		// The frontend's name shows which subnet was asked for, even if the cloud-config's has changed since.
		sameName := strings.EqualFold(strings.TrimSuffix(child.Name, "-IPv6"), s.childName(""))
		isV6 := frontend.Version == "IPv6" || strings.Contains(frontend.Address, ":")
		return s.owns(child.Name) && isV6 == h.v6 && (sameName || frontend.Subnet.Is(w.subnetID(s)))
	})
}

func (w *World) subnetID(s *Service) string {
	if name := cmp.Or(s.subnet, w.Subnet); name != "" && w.Network != "" {
		return w.Network + "/subnets/" + name
	}
	return ""
}

func (w *World) newFrontend(s *Service, h *familyConfig) (Child[Frontend], error) {
	if s.Side == Public {
		return Child[Frontend]{Properties: Frontend{PublicIP: Ref{ID: h.publicIP}}}, nil
	}
	frontend := Frontend{Subnet: Ref{ID: w.subnetID(s)}, Allocation: "Dynamic", Version: version(h.v6)}
	if frontend.Subnet.ID == "" {
		return Child[Frontend]{}, errors.New("an internal load balancer needs `vnetName` and `subnetName`; " +
			"add them to the cloud-config")
	}
	if h.ip.IsValid() {
		frontend.Address, frontend.Allocation = h.ip.String(), "Static"
	} else if h.former.IsValid() && !w.HasFrontend(Public, s) && !w.HasFrontend(Internal, s) {
		frontend.Address, frontend.Allocation = h.former.String(), "Static"
		s.asksForFormer = true
	}
	return Child[Frontend]{Zones: w.Zones, Properties: frontend}, w.canCreate()
}

// GiveUpFormerAddress lets a Service take any private address, after ARM has refused a write.
// It reports whether that write asked for the address in the Service's status.
func (s *Service) GiveUpFormerAddress(error) bool {
	for _, h := range s.families {
		h.former = netip.Addr{}
	}
	return s.asksForFormer
}

// addFrontend adds a frontend for a Service, and returns its name. It replaces an old frontend
// of that name if nobody needs that any more.
func (d *draft) addFrontend(s *Service, h *familyConfig) (string, error) {
	frontend, err := d.newFrontend(s, h)
	if err != nil {
		return "", err
	}
	frontend.Name = s.childName("") + h.suffix
	for n := 2; ; n++ {
		i := named(d.lb.Frontends, frontend.Name)
		if i < 0 {
			d.lb.Frontends = append(d.lb.Frontends, frontend)
			return frontend.Name, nil
		}
		old := d.lb.Frontends[i]
		isFree := !d.needed(d.frontendID(d.side, old.Name)) && !d.linkOn(d.side, old.Name).Exists()
		if isFree && d.addressOf(old.Properties).Is6() == h.v6 {
			d.lb.Frontends[i].Properties = frontend.Properties
			return old.Name, nil
		}
		frontend.Name = s.childName(fmt.Sprint("-", n)) + h.suffix
	}
}

// frontendsOf returns the frontends that a Service has named or has rules on.
func (w *World) frontendsOf(side Side, s *Service) []Child[Frontend] {
	lb := w.Balancers[side].Properties
	used := map[string]bool{}
	for _, rule := range lb.Rules {
		if s.owns(rule.Name) {
			used[rule.Properties.Frontend.name()] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(lb.Frontends), func(f Child[Frontend]) bool {
		return !s.owns(f.Name) && !used[strings.ToLower(f.Name)]
	})
}

// HasFrontend reports whether a Service has anything on one side.
func (w *World) HasFrontend(side Side, s *Service) bool { return len(w.frontendsOf(side, s)) > 0 }

// NoteGroups adds the groups in which the load balancer shows that a Service has public IPs.
func (w *World) NoteGroups(s *Service) {
	for _, frontend := range w.frontendsOf(Public, s) {
		if group := GroupOf(frontend.Properties.PublicIP.ID); group != "" {
			s.Groups.Insert(group)
		}
	}
}

// NoteTraffic remembers where a Service's traffic goes now, so that its security
// rules can be found after its load balancer has changed.
func (w *World) NoteTraffic(s *Service) {
	for side, lb := range w.Balancers {
		for _, frontend := range w.frontendsOf(Side(side), s) {
			s.addresses.Insert(w.addressOf(frontend.Properties).String())
		}
		for _, rule := range lb.Properties.Rules {
			if s.owns(rule.Name) && !rule.Properties.FloatingIP {
				s.nodePorts.Insert(fmt.Sprint(rule.Properties.BackendPort))
			}
		}
	}
	for _, ip := range w.PublicIPs {
		if slices.Contains(w.owningServices(ip), s.name) {
			s.addresses.Insert(ip.Properties.Address)
		}
	}
}
