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
	row    resource
	config vmConfig
	// configAt is when the read of config began. It is zero if there has been none.
	configAt time.Time
	// stale says that the config is unread or may have changed, and so is due to be read.
	stale bool
	// unreadable says that the last read of the config failed, or that the VM's host is down.
	unreadable bool
	failedAt   time.Time
	// restored says that a restore was listed, and no config has been read since its end.
	restored bool
	// leftOver says that the row's statistics have not changed since its host was away.
	leftOver bool
	// showsFencing says that the HA manager has fenced the host on which this VM ran.
	showsFencing bool
	// reading is held while the config is read on demand, so that those who ask at once share the read.
	reading *sync.Mutex
}

// update takes a new row, and marks the config as stale if the row suggests that it has changed.
func (m *machine) update(row resource, on host, now time.Time) {
	old := m.row
	m.row = row
	standsStill := row.Node == old.Node && row.Uptime == old.Uptime && row.Uptime.number() > 0
	m.leftOver = !on.isMember() || m.leftOver && standsStill
	// A stopped HA guest reaches "recovery" too, but only a running one arms the watchdog that fences its host.
	// The row keeps the last status for five minutes, and we remember it from then on.
	ranThere := row.Status == "running" || m.showsFencing && row.Node == old.Node
	m.showsFencing = row.HAState == "recovery" && on.row.Status == "offline" && ranThere

	m.restored = m.restored || row.Lock == "create"
	// A field that only appears, as the statistics arrive, has not changed.
	changed := func(before, after text) bool { return before != "" && after != "" && before != after }
	// A UUID can change only with a start, and so can the VM behind a VMID.
	booted := now.Add(-time.Duration(row.Uptime.number()) * time.Second)
	started := row.Uptime.number() > 0 && row.Uptime != old.Uptime && booted.After(m.configAt)

	// A VM is off while a backup is restored over it, and a new VM under an old VMID has no uptime yet.
	interrupted := row.Uptime.number() < old.Uptime.number()

	wasLockedForRewrite := old.Lock == "create" || old.Lock == "rollback" || old.Lock == "suspended"
	unlocked := wasLockedForRewrite && old.Lock != row.Lock || m.isUnfinished() && row.Lock != m.config.Lock
	renamed := changed(old.Name, row.Name) && row.Name != m.config.Name
	resized := changed(old.MaxCPU, row.MaxCPU) || changed(old.MaxMem, row.MaxMem)

	m.stale = m.stale || started || interrupted || unlocked || renamed || resized
	if old.Node != row.Node {
		m.failedAt = time.Time{} // The read may have failed only because the VM moved.
	}
}

func (m *machine) setConfig(config vmConfig, began time.Time) {
	if began.Before(m.configAt) {
		return
	}
	m.config, m.configAt = config, began
	m.stale, m.unreadable = false, false
	m.failedAt = time.Time{}
	m.restored = m.row.Lock == "create"
}

// isUnfinished reports whether the config was read while a clone or a restore was writing it.
func (m *machine) isUnfinished() bool { return m.config.Lock == "clone" || m.config.Lock == "create" }

func (m *machine) isTemplate() bool { return m.row.Template.isTrue() || m.config.Template.isTrue() }

// describe reports a VM as its row and its config show it.
func (r *region) describe(m *machine, on host) core.VM {
	vmid, host := string(m.row.VMID), string(m.row.Node)
	smbios := properties(m.config.SMBIOS, "")
	vm := core.VM{
		Ref:        core.Ref{Scope: r.name, ID: vmid},
		ProviderID: providerIDPrefix + string(r.name) + "/" + vmid,
		Name:       string(cmp.Or(m.config.Name, m.row.Name, text("VM "+vmid))),
		UUID:       string(smbios["uuid"]),
		GuestAgent: properties(m.config.Agent, "enabled")["enabled"].isTrue(),
		Host:       host,
		Zone:       host,
		Region:     string(r.name),

		// The task that starts a host's VMs leaves those of the HA manager alone.
		StartsWithHost: m.config.OnBoot.isTrue() && (m.row.HAState == "" || m.row.HAState == "ignored"),
	}
	// Statistics from before a host left must not pass for current once it is back, so the state stays unknown.
	if !m.leftOver || !on.isMember() {
		vm.State, vm.Idle = stateOf(m.row, m.config)
	}
	// A Proxmox VE tag has no value, so each gets "true".
	tags := map[string]string{}
	isSeparator := func(r rune) bool { return r == ';' || r == ',' || r == ' ' }
	for _, tag := range strings.FieldsFunc(string(m.row.Tags), isSeparator) {
		tags[tag] = "true"
	}
	vm.NodeTags = r.labels.Pick(tags)
	if neverRead := m.configAt.IsZero(); neverRead || m.isUnfinished() && vm.UUID == "" {
		// A clone gets a new UUID, but a restore may bring back an old one.
		vm.UUIDUnread, vm.UUIDDue = true, neverRead && !m.unreadable || m.config.Lock == "create"
	} else {
		vm.InstanceType = m.instanceType(smbios, on)
	}
	// Until the config has been read again, the VMID may be another machine's.
	vm.UUIDUnread = vm.UUIDUnread || m.stale && on.isMember()
	vm.UUIDQueued = m.stale && !m.unreadable && on.isMember()
	// The list shows a restore before any config does.
	vm.UUIDDue = vm.UUIDDue || m.restored
	if r.uuidIDs {
		vm.ProviderID, vm.Annotations = providerIDPrefix+vm.UUID, map[string]string{instanceIDAnnotation: vmid}
		if uuidOf(vm.ProviderID) == "" {
			vm.Blocked = &core.Problem{Reason: "NoUUID", Message: fmt.Sprintf(
				"With features.provider: capmox, the providerID is the VM's UUID, and VM %s has none. "+
					"Set its smbios1 UUID and restart it.", vmid)}
		}
	}
	r.place(&vm)
	return vm
}

// instanceType works the size out from the config, as status/current does. That
// call would hold one of the host's three workers.
func (m *machine) instanceType(smbios map[string]text, on host) string {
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
	cpus = cmp.Or(m.config.VCPUs.number(), min(cpus, cmp.Or(on.row.MaxCPU.number(), cpus)))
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
