package match

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/core/internal/snapshot"
)

// Evidence is what one rule, taken alone, makes of a Node.
type Evidence struct {
	Rule core.Rule `json:"rule"`
	// Sought is what the rule looks for; empty if the Node offers it nothing.
	Sought string   `json:"sought"`
	Fits   []string `json:"fits,omitempty"`
	// NearMisses are VMs that were passed over or almost fit, each with why.
	NearMisses []string `json:"nearMisses,omitempty"`
}

// Weigh applies every rule on its own, and also returns the reads that could say more.
func (v View) Weigh(node *snapshot.Node) (evidence []Evidence, wanted Wanted) {
	byID := Evidence{Rule: core.ByProviderID, Sought: node.ProviderID}
	if target := v.Locate(node); target.Owned && target.VM() != nil {
		byID.Fits = []string{Candidate{Backend: target.Backend, VM: target.VM()}.String()}
	}
	evidence = append(evidence, byID)

	s := &search{View: v.pinned(node), node: node}
	sought := map[core.Rule]string{
		core.ByInstanceID: node.InstanceID, core.ByUUID: node.SystemUUID,
		core.ByName: node.Name, core.ByHostname: node.Name, core.ByGuestHostname: node.Name,
	}
	for _, rule := range rules {
		s.passedOver, s.wait = nil, nil
		found := Evidence{Rule: rule, Sought: sought[rule]}
		fits := s.apply(rule)
		if rule == core.ByUUID {
			fits = s.available(fits)
		}
		found.Fits = Names(fits)
		found.NearMisses = slices.Concat(s.passedOver, s.almost(rule))
		slices.Sort(found.Fits)
		slices.Sort(found.NearMisses)
		found.NearMisses = slices.Compact(found.NearMisses)
		evidence = append(evidence, found)
	}
	return evidence, s.wanted
}

// almost describes the free VMs whose names would fit the Node's but for a typo, a prefix or another domain.
func (s *search) almost(rule core.Rule) []string {
	const most, slips = 5, 2
	names := nodeNames(s.node.Name)
	want := names[len(names)-1]
	var near []string
	byRef := func(a, b *core.VM) int { return cmp.Compare(a.Ref.String(), b.Ref.String()) }
	for _, backend := range s.Backends {
		for _, vm := range slices.SortedFunc(backend.VMs.All(), byRef) {
			name := map[core.Rule]string{core.ByName: vm.Name, core.ByHostname: vm.Hostname}[rule]
			if rule == core.ByGuestHostname {
				name = backend.GuestHostname(vm.Ref).Value
			}
			got := strings.ToLower(name[:min(len(name), 255)])
			candidate := Candidate{Backend: backend, VM: vm}
			if got == "" || slices.Contains(names, got) || len(near) >= most || s.holders(s.node, candidate) != nil {
				continue
			}
			if strings.Contains(got, want) || levenshtein.ComputeDistance(got, want) <= min(slips, len(want)/3) {
				near = append(near, fmt.Sprintf("VM %s has the %s %.255q", candidate, rule, name))
			}
		}
	}
	return near
}
