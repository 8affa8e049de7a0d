package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

const (
	pveToken, pveSecret = "ccm@pve!t", "6f1d0c3e-token-secret"
	pveZone             = "topology.proxmox.sinextra.dev/zone"
	pveRegion           = "topology.proxmox.sinextra.dev/region"
	pveInstanceID       = "proxmox.sinextra.dev/instance-id"
	// polls is long enough for two lists and the confirmation of what they show.
	polls = 4 * time.Second
)

// pve is a simulated cluster whose token has VM.Audit alone, unless it is granted more.
type pve struct {
	*pvesim.Cluster
	region string
}

func newPVE(t testing.TB, region string, version int) pve {
	p := pve{region: region, Cluster: pvesim.Start(pvesim.Options{
		Version: version,
		Hosts:   []string{"pve1", "pve2", "pve3"},
		Lag:     700 * time.Millisecond,
		Stall:   300 * time.Millisecond,
		Latency: time.Millisecond,
	})}
	t.Cleanup(p.Close)
	p.grant()
	return p
}

func (p pve) grant(more ...string) { p.setACL(map[string][]string{"/": append(more, "VM.Audit")}) }

func (p pve) setACL(acl map[string][]string) {
	p.SetAccount(pvesim.Account{ID: pveToken, Secret: pveSecret, ACL: acl})
}

// entry is the cluster's lines under `clusters:`.
func (p pve) entry() string {
	return fmt.Sprintf("- region: %s\n  url: %s\n  ca_data: %s\n  token_id: %s\n  token_secret: %s\n",
		p.region, p.URL("pve1"), base64.StdEncoding.EncodeToString(p.Authority()), pveToken, pveSecret)
}

type proxmoxRig struct {
	*Guest
	pve pve
}

func newProxmoxRig(t *testing.T, version int) proxmoxRig {
	t.Parallel()
	return proxmoxRig{pve: newPVE(t, "lab", version), Guest: clusters.guest(t)}
}

// start runs hyperccm with further lines after the cluster's.
func (r proxmoxRig) start(more string) *Process {
	return r.startWith(r.pve.entry() + more)
}

func (r proxmoxRig) startWith(clusters string) *Process {
	return r.Start(quickNodes+"  pollInterval: 1s\n  deletionGrace: 0s\nclusters:\n"+clusters, quickFlags...)
}

// add seeds a VM and registers its Node, which has nothing in common with it but the UUID.
func (r proxmoxRig) add(node string, guest pvesim.Guest, nodeIP string) (vmid int, id string) {
	id = uuid.NewString()
	guest.SMBIOS = "uuid=" + id
	vmid = r.pve.Seed(guest)
	r.Register(Kubelet{Name: node, UUID: id, NodeIP: nodeIP})
	return vmid, id
}

// join gives each name a VM on pve2, from VMID 100 up, and waits until they are bound.
func (r proxmoxRig) join(names ...string) {
	for _, name := range names {
		r.add(name, pvesim.Guest{Host: "pve2", Pool: "k8s"}, anIP[0])
	}
	for _, name := range names {
		r.Await(name, Initialised)
	}
}

