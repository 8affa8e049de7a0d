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
	rows := []object{}
	for _, v := range c.vms {
		if c.may(r.account, vmPath(v.VMID), "VM.Audit") {
			rows = append(rows, c.guestRow(v))
		}
	}
	if r.FormValue("type") == "vm" {
		return rows, nil
	}
	for name, h := range c.hosts {
		row := object{"id": "node/" + name, "type": "node", "node": name, "status": "online"}
		if !h.downSince.IsZero() && time.Since(h.downSince) >= c.options.Lag {
			row["status"] = "offline"
		} else if c.may(r.account, "/nodes/"+name, "Sys.Audit") {
			row["maxcpu"] = hostCPUs
		}
		rows = append(rows, row, object{"id": "storage/" + name + "/local", "type": "storage", "node": name, "status": "available"})
	}
	return rows, nil
}

func (c *Cluster) guestRow(v *vm) object {
	kind := "qemu"
	if v.Container {
		kind = "lxc"
	}
	row := object{"id": fmt.Sprintf("%s/%d", kind, v.VMID), "type": kind, "vmid": v.VMID, "node": v.Host, "status": "unknown"}
	if v.Lock != "" {
		row["lock"] = v.Lock
	}
	if v.Tags != "" {
		row["tags"] = v.Tags
	}
	if v.HAState != "" {
		row["hastate"] = v.HAState
	}

	seenAt := time.Now().Add(-c.options.Lag)
	if down := c.hosts[v.Host].downSince; !down.IsZero() {
		if time.Since(down) > statusMemory {
			return row
		} else if down.Before(seenAt) {
			seenAt = down
		}
	}
	if s := v.statisticsAt(seenAt); s != nil {
		row["status"], row["name"], row["template"] = s.Status, cmp.Or(s.Name, "VM "+strconv.Itoa(s.VMID)), flag(s.Template)
		row["maxcpu"], row["maxmem"], row["uptime"] = cmp.Or(s.Cores, 1), cmp.Or(s.MemoryMiB, 512)<<20, 0
		if s.Status != "stopped" {
			row["uptime"] = int(seenAt.Sub(s.booted).Seconds())
		}
	}
	return row
}

func (c *Cluster) nextID(r request) (any, *failure) {
	vmid, err := strconv.Atoi(cmp.Or(r.FormValue("vmid"), strconv.Itoa(c.lowestFree())))
	if err == nil && vmid >= 100 && c.vms[vmid] == nil {
		return strconv.Itoa(vmid), nil
	}
	complaint := "invalid format - value does not look like a valid VM ID"
	if c.vms[vmid] != nil {
		complaint = fmt.Sprintf("VM %d already exists", vmid)
	}
	return nil, &failure{status: http.StatusBadRequest, reason: "Parameter verification failed.", errors: object{"vmid": complaint}}
}

func (c *Cluster) status(r request) (any, *failure) {
	var rows []object
	if len(c.hosts) > 1 {
		rows = append(rows, object{"type": "cluster", "id": "cluster", "name": "sim", "nodes": len(c.hosts), "quorate": flag(!c.noQuorum)})
	}
	for name, h := range c.hosts {
		rows = append(rows, object{"type": "node", "id": "node/" + name, "name": name, "online": flag(h.downSince.IsZero()), "local": flag(name == r.entry)})
	}
	return rows, nil
}

func (c *Cluster) groups(request) (any, *failure) {
	if c.options.Version >= 9 {
		return nil, &failure{status: http.StatusInternalServerError, reason: "cannot index groups: ha groups have been migrated to rules"}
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

// rules always has two that place no host.
func (c *Cluster) rules(request) (any, *failure) {
	rows := []object{
		{"rule": "apart", "type": "resource-affinity", "affinity": "negative", "resources": "vm:100,vm:101"},
		{"rule": "abandoned", "type": "node-affinity", "nodes": strings.Join(c.options.Hosts, ","), "resources": "vm:100", "disable": 1},
	}
	for _, rule := range c.haRules {
		row := object{"rule": rule.Name, "type": "node-affinity", "nodes": strings.Join(rule.Hosts, ","), "resources": fmt.Sprint("vm:", rule.VMID)}
		if rule.Negative {
			row["affinity"] = "negative"
		}
		rows = append(rows, row)
	}
	for name, hosts := range c.haGroups {
		rows = append(rows, object{"rule": "ha-group-" + name, "type": "node-affinity", "nodes": strings.Join(hosts, ","), "resources": "vm:100"})
	}
	return rows, nil
}
