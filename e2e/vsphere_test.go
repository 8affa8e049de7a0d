package e2e

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/vspheresim"
)

const vSphereZones = "labels: {zone: k8s-zone, region: k8s-region}\n"

type vSphereRig struct {
	site
	t  *testing.T
	vc *estate.VSphere
}

func newVSphereRig(t *testing.T) vSphereRig {
	t.Parallel()
	vc := estate.NewVSphere(t)
	return vSphereRig{site{clusters.guest(t), vc}, t, vc}
}

// putSecret stores an account as the chart of cloud-provider-vsphere does.
func (r vSphereRig) putSecret(password string) {
	server := r.vc.Address().Addr().String()
	secret := &v1.Secret{
		ObjectMeta: InSystem("vsphere-cloud-secret"),
		StringData: map[string]string{server + ".username": vspheresim.User, server + ".password": password + "\n"},
	}
	secrets := r.Client.CoreV1().Secrets(metav1.NamespaceSystem)
	if _, err := secrets.Update(r.t.Context(), secret, metav1.UpdateOptions{}); err != nil {
		_, err = secrets.Create(r.t.Context(), secret, metav1.CreateOptions{})
		require.NoError(r.t, err)
	}
	r.t.Cleanup(func() { _ = secrets.Delete(context.Background(), secret.Name, metav1.DeleteOptions{}) })
}

func (r vSphereRig) withSecret() string {
	return "global: {secretName: vsphere-cloud-secret, secretNamespace: kube-system}\nvcenter:\n" + r.vc.Entry("lab")
}

// reversed is the systemUUID of a VM from hardware version 13 on.
func reversed(id string) string {
	b := uuid.MustParse(id)
	return uuid.UUID{
		b[3], b[2], b[1], b[0], b[5], b[4], b[7], b[6], b[8], b[9], b[10], b[11], b[12], b[13], b[14], b[15],
	}.String()
}

func TestVSphereGivesEightyNodesTheirZonesInFortyCalls(t *testing.T) {
	r := newVSphereRig(t)
	r.vc.SetTags("dc-east", "k8s-region=east")
	for host := range estate.Hosts {
		r.vc.SetTags(r.vc.HostName(host), fmt.Sprint("k8s-zone=rack-", host))
	}
	want := map[string]string{}
	for i := range 80 {
		name, id := fmt.Sprint("node-", i), uuid.NewString()
		want[name] = r.vc.Create(estate.Machine{
			Name: fmt.Sprint("vm-", i), UUID: id, IPs: anIP, Host: i % estate.Hosts,
		})
		r.Register(Kubelet{Name: name, UUID: []string{id, reversed(id), strings.ToUpper(id)}[i%3]})
	}
	// With polls this far apart, a slow machine makes no more calls than a fast one.
	ccm := r.Start(r.vc.CloudConfig()+vSphereZones+"nodes: {pollInterval: 10m}\n",
		append(quickFlags, "--node-labels=example.com/pool=old")...)
	for i := range 80 {
		name := fmt.Sprint("node-", i)
		node := r.Await(name, Initialised, InternalIPs(anIP...), ExternalIPs(anIP...), Problem(""),
			inZone(fmt.Sprint("rack-", i%estate.Hosts)), Label(v1.LabelTopologyRegion, "east"),
			Label(v1.LabelInstanceTypeStable, "vsphere-vm.cpu-4.mem-8gb.os-ubuntu"), Label("example.com/pool", "old"))
		assert.Equal(t, want[name], node.Spec.ProviderID)
	}
	t.Log(r.vc.Calls(), "calls")
	assert.LessOrEqual(t, r.vc.Calls(), 40)

	// No poll is due, so only the watch can bring this.
	r.vc.SetIPs("vm-7", "192.0.2.77")
	r.Await("node-7", InternalIPs("192.0.2.77"))

	assert.Equal(t, 2, r.vc.Sessions())
	ccm.Stop()
	assert.Zero(t, r.vc.Sessions(), "it logs out of both APIs")
}

