package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// These tests reuse IDs, names and UUIDs, as platforms do.

func onVM(id string) Check {
	return func(n Node) string {
		if n.Record().ID != id {
			return fmt.Sprintf("the record names VM %q, want %q", n.Record().ID, id)
		}
		return ""
	}
}

// neverGets fails the test if a Node has the address at any time.
func neverGets(t *testing.T, guest *Guest, name, ip string) {
	guest.WatchNodes(func(_, node *v1.Node) {
		if node != nil && node.Name == name {
			assert.NotContains(t, Node{Node: node}.Addresses(v1.NodeInternalIP), ip,
				"the Node %s has another VM's address", name)
		}
	})
}

func TestProxmoxVMsRestoredIntoEachOthersVMIDs(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.start("")
	r.join("ready", "booting", "up-1", "up-2", "witness")
	ready, booting := r.Node("ready").Record().UUID, r.Node("booting").Record().UUID

	r.pve.Delete(100)
	r.pve.Delete(101)
	r.pve.Create(pvesim.Guest{VMID: 100, Host: "pve1", SMBIOS: "uuid=" + booting})
	r.pve.Create(pvesim.Guest{VMID: 101, Host: "pve3", SMBIOS: "uuid=" + ready})
	r.pve.Delete(104)
	r.SetReady(false, "booting", "witness")
	r.AwaitDeleted("witness")
	r.Await("ready", onVM("101"), Label(hostLabel, "pve3"), Problem("StaleProviderID"))
	r.Await("booting", Problem("PossibleRestore"), Label(hostLabel, "pve2"))

	r.SetReady(true, "booting")
	r.Await("booting", onVM("100"), Label(hostLabel, "pve1"), Problem("StaleProviderID"))
}

func TestProxmoxVMIDOfAReadyNodeIsReused(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.start("")
	r.join("old")
	r.pve.Delete(100)
	r.pve.Create(pvesim.Guest{VMID: 100, Host: "pve3", SMBIOS: "uuid=" + someUUID})
	r.Register(Kubelet{Name: "new", UUID: someUUID, NodeIP: anIP[0]})

	assert.Equal(t, "proxmox://lab/100",
		r.Await("new", Initialised, Label(hostLabel, "pve3"), Problem("")).Spec.ProviderID)
	r.Await("old", Label(hostLabel, "pve2"))
	r.SetReady(false, "old")
	r.AwaitDeleted("old")
}

// The VMID goes to another VM. The list does not show that yet, but the new guest already answers.
func TestProxmoxGuestUnderAReusedVMIDGivesNoAddress(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("VM.GuestAgent.Audit")
	r.add("old", pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: map[string][]string{"eth0": anIP}}, "")
	r.start("")
	r.Await("old", Initialised, InternalIPs(anIP...))
	neverGets(t, r.Guest, "old", "192.0.2.77")

	r.pve.Edit(100, func(g *pvesim.Guest) { g.SMBIOS, g.Addresses["eth0"] = "uuid="+otherUUID, []string{"192.0.2.77"} })
	r.EditStatus("old", func(node *v1.Node) { node.Status.NodeInfo.BootID = "has-the-guest-asked-again" })
	r.Register(Kubelet{Name: "new", UUID: otherUUID})
	r.Await("new", Initialised, InternalIPs("192.0.2.77"))
}

func TestProxmoxUnreadUUIDMayBeASuccessor(t *testing.T) {
	t.Parallel()
	// A backup may be restored under a new VMID, or over a VM whose config was read before.
	for name, vmid := range map[string]int{"NewVMID": 200, "OverAnotherVM": 101} {
		t.Run(name, func(t *testing.T) {
			r := newProxmoxRig(t, 9)
			r.start("")
			r.join("restored")
			r.pve.Seed(pvesim.Guest{VMID: 101, SMBIOS: "uuid=" + otherUUID})
			r.pve.Seed(pvesim.Guest{VMID: 300, Host: "pve3", SMBIOS: "uuid=" + someUUID})
			r.pve.SetHostDown("pve3", time.Hour)
			r.join("witness")

			var failing atomic.Bool
			failing.Store(true)
			r.pve.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
				if failing.Load() && strings.HasSuffix(request.URL.Path, fmt.Sprintf("/%d/config", vmid)) {
					http.Error(w, "", http.StatusInternalServerError)
				} else {
					next.ServeHTTP(w, request)
				}
			})
			r.pve.Delete(100)
			r.pve.Delete(101)
			r.pve.Create(pvesim.Guest{VMID: vmid, SMBIOS: "uuid=" + r.Node("restored").Record().UUID})
			r.pve.Delete(102)
			r.SetReady(false, "restored", "witness")
			r.Await("restored", Problem("PossibleRestore"), ProblemSays(fmt.Sprint("lab/", vmid)))

			// The VM on the dead host is unread for good, and holds up nobody.
			failing.Store(false)
			r.AwaitDeleted("witness")
			r.Await("restored", Problem("PossibleRestore"))
			r.SetReady(true, "restored")
			r.Await("restored", onVM(fmt.Sprint(vmid)))
		})
	}
}

