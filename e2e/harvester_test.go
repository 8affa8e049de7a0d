package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/hyperccm/hyperccm/core/drivertest"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

// harvesterRig has Harvester's rights, bound in one namespace as Rancher binds them.
type harvesterRig struct {
	*Guest
	vms harvesterVMs
}

type harvesterVMs struct{ *kubevirtsim.Namespace }

func newHarvesterVMs(t testing.TB, more ...rbacv1.PolicyRule) harvesterVMs {
	cluster, err := kubevirtCluster()
	require.NoError(t, err)
	return harvesterVMs{kubevirtsim.NewNamespace(t, cluster, append(more, kubevirtsim.HarvesterRole...)...)}
}

func newHarvesterRig(t *testing.T, more ...rbacv1.PolicyRule) harvesterRig {
	t.Parallel()
	return harvesterRig{vms: newHarvesterVMs(t, more...), Guest: clusters.guest(t)}
}

// create makes a VM as Rancher's node driver does, and returns its providerID.
func (h harvesterVMs) create(m kubevirtsim.Machine) string {
	m.Multus, m.Strategy = []string{"default/vlan100", "storage"}, virtv1.RunStrategyRerunOnFailure
	if m.IPs == nil {
		m.IPs = anIP
	}
	h.Create(m)
	return "harvester://" + string(h.VM(m.Name).UID)
}

func (r harvesterRig) start(flags ...string) *Process {
	return r.startWith(r.vms.Kubeconfig(), flags...)
}

func (r harvesterRig) startWith(kubeconfig string, flags ...string) *Process {
	return r.Start(kubeconfig+quickNodes+"  deletionGrace: 0s\n", append(quickFlags, flags...)...)
}

func (r harvesterRig) join(names ...string) {
	for _, name := range names {
		r.vms.create(kubevirtsim.Machine{Name: name})
		r.Register(Kubelet{Name: name})
		r.Await(name, Initialised, InternalIPs(anIP...))
	}
}

type harvesterPlatform struct{ kubevirtPlatform }

func (p harvesterPlatform) Create(m drivertest.Machine) string {
	return harvesterVMs{p.Namespace}.create(p.onANewHost(m))
}

func TestHarvesterConformance(t *testing.T) {
	t.Parallel()
	drivertest.Run(t, func(t *testing.T) drivertest.Platform {
		vms := newHarvesterVMs(t, kubevirtsim.AskGuests)
		vms.Grant("", kubevirtsim.ReadHosts) // Harvester's role lacks it, but an operator may add it.
		driver := openDriver(t, harvester.Open, vms.Kubeconfig())
		return harvesterPlatform{kubevirtPlatform{Namespace: vms.Namespace, driver: driver}}
	})
}

