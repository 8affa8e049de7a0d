package e2e

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

// site is one platform under a guest cluster, which may have other sites too.
type site struct {
	*Guest
	vms estate.Platform
}

func newSite(t *testing.T, guest *Guest, driver string) site {
	infra, err := kubevirtCluster()
	require.NoError(t, err)
	return site{guest, estate.New(t, driver, guest, infra, 0)}
}

// watchedAndPolled runs a test on a platform that is watched, and on one that is polled and reuses its IDs.
func watchedAndPolled(t *testing.T, test func(t *testing.T, s site, driver string)) {
	t.Parallel()
	for _, driver := range []string{"kubevirt", "proxmox"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t, clusters.guest(t), driver), driver)
		})
	}
}

func (s site) start() *Process { return s.Start(quickEstate+s.vms.CloudConfig(), quickFlags...) }

// join gives each name a running VM and a Ready Node, and waits until they are bound.
func (s site) join(names ...string) {
	for _, name := range names {
		id := uuid.NewString()
		s.vms.Create(estate.Machine{Name: name, UUID: id, IPs: anIP})
		s.Register(Kubelet{Name: name, UUID: id})
	}
	for _, name := range names {
		s.Await(name, Initialised, Recorded, InternalIPs(anIP...))
	}
}

// destroy deletes VMs, whose kubelets then fall silent.
func (s site) destroy(names ...string) {
	for _, name := range names {
		s.vms.Delete(name)
	}
	s.SetReady(false, names...)
}

// loseWitness takes a Node through a whole deletion. A deletion that was due before has then had its chance.
func (s site) loseWitness(name string) {
	s.destroy(name)
	s.AwaitDeleted(name)
}

// moveWitness waits until a Node has followed its VM to a host. What changed on the platform before has then been seen.
func (s site) moveWitness(name string, host int) {
	s.vms.Migrate(name, host)
	s.Await(name, Label(hostLabel, s.vms.HostName(host)))
}

// anotherAddress returns a cloud-config that leads to the same platform by another way.
func (s site) anotherAddress() string {
	if pve, ok := s.vms.(*estate.Proxmox); ok {
		return strings.Replace(pve.CloudConfig(), pve.URL(pve.HostName(0)), pve.URL(pve.HostName(1)), 1)
	}
	return s.vms.(*estate.KubeVirt).Elsewhere().CloudConfig()
}

// outOfService wants the out-of-service taint to be there, or not.
func outOfService(want bool) Check { return Taint(v1.TaintNodeOutOfService, want) }

// untainted wants neither of the taints for a VM that is off.
func untainted(n Node) string { return NotShutDown(n) + outOfService(false)(n) }

// spare fails the test if one of the Nodes is deleted or called shut down, however briefly, before end is called.
func spare(t *testing.T, guest *Guest, names ...string) (end func()) {
	var ended atomic.Bool
	guest.WatchNodes(func(before, after *v1.Node) {
		name := cmp.Or(after, before).Name
		switch {
		case ended.Load() || !slices.Contains(names, name):
		case after == nil:
			t.Errorf("the Node %s was deleted", name)
		default:
			assert.NoError(t, Node{Node: after}.Check(untainted))
		}
	})
	return func() { ended.Store(true) }
}