func TestProxmoxFindsVMsByUUID(t *testing.T) {
	r := newProxmoxRig(t, 8)
	ccm := r.Start("nodes: {confirmAfter: 3s, pollInterval: 1s}\nclusters:\n"+r.pve.entry(),
		"--node-monitor-period=100ms")
	var nodes []string
	for i := range 3 {
		name, id := uuid.NewString(), uuid.NewString()
		r.pve.Create(pvesim.Guest{
			VMID:      107 + i,
			Name:      fmt.Sprintf("vm-small-%02d", 7+i),
			Host:      fmt.Sprint("pve", i+1),
			SMBIOS:    "uuid=" + id,
			Cores:     4,
			MemoryMiB: 8192,
		})
		r.Register(Kubelet{Name: name, UUID: id, NodeIP: anIP[0]})
		nodes = append(nodes, name)
	}
	for i, name := range nodes {
		host := fmt.Sprint("pve", i+1)
		node := r.Await(name, Initialised, InternalIPs(anIP...), inZone(host), Label(pveZone, host),
			Label(v1.LabelTopologyRegion, "lab"),
			Label(pveRegion, "lab"), Label(v1.LabelInstanceTypeStable, "4VCPU-8GB"))
		assert.Equal(t, fmt.Sprint("proxmox://lab/", 107+i), node.Spec.ProviderID)
		assert.NotContains(t, node.Annotations, pveInstanceID)
	}

	r.SetReady(false, nodes...)
	r.pve.SetStatus(107, "stopped")
	r.pve.Edit(108, func(g *pvesim.Guest) { g.Name = "renamed" })
	r.Hold(1500*time.Millisecond, NotShutDown, nodes...)
	r.pve.SetStatus(107, "running")
	r.Hold(2*polls, NotShutDown, nodes...)

	leases := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	_, err := leases.Get(t.Context(), "cloud-controller-manager-proxmox", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Positive(t, ccm.Metric("proxmox_api_request_duration_seconds_count", `request="getVMConfig"`))
	assert.Zero(t, r.pve.Requests("/agent/"), "with --node-ip, no guest is asked")
	assert.NotContains(t, ccm.Log(), pveSecret)
}

func TestProxmoxDeletesOnlyOnProof(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.setACL(map[string][]string{"/pool/k8s": {"VM.Audit"}})
	r.start("")
	all := []string{
		"deleted", "reused", "container", "hidden", "stopped", "paused", "host-down", "lost-uuid", "restored",
	}
	r.join(all...)
	restoredUUID := r.Node("restored").Record().UUID

	r.pve.Delete(100)
	r.pve.Delete(101)
	r.pve.Create(pvesim.Guest{VMID: 101, Pool: "k8s", SMBIOS: "uuid=" + otherUUID})
	r.pve.Delete(102)
	r.pve.Create(pvesim.Guest{VMID: 102, Pool: "k8s", Container: true})
	r.pve.Edit(103, func(g *pvesim.Guest) { g.Pool = "" })
	r.pve.SetStatus(104, "stopped")
	r.pve.SetStatus(105, "paused")
	r.pve.Edit(106, func(g *pvesim.Guest) { g.Host = "pve3" })
	r.pve.SetHostDown("pve3", time.Hour)
	r.pve.Edit(107, func(g *pvesim.Guest) { g.SMBIOS, g.Status = "", "stopped" })
	r.pve.Delete(108)
	r.pve.Create(pvesim.Guest{VMID: 200, Pool: "k8s", SMBIOS: "uuid=" + restoredUUID})
	r.SetReady(false, all...)

	for _, name := range all[:3] {
		r.AwaitDeleted(name)
	}
	r.Await("hidden", Problem("PlatformUnreadable"), ProblemSays("grant VM.Audit"))
	r.Await("stopped", ShutDown)
	r.Await("host-down", Problem("PlatformUnreadable"), ProblemSays(`"pve3"`))
	r.Await("lost-uuid", Problem("UUIDMismatch"))
	r.Hold(polls, NotShutDown, "hidden", "paused", "host-down", "lost-uuid", "restored")
	r.SetReady(true, "restored")
	assert.Equal(t, "200", r.Await("restored", Problem("StaleProviderID")).Record().ID)
}

func TestProxmoxKeepsNodesWhileItsViewIsInDoubt(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("Sys.Audit")
	first := r.start("")
	r.join("gone", "up-1", "up-2")

	r.pve.SetQuorum(false)
	r.pve.Delete(100)
	r.SetReady(false, "gone")
	r.Await("gone", ProblemSays("no quorum"))
	restoring := r.pve.Create(pvesim.Guest{VMID: 200, Lock: "create", Status: "stopped", SMBIOS: "uuid=" + otherUUID})
	r.pve.SetQuorum(true)
	r.Await("gone", Problem("PossibleRestore"), ProblemSays("lab/200"))
	first.Stop()

	// The region's url now leads to another cluster, which uses the same VMIDs.
	wrong := newPVE(t, "lab", 9)
	for range 3 {
		wrong.Seed(pvesim.Guest{Host: "pve3", SMBIOS: "uuid=" + uuid.NewString()})
	}
	second := r.startWith(wrong.entry())
	r.Await("gone", Problem("WrongScope"))
	r.Hold(settle, Label(pveZone, "pve2"), "gone", "up-1")
	second.Stop()

	r.pve.Edit(restoring, func(g *pvesim.Guest) { g.Lock = "" })
	r.start("")
	r.AwaitDeleted("gone")
}

func TestProxmoxLookalikesNeverMatch(t *testing.T) {
	r := newProxmoxRig(t, 9)
	second := newPVE(t, "other", 8)
	r.pve.Seed(pvesim.Guest{Name: "template", Template: true, SMBIOS: "uuid=" + someUUID})
	r.pve.Seed(pvesim.Guest{Name: "container", Container: true})
	r.pve.Seed(pvesim.Guest{Name: "no-smbios"})
	r.pve.Seed(pvesim.Guest{Name: "cloning", Lock: "clone"})
	r.pve.Seed(pvesim.Guest{Name: "twin-a", SMBIOS: "uuid=" + otherUUID})
	second.Seed(pvesim.Guest{Name: "twin-b", SMBIOS: "uuid=" + otherUUID})
	second.Seed(pvesim.Guest{Name: "from-template", SMBIOS: "uuid=" + someUUID})
	for name, id := range map[string]string{
		"template":  "",
		"container": "",
		"zeros":     "00000000-0000-0000-0000-000000000000",
		"twin":      otherUUID,
		"no-smbios": machineID,
		"a":         someUUID,
	} {
		r.Register(Kubelet{Name: name, UUID: id, NodeIP: anIP[0]})
	}
	r.start(second.entry())

	assert.Equal(t, "proxmox://other/101", r.Await("a", Initialised).Spec.ProviderID)
	assert.Equal(t, "proxmox://lab/102", r.Await("no-smbios", Initialised).Spec.ProviderID)
	r.Await("twin", Waiting, Problem("VMAmbiguous"), ProblemSays("lab/104"), ProblemSays("other/100"))
	for _, name := range []string{"template", "container", "zeros"} {
		assert.Empty(t, r.Await(name, Waiting, Problem("VMNotFound")).Spec.ProviderID)
	}
}

// VMID 100 goes to another VM, and the list does not show that yet.
func TestProxmoxNeverBindsOnAnOldConfig(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.Seed(pvesim.Guest{SMBIOS: "uuid=" + someUUID})
	r.start("").AwaitLog("Read the platform")
	r.pve.Edit(100, func(g *pvesim.Guest) { g.SMBIOS = "uuid=" + otherUUID })
	r.Register(Kubelet{Name: "worker", UUID: someUUID, NodeIP: anIP[0]})
	r.Await("worker", Waiting, Problem("VMNotFound"))
}

func TestProxmoxUUIDFormProviderIDs(t *testing.T) {
	r := newProxmoxRig(t, 9)
	adopt := func(name string, seed bool, vmid string) {
		id := uuid.NewString()
		if seed {
			r.pve.Seed(pvesim.Guest{SMBIOS: "uuid=" + id})
		}
		kubelet := Kubelet{Name: name, ProviderID: "proxmox://" + id, Initialised: true, NotReady: true}
		if vmid != "" {
			kubelet.Labels = map[string]string{v1.LabelTopologyRegion: "lab"}
			kubelet.Annotations = map[string]string{pveInstanceID: vmid}
		}
		r.Register(kubelet)
	}
	adopt("will-stop", true, "")
	adopt("will-go", true, "")
	adopt("gone-annotated", false, "900")
	adopt("gone-unknown", false, "")
	_, assigned := r.add("assigned", pvesim.Guest{}, anIP[0])
	r.pve.Seed(pvesim.Guest{VMID: 103, SMBIOS: "uuid=" + someUUID})
	r.Register(Kubelet{Name: "preset", ProviderID: "proxmox://" + strings.ToUpper(someUUID), NodeIP: anIP[0]})
	r.pve.Seed(pvesim.Guest{VMID: 104, SMBIOS: "uuid=" + otherUUID})
	r.Register(Kubelet{
		Name:        "annotated",
		NodeIP:      anIP[0],
		Labels:      map[string]string{pveRegion: "lab"},
		Annotations: map[string]string{pveInstanceID: "104"},
	})
	r.pve.Seed(pvesim.Guest{Name: "no-uuid"})
	r.Register(Kubelet{Name: "no-uuid", NodeIP: anIP[0]})
	r.start("features: {provider: capmox}\n")

	node := r.Await("assigned", Initialised)
	assert.Equal(t, []string{"proxmox://" + assigned, "102"},
		[]string{node.Spec.ProviderID, node.Annotations[pveInstanceID]})
	assert.Equal(t, "103", r.Await("preset", Initialised, inZone("pve1")).Record().ID)
	assert.Equal(t, "proxmox://"+otherUUID, r.Await("annotated", Initialised).Spec.ProviderID)
	r.Await("no-uuid", Waiting, Problem("NoUUID"))

	r.Await("will-go", Recorded)
	r.pve.SetStatus(100, "stopped")
	r.pve.Delete(101)
	r.Await("will-stop", ShutDown)
	r.AwaitDeleted("will-go")
	r.AwaitDeleted("gone-annotated")
	r.AwaitWarning("gone-unknown", "VMNotFound")

	// Restored under another VMID, it still has the UUID of its providerID.
	r.pve.Delete(102)
	r.pve.Create(pvesim.Guest{VMID: 300, SMBIOS: "uuid=" + assigned})
	r.Await("assigned", Annotation(pveInstanceID, "300"))
	r.Hold(settle, Problem(""), "assigned")
	r.Await("gone-unknown", NotShutDown)
}

func TestProxmoxHAGroups(t *testing.T) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint("PVE", version), func(t *testing.T) {
			r := newProxmoxRig(t, version)
			r.pve.SetHAGroup("rack-b", "pve1:2", "pve2")
			r.pve.SetHAGroup("rack-a", "pve2")
			r.add("grouped", pvesim.Guest{Host: "pve2"}, anIP[0])
			r.add("loner", pvesim.Guest{Host: "pve3"}, anIP[0])
			r.start("features: {ha_group: true}\n")
			r.Await("grouped", Waiting, Problem("NoHAGroup"), ProblemSays("Sys.Audit"))

			r.pve.grant("Sys.Audit")
			node := r.Await("grouped", Initialised, inZone("rack-a"), Label(pveZone, "rack-a"))
			assert.Contains(t, node.Labels, "group.topology.proxmox.sinextra.dev/rack-b")
			assert.NotContains(t, node.Labels, "group.topology.proxmox.sinextra.dev/abandoned")
			r.Await("loner", Waiting, Problem("NoHAGroup"), ProblemSays(`"pve3" is in none`))
		})
	}
}

