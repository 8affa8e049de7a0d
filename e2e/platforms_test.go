package e2e

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// stand is any one platform with its guest cluster, for tests that hold for all.
type stand struct {
	*Guest
	cloudConfig string
	// create makes a running VM, and returns its providerID.
	create       func(name string) string
	stop, remove func(name string)
	// lists counts the whole lists of VMs so far, on a platform that is watched.
	lists func() int
}

// stands makes a stand of each platform. That also makes the test parallel.
var stands = map[string]func(*testing.T) stand{
	"kubevirt": func(t *testing.T) stand {
		r := newKubeVirtRig(t)
		return stand{
			Guest: r.Guest, cloudConfig: r.vms.CloudConfig() + quickNodes,
			create: func(name string) string {
				return "kubevirt://" + r.vms.Create(kubevirtsim.Machine{Name: name, IPs: anIP}).Name
			},
			stop: r.vms.Stop, remove: r.vms.Delete, lists: r.vms.Lists,
		}
	},
	"harvester": func(t *testing.T) stand {
		r := newHarvesterRig(t)
		return stand{
			Guest: r.Guest, cloudConfig: r.vms.Kubeconfig() + quickNodes,
			create: func(name string) string { return r.vms.create(kubevirtsim.Machine{Name: name}) },
			stop:   r.vms.Stop, remove: r.vms.Delete, lists: r.vms.Lists,
		}
	},
	"proxmox": func(t *testing.T) stand {
		r := newProxmoxRig(t, 9)
		return stand{
			Guest: r.Guest, cloudConfig: quickNodes + "  pollInterval: 1s\nclusters:\n" + r.pve.entry(),
			create: func(name string) string { return r.pve.providerID(r.pve.Seed(pvesim.Guest{Name: name})) },
			stop:   func(name string) { r.pve.SetStatus(r.pve.Find(name), "stopped") },
			remove: func(name string) { r.pve.Delete(r.pve.Find(name)) },
		}
	},
	"vsphere": func(t *testing.T) stand {
		r := newVSphereRig(t)
		return stand{
			Guest: r.Guest, cloudConfig: r.vc.CloudConfig() + quickNodes,
			create: func(name string) string {
				return r.vc.Create(estate.Machine{Name: name, UUID: uuid.NewString(), IPs: anIP})
			},
			stop: r.vc.Stop, remove: r.vc.Delete, lists: func() int { return r.vc.VCenter.Calls("CreateFilter") },
		}
	},
	"azure": func(t *testing.T) stand {
		r, ids := newAzureRig(t, armsim.Options{}), map[string]string{}
		return stand{
			Guest: r.Guest, cloudConfig: r.cloudConfig(),
			create: func(name string) string {
				ids[name], _ = r.seed(armsim.VM{Name: name, Zone: "1"})
				return azureProviderID(ids[name])
			},
			stop:   func(name string) { r.arm.SetPower(ids[name], "deallocated") },
			remove: func(name string) { r.arm.Delete(ids[name]) },
		}
	},
}

// newGuestAndVMs starts the stand-in of any one of estate.AllDrivers. That also makes the test parallel.
func newGuestAndVMs(t *testing.T, driver string) (*Guest, estate.VMs) {
	if driver == "libvirt" {
		needLibvirtd(t)
	}
	t.Parallel()
	infra, err := kubevirtCluster()
	require.NoError(t, err)
	guest := clusters.guest(t)
	return guest, estate.NewVMs(t, driver, guest, infra)
}

// register gives two VMs their Nodes, already initialised where another controller does that.
func (s stand) register(initialised bool) {
	for _, name := range []string{"stopped", "deleted"} {
		kubelet, providerID := Kubelet{Name: name, NodeIP: anIP[0], Initialised: initialised}, s.create(name)
		if initialised {
			kubelet.ProviderID = providerID
		}
		s.Register(kubelet)
	}
}

// stopAndDelete waits for the two Nodes to be bound, and then takes their VMs away.
func (s stand) stopAndDelete() {
	s.Await("stopped", Initialised, Recorded)
	s.Await("deleted", Initialised, Recorded)
	s.stop("stopped")
	s.remove("deleted")
	s.SetReady(false, "stopped", "deleted")
	s.Await("stopped", ShutDown)
}
