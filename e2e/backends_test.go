package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const (
	backendKey  = "hyperccm.io/backend"
	quickEstate = quickNodes + "  pollInterval: 1s\n  unmanaged: [example.com/metal]\n"
)

// estateRig is one guest cluster on five platforms.
type estateRig struct {
	*Guest
	estate.Estate
}

func newEstateRig(t *testing.T) estateRig {
	t.Parallel()
	infra, err := kubevirtCluster()
	require.NoError(t, err)
	guest := clusters.guest(t)
	return estateRig{guest, estate.NewEstate(t, guest, infra, 0)}
}

// add makes a VM, and registers a Node that only its UUID gives away. It returns the providerID.
func (r estateRig) add(driver, node string) string {
	id := uuid.NewString()
	providerID := r.Estate[driver].Create(estate.Machine{Name: "vm-" + node, UUID: id, IPs: anIP})
	r.Register(Kubelet{Name: node, UUID: id})
	return providerID
}

func onBackend(name string) Check {
	return func(n Node) string {
		if n.Record().Backend != name {
			return fmt.Sprintf("the record names backend %q, want %q", n.Record().Backend, name)
		}
		return ""
	}
}

func TestFivePlatformsAndBareMetalInOneCluster(t *testing.T) {
	r := newEstateRig(t)
	want := map[string]string{}
	for i, driver := range estate.Drivers {
		for _, fate := range []string{"-stays", "-stops", "-goes"} {
			want[driver+fate] = r.add(driver, driver+fate)
		}
		// The next platform gets a VM of the Node's name. That VM has no UUID, so
		// only the order of the rules keeps the Node from it.
		if next := estate.Drivers[(i+1)%len(estate.Drivers)]; next != "kubevirt" && next != "harvester" {
			r.Estate[next].Create(estate.Machine{Name: driver + "-stays", IPs: anIP})
		}
	}
	r.Register(Kubelet{Name: "metal", NotReady: true, Labels: map[string]string{"example.com/metal": ""}})
	cloudConfig := quickEstate + r.CloudConfig()

	output, code := inspect(t, r.Guest, cloudConfig, "check")
	assert.Zero(t, code, output)
	assert.Regexp(t, `(?m)^ok +backend proxmox: region lab +4 VMs`, output)
	output, _ = inspect(t, r.Guest, cloudConfig, "nodes")
	assert.Regexp(t, `(?m)^harvester-stays +harvester .* uuid .* initialise`, output)
	output, _ = inspect(t, r.Guest, cloudConfig, "check", "--offline")
	assert.Regexp(t, `(?m)^backends\[3\].nodes.confirmAfter +300ms`, output)

	ccm := r.Start(cloudConfig, quickFlags...)
	for node, providerID := range want {
		driver, _, _ := strings.Cut(node, "-")
		assert.Equal(t, providerID, r.Await(node, Initialised, InternalIPs(anIP...), onBackend(driver)).Spec.ProviderID)
	}
	for driver, platform := range r.Estate {
		assert.InDelta(t, 3, ccm.Metric("hyperccm_nodes", `backend="`+driver+`"`), 0)
		platform.Stop("vm-" + driver + "-stops")
		platform.Delete("vm-" + driver + "-goes")
		r.SetReady(false, driver+"-stops", driver+"-goes")
	}
	for _, driver := range estate.Drivers {
		r.Await(driver+"-stops", ShutDown, outOfService(driver == "azure"))
		r.AwaitDeleted(driver + "-goes")
	}
	assert.Empty(t, r.Await("metal", Initialised, NotShutDown, Problem("")).Spec.ProviderID)
}

func TestOneBackendDownAtStartUpHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for i, down := range estate.Drivers {
		t.Run(down, func(t *testing.T) {
			r := newEstateRig(t)
			up := estate.Drivers[(i+1)%len(estate.Drivers)]
			r.add(down, "cut-off")
			r.add(up, "goes")
			first := r.Start(quickEstate+r.CloudConfig(), quickFlags...)
			r.Await("cut-off", Initialised)
			r.Await("goes", Initialised)
			first.Stop()

			faults := []estate.Fault{kubevirtsim.Hang, kubevirtsim.Status(http.StatusServiceUnavailable)}
			r.Estate[down].Break(faults[i%2])
			r.Estate[up].Delete("vm-goes")
			r.SetReady(false, "cut-off", "goes")
			r.add(up, "by-uuid")
			r.Register(Kubelet{
				Name:       "by-id",
				ProviderID: r.Estate[up].Create(estate.Machine{Name: "vm-by-id", UUID: uuid.NewString(), IPs: anIP}),
			})
			for _, name := range []string{"by-name", "pinned"} {
				r.Estate[up].Create(estate.Machine{Name: name, UUID: uuid.NewString(), IPs: anIP})
			}
			r.Register(Kubelet{Name: "by-name"})
			r.Register(Kubelet{Name: "pinned", Labels: map[string]string{backendKey: up}})
			r.Start(quickEstate+r.CloudConfig(), quickFlags...)

			for _, name := range []string{"by-uuid", "by-id", "pinned"} {
				r.Await(name, Initialised, onBackend(up))
			}
			r.AwaitDeleted("goes")
			r.Await("by-name", Waiting, ProblemSays(`backend "`+down+`"`))
			r.Hold(settle, NotShutDown, "cut-off")
			r.Estate[down].Break(nil)
			r.Await("by-name", Initialised, onBackend(up))
			r.Await("cut-off", NotShutDown, Problem(""))
		})
	}
}

// derived returns the UUID that KubeVirt gives a VM of that name up to v1.5.
func derived(name string) string {
	return uuid.NewSHA1(uuid.MustParse("6a1a24a1-4061-4607-8bf4-a3963d0c5895"), []byte(name)).String()
}

func TestOneDriverTwice(t *testing.T) {
	r := newKubeVirtRig(t)
	east, west := r.vms, newNamespace(t)
	// Both namespaces have each name, and so each providerID.
	ids := map[string]string{}
	for _, name := range []string{"old", "inherited", "unknown"} {
		east.Create(kubevirtsim.Machine{Name: name, IPs: []string{"192.0.2.1"}})
		ids[name] = west.Create(kubevirtsim.Machine{Name: name, IPs: []string{"192.0.2.2"}}).UUID
	}
	r.Register(Kubelet{Name: "old", UUID: ids["old"]})
	alone := r.Start(west.CloudConfig()+quickNodes, quickFlags...)
	r.Await("old", Initialised, onBackend("kubevirt"))
	alone.Stop()

	r.Register(Kubelet{
		Name: "inherited", ProviderID: "kubevirt://inherited", UUID: ids["inherited"], Initialised: true,
	})
	r.Register(Kubelet{Name: "unknown", ProviderID: "kubevirt://unknown", NotReady: true})
	r.Start(quickNodes+"backends:\n"+estate.Block("east", east.CloudConfig())+estate.Block("west", west.CloudConfig()),
		quickFlags...)
	r.Await("old", onBackend("west"), InternalIPs("192.0.2.2"), Problem(""))
	r.Await("inherited", onBackend("west"), InternalIPs("192.0.2.2"))
	r.Await("unknown", Waiting, Problem("VMAmbiguous"), ProblemSays(backendKey))
	r.Edit("unknown", func(node *v1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, backendKey, "east") })
	r.Await("unknown", Initialised, onBackend("east"), InternalIPs("192.0.2.1"))

	// The record says which VM counts, so a VM of the same name on the other
	// backend neither costs a Node nor saves one.
	east.Delete("inherited")
	west.Delete("old")
	r.SetReady(false, "old", "inherited")
	r.AwaitDeleted("old")
	r.Hold(settle, NotShutDown, "inherited")

	// A VM that is restored on the other backend keeps its Node.
	east.Create(kubevirtsim.Machine{Name: "restored", UUID: ids["inherited"], IPs: anIP})
	r.join("witness") // Its VM is made in the east too, so hyperccm has now seen the restored one.
	west.Delete("inherited")
	r.Await("inherited", Problem("PossibleRestore"), ProblemSays("of backend east"))

	// A UUID that is derived from the name is shared with the VM of that name on
	// the unreadable backend, so it decides nothing.
	east.Break(kubevirtsim.Status(http.StatusServiceUnavailable))
	r.Await("unknown", Problem("PlatformUnreadable"))
	for _, vms := range []*kubevirtsim.Namespace{east, west} {
		vms.Create(kubevirtsim.Machine{Name: "derived", UUID: derived("derived"), IPs: anIP})
	}
	r.Register(Kubelet{Name: "derived", UUID: derived("derived")})
	r.Await("derived", Waiting, Problem("PlatformUnreadable"))
	east.Break(nil)
	r.Await("derived", Waiting, Problem("VMAmbiguous"))
}