func TestProxmoxMigration(t *testing.T) {
	r := newProxmoxRig(t, 9)
	first := r.start("")
	r.join("worker")
	r.pve.Edit(100, func(g *pvesim.Guest) { g.Host = "pve3" })
	r.Await("worker", Label(pveZone, "pve3"), inZone("pve2"))

	first.Stop()
	r.start("features: {force_update_labels: true}\n")
	r.Await("worker", inZone("pve3"))
}

func TestProxmoxAddressesWithoutNodeIP(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.setACL(map[string][]string{"/": {"VM.Audit", "VM.GuestAgent.Audit"}, "/vms/101": {"VM.Audit"}})
	addresses := map[string][]string{
		"eth0": {"192.0.2.1", "fe80::1", "fd00::1", "2001:db8::1"}, "cilium_host": {"10.0.0.1"}, "dummy0": {"10.0.0.2"},
	}
	r.add("allowed", pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: addresses}, "")
	r.add("denied", pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: addresses}, "")
	r.add("no-agent", pvesim.Guest{}, "")
	booting, _ := r.add("booting", pvesim.Guest{Agent: pvesim.AgentSilent, Addresses: addresses}, "")
	r.Start("nodes: {addresses: {wait: 1h}}\nclusters:\n"+r.pve.entry(), quickFlags...)

	r.Await("allowed", Initialised, InternalIPs("192.0.2.1", "2001:db8::1"))
	for name, cure := range map[string]string{"denied": "VM.GuestAgent.Audit", "no-agent": "no guest agent"} {
		assert.Equal(t, []v1.NodeAddress{{Type: v1.NodeHostName, Address: name}},
			r.Await(name, Initialised).Status.Addresses)
		assert.Contains(t, r.AwaitWarning(name, "NoAddress"), cure)
	}
	r.Await("booting", Waiting, Problem("WaitingForAddress"))
	r.pve.Edit(booting, func(g *pvesim.Guest) { g.Agent = pvesim.AgentRunning })
	r.Await("booting", Initialised, InternalIPs("192.0.2.1", "2001:db8::1"))

	r.pve.Edit(100, func(g *pvesim.Guest) { g.Addresses["eth0"] = []string{"192.0.2.9"} })
	r.EditStatus("allowed", func(node *v1.Node) { node.Status.NodeInfo.BootID = "rebooted" })
	r.Await("allowed", InternalIPs("192.0.2.9"))
}

