package e2e

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func TestARestoreOfTheInfraClustersEtcdIsFollowed(t *testing.T) {
	t.Parallel()
	infra := StartRestorable(t, kubevirtsim.CRDs()...)
	vms := kubevirtsim.NewNamespace(t, infra.Cluster, kubevirtsim.PeerRole...)
	r := kubevirtRig{Guest: clusters.guest(t), vms: vms}
	services := serviceRig{Guest: r.Guest, t: t, infra: infra.Objects, vms: vms}
	awaitAddress := func(service *v1.Service, ip string) {
		await(t, r.Objects, service, func(s *v1.Service) bool { return addressOf(s) == ip })
	}
	ccm := r.start("", "--cluster-name=demo")
	r.join("worker")
	web := services.expose("web", nil)
	services.setAddress(infra.Objects, services.infraOf(web), "203.0.113.1")
	awaitAddress(web, "203.0.113.1")

	// hyperccm sleeps through each outage. If it met a failing server, it might list again by luck.
	resume := ccm.Freeze()
	restore := infra.BackUp()
	resume()

	// These changes put the watches further ahead than the restored server gets during the test.
	for i := range 100 {
		vms.SetIPs("worker", fmt.Sprint("198.51.100.", i+1))
	}
	vms.EditVM("worker", func(vm *virtv1.VirtualMachine) { vm.Labels = workerLabels })
	services.setAddress(infra.Objects, services.infraOf(web), "203.0.113.2")
	r.Await("worker", InternalIPs("198.51.100.100"))
	awaitAddress(web, "203.0.113.2")

	resume = ccm.Freeze()
	restore()
	machine := vms.Create(kubevirtsim.Machine{Name: "new", IPs: []string{"192.0.2.11"}})
	resume()

	r.Await("worker", InternalIPs("192.0.2.10"))
	awaitAddress(web, "203.0.113.1")
	r.Register(Kubelet{Name: "new", UUID: machine.UUID})
	r.Await("new", Initialised, InternalIPs("192.0.2.11"))

	vms.SetIPs("worker", "192.0.2.12")
	services.setAddress(infra.Objects, services.infraOf(web), "203.0.113.3")
	r.Await("worker", InternalIPs("192.0.2.12"))
	awaitAddress(web, "203.0.113.3")
}
