package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// `make bench` measures these cases at full size. Here only calls and writes are counted.

// requests counts the requests of one method that hyperccm has made to API servers.
func requests(ccm *Process, method string) float64 {
	return ccm.Metric("rest_client_requests_total", `method="`+method+`"`)
}

func TestDeadNodesShareLists(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"kubevirt", "harvester"} {
		t.Run(driver, func(t *testing.T) {
			s := stands[driver](t)
			var names []string
			for i := range 64 {
				names = append(names, fmt.Sprint("vm-", i))
				s.Register(Kubelet{Name: names[i], ProviderID: s.create(names[i]), Initialised: true})
			}
			first := s.Start(s.cloudConfig, quickFlags...)
			for _, name := range names {
				s.Await(name, Recorded)
			}
			first.Stop()
			for _, name := range names {
				s.remove(name)
			}
			s.SetReady(false, names...)

			before := s.lists()
			s.Start(s.cloudConfig, quickFlags...)
			for _, name := range names {
				s.AwaitDeleted(name)
			}
			assert.Less(t, s.lists()-before, len(names)/4)
		})
	}
}

func TestAStrangersVMSyncsNoServiceAndAnOldInfraClusterCostsNoWrite(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.vms.Break(kubevirtsim.WithoutIPMode)
	r.vms.Create(kubevirtsim.Machine{Name: "stranger", IPs: anIP})
	r.Register(Kubelet{Name: "witness", UUID: r.vms.Create(kubevirtsim.Machine{Name: "own", IPs: anIP}).UUID})
	r.allocate()
	ccm := r.start()
	web := r.expose("web", nil)
	r.awaitAddress(web)
	r.awaitEvent(web, "LoadBalancerWarning", "no traffic arrives")
	r.Await("witness", Initialised, HasIP)
	r.awaitWitness(ccm)

	before := r.successfulSyncs(ccm)
	r.vms.SetIPs("stranger", "192.0.2.77")
	r.vms.SetIPs("own", "192.0.2.78")
	r.Await("witness", InternalIPs("192.0.2.78"))
	r.awaitWitness(ccm)
	assert.Equal(t, before, r.successfulSyncs(ccm))

	patches := requests(ccm, "PATCH")
	edit(t, r.infra, r.infraOf(web), func(s *v1.Service) { s.Annotations["infra"] = "own" })
	Until(t, "the change has synced the Service", func() bool { return r.successfulSyncs(ccm) > before })
	r.awaitWitness(ccm)
	assert.Equal(t, patches, requests(ccm, "PATCH"))
}
