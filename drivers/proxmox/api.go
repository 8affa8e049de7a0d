package proxmox

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/hyperccm/hyperccm/drivers/internal/agent"
	"github.com/hyperccm/hyperccm/drivers/internal/limit"
)

// text is any JSON scalar. Proxmox VE is written in Perl, and the same field is a
// number in one release and a string in the next. Anything else counts as absent.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	var quoted string
	switch data[0] {
	case '{', '[', 'n':
	case '"':
		_ = json.Unmarshal(data, &quoted) // The decoder has checked it.
		*t = text(quoted)
	default:
		*t = text(data)
	}
	return nil
}

// number returns the text as a whole number, or 0 if it is not a number or is out of range.
func (t text) number() int {
	value, err := strconv.ParseFloat(string(t), 64)
	if err != nil || !(value >= 0 && value < 1<<53) {
		return 0
	}
	return int(value)
}

func (t text) isTrue() bool {
	return t == "1" || t == "true" || t == "on" || t == "yes"
}

// resource is a row of /cluster/resources: a guest, a host or something else.
// Type, VMID, Node, Lock and Tags are current. The rest lags by some 10 s, or is absent.
type resource struct {
	Type     text `json:"type"`
	VMID     text `json:"vmid"`
	Node     text `json:"node"`
	Lock     text `json:"lock"`
	Tags     text `json:"tags"`
	Status   text `json:"status"`
	Name     text `json:"name"`
	Template text `json:"template"`
	Uptime   text `json:"uptime"`
	MaxCPU   text `json:"maxcpu"`
	MaxMem   text `json:"maxmem"`
	HAState  text `json:"hastate"`
}

func (r resource) isHost() bool { return r.Type == "node" && r.Node != "" }

func (r resource) isVM() bool {
	return r.Type == "qemu" && r.Node != "" && vmidPattern.MatchString(string(r.VMID))
}

type vmConfig struct {
	Name     text `json:"name"`
	SMBIOS   text `json:"smbios1"`
	Template text `json:"template"`
	Lock     text `json:"lock"`
	VMState  text `json:"vmstate"`
	OnBoot   text `json:"onboot"`
	Agent    text `json:"agent"`
	Sockets  text `json:"sockets"`
	Cores    text `json:"cores"`
	VCPUs    text `json:"vcpus"`
	Memory   text `json:"memory"`
}

type vmStatus struct {
	Status    text `json:"status"`
	QMPStatus text `json:"qmpstatus"`
	Lock      text `json:"lock"`
	HA        struct {
		State text `json:"state"`
	} `json:"ha"`
}

const auditVM = "VM.Audit on the VM"

func vmPath(host, vmid, rest string) string {
	return "/nodes/" + url.PathEscape(host) + "/qemu/" + vmid + rest
}

func (api *client) resources(ctx context.Context) ([]resource, error) {
	return get[limit.List[resource]](ctx, api, call{path: "/cluster/resources", metric: "getVmInfo"})
}

// hostRows lists the hosts alone, which is cheap however many guests there are.
func (api *client) hostRows(ctx context.Context) ([]resource, error) {
	return get[limit.List[resource]](ctx, api, call{path: "/cluster/resources?type=node"})
}

// configCall asks for the current config. That leaves out pending edits, which the guest has not seen yet.
func configCall(host, vmid string) call {
	return call{path: vmPath(host, vmid, "/config?current=1"), host: host, needs: auditVM, metric: "getVMConfig"}
}

func (api *client) config(ctx context.Context, host, vmid string) (vmConfig, error) {
	return get[vmConfig](ctx, api, configCall(host, vmid))
}

var (
	nicKey = regexp.MustCompile(`^net[0-9]+$`)
	// macPattern finds the MAC in a NIC's line, where its key is the NIC's model.
	macPattern = regexp.MustCompile(`(?i)[0-9a-f]{2}(:[0-9a-f]{2}){5}`)
)

// hardware returns a VM's NICs, and whether it has a PCI or USB device of its host.
func (api *client) hardware(ctx context.Context, host, vmid string) (hardware agent.Hardware, _ error) {
	config, err := get[map[string]text](ctx, api, configCall(host, vmid))
	for key, value := range config {
		if strings.HasPrefix(key, "hostpci") || strings.HasPrefix(key, "usb") {
			hardware.Passthrough = true
		}
		if nicKey.MatchString(key) {
			hardware.NICs = append(hardware.NICs, agent.NIC{MAC: macPattern.FindString(string(value))})
		}
	}
	return hardware, err
}

// status reads a VM's state. The call needs both pveproxy and pvedaemon on the VM's host,
// so its success also shows that the host is well.
func (api *client) status(ctx context.Context, host, vmid string) (vmStatus, error) {
	status, err := get[vmStatus](ctx, api, call{
		path: vmPath(host, vmid, "/status/current"), host: host, needs: auditVM, metric: "getVmState",
	})
	if err == nil {
		api.forgetFailure(host)
	}
	return status, err
}

// isFree reports whether no guest has the VMID. Unlike a list, the answer does not depend on any ACL.
func (api *client) isFree(ctx context.Context, vmid string) (bool, error) {
	offered, err := get[text](ctx, api, call{path: "/cluster/nextid?vmid=" + vmid})
	switch {
	case hasStatus(err, http.StatusBadRequest):
		return false, nil
	case err == nil && string(offered) != vmid:
		return false, errNotProxmox
	}
	return err == nil, err
}

// isQuorate reports whether the host that answers has quorum. It does not use /cluster/status,
// which looks the same on a host that started without corosync as on a cluster of one host.
func (api *client) isQuorate(ctx context.Context) (bool, error) {
	rows, err := get[limit.List[struct{ Type, Quorate text }]](ctx, api, call{path: "/cluster/ha/status/current"})
	if err != nil {
		return false, err
	}
	for _, row := range rows {
		if row.Type == "quorum" {
			return row.Quorate.isTrue(), nil
		}
	}
	return false, errNotProxmox
}

// holds reports whether the credentials hold a privilege on a path or, with no path, anywhere.
func (api *client) holds(ctx context.Context, privilege, path string) (bool, error) {
	c := call{path: "/access/permissions"}
	if path != "" {
		c.path += "?path=" + url.QueryEscape(path)
	}
	paths, err := get[map[string]map[string]text](ctx, api, c)
	for _, privileges := range paths {
		if _, ok := privileges[privilege]; ok {
			return true, nil
		}
	}
	return false, err
}