func TestHarvesterBindsByGuestHostnameThroughRanchersProxy(t *testing.T) {
	r := newHarvesterRig(t, kubevirtsim.AskGuests)
	const prefix = "/k8s/clusters/c-m-x7k2p"
	r.vms.Break(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		http.StripPrefix(prefix, next).ServeHTTP(w, r)
	})
	kubeconfig := strings.Replace(r.vms.Kubeconfig(), r.vms.URL(), r.vms.URL()+prefix, 1)

	providerID := r.vms.create(kubevirtsim.Machine{
		Name: "pool1-abc", GuestHostname: "abc", Annotations: map[string]string{virtv1.InstancetypeAnnotation: "a"},
	})
	r.vms.create(kubevirtsim.Machine{Name: "other-cluster", GuestHostname: "other"})
	r.vms.create(kubevirtsim.Machine{Name: "other-stopped", GuestHostname: "abc"})
	r.vms.Stop("other-stopped")
	r.vms.Create(kubevirtsim.Machine{Name: "abc", Standalone: true})
	newHarvesterVMs(t).create(kubevirtsim.Machine{
		Name: "pool1-abc", GuestHostname: "abc", IPs: []string{"198.51.100.1"},
	})
	r.Register(Kubelet{Name: "abc", UUID: machineID})
	first := r.startWith(kubeconfig)

	node := r.Await("abc", Initialised, InternalIPs(anIP...), Label(v1.LabelInstanceTypeStable, ""))
	assert.Equal(t, []string{providerID, "guestHostname"}, []string{node.Spec.ProviderID, node.Record().Rule})
	asked := r.vms.Requests("guestosinfo")
	r.vms.Start("other-stopped")
	r.vms.SetIPs("other-cluster", "192.0.2.50")
	r.vms.Delete("other-stopped")
	r.Hold(settle, InternalIPs(anIP...), "abc")
	first.Stop()
	assert.NotRegexp(t, `(?m)^E\d{4} `, first.Log())

	r.vms.EditVMI("pool1-abc", func(vmi *virtv1.VirtualMachineInstance) { vmi.Status.Conditions = nil })
	r.SetReady(false, "abc")
	r.startWith(kubeconfig).AwaitLog("Read the platform")
	r.Hold(settle, NotShutDown, "abc")
	assert.Equal(t, node.Record(), r.Await("abc", Problem("")).Record())
	assert.Equal(t, asked, r.vms.Requests("guestosinfo"))

	r.vms.Delete("pool1-abc")
	r.AwaitDeleted("abc")
	assert.Equal(t, r.vms.Requests(""), r.vms.Requests(" "+prefix+"/apis/"))
	assert.Equal(t, r.vms.Requests(""), r.vms.Requests("/namespaces/"+r.vms.Name+"/"))
}

func TestHarvestersOlderRoleCostsOnlyTheGuestRule(t *testing.T) {
	r := newHarvesterRig(t)
	r.vms.create(kubevirtsim.Machine{Name: "pool1-abc", GuestHostname: "abc"})
	r.vms.create(kubevirtsim.Machine{Name: "pool1-def", GuestHostname: "def", UUID: someUUID})
	r.Register(Kubelet{Name: "abc"})
	r.Register(Kubelet{Name: "def", UUID: someUUID})
	r.start()
	r.Await("def", Initialised)
	r.Await("abc", Waiting, ProblemSays("guestosinfo"))
}

func TestHarvesterNeverSaysGoneBeforeItsWatchesHaveSynced(t *testing.T) {
	r := newHarvesterRig(t)
	for _, name := range []string{"a", "b"} {
		r.Register(Kubelet{
			Name:        name,
			ProviderID:  r.vms.create(kubevirtsim.Machine{Name: "vm-" + name}),
			Initialised: true,
			NotReady:    true,
		})
	}
	r.vms.Break(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("watch") {
			kubevirtsim.Hang(w, r, next)
		}
		next.ServeHTTP(w, r)
	})
	ccm := r.start()
	Eventually(t, func() error { return ccm.MetricAbove(1, "hyperccm_inventory_age_seconds") })
	r.Hold(settle, NotShutDown, "a", "b")
	r.vms.Break(nil)
	r.Await("a", Recorded)
}

func TestHarvesterRestoredVMKeepsItsNode(t *testing.T) {
	r := newHarvesterRig(t)
	// One was restored under another CCM, which left its old UID on the Node.
	r.vms.create(kubevirtsim.Machine{Name: "earlier"})
	r.Register(Kubelet{Name: "earlier", ProviderID: "harvester://" + otherUUID, Initialised: true, NotReady: true})
	r.vms.create(kubevirtsim.Machine{Name: "builtin"})
	r.Register(Kubelet{Name: "builtin", ProviderID: "rke2://builtin", Initialised: true, NotReady: true})
	before := r.vms.create(kubevirtsim.Machine{Name: "pool1-abc", Hostname: "abc"})
	r.Register(Kubelet{Name: "abc"})
	r.start()
	r.Await("abc", Initialised)
	r.Await("earlier", Problem("PossibleRestore"), InternalIPs())
	r.SetReady(true, "earlier")
	r.Await("earlier", Problem("StaleProviderID"), InternalIPs(anIP...))

	r.vms.Delete("pool1-abc")
	after := r.vms.create(kubevirtsim.Machine{Name: "pool1-abc", IPs: []string{}})
	r.SetUnhealthy(0, "abc")
	node := r.Await("abc", Problem("StaleProviderID"), InternalIPs(anIP...))
	assert.Equal(t, []string{before, after}, []string{node.Spec.ProviderID, "harvester://" + node.Record().ID})
	r.vms.SetNICs("pool1-abc", kubevirtsim.NIC("nic-0", "eth1", "192.0.2.77"))
	r.Await("abc", InternalIPs("192.0.2.77"))

	r.vms.Delete("builtin")
	r.Hold(settle, NotShutDown, "abc", "earlier", "builtin")
	assert.NotContains(t, r.Await("builtin", InternalIPs(), Problem("")).Annotations, RecordAnnotation)
}