func TestAnOldRecordDoesNotMoveToANamesakeDuringAnOutage(t *testing.T) {
	r := newKubeVirtRig(t)
	// Two fronts make one namespace look like that of two clusters.
	other := r.vms.Elsewhere()
	r.vms.Create(kubevirtsim.Machine{Name: "worker", UUID: derived("worker"), IPs: anIP})
	r.Register(Kubelet{Name: "worker", UUID: derived("worker")})
	alone := r.start("")
	r.Await("worker", Initialised)
	alone.Stop()

	r.vms.Break(kubevirtsim.Status(http.StatusServiceUnavailable))
	ccm := r.Start("backends:\n"+estate.Block("old", r.vms.CloudConfig())+estate.Block("other", other.CloudConfig()),
		quickFlags...)
	ccm.AwaitLog("Read the platform")
	ccm.AwaitLog("Cannot read the platform")
	r.Hold(settle, onBackend("kubevirt"), "worker")
}

func TestTwoAzureGroupsAreTwoBackends(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	block := func(name, group string) string {
		inGroup := strings.Replace(r.cloudConfig(), azureGroup, group, 1)
		return "- " + strings.Replace(inGroup, "{", `{"name": "`+name+`",`, 1) + "\n"
	}
	for node, group := range map[string]string{"first": azureGroup, "second": "Other-RG", "third": "Network-RG"} {
		id, _ := r.seed(armsim.VM{Group: group, Name: "vm", Zone: "1"})
		r.Register(Kubelet{Name: node, ProviderID: "azure://" + id})
	}
	r.add("by-uuid", armsim.VM{Group: "Other-RG", Name: "vm-2", Zone: "1"})
	backends := strings.ReplaceAll(block("a", azureGroup)+block("b", "Other-RG"), "\n\t", "\n  ")
	r.Start("backends:\n"+backends, quickFlags...)
	for node, backend := range map[string]string{"first": "a", "second": "b", "third": "a", "by-uuid": "b"} {
		r.Await(node, Initialised, onBackend(backend))
	}
}

func TestAnAnnotationPicksTheBackendOfAService(t *testing.T) {
	r := newAzureServiceRig(t, armsim.Options{})
	r.worker("on-azure", armsim.Standalone)
	r.assign("on-azure", "10.42.0.0/24")
	vms := newNamespace(t)
	vms.Create(kubevirtsim.Machine{Name: "on-kubevirt", IPs: []string{"10.1.0.77"}})
	r.Register(Kubelet{Name: "on-kubevirt", PodCIDRs: []string{"10.42.1.0/24"}})
	infra := newServiceRig(t, r.Guest, vms).infra
	infraServices := func(want int) {
		t.Helper()
		Eventually(t, func() error {
			var list v1.ServiceList
			require.NoError(t, infra.List(t.Context(), &list, client.InNamespace(vms.Name)))
			return matches(fmt.Sprint("^", want, "$"), fmt.Sprint(len(list.Items)))
		})
	}
	picks := func(backend string) func(*v1.Service) {
		return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, backendKey, backend) }
	}
	const azureKeys = `"name": "cloud", "loadBalancerBackendPoolConfigurationType": "nodeIP",`
	azure := strings.ReplaceAll(r.cloudConfig(azureKeys), "\t", "  ")
	lab := "lab"
	start := func(top string) *Process {
		return r.Start(top+"backends:\n"+estate.Block(lab, vms.CloudConfig())+"- "+azure,
			append(quickFlags, "--cluster-name=orchard", clusterCIDR)...)
	}
	// A Service from the time of one backend stays with the first, whatever the default.
	alone := r.Start(vms.CloudConfig()+"nodes: {matchBy: [uuid]}\n", quickFlags...)
	plain := r.expose("plain", nil)
	infraServices(1)
	alone.Stop()
	interim := start("servicesBackend: cloud\n")
	await(t, r.Objects, plain, func(s *v1.Service) bool {
		return s.Annotations["hyperccm.io/served-by"] == `{"backend":"lab","default":true}`
	})
	interim.Stop()
	first := start("")

	moving := r.expose("moving", with(picks("cloud"), asking("azure-disable-load-balancer-floating-ip", "true")))
	address := r.serves(moving, stranger, 80, r.workers...)
	infraServices(1)
	r.Await("on-kubevirt", Initialised, HasIP)
	r.awaitRoutes("on-azure____10420024 10.42.0.0/24 10.1.0.10")
	assert.NotContains(t, string(r.arm.Body(nsg))+string(r.arm.Body(publicLB)), "10.1.0.77")

	edit(t, r.Objects, moving, picks("clod"))
	assert.Contains(t, r.AwaitWarning("moving", "SyncLoadBalancerFailed"), "lab, cloud")
	r.awaitRounds(1)
	assert.NoError(t, r.reaches(stranger, address, 80, r.workers...))

	edit(t, r.Objects, moving, func(s *v1.Service) { delete(s.Annotations, backendKey) })
	infraServices(2)
	assert.Equal(t, []string{"ssh"}, r.contents(), "the old backend has let go first")

	// A new default is for new Services, and a renamed backend must be named.
	first.Stop()
	lab = "renamed"
	start("servicesBackend: cloud\n")
	assert.Contains(t, r.AwaitWarning("plain", "SyncLoadBalancerFailed"), `"lab" is no longer`)
	edit(t, r.Objects, plain, picks(lab))
	edit(t, r.Objects, moving, picks(lab))
	late := r.expose("late", nil)
	r.serves(late, stranger, 80, r.workers...)
	infraServices(2)
	r.delete(plain, moving, late)
	infraServices(0)
	assert.Equal(t, []string{"ssh"}, r.contents())
}