func TestVMsThatShareOneUUIDEachGetTheirOwnNode(t *testing.T) {
	r := newKubeVirtRig(t)
	ip := func(name string) string { return fmt.Sprint("192.0.2.", name[0]) }
	create := func(name string) {
		r.vms.Create(kubevirtsim.Machine{Name: name, UUID: someUUID, IPs: []string{ip(name)}})
	}
	join := func(name string) {
		r.Register(Kubelet{Name: name, UUID: someUUID})
		assert.Equal(t, "kubevirt://"+name, r.Await(name, Initialised, InternalIPs(ip(name))).Spec.ProviderID)
	}
	r.start("")
	for _, name := range []string{"a", "b", "c"} {
		create(name)
		join(name)
	}
	neverGets(t, r.Guest, "a", ip("d"))
	neverGets(t, r.Guest, "a", ip("e"))

	create("d")
	r.vms.Delete("a")
	r.vms.SetIPs("b", "192.0.2.2")
	r.Await("b", InternalIPs("192.0.2.2"))
	create("e")
	join("d")
	join("e")
	r.SetReady(false, "a")
	r.AwaitDeleted("a")

	// A Node whose own VM seems stopped waits for it, and does not take the clone that is free.
	create("f")
	create("g")
	r.vms.Stop("f")
	r.Register(Kubelet{Name: "f", UUID: someUUID})
	r.Await("f", Waiting, ProblemSays("is stopped"))
	r.vms.Start("f")
	r.Await("f", Initialised, InternalIPs(ip("f")))
}

func TestHarvesterCloneIsNoSuccessor(t *testing.T) {
	t.Parallel()
	for _, original := range []string{"running", "stopped"} {
		t.Run(original, func(t *testing.T) {
			r := newHarvesterRig(t)
			r.vms.create(kubevirtsim.Machine{Name: "original", UUID: someUUID, IPs: []string{"192.0.2.1"}})
			if original == "stopped" {
				r.vms.Stop("original")
			}
			first := r.start()
			for _, name := range []string{"clone-1", "clone-2"} {
				r.vms.create(kubevirtsim.Machine{Name: name, UUID: someUUID})
				r.Register(Kubelet{Name: name, UUID: someUUID})
				r.Await(name, Initialised, InternalIPs(anIP...))
				neverGets(t, r.Guest, name, "192.0.2.1")
			}
			r.vms.Delete("clone-1")
			r.SetReady(false, "clone-1")
			r.AwaitDeleted("clone-1")

			// A new process must still know that the other VMs are clones, and no successors.
			first.Stop()
			r.vms.Delete("clone-2")
			r.SetReady(false, "clone-2")
			r.start()
			r.AwaitDeleted("clone-2")
		})
	}
}

func TestAVMNameIsReusedForAnotherNode(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	r.join("pool-0")
	neverGets(t, r.Guest, "pool-0", "192.0.2.77")
	r.vms.Create(kubevirtsim.Machine{Name: "pool-1", IPs: anIP})

	r.vms.Delete("pool-0")
	r.vms.Create(kubevirtsim.Machine{Name: "pool-0", UUID: someUUID, IPs: []string{"192.0.2.77"}})
	r.Await("pool-0", Problem("UUIDMismatch"))
	r.SetReady(false, "pool-0")
	// Until the new VM's kubelet speaks, it may yet register under the old name.
	r.Hold(settle, Problem("UUIDMismatch"), "pool-0")

	r.Register(Kubelet{Name: "new", UUID: someUUID})
	r.Await("new", Initialised, InternalIPs("192.0.2.77"), Problem(""))
	r.AwaitDeleted("pool-0")
}

func TestAVMThatIsMadeAgainKeepsTheNodeThatItRegistersAs(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	r.join("worker")
	r.vms.Delete("worker")
	r.vms.Create(kubevirtsim.Machine{Name: "worker", UUID: someUUID, IPs: []string{"192.0.2.77"}})
	r.Await("worker", Problem("UUIDMismatch"), InternalIPs(anIP...))

	r.EditStatus("worker", func(node *v1.Node) { node.Status.NodeInfo.SystemUUID = someUUID })
	r.Await("worker", Problem(""), InternalIPs("192.0.2.77"), func(n Node) string {
		return strings.TrimPrefix(someUUID, n.Record().UUID)
	})
}

