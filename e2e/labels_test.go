package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func inZone(zone string) Check {
	return func(node Node) string {
		return Label(v1.LabelTopologyZone, zone)(node) + Label(v1.LabelFailureDomainBetaZone, zone)(node)
	}
}

func TestZoneRegionAndType(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Grant("", kubevirtsim.ReadHosts)
	host := r.vms.AddHost("a", "west")
	for name, annotations := range map[string]map[string]string{
		"namespaced": {"kubevirt.io/instancetype-name": "small"},
		"cluster":    {"kubevirt.io/cluster-instancetype-name": "u1.medium"},
		"overlong":   {"kubevirt.io/instancetype-name": strings.Repeat("x", 64)},
	} {
		r.vms.Create(kubevirtsim.Machine{Name: name, Host: host, IPs: anIP, Annotations: annotations})
		r.Register(Kubelet{Name: name})
	}
	first := r.start("")
	r.Await("namespaced", Initialised, inZone("a"), Label(v1.LabelTopologyRegion, "west"),
		Label(v1.LabelInstanceTypeStable, "small"))
	r.Await("cluster", Initialised, Label(v1.LabelInstanceTypeStable, "u1.medium"))
	r.Await("overlong", Initialised, inZone("a"), Label(v1.LabelInstanceTypeStable, ""))
	r.AwaitWarning("overlong", "InvalidLabel")
	assert.Equal(t, 1, r.vms.Requests("/nodes/"), "a host is read once for all its VMs")

	migrate := func(zone string) {
		host := r.vms.AddHost(zone, "west")
		r.vms.EditVMI("cluster", func(vmi *virtv1.VirtualMachineInstance) { vmi.Status.NodeName = host })
	}
	migrate("b")
	r.Hold(settle, inZone("a"), "cluster")

	first.Stop()
	r.start("  followMigration: true\n")
	r.Await("cluster", inZone("b"))
	migrate("c")
	r.Await("cluster", inZone("c"))
	r.Hold(settle, inZone("c"), "cluster")
}

func TestDeniedZoneNamesTheRightAndTheKey(t *testing.T) {
	r := newKubeVirtRig(t)
	for _, name := range []string{"worker", "second"} {
		r.vms.Create(kubevirtsim.Machine{Name: name, Host: r.vms.AddHost("a", "west"), IPs: anIP})
	}
	r.Register(Kubelet{Name: "worker"})
	first := r.start("")
	r.Await("worker", Initialised, inZone(""))
	message := r.AwaitWarning("worker", "ZoneDenied")
	assert.Contains(t, message, "get on nodes")
	assert.Contains(t, message, "instancesV2.zoneAndRegionEnabled: false")
	assert.Equal(t, 1, strings.Count(first.Log(), "zoneAndRegionEnabled"))

	first.Stop()
	reads := r.vms.Requests("/nodes/")
	r.start("instancesV2:\n  zoneAndRegionEnabled: false\n")
	r.Register(Kubelet{Name: "second"})
	r.Await("second", Initialised)
	assert.Equal(t, reads, r.vms.Requests("/nodes/"))
}

func TestNodeWaitsForAZoneThatFailsToBeRead(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Grant("", kubevirtsim.ReadHosts)
	bad := r.vms.AddHost("a", "west")
	r.vms.Break(kubevirtsim.Only(bad, kubevirtsim.Status(http.StatusInternalServerError)))
	r.vms.Create(kubevirtsim.Machine{Name: "worker", Host: bad, IPs: anIP})
	r.vms.Create(kubevirtsim.Machine{Name: "other", Host: r.vms.AddHost("b", "west"), IPs: anIP})
	r.Register(Kubelet{Name: "worker"})
	r.Register(Kubelet{Name: "other"})
	r.start("  addresses: {wait: 1h}\n")
	r.Await("worker", Waiting, Problem("VMIncomplete"), ProblemSays(bad))
	r.Await("other", Initialised, inZone("b"))

	r.vms.Break(nil)
	r.Await("worker", Initialised, inZone("a"), Problem(""))
}
