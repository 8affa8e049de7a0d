package estate

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// ProxmoxToken is the ID of the CCM's token.
const ProxmoxToken = "ccm@pve!token"

// Proxmox is a cluster of Proxmox VE, the region "lab".
type Proxmox struct {
	*pvesim.Cluster
	// Secret is that of the token which is valid now.
	Secret string
	vmids  sync.Map
}

func newProxmox(t harness.T, lag time.Duration) *Proxmox {
	p := &Proxmox{}
	options := pvesim.Options{Version: 9, Lag: lag}
	for i := range Hosts {
		options.Hosts = append(options.Hosts, p.HostName(i))
	}
	p.Cluster = pvesim.Start(options)
	t.Cleanup(p.Close)
	p.Revoke()
	return p
}

func (p *Proxmox) CloudConfig() string {
	return fmt.Sprintf("clusters:\n- region: lab\n  url: %s\n  ca_data: %s\n  token_id: %s\n  token_secret: %s\n",
		p.URL(p.HostName(0)), base64.StdEncoding.EncodeToString(p.Authority()), ProxmoxToken, p.Secret)
}

func (p *Proxmox) Create(m Machine) string {
	vmid := p.Cluster.Create(pvesim.Guest{
		Name:      m.Name,
		SMBIOS:    "uuid=" + m.UUID,
		Host:      p.HostName(m.Host),
		Tags:      strings.Join(m.Tags, ";"),
		Cores:     4,
		MemoryMiB: 8192,
		Agent:     pvesim.AgentRunning, Hostname: m.GuestHostname, Addresses: map[string][]string{"eth0": m.IPs},
	})
	p.vmids.Store(m.Name, vmid)
	return fmt.Sprint("proxmox://lab/", vmid)
}

func (p *Proxmox) vmid(name string) int {
	vmid, _ := p.vmids.Load(name)
	return vmid.(int)
}

func (p *Proxmox) Stop(name string)   { p.SetStatus(p.vmid(name), "stopped") }
func (p *Proxmox) Start(name string)  { p.SetStatus(p.vmid(name), "running") }
func (p *Proxmox) Delete(name string) { p.Cluster.Delete(p.vmid(name)) }

func (p *Proxmox) Migrate(name string, host int) {
	p.Edit(p.vmid(name), func(g *pvesim.Guest) { g.Host = p.HostName(host) })
}

func (p *Proxmox) Rename(name, to string) {
	p.Edit(p.vmid(name), func(g *pvesim.Guest) { g.Name = to })
}

func (p *Proxmox) SetTags(name string, tags ...string) {
	p.Edit(p.vmid(name), func(g *pvesim.Guest) { g.Tags = strings.Join(tags, ";") })
}

func (p *Proxmox) SetIPs(name string, ips ...string) {
	p.Edit(p.vmid(name), func(g *pvesim.Guest) { g.Addresses["eth0"] = ips })
}

func (p *Proxmox) Revoke() {
	p.Secret = rand.Text()
	p.Grant()
}

// Grant gives the token these privileges, beside those that it needs to read.
func (p *Proxmox) Grant(more ...string) {
	privileges := append([]string{"VM.Audit", "VM.GuestAgent.Audit"}, more...)
	p.SetAccount(pvesim.Account{ID: ProxmoxToken, Secret: p.Secret, ACL: map[string][]string{"/": privileges}})
}

func (p *Proxmox) HostName(host int) string { return fmt.Sprint("pve", host+1) }
func (p *Proxmox) Break(fault Fault)        { p.Intercept(fault) }
func (p *Proxmox) Calls() int               { return p.Requests("") }

// Lists counts the lists of VMs, and not those of the hosts alone.
func (p *Proxmox) Lists() int {
	return p.Requests("/cluster/resources") - p.Requests("/cluster/resources?type=node")
}