func TestARestoredVMRegistersUnderANewName(t *testing.T) {
	r := newKubeVirtRig(t)
	r.start("")
	r.join("silent", "ready")
	r.SetReady(false, "silent")
	for name, problem := range map[string]string{"silent": "PossibleRestore", "ready": "StaleProviderID"} {
		id := r.Node(name).Record().UUID
		r.Edit(name, func(node *v1.Node) { node.Annotations["hyperccm.io/keep"] = "true" })
		r.vms.Delete(name)
		r.vms.Create(kubevirtsim.Machine{Name: name + "-restored", UUID: id, IPs: []string{"192.0.2.77"}})
		r.Edit(name, func(node *v1.Node) { delete(node.Annotations, "hyperccm.io/keep") })
		r.Await(name, Problem(problem))

		r.Register(Kubelet{Name: name + "-restored", UUID: id})
		r.Await(name+"-restored", Initialised, InternalIPs("192.0.2.77"), Problem(""))
		r.SetReady(false, name)
		r.AwaitDeleted(name)
	}
}

func TestAKubeletThatReportsIsAlive(t *testing.T) {
	t.Parallel()
	for name, newStand := range stands {
		t.Run(name, func(t *testing.T) {
			s := newStand(t)
			s.register(false)
			s.Start(s.cloudConfig, quickFlags...)
			s.Await("stopped", Initialised)
			s.Await("deleted", Initialised)

			s.SetUnhealthy(6*time.Minute, "stopped", "deleted")
			s.stop("stopped")
			s.remove("deleted")
			s.Await("stopped", Problem("VMStopped"), ProblemSays("still reports"))
			s.Await("deleted", Problem("VMNotFound"), ProblemSays("still reports"))
			s.Hold(settle, NotShutDown, "stopped", "deleted")

			s.SetReady(false, "stopped", "deleted")
			s.Await("stopped", ShutDown, Problem(""))
			s.AwaitDeleted("deleted")
		})
	}
}

func TestANodeThatNamesAnotherNodesVMWaits(t *testing.T) {
	r := newEstateRig(t)
	r.Start(quickEstate+r.CloudConfig(), quickFlags...)
	for driver, platform := range r.Estate {
		create := func(name, ip string) (id, providerID string) {
			id = uuid.NewString()
			return id, platform.Create(estate.Machine{Name: driver + name, UUID: id, IPs: []string{ip}})
		}
		ownerUUID, owned := create("-owned", anIP[0])
		presetUUID, _ := create("-vm-1", "192.0.2.1")
		labelledUUID, _ := create("-vm-2", "192.0.2.2")
		// The Node with the wrong providerID comes first, and locks nobody out.
		r.Register(Kubelet{Name: driver + "-preset", UUID: presetUUID, ProviderID: owned})
		r.Register(Kubelet{Name: driver + "-owner", UUID: ownerUUID})
		r.Register(Kubelet{
			Name:   driver + "-labelled",
			UUID:   labelledUUID,
			Labels: map[string]string{instanceIDLabel: driver + "-owned"},
		})
	}
	for driver := range r.Estate {
		r.Await(driver+"-owner", Initialised, InternalIPs(anIP...), Problem(""))
		for _, name := range []string{"-preset", "-labelled"} {
			r.Await(driver+name, Waiting, InternalIPs(), Problem("UUIDMismatch"), ProblemSays(driver+"-owner"))
		}
	}
}

func TestTheLabelOverridesAUUIDUntilTheVMsOwnNodeComes(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "vm", UUID: someUUID, IPs: anIP})
	r.Register(Kubelet{Name: "labelled", UUID: otherUUID, Labels: map[string]string{instanceIDLabel: "vm"}})
	r.start("")
	r.Await("labelled", Initialised)
	r.vms.SetIPs("vm", "192.0.2.2")
	r.Await("labelled", InternalIPs("192.0.2.2"), Problem(""))

	r.Register(Kubelet{Name: "owner", UUID: someUUID})
	r.Await("owner", Initialised, Problem(""))
	r.vms.SetIPs("vm", "192.0.2.3")
	r.Await("owner", InternalIPs("192.0.2.3"))
	r.Await("labelled", InternalIPs("192.0.2.2"), Problem("UUIDMismatch"), ProblemSays(`"owner"`))
}

