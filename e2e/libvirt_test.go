package e2e

import (
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/libvirtd"
)

func needLibvirtd(t *testing.T) {
	t.Helper()
	if _, err := libvirtd.Find(); err != nil {
		t.Skip(err)
	}
}

type libvirtRig struct {
	*Guest
	hosts *estate.Libvirt
}

func newLibvirtRig(t *testing.T) libvirtRig {
	needLibvirtd(t)
	t.Parallel()
	return libvirtRig{hosts: estate.NewLibvirt(t), Guest: clusters.guest(t)}
}

func (r libvirtRig) start() *Process { return r.Start(r.hosts.CloudConfig()+quickNodes, quickFlags...) }

// add makes a domain and registers its Node, which has nothing in common with it but the UUID.
func (r libvirtRig) add(node string, host int) (providerID string) {
	id := uuid.NewString()
	providerID = r.hosts.Create(estate.Machine{Name: "vm-" + node, UUID: id, Host: host})
	r.Register(Kubelet{Name: node, UUID: id})
	return providerID
}

func TestLibvirtNodesFollowTheirDomains(t *testing.T) {
	r := newLibvirtRig(t)
	r.start()
	for _, name := range []string{"moved", "stopped", "deleted"} {
		providerID := r.add(name, 0)
		node := r.Await(name, Initialised, HasIP, inZone("kvm1"), Label(hostLabel, "kvm1"),
			Label(v1.LabelTopologyRegion, "lab"))
		assert.Equal(t, providerID, node.Spec.ProviderID)
	}

	r.SetReady(false, "moved", "stopped", "deleted")
	r.hosts.Migrate("vm-moved", 1)
	r.hosts.Stop("vm-stopped")
	r.hosts.Delete("vm-deleted")
	r.Await("moved", Label(hostLabel, "kvm2"))
	r.Await("stopped", ShutDown)
	r.AwaitDeleted("deleted")
	r.Hold(settle, NotShutDown, "moved")

	r.hosts.Start("vm-stopped")
	r.Await("stopped", NotShutDown)
}

func TestLibvirtHostThatIsDownHoldsUpOnlyDeletionsAndItsOwnNodes(t *testing.T) {
	r := newLibvirtRig(t)
	r.start()
	for name, host := range map[string]int{"far": 1, "stopped": 0, "deleted": 0} {
		r.add(name, host)
		r.Await(name, Initialised)
	}

	r.hosts.Proxies[1].Break(libvirtd.Down)
	r.hosts.Stop("vm-stopped")
	r.hosts.Delete("vm-deleted")
	r.SetReady(false, "far", "stopped", "deleted")
	r.Await("far", Problem("PlatformUnreadable"), ProblemSays(`host "kvm2"`))
	r.Await("deleted", Problem("PlatformUnreadable"), ProblemSays(`host "kvm2"`))
	r.Await("stopped", ShutDown)
	r.add("new", 2)
	r.Await("new", Initialised, HasIP)
	r.Hold(settle, NotShutDown, "far", "deleted")

	r.hosts.Proxies[1].Break(libvirtd.NoFault)
	r.AwaitDeleted("deleted")
	r.Await("far", Problem(""), NotShutDown)
}

func TestLibvirtCheckAndNodes(t *testing.T) {
	r := newLibvirtRig(t)
	providerID := r.add("worker", 0)
	output, code := inspect(t, r.Guest, r.hosts.CloudConfig(), "check")
	assert.Zero(t, code, output)
	output, code = inspect(t, r.Guest, r.hosts.CloudConfig(), "nodes")
	assert.Zero(t, code, output)
	assert.Contains(t, output, "providerID "+providerID)

	r.hosts.Proxies[3].Break(libvirtd.NotLibvirt)
	output, code = inspect(t, r.Guest, r.hosts.CloudConfig(), "check")
	assert.Equal(t, 1, code)
	assert.Contains(t, output, `host "kvm4": the answer is not libvirt's`)
}

func TestLibvirtBadInputCostsNoNode(t *testing.T) {
	r := newLibvirtRig(t)
	first := r.start()
	r.add("worker", 0)
	r.Await("worker", Initialised)
	first.Stop()
	r.SetReady(false, "worker")

	misspelt := strings.Replace(r.hosts.CloudConfig(), r.hosts.URI(0), r.hosts.URI(0)+".absent", 1)
	r.Start(misspelt+quickNodes, quickFlags...)
	r.Await("worker", Problem("PlatformUnreadable"), ProblemSays(`host "kvm1"`), ProblemSays("the uri"))
	r.Hold(settle, NotShutDown, "worker")

	output, code := inspect(t, r.Guest, strings.Replace(r.hosts.CloudConfig(), "name: kvm2", "name: kvm1", 1), "check")
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "hosts[1].name: line 4 has this name too")
}