func TestProxmoxGuestAddressMode(t *testing.T) {
	r := newProxmoxRig(t, 8)
	r.pve.grant("VM.Monitor")
	guest := pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: map[string][]string{
		"eth0": {"172.16.0.1", "198.51.100.7", "10.244.0.1", "2001:db8::1"},
		"eth1": {"203.0.113.5", "192.0.2.9", "192.0.2.3"},
	}}
	r.add("sorted", guest, "")
	r.add("provided", guest, "192.0.2.9")
	const features = "features:\n  network:\n    mode: auto\n    ipv6_support_disabled: true\n" +
		"    external_ip_cidrs: 203.0.113.0/24\n" +
		`    ip_sort_order: "192.0.2.0/24, 198.51.100.0/24, !10.244.0.0/16"` + "\n"
	first := r.start(features)
	sorted := InternalIPs("192.0.2.3", "192.0.2.9", "198.51.100.7", "172.16.0.1")
	r.Await("sorted", Initialised, sorted, ExternalIPs("203.0.113.5"))
	r.Await("provided", Initialised, InternalIPs("192.0.2.9"), ExternalIPs("203.0.113.5"))
	first.Stop()

	r.pve.Edit(100, func(g *pvesim.Guest) { g.Agent = pvesim.AgentSilent })
	r.pve.Edit(101, func(g *pvesim.Guest) { g.Agent = pvesim.AgentRefusing })
	second := r.start(features)
	Until(t, "the silent guest has been asked twice", func() bool { return r.pve.Requests("/100/agent/") >= 3 })
	r.Hold(time.Second, ExternalIPs("203.0.113.5"), "sorted", "provided")
	r.Await("sorted", sorted)
	assert.Equal(t, 1, strings.Count(second.Log(), "the guest agent did not answer"))
}

