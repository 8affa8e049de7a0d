package pvesim

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

func internalError(format string, args ...any) *failure {
	return &failure{status: http.StatusInternalServerError, reason: fmt.Sprintf(format, args...)}
}

// vmOf fails alike for a VM that is deleted, on another host, or a container.
func (c *Cluster) vmOf(r request) (*vm, *failure) {
	vmid, _ := strconv.Atoi(r.PathValue("vmid"))
	if v := c.guestsKnownTo(r.PathValue("node"))[vmid]; v != nil && v.Host == r.PathValue("node") && !v.Container {
		return v, nil
	}
	return nil, internalError("Configuration file 'nodes/%s/qemu-server/%d.conf' does not exist",
		r.PathValue("node"), vmid)
}

// nicMAC is in capitals in a config, and in lower case in a guest's answer.
const nicMAC = "BC:24:11:0A:0B:0C"

func (c *Cluster) config(r request) (any, *failure) {
	v, failed := c.vmOf(r)
	if failed != nil {
		return nil, failed
	}
	if v.BrokenConfig {
		return nil, internalError("unable to read the configuration of VM %d", v.VMID)
	}
	config := object{"digest": strings.Repeat("0", 40)}
	set := func(key string, value any, present bool) {
		if present {
			config[key] = value
		}
	}
	set("lock", v.Lock, v.Lock != "")
	if v.Lock == "clone" || v.Lock == "create" {
		return config, nil
	}
	smbios := v.SMBIOS
	if r.FormValue("current") != "1" {
		smbios = cmp.Or(v.PendingSMBIOS, smbios)
	}
	set("smbios1", smbios, smbios != "")
	set("name", v.Name, v.Name != "")
	set("net0", "virtio="+nicMAC+",bridge=vmbr0", true)
	set(v.Passthrough, "mapping=device", v.Passthrough != "")
	set("template", 1, v.Template)
	set("onboot", 1, v.OnBoot)
	set("vmstate", fmt.Sprintf("local:vm-%d-state-suspend", v.VMID), v.VMState)
	set("cores", v.Cores, v.Cores > 0)
	if c.options.Version >= 9 {
		set("memory", "current="+strconv.Itoa(v.MemoryMiB), v.MemoryMiB > 0)
		set("agent", "enabled=1,fstrim_cloned_disks=1", v.Agent != NoAgent)
	} else {
		set("memory", strconv.Itoa(v.MemoryMiB), v.MemoryMiB > 0)
		set("agent", "1", v.Agent != NoAgent)
	}
	return config, nil
}

func (c *Cluster) currentStatus(r request) (any, *failure) {
	v, failed := c.vmOf(r)
	if failed != nil {
		return nil, failed
	}
	status := object{
		"vmid": v.VMID, "status": "running", "qmpstatus": v.Status, "ha": object{"managed": 0},
		"cpus": min(cmp.Or(v.Cores, 1), hostCPUs), "maxmem": cmp.Or(v.MemoryMiB, 512) << 20,
	}
	if v.Status == "stopped" {
		status["status"] = "stopped"
	}
	if v.Lock != "" {
		status["lock"] = v.Lock
	}
	if v.HAState != "" {
		status["ha"] = object{"managed": 1, "state": v.HAState}
	}
	return status, nil
}

func (c *Cluster) askGuest(r request, answer func(*vm) any) (any, *failure) {
	v, failed := c.vmOf(r)
	switch {
	case failed != nil:
		return nil, failed
	case v.Agent == NoAgent:
		return nil, internalError("No QEMU guest agent configured")
	case v.Status == "stopped":
		return nil, internalError("VM %d is not running", v.VMID)
	case v.Agent == AgentSilent:
		failed = internalError("QEMU guest agent is not running")
		failed.stall = true
		return nil, failed
	case v.Agent == AgentRefusing:
		refusal := object{"class": "CommandDisabled", "desc": "The command has been disabled"}
		return object{"result": object{"error": refusal}}, nil
	}
	return object{"result": answer(v)}, nil
}

func (c *Cluster) guestHostname(r request) (any, *failure) {
	return c.askGuest(r, func(v *vm) any { return object{"host-name": cmp.Or(v.Hostname, v.Name)} })
}

func (c *Cluster) guestInterfaces(r request) (any, *failure) {
	device := func(name string, ips []string, virtual bool) object {
		described := object{"name": name, "hardware-address": strings.ToLower(nicMAC)}
		if virtual {
			described["hardware-address"] = "02:00:00:00:00:01"
		}
		var addresses []object
		for _, text := range ips {
			ip, bits, _ := strings.Cut(text, "/")
			address := object{"ip-address": ip, "ip-address-type": "ipv4", "prefix": 24}
			if strings.Contains(ip, ":") {
				address["ip-address-type"], address["prefix"] = "ipv6", 64
			}
			if length, err := strconv.Atoi(bits); err == nil {
				address["prefix"] = length
			}
			addresses = append(addresses, address)
			described["ip-addresses"] = addresses
		}
		return described
	}
	return c.askGuest(r, func(v *vm) any {
		devices := []object{device("lo", []string{"127.0.0.1", "::1"}, true)}
		for _, name := range slices.Sorted(maps.Keys(v.Addresses)) {
			devices = append(devices, device(name, v.Addresses[name], slices.Contains(v.Virtual, name)))
		}
		return devices
	})
}
