package main

import (
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// member is a Node, and the evidence by which hyperccm finds its VM.
type member struct {
	harness.Kubelet
	clue string
}

// populate creates VMs, and returns a Node for each rule that the platform has.
func populate(driver string, platform estate.VMs) []member {
	count := 0
	create := func(m estate.Machine) (providerID, id string) {
		count++
		m.Name, m.UUID = fmt.Sprint("vm-", count), uuid.NewString()
		m.Host = count % 2
		m.IPs = []string{fmt.Sprint("192.0.2.", count)}
		return platform.Create(m), m.UUID
	}
	providerID, _ := create(estate.Machine{})
	create(estate.Machine{})
	_, id := create(estate.Machine{InSet: true})
	create(estate.Machine{})
	members := []member{
		{harness.Kubelet{Name: "alpha", ProviderID: providerID}, "the kubelet's --provider-id"},
		{
			harness.Kubelet{Name: "bravo", Labels: map[string]string{"node.kubernetes.io/instance-id": "vm-2"}},
			"an instance-id label",
		},
		{harness.Kubelet{Name: "charlie", UUID: strings.ToUpper(id)}, "the UUID in its firmware"},
		{harness.Kubelet{Name: "vm-4.example.com"}, "the VM's name, with a domain added"},
	}
	if driver != "proxmox" && driver != "libvirt" {
		create(estate.Machine{Hostname: "echo"})
		members = append(members, member{
			harness.Kubelet{Name: "echo"}, "the hostname that the platform gives the guest",
		})
	}
	if driver != "azure" && driver != "libvirt" {
		create(estate.Machine{GuestHostname: "foxtrot"})
		members = append(members, member{harness.Kubelet{Name: "foxtrot"}, "only the guest agent knows this hostname"})
	}
	return members
}

// access says how to look at the platform by hand.
func access(s *stage, platform estate.VMs) string {
	switch p := platform.(type) {
	case *estate.KubeVirt:
		return fmt.Sprintf("kubectl --kubeconfig=%s -n %s get vm,vmi",
			harness.WriteFile(s, "kubevirt.kubeconfig", s.infra().AdminKubeconfig()), p.Name)
	case *estate.Libvirt:
		return fmt.Sprintf("virsh --connect '%s' list --all", p.URI(0))
	case *estate.Proxmox:
		return fmt.Sprintf("curl -k -H 'Authorization: PVEAPIToken=%s=%s' %s/api2/json/cluster/resources",
			estate.ProxmoxToken, p.Secret, p.URL(p.HostName(0)))
	}
	return "a simulator, whose cloud-config is " + harness.WriteFile(s, "cloud-config", platform.CloudConfig())
}