func TestVSphereNodeWaitsForItsZone(t *testing.T) {
	r := newVSphereRig(t)
	r.vc.Create(estate.Machine{Name: "a", UUID: uuid.NewString(), IPs: anIP, Tags: []string{"team=db"}})
	r.Register(Kubelet{Name: "a"})
	r.Start(quickEstate+"  labels: {tags: [team]}\n"+r.vc.CloudConfig()+vSphereZones, quickFlags...)
	r.Await("a", Waiting, Problem("NoZone"), ProblemSays(`"k8s-zone"`))
	r.vc.SetTags("cluster-east", "k8s-zone=a", "k8s-region=east")
	r.Await("a", Initialised, inZone("a"), Label("tag.hyperccm.io/team", "db"), Problem(""))
}

// The Nodes are as cloud-provider-vsphere leaves them.
func TestVSphereSwapChangesNoNode(t *testing.T) {
	r := newVSphereRig(t)
	r.vc.SetTags("cluster-east", "k8s-zone=a", "k8s-region=east")
	const machine = "vsphere-vm.cpu-4.mem-8gb.os-ubuntu"
	labels := map[string]string{
		v1.LabelTopologyZone: "a", v1.LabelTopologyRegion: "east", v1.LabelInstanceTypeStable: machine,
		v1.LabelFailureDomainBetaZone: "a", v1.LabelFailureDomainBetaRegion: "east", v1.LabelInstanceType: machine,
	}
	before := map[string]Node{}
	for name, c := range map[string]struct {
		ips                        []string
		nodeIP, internal, external string
	}{
		"plain":   {[]string{"203.0.113.1", "203.0.113.2"}, "", "203.0.113.1", "203.0.113.1"},
		"node-ip": {[]string{"203.0.113.3"}, "203.0.113.3", "203.0.113.3", "203.0.113.3"},
		"by-keys": {
			[]string{"192.0.2.10", "198.51.100.21", "192.0.2.21", "2001:db8::1"},
			"", "192.0.2.21", "198.51.100.21",
		},
	} {
		id := uuid.NewString()
		providerID := r.vc.Create(estate.Machine{Name: "vm-" + name, UUID: id, GuestHostname: name, IPs: c.ips})
		r.Register(Kubelet{
			Name: name, UUID: reversed(id), ProviderID: providerID, NodeIP: c.nodeIP, Labels: labels, Initialised: true,
		})
		r.EditStatus(name, func(node *v1.Node) {
			node.Status.Addresses = []v1.NodeAddress{
				{Type: v1.NodeHostName, Address: name},
				{Type: v1.NodeInternalIP, Address: c.internal}, {Type: v1.NodeExternalIP, Address: c.external},
			}
			if c.nodeIP != "" { // The framework then puts that address first.
				node.Status.Addresses = append(node.Status.Addresses[1:], node.Status.Addresses[0])
			}
		})
		before[name] = r.Node(name)
	}
	r.Start(r.vc.CloudConfig()+vSphereZones+"nodes:\n  internalNetworkSubnetCidr: 192.0.2.0/24\n"+
		"  externalNetworkSubnetCidr: 198.51.100.0/24\n  excludeInternalNetworkSubnetCidr: 192.0.2.10/32\n",
		append(quickFlags, "--cloud-provider=vsphere")...)
	for name := range before {
		r.Await(name, Recorded)
	}
	r.vc.Create(estate.Machine{Name: "witness", UUID: uuid.NewString(), IPs: []string{"192.0.2.30"}})
	r.Register(Kubelet{Name: "witness"})
	r.Await("witness", Initialised, InternalIPs("192.0.2.30"), ExternalIPs())
	for name, old := range before {
		now := r.Await(name, Problem(""), Label(hostLabel, r.vc.HostName(0)))
		delete(now.Labels, hostLabel)
		assert.Equal(t, old.Labels, now.Labels, name)
		assert.Equal(t, old.Spec, now.Spec, name)
		assert.Equal(t, old.Status.Addresses, now.Status.Addresses, name)
	}
}

