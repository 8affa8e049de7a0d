package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

const (
	haReadFor = time.Minute
	// haDeniedFor is longer, as many tokens lack Sys.Audit for good.
	haDeniedFor = 10 * time.Minute
)

// haGroups is the HA groups that list each host. Proxmox VE 9 turned them into
// node-affinity rules.
type haGroups struct {
	mu     sync.Mutex
	byHost map[string][]haGroup
	// err says why the groups have never been read. It is nil once a read has succeeded.
	err error
	due time.Time
}

// haGroup is a group, or a node-affinity rule.
type haGroup struct {
	name string
	// vmids holds the VMs that a rule lists, as it says nothing about the other VMs on its hosts.
	// It is nil for a group, and for a rule that was made from one: those apply to every VM on their hosts.
	vmids sets.Set[string]
}

type haEntry struct {
	Affinity  text `json:"affinity"`
	Resources text `json:"resources"`
	Group     text `json:"group"`
	Rule      text `json:"rule"`
	Type      text `json:"type"`
	Nodes     text `json:"nodes"`
	Disable   text `json:"disable"`
}

// refresh reads the groups if that is due. After a failure the last ones are kept.
// If there are none and Nodes need them, the next call tries again without a pause.
func (h *haGroups) refresh(ctx context.Context, api *client, needed bool) {
	h.mu.Lock()
	due := time.Now().After(h.due)
	h.mu.Unlock()
	if !due {
		return
	}
	byHost, err := readHAGroups(ctx, api)

	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		h.byHost = byHost
	}
	h.err = nil
	if h.byHost == nil {
		h.err = err
	}
	switch {
	case needed && h.err != nil:
	case hasStatus(err, http.StatusForbidden):
		h.due = time.Now().Add(haDeniedFor)
	default:
		h.due = time.Now().Add(haReadFor)
	}
}

func readHAGroups(ctx context.Context, api *client) (map[string][]haGroup, error) {
	read := func(path string) ([]haEntry, error) {
		return get[limit.List[haEntry]](ctx, api, call{path: path, needs: "Sys.Audit on /", mayFail: true})
	}
	entries, err := read("/cluster/ha/groups")
	// Version 9 fails the old call with 500; version 8 does not know the new one.
	if hasStatus(err, http.StatusInternalServerError) || hasStatus(err, http.StatusNotImplemented) {
		rules, rulesErr := read("/cluster/ha/rules")
		if !hasStatus(rulesErr, http.StatusNotImplemented) {
			entries, err = rules, rulesErr
		}
	}

	byHost := map[string][]haGroup{}
	for _, entry := range entries {
		group := entry.group()
		for member := range strings.SplitSeq(string(entry.Nodes), ",") {
			if host, _, _ := strings.Cut(strings.TrimSpace(member), ":"); group.name != "" && host != "" {
				byHost[host] = append(byHost[host], group)
			}
		}
	}
	return byHost, err
}

// group returns the zero value for an entry that puts no VM on its hosts.
func (e haEntry) group() haGroup {
	name, wasGroup := strings.CutPrefix(string(e.Rule), "ha-group-")
	switch {
	case e.Group != "":
		return haGroup{name: string(e.Group)}
	case e.Type != "node-affinity" || e.Affinity == "negative" || e.Disable.isTrue():
		return haGroup{}
	case wasGroup:
		return haGroup{name: name}
	}
	vmids := sets.New[string]()
	for resource := range strings.SplitSeq(string(e.Resources), ",") {
		vmids.Insert(strings.TrimPrefix(strings.TrimSpace(resource), "vm:"))
	}
	return haGroup{name: name, vmids: vmids}
}

// of returns the names of the groups of a VM's host, sorted, and then those of the rules that keep the VM there.
func (h *haGroups) of(vm *core.VM) ([]string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var groups, rules []string
	for _, group := range h.byHost[vm.Host] {
		if group.vmids == nil {
			groups = append(groups, group.name)
		} else if group.vmids.Has(vm.Ref.ID) {
			rules = append(rules, group.name)
		}
	}
	slices.Sort(groups)
	slices.Sort(rules)
	return append(groups, rules...), h.err
}

// place gives a VM its topology labels and, with features.ha_group, its zone.
func (r *region) place(vm *core.VM) {
	groups, err := r.ha.of(vm)
	if r.zoneIsHAGroup {
		vm.Zone = ""
		block := func(format string, args ...any) {
			message := "With features.ha_group, the zone is an HA group, but " + fmt.Sprintf(format, args...)
			vm.Blocked = &core.Problem{Reason: "NoHAGroup", Message: message}
		}
		switch {
		case len(groups) > 0:
			vm.Zone = groups[0]
		case err != nil:
			block("the groups cannot be read: %v, or turn that feature off.", err)
		default:
			block("host %q is in none. Add it to an HA group, "+
				"or to a node-affinity rule that lists this VM, or turn that feature off.", vm.Host)
		}
	}
	vm.Labels = map[string]string{regionLabel: vm.Region}
	if vm.Zone != "" {
		vm.Labels[zoneLabel] = vm.Zone
	}
	for _, group := range groups {
		vm.Labels[haGroupLabelPrefix+group] = ""
	}
}