func TestAVMRestoredOnABackendWhoseWatchHasStalled(t *testing.T) {
	r := newKubeVirtRig(t)
	second := newNamespace(t)
	second.Break(kubevirtsim.StalledWatches)
	backends := estate.Block("first", r.vms.CloudConfig()) + estate.Block("second", second.CloudConfig())
	r.Start(quickNodes+"backends:\n"+backends, quickFlags...)
	r.join("moved", "witness")

	second.Create(kubevirtsim.Machine{Name: "restored", UUID: r.Node("moved").Record().UUID})
	r.vms.Delete("moved")
	r.vms.Delete("witness")
	r.SetReady(false, "moved", "witness")
	r.AwaitDeleted("witness")
	r.Await("moved", Problem("PossibleRestore"), ProblemSays("of backend second"))

	second.Delete("restored")
	r.AwaitDeleted("moved")
}

func TestTaintsGoWhenTheVMRunsAgain(t *testing.T) {
	r := newEstateRig(t)
	for _, driver := range estate.Drivers {
		r.add(driver, driver)
	}
	r.Start(quickEstate+"  outOfService: true\n"+r.CloudConfig(), quickFlags...)
	for driver, platform := range r.Estate {
		r.Await(driver, Initialised)
		platform.Stop("vm-" + driver)
		r.SetReady(false, driver)
	}
	for driver, platform := range r.Estate {
		r.Await(driver, ShutDown, outOfService(true))
		platform.Start("vm-" + driver)
	}
	for driver := range r.Estate {
		r.Await(driver, NotShutDown, outOfService(false), Problem(""))
	}
}

func TestAzureGroupThatOneNodeNamesHoldsUpNoOther(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	forbidden := kubevirtsim.Fault(armsim.Fail(http.StatusForbidden, "AuthorizationFailed"))
	r.arm.Intercept(armsim.Interceptor(kubevirtsim.Only("/other-rg/", forbidden)))
	r.Register(Kubelet{Name: "far", Labels: map[string]string{"kubernetes.azure.com/resource-group": "Other-RG"}})
	r.start()
	r.Await("far", Waiting, Problem("PlatformUnreadable"), ProblemSays("other-rg"))

	id, _ := r.seed(armsim.VM{Name: "by-name", Zone: "1"})
	r.Register(Kubelet{Name: "by-name"})
	r.Await("by-name", Initialised, HasIP)
	r.arm.Delete(id)
	r.SetReady(false, "by-name")
	r.AwaitDeleted("by-name")
	r.Await("far", Waiting, Problem("PlatformUnreadable"))
}

func TestNodesPrintsThePlanThatTheControllerApplies(t *testing.T) {
	r := newKubeVirtRig(t)
	shutdownTaint := v1.Taint{Key: ShutdownTaint, Effect: v1.TaintEffectNoSchedule}
	for _, name := range []string{"stopped", "half-tainted", "started"} {
		r.vms.Create(kubevirtsim.Machine{Name: name, IPs: anIP})
		r.Register(Kubelet{Name: name, ProviderID: "kubevirt://" + name, Initialised: true, NotReady: true})
		if name != "started" {
			r.vms.Stop(name)
		}
		if name != "stopped" {
			r.Edit(name, func(node *v1.Node) { node.Spec.Taints = append(node.Spec.Taints, shutdownTaint) })
		}
	}
	r.vms.Create(kubevirtsim.Machine{Name: "new", IPs: anIP})
	r.Register(Kubelet{Name: "new"})
	cloudConfig := r.vms.CloudConfig() + quickNodes + "  outOfService: true\n"

	output, code := inspect(t, r.Guest, cloudConfig+"instancesV2: {enabled: false}\n", "nodes")
	assert.Zero(t, code, output)
	assert.Equal(t, 4, strings.Count(output, " ignore "), output)
	assert.Contains(t, output, "turns instances off")

	output, _ = inspect(t, r.Guest, cloudConfig, "nodes")
	assert.Regexp(t, `(?m)^half-tainted .* taint `, output)
	assert.Contains(t, output, "\nhalf-tainted:\n  record its VM\n  taint "+v1.TaintNodeOutOfService+"\n")
	assert.Contains(t, output,
		"\nstopped:\n  record its VM\n  taint "+ShutdownTaint+"\n  taint "+v1.TaintNodeOutOfService+"\n")
	assert.Contains(t, output, "  remove taint "+ShutdownTaint+"\n")

	ccm := r.Start(cloudConfig, quickFlags...)
	r.Await("stopped", ShutDown, outOfService(true), Recorded)
	r.Await("half-tainted", ShutDown, outOfService(true), Recorded)
	r.Await("started", NotShutDown, outOfService(false), Recorded, HasIP)
	r.Await("new", Initialised, HasIP)
	ccm.Stop()
	output, _ = inspect(t, r.Guest, cloudConfig, "nodes")
	assert.Equal(t, 4, strings.Count(output, " none "), "nothing is left to do: %s", output)
}