func TestVSphereDoubtHarmsNoNode(t *testing.T) {
	r := newVSphereRig(t)
	says := map[string]string{
		"host-lost": "does not respond to vCenter", "inaccessible": "as inaccessible", "invalid": "as invalid",
		"orphaned": "as orphaned", "suspended": "keeps its memory", "hidden": "permission denied",
		"template": "a template",
	}
	names := slices.Collect(maps.Keys(says))
	first := r.Start(quickEstate+"  outOfService: true\n"+r.vc.CloudConfig(), quickFlags...)
	r.join(append(names, "witness", "second-witness")...)
	r.moveWitness("host-lost", 3)
	spare(t, r.Guest, names...)

	restore := r.vc.LoseHost(r.vc.HostName(3))
	r.vc.Set(r.vc.HostName(3), "runtime.dasHostState", &types.ClusterDasFdmHostState{State: "hostDown"})
	for _, state := range []string{"inaccessible", "invalid", "orphaned"} {
		r.vc.SetConnection(state, types.VirtualMachineConnectionState(state))
	}
	r.vc.SetPower("suspended", types.VirtualMachinePowerStateSuspended)
	r.vc.Hide("hidden")
	r.vc.Set("template", "config.template", true)
	r.SetReady(false, names...)
	allSayWhy := func() {
		for name, why := range says {
			r.Await(name, untainted, ProblemSays(why))
		}
	}
	allSayWhy()
	r.loseWitness("witness")
	output, _ := inspect(t, r.Guest, r.vc.CloudConfig(), "hosts")
	assert.Regexp(t, `(?m)^esx4.example.com .*Unreachable`, output)

	// The references are on the Nodes, so a new process knows an inaccessible VM too.
	first.Stop()
	r.Start(quickEstate+"  outOfService: true\n"+r.vc.CloudConfig(), quickFlags...)
	r.loseWitness("second-witness")
	allSayWhy()

	restore()
	r.vc.SetConnection("inaccessible", types.VirtualMachineConnectionStateConnected)
	r.Await("host-lost", Problem(""))
	r.Await("inaccessible", Problem(""))
}

func TestVSphereVMThatIsRegisteredAgainKeepsItsNode(t *testing.T) {
	r := newVSphereRig(t)
	r.Start(quickEstate+"  outOfService: true\n"+r.vc.CloudConfig(), quickFlags...)
	r.join("moved", "witness")
	spare(t, r.Guest, "moved")
	old := r.Node("moved")
	register := r.vc.Unregister("moved")
	r.SetReady(false, "moved")
	r.Await("moved", Problem("PossibleRestore"))
	r.loseWitness("witness")

	register()
	r.Await("moved", NotShutDown, ProblemSays("may have been restored"))
	r.SetReady(true, "moved")
	now := r.Await("moved", inRecord(`"`+r.vc.Reference("moved").Value+`"`, true), NotShutDown, Problem(""))
	assert.Equal(t, old.UID, now.UID)
}

func TestVSphereTemplateIsNeverBound(t *testing.T) {
	r := newVSphereRig(t)
	id := uuid.NewString()
	r.vc.VCenter.Create(vspheresim.Machine{Name: "node", UUID: id, Template: true})
	r.Register(Kubelet{Name: "node", UUID: id})
	r.Register(Kubelet{Name: "preset", UUID: id, ProviderID: "vsphere://" + id})
	r.start()
	r.Await("node", Waiting, Problem("VMNotFound"))
	r.Await("preset", Waiting)

	r.vc.Create(estate.Machine{Name: "clone", UUID: id, IPs: anIP})
	Until(t, "a Node has the clone", func() bool {
		return r.Node("node").Record().Name == "clone" || r.Node("preset").Record().Name == "clone"
	})
}