func TestProxmoxCallBudget(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("Sys.Audit", "VM.GuestAgent.Audit")
	var uuids []string
	for i := range 500 {
		uuids = append(uuids, uuid.NewString())
		r.pve.Seed(pvesim.Guest{
			Host:      fmt.Sprint("pve", i%3+1),
			SMBIOS:    "uuid=" + uuids[i],
			Agent:     pvesim.AgentRunning,
			Addresses: map[string][]string{"eth0": anIP},
		})
	}
	// This order costs the most calls: each Node registers after its VM was read, and has no --node-ip.
	r.start("").AwaitLog("Read the platform")
	for i := range 200 {
		r.Register(Kubelet{Name: fmt.Sprint("node-", i), UUID: uuids[i*2], NotReady: i%2 == 0})
	}
	for i := range 200 {
		assert.Equal(t, fmt.Sprint("proxmox://lab/", 100+i*2),
			r.Await(fmt.Sprint("node-", i), Initialised, HasIP).Spec.ProviderID)
	}
	t.Logf("%d calls", r.pve.Requests(""))
	assert.LessOrEqual(t, r.pve.Requests(""), 1000)
	assert.LessOrEqual(t, r.pve.PeakCalls(), 2)

	perVM := r.pve.Requests("/qemu/")
	AwaitGrowth(t, 3, "polls", func() int { return r.pve.Requests("/resources") })
	assert.Equal(t, perVM, r.pve.Requests("/qemu/"))
}

