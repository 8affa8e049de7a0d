package main

import (
	"fmt"
	"net/http"

	"github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

type kubeVirt struct {
	*kubevirtsim.Namespace
	stage   *stage
	cluster *harness.Cluster
}

func newKubeVirt(s *stage) platform {
	cluster := startCluster(s, kubevirtsim.CRDs()...)
	vms := kubevirtsim.NewNamespace(s, cluster, append(kubevirtsim.PeerRole, kubevirtsim.AskGuests)...)
	vms.Grant("", kubevirtsim.ReadHosts)
	return kubeVirt{Namespace: vms, stage: s, cluster: cluster}
}

func (k kubeVirt) Populate() []member {
	hosts := []string{k.AddHost("rack-a", "lab"), k.AddHost("rack-b", "lab")}
	count := 0
	create := func(m kubevirtsim.Machine) kubevirtsim.Machine {
		count++
		m.Host, m.IPs = hosts[count%len(hosts)], []string{fmt.Sprintf("192.0.2.%d", count)}
		return k.Create(m)
	}
	create(kubevirtsim.Machine{Name: "vm-1"})
	create(kubevirtsim.Machine{Name: "vm-2"})
	uuid := create(kubevirtsim.Machine{Name: "vm-3"}).UUID
	create(kubevirtsim.Machine{Name: "vm-4"})
	create(kubevirtsim.Machine{Name: "vm-5", Hostname: "echo"})
	create(kubevirtsim.Machine{Name: "vm-6", GuestHostname: "foxtrot"})
	return []member{
		{harness.Kubelet{Name: "alpha", ProviderID: "kubevirt://vm-1"}, "the kubelet's --provider-id"},
		{harness.Kubelet{Name: "bravo", Labels: map[string]string{"node.kubernetes.io/instance-id": "vm-2"}}, "an instance-id label"},
		{harness.Kubelet{Name: "charlie", UUID: uuid}, "the UUID in its firmware"},
		{harness.Kubelet{Name: "vm-4.example.com"}, "the VM's name, with a domain added"},
		{harness.Kubelet{Name: "echo"}, "the hostname in the VM's spec"},
		{harness.Kubelet{Name: "foxtrot"}, "only the guest agent knows this hostname"},
	}
}

func (k kubeVirt) Outage() func() {
	k.Break(kubevirtsim.Status(http.StatusServiceUnavailable))
	return func() { k.Break(nil) }
}

func (k kubeVirt) Access() string {
	return fmt.Sprintf("kubectl --kubeconfig=%s -n %s get vm,vmi", harness.WriteFile(k.stage, "kubevirt.kubeconfig", k.cluster.AdminKubeconfig()), k.Name)
}