// The numbers are those of the issues of cloud-provider-vsphere.
func TestVSphereHasNoneOfThePeersFaults(t *testing.T) {
	r := newVSphereRig(t)
	r.start()
	create := func(name, hostname string, ips ...string) (id, providerID string) {
		id = uuid.NewString()
		return id, r.vc.Create(estate.Machine{Name: name, UUID: id, GuestHostname: hostname, IPs: ips})
	}

	// 538, 485 and 506: the providerID is another provider's, or holds no UUID.
	r.Register(Kubelet{Name: "foreign", ProviderID: "proxmox://lab/100", Initialised: true, NotReady: true})
	r.Register(Kubelet{Name: "odd", ProviderID: "vsphere://odd", Initialised: true, NotReady: true})
	// 381: Tools have said nothing yet.
	early, _ := create("vm-early", "")
	r.Register(Kubelet{Name: "early", UUID: early, NotReady: true})
	spare(t, r.Guest, "foreign", "odd", "early")
	r.Await("odd", Problem("InvalidProviderID"), ProblemSays("vsphere://<UUID>"))
	r.Await("early", Waiting, Problem("WaitingForAddress"))

	// 87 and 661: two guests have one hostname.
	create("vm-other", "twin", anIP...)
	twin, want := create("vm-twin", "twin", anIP...)
	r.Register(Kubelet{Name: "twin", UUID: reversed(twin)})
	assert.Equal(t, want, r.Await("twin", Initialised).Spec.ProviderID)

	// 406: the guest has the short name.
	_, want = create("vm-short", "short", anIP...)
	r.Register(Kubelet{Name: "short.example.com"})
	assert.Equal(t, want, r.Await("short.example.com", Initialised).Spec.ProviderID)

	// 614 and 1826: a virtual IP comes first.
	vip, _ := create("vm-vip", "vip", "192.0.2.250/32", "192.0.2.21")
	r.Register(Kubelet{Name: "vip", UUID: vip})
	r.Await("vip", Initialised, InternalIPs("192.0.2.21"))
	chosen, _ := create("vm-chosen", "chosen", "192.0.2.251", "192.0.2.22")
	r.Register(Kubelet{Name: "chosen", UUID: chosen, NodeIP: "192.0.2.22"})
	r.Await("chosen", Initialised, InternalIPs("192.0.2.22"), ExternalIPs("192.0.2.22"))

	// 680: a Node whose VM is deleted does go. 397 and 501: one that then takes its name gets the new VM.
	r.join("again")
	r.loseWitness("again")
	again, want := create("again", "again", anIP...)
	r.Register(Kubelet{Name: "again", UUID: again, NotReady: true})
	spare(t, r.Guest, "again")
	assert.Equal(t, want, r.Await("again", Initialised).Spec.ProviderID)

	// A VM whose properties fail to load is not thereby absent.
	r.vc.Set("again", "config.uuid", "")
	r.vc.SetIPs("vm-early", anIP...)
	r.Await("early", Initialised)
	r.Hold(settle, NotShutDown, "again")
}

func TestVSphereWatchOutlivesItsSessionAndVCenter(t *testing.T) {
	r := newVSphereRig(t)
	r.vc.SetTags("cluster-east", "k8s-zone=a", "k8s-region=east")
	r.Start(quickEstate+"  followMigration: true\n"+r.vc.CloudConfig()+vSphereZones, quickFlags...)
	r.join("stays", "goes")
	spare(t, r.Guest, "stays")
	r.SetReady(false, "stays")

	r.vc.EndSessions()
	r.moveWitness("stays", 1)
	r.vc.SetTags("cluster-east", "k8s-zone=b", "k8s-region=east")
	r.Await("stays", inZone("b"))

	finish := r.vc.Restart()
	r.destroy("goes")
	r.vc.Migrate("stays", 2)
	r.Await("goes", Problem("PlatformUnreadable"), ProblemSays("503"))
	finish()
	r.AwaitDeleted("goes")
	r.Await("stays", Label(hostLabel, r.vc.HostName(2)), Problem(""))
	assert.Zero(t, r.vc.BadLogins())
	assert.LessOrEqual(t, r.vc.Sessions(), 2)
}