func TestProxmoxBadInputCostsNoNode(t *testing.T) {
	r := newProxmoxRig(t, 9)
	first := r.start("")
	r.join("worker")
	first.Stop()
	r.SetReady(false, "worker")
	r.add("new", pvesim.Guest{}, anIP[0])
	r.pve.SetAccount(pvesim.Account{ID: "blind@pve!t", Secret: pveSecret})

	entry := r.pve.entry()
	for cure, broken := range map[string]string{
		"check token_id and token_secret":  strings.Replace(entry, pveSecret, pveSecret+"x", 1),
		"as ca_file or ca_data":            strings.Replace(entry, "ca_data", "note", 1),
		"VM.Audit":                         strings.Replace(entry, pveToken, "blind@pve!t", 1),
		"(connection refused); check the ": strings.Replace(entry, r.pve.URL("pve1"), "https://127.0.0.1:1", 1),
	} {
		ccm := r.startWith(broken)
		r.Await("new", Waiting, Problem("PlatformUnreadable"), ProblemSays(cure))
		r.Await("worker", Problem("PlatformUnreadable"), ProblemSays(cure))
		r.Hold(settle, NotShutDown, "worker")
		ccm.Stop()
		assert.NotContains(t, ccm.Log(), pveSecret)
	}

	command := Command(t, "--cloud-config="+WriteFile(t, "config.yaml", "clusters:\n"+entry+entry))
	output, err := command.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "config.yaml:7: clusters[1].region: line 2 has this region too")
}

func TestProxmoxRegionThatIsDownHoldsUpOnlyDeletions(t *testing.T) {
	r := newProxmoxRig(t, 9)
	down := newPVE(t, "down", 8)
	down.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	r.Register(Kubelet{Name: "far", ProviderID: "proxmox://down/100", Initialised: true, NotReady: true})
	r.pve.SetHostDown("pve1", time.Minute)
	r.start(fmt.Sprintf("  fallback_urls: [%s/api2/json]\n", r.pve.URL("pve2")) + down.entry())

	r.join("stopped", "gone")
	r.pve.SetStatus(100, "stopped")
	r.pve.Delete(101)
	r.SetReady(false, "stopped", "gone")
	r.Await("stopped", ShutDown)
	r.Await("gone", Problem("PlatformUnreadable"), ProblemSays(`may be in region "down"`))
	r.Await("far", Problem("PlatformUnreadable"), NotShutDown)
}

func (p pve) providerID(vmid int) string { return fmt.Sprintf("proxmox://%s/%d", p.region, vmid) }