func TestHarvesterAddresses(t *testing.T) {
	r := newHarvesterRig(t)
	announce(t, r.Guest, "web", "192.0.2.200")
	require.NoError(t, r.Objects.Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:   metav1.NamespacePublic,
			Name:        "pending",
			Annotations: map[string]string{"kube-vip.io/loadbalancerIPs": "192.0.2.201"},
		},
		Spec: v1.ServiceSpec{
			Type:              v1.ServiceTypeLoadBalancer,
			LoadBalancerClass: new("example.com/other"),
			Ports:             []v1.ServicePort{{Port: 80}},
		},
	}))
	for _, kubelet := range []Kubelet{
		{Name: "plain"}, {Name: "single", NodeIP: "192.0.2.2"}, {Name: "dual", NodeIP: "192.0.2.2,2001:db8::1"},
		{
			Name:        "hiding",
			Annotations: map[string]string{"cloudprovider.harvesterhci.io/additional-internal-ips": `["192.0.2.2"]`},
		},
	} {
		r.vms.create(kubevirtsim.Machine{Name: kubelet.Name})
		r.vms.SetNICs(kubelet.Name, kubevirtsim.NIC("default", "eth0", "10.52.0.7"),
			kubevirtsim.NIC("nic-0", "eth1", "192.0.2.200", "192.0.2.201", "fe80::1", "192.0.2.1",
				"192.0.2.2", "2001:db8::1"),
			kubevirtsim.NIC("nic-1", "eth2", "198.51.100.1", "198.51.100.2", "198.51.100.3"))
		r.Register(kubelet)
	}
	ccm := r.start()
	node := r.Await("plain", Initialised, InternalIPs("192.0.2.1", "2001:db8::1"), ExternalIPs("192.0.2.2"))
	assert.Equal(t, v1.NodeAddress{Type: v1.NodeHostName, Address: "plain"}, node.Status.Addresses[3])
	r.Await("single", Initialised, InternalIPs("192.0.2.2"), ExternalIPs("192.0.2.1", "2001:db8::1"))
	r.Await("dual", Initialised, InternalIPs("192.0.2.2", "2001:db8::1"), ExternalIPs("192.0.2.1"))
	r.Await("hiding", Initialised, InternalIPs("192.0.2.1", "2001:db8::1"), ExternalIPs())
	// The guest agent still reports the address of a deleted Service.
	pending := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "pending"}}
	require.NoError(t, r.Objects.Delete(t.Context(), pending))
	r.Hold(settle, ExternalIPs("192.0.2.2"), "plain")
	ccm.Stop()
	announce(t, r.Guest, "other", "192.0.2.201")

	ccm = r.start("--management-network="+r.vms.Name+"/storage", "--node-ip-cidr=198.51.100.2",
		"--node-exclude-ip-ranges=198.51.100.2/31")
	r.Await("plain", InternalIPs("198.51.100.2"), ExternalIPs("198.51.100.1"))
	ccm.Stop()

	ccm = r.start("--management-network=vlan100", "--node-ip-cidr=192.0.2.1/32",
		"--disable-annotation-alpha-provided-ip-addr")
	r.Await("single", InternalIPs("192.0.2.1"), ExternalIPs("192.0.2.2"))
	ccm.Stop()

	addresses := "nodes:\n  addresses: {network: nic-1, internal: 198.51.100.3, hideExternal: 198.51.100.1}\n"
	r.Start(r.vms.Kubeconfig()+addresses, quickFlags...)
	r.Await("plain", InternalIPs("198.51.100.3"), ExternalIPs("198.51.100.2"))
}