func TestBadBackendsStopStartUp(t *testing.T) {
	t.Parallel()
	kubeVirt := func(server string) string {
		return fmt.Sprintf("  kubeconfig: {current-context: c, contexts: [{name: c, context: {cluster: c}}], "+
			"clusters: [{name: c, cluster: {server: %q}}]}\n  namespace: vms\n", server)
	}
	const proxmox = "  clusters: [{region: %s, url: 'https://127.0.0.1:%d', token_id: a@b!c, token_secret: s}]\n"
	const azure = "  subscriptionId: " + armsim.Subscription +
		"\n  useManagedIdentityExtension: true\n  resourceGroup: "
	one, two := kubeVirt("https://127.0.0.1:1"), kubeVirt("https://127.0.0.1:2")
	const a, b = "- name: a\n", "- name: b\n"
	pve := func(region string, port int) string { return fmt.Sprintf(proxmox, region, port) }
	harvester := "  provider: harvester\n" + kubeVirt("https://127.0.0.1:1/")
	const ourAnnotation = "nodes:\n  annotations: {hyperccm.io/vm: x}\n"
	for want, text := range map[string]string{
		`c:5: name: line 2 has this name too`:                   a + one + a + two,
		`c:8: namespace: the backend "a" .* on line 4`:          a + one + b + harvester,
		`c:5: clusters\[0\].region: the backend "a" .* line 3`:  a + pve("r", 1) + b + pve("r", 2),
		`c:5: clusters\[0\].url: the backend "a" .* on line 3`:  a + pve("r", 1) + b + pve("s", 1),
		`c:9: resourceGroup: the backend "a" .* on line 5`:      a + azure + "g\n" + b + azure + "G\n",
		`c:2: name: name the backend(.|\n)*c:4: subscriptionId`: "-" + one[1:] + b + "  tenantId: t\n",
		`c:5: namespace: beside .backends.`:                     a + one + "namespace: x\n",
		`c:4: servicesBackend: name one`:                        a + pve("r", 1) + "servicesBackend: a\n",
		`c:1: backends: write a list`:                           "  a: b\n",
		`c:2: backends: each item`:                              "- a\n",
		`c:6: nodes.annotations.* cannot be set`:                a + one + ourAnnotation,
	} {
		output, err := Command(t, "--cloud-config="+WriteFile(t, "c", "backends:\n"+text)).CombinedOutput()
		require.Error(t, err)
		assert.Regexp(t, want, string(output))
	}

	both := WriteFile(t, "c", "backends:\n- name: a\n"+one+"- name: b\n"+two)
	output, err := Command(t, "check", "--offline", "-o", "json", "--cloud-config="+both).CombinedOutput()
	require.NoError(t, err, "one namespace name on two clusters is fine: %s", output)
	var printed struct{ Backends map[string]string }
	require.NoError(t, json.Unmarshal(output, &printed))
	assert.Equal(t, map[string]string{"a": "kubevirt", "b": "kubevirt"}, printed.Backends)
}
