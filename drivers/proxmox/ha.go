package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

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
	byHost map[string][]string
	// err says why they have never been read.
	err error
	due time.Time
}

type haEntry struct {
	Group   text `json:"group"`
	Rule    text `json:"rule"`
	Type    text `json:"type"`
	Nodes   text `json:"nodes"`
	Disable text `json:"disable"`
}

// refresh reads the groups if that is due. A failure keeps the last ones, and is
// tried again at once where Nodes need them.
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
	if h.err = nil; h.byHost == nil {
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

func readHAGroups(ctx context.Context, api *client) (map[string][]string, error) {
	const needs = "Sys.Audit on /"
	entries, err := get[limit.List[haEntry]](ctx, api, call{path: "/cluster/ha/groups", needs: needs})
	// Version 9 fails the old call with 500; version 8 does not know the new one.
	if hasStatus(err, http.StatusInternalServerError) || hasStatus(err, http.StatusNotImplemented) {
		if rules, rulesErr := get[limit.List[haEntry]](ctx, api, call{path: "/cluster/ha/rules", needs: needs}); !hasStatus(rulesErr, http.StatusNotImplemented) {
			entries, err = rules, rulesErr
		}
	}

	byHost := map[string][]string{}
	for _, entry := range entries {
		name := string(entry.Group)
		if entry.Type == "node-affinity" && !entry.Disable.isTrue() {
			name = strings.TrimPrefix(string(entry.Rule), "ha-group-")
		}
		for member := range strings.SplitSeq(string(entry.Nodes), ",") {
			if host, _, _ := strings.Cut(strings.TrimSpace(member), ":"); name != "" && host != "" {
				byHost[host] = append(byHost[host], name)
				slices.Sort(byHost[host])
			}
		}
	}
	return byHost, err
}

// place gives a VM its topology labels and, with features.ha_group, its zone.
func (r *region) place(vm *core.VM) {
	r.ha.mu.Lock()
	groups, err := r.ha.byHost[vm.Host], r.ha.err
	r.ha.mu.Unlock()

	if r.zoneIsHAGroup {
		vm.Zone = ""
		block := func(format string, args ...any) {
			vm.Blocked = &core.Problem{Reason: "NoHAGroup", Message: "With features.ha_group, the zone is an HA group, but " + fmt.Sprintf(format, args...)}
		}
		switch {
		case len(groups) > 0:
			vm.Zone = groups[0]
		case err != nil:
			block("the groups cannot be read: %v, or turn that feature off.", err)
		default:
			block("host %q is in none. Add it to an HA group or a node-affinity rule, or turn that feature off.", vm.Host)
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