func TestHarvesterZoneFollowsTheVMI(t *testing.T) {
	r := newHarvesterRig(t, kubevirtsim.AskGuests)
	setZone := func(zone string) {
		r.vms.EditVMI("worker", func(vmi *virtv1.VirtualMachineInstance) {
			if vmi.Annotations[v1.LabelTopologyZone] = zone; zone == "" {
				delete(vmi.Annotations, v1.LabelTopologyZone)
			}
		})
	}
	r.vms.create(kubevirtsim.Machine{
		Name:        "worker",
		Host:        "host-1",
		Annotations: map[string]string{v1.LabelTopologyZone: "a", v1.LabelTopologyRegion: "west"},
	})
	r.Register(Kubelet{Name: "worker"})
	ccm := r.start()
	r.Await("worker", Initialised, inZone("a"), Label(v1.LabelTopologyRegion, "west"))
	setZone("b")
	version := r.Await("worker", inZone("b"), InternalIPs(anIP...)).ResourceVersion
	setZone("")
	r.Hold(settle, Initialised, "worker")
	assert.Equal(t, version, r.Node("worker").ResourceVersion)
	assert.Zero(t, r.vms.Requests("/nodes"))
	ccm.Stop()

	setZone("c")
	r.vms.create(kubevirtsim.Machine{Name: "pool1-abc", GuestHostname: "abc"})
	r.Register(Kubelet{Name: "abc"})
	for _, start := range []func() *Process{
		func() *Process { return r.start("--disable-vmi-controller") },
		func() *Process { return r.startWith(r.vms.Kubeconfig() + "disableVMIController: true\n") },
	} {
		ccm = start()
		ccm.AwaitLog("Read the platform")
		r.Hold(settle, inZone("b"), "worker")
		r.Await("abc", Waiting, Problem("VMNotFound"))
		ccm.Stop()
	}
	assert.Zero(t, r.vms.Requests("guestosinfo"))
}

func TestHarvesterBadInputCostsNoNode(t *testing.T) {
	r := newHarvesterRig(t)
	first := r.start()
	r.join("worker")
	first.Stop()
	r.SetReady(false, "worker")
	r.Register(Kubelet{Name: "new"})

	kubeconfig := r.vms.Kubeconfig()
	for _, c := range []struct{ old, replacement, cause string }{
		{r.vms.Token, "expired", "renew the token"},
		{"namespace: " + r.vms.Name, "namespace: missing", `"missing"`},
		{r.vms.Token, newHarvesterVMs(t).Token, "grant get, list and watch on virtualmachines"},
		{r.vms.URL(), r.vms.URL() + "/k8s/clusters/wrong", "Cannot read"},
	} {
		ccm := r.startWith(strings.Replace(kubeconfig, c.old, c.replacement, 1))
		ccm.AwaitLog("Cannot read the platform")
		r.Await("new", Waiting, Problem("PlatformUnreadable"), ProblemSays(c.cause))
		r.Hold(settle, NotShutDown, "worker")
		ccm.Stop()
	}

	valid := "--cloud-config=" + WriteFile(t, "valid", kubeconfig)
	for want, args := range map[string][]string{
		"has no current-context": {"--cloud-config=" + WriteFile(t, "f",
			strings.Replace(kubeconfig, "current-context: default", "", 1))},
		"can hold no Node's":       {valid, "--node-ip-cidr=169.254.0.0/16"},
		"at most one IPv4":         {valid, "--node-ip-cidr=10.0.0.0/8,192.0.2.1"},
		"not an address range":     {valid, "--node-exclude-ip-ranges=nonsense"},
		"--concurrent-node-syncs ": {valid, "--node-ip-cidr=::1", "--show-full-help-on-error"},
	} {
		output, err := Command(t, args...).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(output), want)
	}
}
