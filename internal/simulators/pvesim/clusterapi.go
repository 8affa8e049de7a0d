package pvesim

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	hostCPUs = 64
	// statusMemory is how long the last statistics of an offline host are shown.
	statusMemory = 5 * time.Minute
)

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

func (c *Cluster) version(request) (any, *failure) {
	release := fmt.Sprintf("%d.2", c.options.Version)
	return object{"release": release, "version": release + ".1", "repoid": "0123abcd"}, nil
}

// resources lists in no fixed order.
func (c *Cluster) resources(r request) (any, *failure) {
	rows, only := []object{}, r.FormValue("type")
	for _, v := range c.guestsKnownTo(r.entry) {
		if only != "node" && c.may(r.account, vmPath(v.VMID), "VM.Audit") {
			rows = append(rows, guestRow(v, c.sight(r.entry, v.Host).statisticsAt))
		}
	}
	for name := range c.hosts {
		seen := c.sight(r.entry, name)
		if seen.listed && only != "vm" {
			rows = append(rows, c.hostRow(r, name, seen))
		}
		if seen.listed && only == "" {
			rows = append(rows, object{
				"id": "storage/" + name + "/local", "type": "storage", "node": name, "status": "available",
			})
		}
	}
	return rows, nil
}

func (c *Cluster) hostRow(r request, name string, seen sighting) object {
	h := c.hosts[name]
	row := object{"id": "node/" + name, "type": "node", "node": name, "status": "online"}
	if h.haState != "" {
		row["hastate"] = h.haState
	}
	switch {
	case !seen.member:
		row["status"] = "offline"
	case seen.statisticsAt.IsZero():
		row["status"] = "unknown"
	case c.may(r.account, "/nodes/"+name, "Sys.Audit"):
		uptime := seen.statisticsAt.Sub(h.booted)
		if uptime < 0 {
			uptime = 48 * time.Hour // The statistics are from before the reboot.
		}
		row["maxcpu"], row["uptime"] = hostCPUs, int(uptime.Seconds())
	}
	return row
}

func guestRow(v *vm, seenAt time.Time) object {
	kind := "qemu"
	if v.Container {
		kind = "lxc"
	}
	row := object{
		"id": fmt.Sprintf("%s/%d", kind, v.VMID), "type": kind, "vmid": v.VMID, "node": v.Host, "status": "unknown",
	}
	if v.Lock != "" {
		row["lock"] = v.Lock
	}
	if v.Tags != "" {
		row["tags"] = v.Tags
	}
	if v.HAState != "" {
		row["hastate"] = v.HAState
	}

	if s := v.statisticsAt(seenAt); s != nil {
		row["status"] = s.Status
		row["name"] = cmp.Or(s.Name, "VM "+strconv.Itoa(s.VMID))
		row["template"] = flag(s.Template)
		row["maxcpu"] = cmp.Or(s.Cores, 1)
		row["maxmem"] = cmp.Or(s.MemoryMiB, 512) << 20
		row["uptime"] = 0
		if s.Status != "stopped" {
			row["uptime"] = int(seenAt.Sub(s.booted).Seconds())
		}
	}
	return row
}

func (c *Cluster) nextID(r request) (any, *failure) {
	vmid, err := strconv.Atoi(cmp.Or(r.FormValue("vmid"), strconv.Itoa(c.lowestFree())))
	taken := c.guestsKnownTo(r.entry)[vmid] != nil
	if err == nil && vmid >= 100 && !taken {
		return strconv.Itoa(vmid), nil
	}
	complaint := "invalid format - value does not look like a valid VM ID"
	if taken {
		complaint = fmt.Sprintf("VM %d already exists", vmid)
	}
	return nil, &failure{
		status: http.StatusBadRequest, reason: "Parameter verification failed.", errors: object{"vmid": complaint},
	}
}

// status has no row for the cluster on a host that started without corosync, just as on a lone one.
func (c *Cluster) status(r request) (any, *failure) {
	var rows []object
	for name := range c.hosts {
		if seen := c.sight(r.entry, name); seen.listed {
			rows = append(rows, object{
				"type": "node", "id": "node/" + name, "name": name,
				"online": flag(seen.member), "local": flag(name == r.entry),
			})
		}
	}
	if len(c.hosts) > 1 && c.hosts[r.entry].isolation != StartedWithoutCorosync {
		rows = append(rows, object{
			"type": "cluster", "id": "cluster", "name": "sim", "nodes": len(rows),
			"quorate": flag(c.isQuorate(r.entry)),
		})
	}
	return rows, nil
}

func (c *Cluster) haStatus(r request) (any, *failure) {
	quorum := object{"id": "quorum", "type": "quorum", "node": r.entry, "status": "OK", "quorate": 1}
	if !c.isQuorate(r.entry) {
		quorum["status"], quorum["quorate"] = fmt.Sprintf("No quorum on node '%s'!", r.entry), 0
	}
	rows := []object{quorum}
	for _, v := range c.guestsKnownTo(r.entry) {
		if sid := fmt.Sprint("vm:", v.VMID); v.HAState != "" {
			rows = append(rows, object{
				"id": "service:" + sid, "type": "service", "sid": sid, "node": v.Host, "crm_state": v.HAState,
			})
		}
	}
	return rows, nil
}

func (c *Cluster) groups(request) (any, *failure) {
	if c.options.Version >= 9 {
		return nil, internalError("cannot index groups: ha groups have been migrated to rules")
	}
	rows := []object{}
	for name, hosts := range c.haGroups {
		rows = append(rows, object{"group": name, "type": "group", "nodes": strings.Join(hosts, ",")})
	}
	return rows, nil
}

// HARule is a node-affinity rule of version 9 that was never a group.
type HARule struct {
	Name  string
	VMID  int
	Hosts []string
	// Negative keeps the VM off the hosts.
	Negative bool
}

// AddHARule adds a rule.
func (c *Cluster) AddHARule(rule HARule) { c.locked(func() { c.haRules = append(c.haRules, rule) }) }

func nodeAffinity(name string, hosts []string, vmid int) object {
	return object{
		"rule": name, "type": "node-affinity", "nodes": strings.Join(hosts, ","), "resources": fmt.Sprint("vm:", vmid),
	}
}

// rules always includes two that a client must ignore: one is not about hosts, and one is disabled.
func (c *Cluster) rules(request) (any, *failure) {
	disabled := nodeAffinity("abandoned", c.options.Hosts, 100)
	disabled["disable"] = 1
	rows := []object{
		{"rule": "apart", "type": "resource-affinity", "affinity": "negative", "resources": "vm:100,vm:101"},
		disabled,
	}
	for _, rule := range c.haRules {
		row := nodeAffinity(rule.Name, rule.Hosts, rule.VMID)
		if rule.Negative {
			row["affinity"] = "negative"
		}
		rows = append(rows, row)
	}
	for name, hosts := range c.haGroups {
		rows = append(rows, nodeAffinity("ha-group-"+name, hosts, 100))
	}
	return rows, nil
}
