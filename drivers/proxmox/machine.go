package proxmox

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/core"
)

var plainSKU = regexp.MustCompile(`^[a-zA-Z0-9_.-]+$`)

// machine is what is known of one VM.
type machine struct {
	row, host resource
	config    vmConfig
	// configAt is when the read of config began; zero if there was none.
	configAt time.Time
	// stale says that there is cause to read the config.
	stale bool
	// unreadable says that the last try failed, or that its host is down.
	unreadable bool
	failedAt   time.Time
	// restored says that a restore was listed, and no config has been read since its end.
	restored bool
	// reading is held while the config is read on demand, so that those who ask at once share the read.
	reading *sync.Mutex
}

// update takes a new row, and notes whether it gives cause to read the config.
func (m *machine) update(row, host resource, now time.Time) {
	old := m.row
	m.row, m.host = row, host
	m.restored = m.restored || row.Lock == "create"
	// A field that only appears, as the statistics arrive, has not changed.
	changed := func(before, after text) bool { return before != "" && after != "" && before != after }
	// A UUID can change only with a start, and so can the VM behind a VMID.
	booted := now.Add(-time.Duration(row.Uptime.number()) * time.Second)
	started := row.Uptime.number() > 0 && row.Uptime != old.Uptime && booted.After(m.configAt)

	// A VM is off while a backup is restored over it, and a new VM under an old VMID has no uptime yet.
	interrupted := row.Uptime.number() < old.Uptime.number()

	m.stale = m.stale || started || interrupted || m.isUnfinished() && row.Lock != m.config.Lock ||
		old.Lock != row.Lock && (old.Lock == "create" || old.Lock == "rollback") ||
		changed(old.Name, row.Name) && row.Name != m.config.Name || changed(old.MaxCPU, row.MaxCPU) || changed(old.MaxMem, row.MaxMem)
	if old.Node != row.Node {
		m.failedAt = time.Time{} // The read may have failed only because the VM moved.
	}
}

func (m *machine) setConfig(config vmConfig, began time.Time) {
	if began.Before(m.configAt) {
		return
	}
	m.config, m.configAt, m.stale, m.unreadable, m.failedAt = config, began, false, false, time.Time{}
	m.restored = m.row.Lock == "create"
}

// isUnfinished reports whether the config was read while a clone or a restore was writing it.
func (m *machine) isUnfinished() bool { return m.config.Lock == "clone" || m.config.Lock == "create" }

func (m *machine) isTemplate() bool { return m.row.Template.isTrue() || m.config.Template.isTrue() }

func (m *machine) hostOffline() bool { return m.host.Status == "offline" }

// listedState distrusts the last status of an offline host, which is shown for five minutes more.
func (m *machine) listedState() core.State {
	if m.hostOffline() {
		return core.Unknown
	}
	return stateOf(m.row.Status, m.row.Lock, m.row.HAState)
}

func stateOf(runState, lock, haState text) core.State {
	switch runState {
	case "", "unknown":
		return core.Unknown
	case "running":
		if lock != "migrate" && lock != "suspending" {
			return core.Running
		}
	case "stopped":
		// A task with a lock, or the HA manager, may start it again. A hibernated VM stays off.
		haLeavesItOff := haState == "" || haState == "stopped" || haState == "disabled" || haState == "ignored"
		if (lock == "" || lock == "suspended") && haLeavesItOff {
			return core.Stopped
		}
	}
	return core.Changing
}

func (r *region) describe(m *machine, state core.State) core.VM {
	vmid, host, smbios := string(m.row.VMID), string(m.row.Node), properties(m.config.SMBIOS, "")
	vm := core.VM{
		Ref:        core.Ref{Scope: r.name, ID: vmid},
		ProviderID: providerIDPrefix + string(r.name) + "/" + vmid,
		Name:       string(cmp.Or(m.config.Name, m.row.Name, text("VM "+vmid))),
		UUID:       string(smbios["uuid"]),
		GuestAgent: properties(m.config.Agent, "enabled")["enabled"].isTrue(),
		State:      state,
		Host:       host,
		Zone:       host,
		Region:     string(r.name),

		HostOffline: m.hostOffline(),
	}
	// A tag has no value of its own.
	tags := map[string]string{}
	for _, tag := range strings.FieldsFunc(string(m.row.Tags), func(r rune) bool { return r == ';' || r == ',' || r == ' ' }) {
		tags[tag] = "true"
	}
	vm.NodeTags = r.labels.Pick(tags)
	if neverRead := m.configAt.IsZero(); neverRead || m.isUnfinished() && vm.UUID == "" {
		// A clone gets a new UUID, but a restore may bring back an old one.
		vm.UUIDUnread, vm.UUIDDue = true, neverRead && !m.unreadable || m.config.Lock == "create"
	} else {
		vm.InstanceType = m.instanceType(smbios)
	}
	// Until the config has been read again, the VMID may be another machine's.
	vm.UUIDUnread = vm.UUIDUnread || m.stale && !m.hostOffline()
	vm.UUIDQueued = m.stale && !m.unreadable && !m.hostOffline()
	// The list shows a restore before any config does.
	vm.UUIDDue = vm.UUIDDue || m.restored
	if r.uuidIDs {
		vm.ProviderID, vm.Annotations = providerIDPrefix+vm.UUID, map[string]string{instanceIDAnnotation: vmid}
		if uuidOf(vm.ProviderID) == "" {
			vm.Blocked = &core.Problem{Reason: "NoUUID", Message: fmt.Sprintf(
				"With features.provider: capmox, the providerID is the VM's UUID, and VM %s has none. Set its smbios1 UUID and restart it.", vmid)}
		}
	}
	r.place(&vm)
	return vm
}

// instanceType works the size out from the config, as status/current does. That
// call would hold one of the host's three workers.
func (m *machine) instanceType(smbios map[string]text) string {
	sku := []byte(smbios["sku"])
	if smbios["base64"].isTrue() {
		var err error
		if sku, err = base64.StdEncoding.DecodeString(string(sku)); err != nil {
			sku = nil
		}
	}
	if plainSKU.Match(sku) {
		return string(sku)
	}
	cpus := cmp.Or(m.config.Sockets.number(), 1) * cmp.Or(m.config.Cores.number(), 1)
	cpus = cmp.Or(m.config.VCPUs.number(), min(cpus, cmp.Or(m.host.MaxCPU.number(), cpus)))
	mebibytes := cmp.Or(properties(m.config.Memory, "current")["current"].number(), 512)
	return fmt.Sprintf("%dVCPU-%dGB", cpus, mebibytes/1024)
}

// properties reads `a=1,b=2`. A part with no key belongs to the default key.
func properties(value text, defaultKey string) map[string]text {
	found := map[string]text{}
	for part := range strings.SplitSeq(string(value), ",") {
		if key, rest, keyed := strings.Cut(strings.TrimSpace(part), "="); keyed {
			found[key] = text(rest)
		} else {
			found[defaultKey] = text(key)
		}
	}
	return found
}
