package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/drivers/proxmox/pvesim"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const proxmoxToken, proxmoxSecret = "demo@pve!ccm", "demo-secret"

type proxmox struct{ *pvesim.Cluster }

func newProxmox(s *stage, _ *harness.Guest) platform {
	cluster := pvesim.Start(pvesim.Options{Version: 9, Hosts: []string{"pve1", "pve2"}, Lag: time.Second, Stall: time.Second})
	s.Cleanup(cluster.Close)
	cluster.SetAccount(pvesim.Account{ID: proxmoxToken, Secret: proxmoxSecret, ACL: map[string][]string{"/": {"VM.Audit", "VM.GuestAgent.Audit"}}})
	return proxmox{cluster}
}

func (p proxmox) Populate() []member {
	var uuids []string
	for i, hostname := range []string{"alpha", "bravo", "charlie", "vm-4", "echo"} {
		uuids = append(uuids, uuid.NewString())
		p.Seed(pvesim.Guest{
			Name: fmt.Sprintf("vm-%d", i+1), Host: fmt.Sprintf("pve%d", i%2+1), SMBIOS: "uuid=" + uuids[i], Cores: 4, MemoryMiB: 8192,
			Agent: pvesim.AgentRunning, Hostname: hostname, Addresses: map[string][]string{"eth0": {fmt.Sprintf("192.0.2.%d", i+1)}},
		})
	}
	return []member{
		{harness.Kubelet{Name: "alpha", ProviderID: "proxmox://lab/100"}, "the kubelet's --provider-id"},
		{harness.Kubelet{Name: "bravo", Labels: map[string]string{"node.kubernetes.io/instance-id": "101"}}, "an instance-id label"},
		{harness.Kubelet{Name: "charlie", UUID: uuids[2]}, "the UUID in its firmware"},
		{harness.Kubelet{Name: "vm-4.example.com"}, "the VM's name, with a domain added"},
		{harness.Kubelet{Name: "echo"}, "only the guest agent knows this hostname"},
	}
}

func (p proxmox) CloudConfig() string {
	return fmt.Sprintf("clusters:\n- region: lab\n  url: %s\n  ca_data: %s\n  token_id: %s\n  token_secret: %s\n",
		p.URL("pve1"), base64.StdEncoding.EncodeToString(p.Authority()), proxmoxToken, proxmoxSecret)
}

func (p proxmox) Stop(vm string)   { p.SetStatus(p.Find(vm), "stopped") }
func (p proxmox) Delete(vm string) { p.Cluster.Delete(p.Find(vm)) }

func (p proxmox) Outage() func() {
	p.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	return func() { p.Intercept(nil) }
}

func (p proxmox) Access() string {
	return fmt.Sprintf("curl -k -H 'Authorization: PVEAPIToken=%s=%s' %s/api2/json/cluster/resources", proxmoxToken, proxmoxSecret, p.URL("pve1"))
}