func TestVSphereWrongPasswordLocksNoAccountAndCostsNoNode(t *testing.T) {
	r := newVSphereRig(t)
	r.putSecret(r.vc.Password())
	ccm := r.Run(Binary(), append(quickFlags, "--kubeconfig="+WriteFile(t, "k", r.AdminKubeconfig()),
		"--cloud-config="+WriteFile(t, "c", quickEstate+r.withSecret()))...)
	r.join("a")
	spare(t, r.Guest, "a")

	old := r.vc.Password()
	r.vc.Revoke()
	r.SetReady(false, "a")
	r.Await("a", Problem("PlatformUnreadable"), ProblemSays("refused the user or the password"))
	r.Hold(settle, NotShutDown, "a")
	assert.Equal(t, 1, r.vc.BadLogins())

	r.putSecret(r.vc.Password())
	r.Await("a", Problem(""))
	assert.NotContains(t, ccm.Log(), old)
	assert.NotContains(t, ccm.Log(), r.vc.Password())
}

func TestVSphereFindsANodeInEitherVCenter(t *testing.T) {
	r := newVSphereRig(t)
	west := estate.NewVSphere(t)
	west.SetPassword(r.vc.Password())
	r.Start(quickEstate+fmt.Sprintf("global: {user: %s, password: %s}\nvcenter:\n", vspheresim.User, r.vc.Password())+
		r.vc.Entry("east")+west.Entry("west"), quickFlags...)
	r.join("moves")
	assert.Equal(t, "east", r.Node("moves").Record().Scope)

	// vMotion between vCenters leaves the VM its UUID, and nothing else. For a while, both have it.
	old := r.Node("moves")
	west.Create(estate.Machine{Name: "moves", UUID: old.Status.NodeInfo.SystemUUID, IPs: []string{"192.0.2.99"}})
	r.Await("moves", inRecord(`"clones"`, true))
	r.vc.Unregister("moves")
	// The Node follows once it has stayed Ready for 75 s without the original.
	EventuallyWithin(t, 3*time.Minute, func() error { return r.Node("moves").Check(inRecord(`"scope":"west"`, true)) })
	now := r.Await("moves", InternalIPs("192.0.2.99"), Problem(""))
	assert.Equal(t, old.UID, now.UID)
}

func TestChartTakesTheConfigMapAndTheSecretOfCloudProviderVSphere(t *testing.T) {
	r := newVSphereRig(t)
	r.putSecret(r.vc.Password())
	ini := fmt.Sprintf("[Global]\nsecret-name = vsphere-cloud-secret\nsecret-namespace = kube-system\n"+
		"[VirtualCenter \"%s\"]\nport = %d\nthumbprint = %s\n",
		r.vc.Address().Addr(), r.vc.Address().Port(), r.vc.Thumbprint())
	configMap := &v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, GenerateName: "vsphere-cloud-config"},
		Data:       map[string]string{"vsphere.conf": ini},
	}
	require.NoError(t, r.Objects.Create(t.Context(), configMap))
	pod := install(t, r.Cluster, chartDir, "--set=provider=vsphere,rbac.secrets={vsphere-cloud-secret}",
		"--set=cloudConfig.existingConfigMap="+configMap.Name+",cloudConfig.key=vsphere.conf")
	_, args := mount(t, r.Cluster, pod)
	r.Run(Binary(), append(args, "--kubeconfig="+r.KubeconfigFor(pod.ServiceAccountName))...)
	r.join("worker")
	markReady(t, r.Cluster, pod.ServiceAccountName)
	output, code := onLaptop(t, r.Cluster, "", "check")
	assert.Zero(t, code, output)
	assert.Regexp(t, `(?m)^ok +vCenter 127.0.0.1 +1 VM`, output)
}
