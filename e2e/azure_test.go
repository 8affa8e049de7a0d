package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const (
	azureGroup = "Orchard-RG"
	// twoReads outlasts two reads of a VM, which Azure's quota spaces out.
	twoReads = 14 * time.Second
)

type azureRig struct {
	*Guest
	arm *armsim.Cloud
}

func newAzureRig(t *testing.T, options armsim.Options) azureRig {
	t.Parallel()
	r := azureRig{arm: armsim.Start(options, azureGroup, "Other-RG", "Network-RG")}
	t.Cleanup(r.arm.Close)
	r.Guest = clusters.guest(t)
	r.Env = []string{"SSL_CERT_FILE=" + WriteFile(t, "ca.pem", string(r.arm.Authority()))}
	return r
}

// cloudConfig returns an azure.json with a comma after its last key, as Rancher writes it.
func (r azureRig) cloudConfig() string {
	return fmt.Sprintf(`{"cloud": %q, "resourceManagerEndpoint": %q, "tenantID": %q,
		"subscriptionId": %q, "aadClientId": %q,
		"aadClientSecret": %q, "resourceGroup": %q, "useInstanceMetadata": true,
		"nodes": {"confirmAfter": "300ms", "pollInterval": "1s"},
	}`, armsim.Name, r.arm.URL(), armsim.Tenant, armsim.Subscription, armsim.ClientID, armsim.Secret, azureGroup)
}

func (r azureRig) start() *Process { return r.Start(r.cloudConfig(), quickFlags...) }

// seed fills in what the VM lacks, and returns its ARM ID and UUID.
func (r azureRig) seed(vm armsim.VM) (id, vmID string) {
	if vm.Group == "" {
		vm.Group = azureGroup
	}
	if vm.VMID == "" {
		vm.VMID = uuid.NewString()
	}
	if vm.NICs == nil {
		vm.NICs = []armsim.NIC{{IPs: []armsim.IP{{Private: anIP[0]}}}}
	}
	return r.arm.Seed(vm), vm.VMID
}

// add seeds a VM and registers its Node, and returns the VM's ARM ID.
func (r azureRig) add(node string, vm armsim.VM) string {
	id, vmID := r.seed(vm)
	r.Register(Kubelet{Name: node, UUID: vmID})
	return id
}

func azureProviderID(id string) string {
	return "azure://" + strings.NewReplacer(azureGroup, "orchard-rg", "Other-RG", "other-rg").Replace(id)
}

func TestAzureFindsEveryKindOfVM(t *testing.T) {
	r := newAzureRig(t, armsim.Options{PageSize: 2})
	want := map[string]string{}
	var standalone string
	kinds := map[string]armsim.Kind{"standalone": armsim.Standalone, "flex": armsim.Flex, "uniform": armsim.Uniform}
	for kindName, kind := range kinds {
		for _, how := range []string{"preset", "gen2", "gen1"} {
			name := "worker-" + kindName + "-" + how
			id, vmID := r.seed(armsim.VM{
				Kind: kind, Set: kindName, Name: "Prod-VM-" + kindName + how, ComputerName: "host7", FaultDomain: 1,
			})
			kubelet := Kubelet{Name: name, UUID: vmID, NotReady: true}
			want[name] = azureProviderID(id)
			switch b := uuid.MustParse(vmID); how {
			case "preset":
				spelt := strings.Replace(id, "resourceGroups", "resourcegroups", 1)
				spelt = strings.Replace(spelt, "uniform/virtualMachines/", "uniform/virtualMachines/uniform_", 1)
				want[name] = "azure://" + spelt
				kubelet.ProviderID, kubelet.UUID = want[name], ""
			case "gen1":
				slices.Reverse(b[0:4])
				slices.Reverse(b[4:6])
				slices.Reverse(b[6:8])
				kubelet.UUID = strings.ToUpper(b.String())
			}
			if kind == armsim.Standalone {
				standalone = id
			}
			r.Register(kubelet)
		}
	}
	ccm := r.start()

	var names []string
	for name, providerID := range want {
		node := r.Await(name, Initialised, InternalIPs(anIP...), inZone("1"),
			Label(v1.LabelTopologyRegion, "westeurope"), Label(v1.LabelInstanceTypeStable, "Standard_D4s_v5"))
		assert.Equal(t, providerID, node.Spec.ProviderID)
		names = append(names, name)
	}
	reads, start := r.arm.Requests(standalone+"?"), time.Now()
	r.Hold(twoReads, NotShutDown, names...)
	assert.LessOrEqual(t, float64(r.arm.Requests(standalone+"?")-reads), 1+12*time.Since(start).Minutes(),
		"12 reads a minute")
	assert.Zero(t, r.arm.Requests("/uniform/virtualMachines/"), "a Uniform set's list has the power state")
	assert.Zero(t, r.arm.Throttled())
	assert.NotContains(t, ccm.Log(), armsim.Secret)
}

func TestAzureAddressesGroupsAndUnmanagedNodes(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	primary := armsim.NIC{Primary: true, IPs: []armsim.IP{
		{Private: "10.0.0.4", Public: "203.0.113.4"},
		{Private: "10.0.0.5"},
		{Private: "fd00::4", Public: "2001:db8::4"},
	}}
	r.add("uniform", armsim.VM{Kind: armsim.Uniform, Set: "pool", Zone: "3", NICs: []armsim.NIC{primary}})
	primary.Group = "Network-RG"
	zonal := r.add("zonal", armsim.VM{
		Name: "vm-1", Zone: "2", NICs: []armsim.NIC{{IPs: []armsim.IP{{Private: "10.1.0.4"}}}, primary},
	})
	pending := r.add("pending", armsim.VM{
		Name: "vm-2", NICs: []armsim.NIC{{IPs: []armsim.IP{{Private: "10.0.0.6", Public: "-"}}}},
	})
	r.add("no-nic", armsim.VM{Name: "vm-3", NICs: []armsim.NIC{}})
	labelled, vmID := r.seed(armsim.VM{Group: "Other-RG", Name: "vm-4"})
	r.Register(Kubelet{
		Name: "labelled", UUID: vmID, Labels: map[string]string{"kubernetes.azure.com/resource-group": "OTHER-rg"},
	})
	r.seed(armsim.VM{Name: "vm-5", ComputerName: "By-Name"})
	r.Register(Kubelet{Name: "by-name"})
	r.seed(armsim.VM{Name: "spare", Power: "deallocated"})
	r.Register(Kubelet{Name: "spare"})
	r.Register(Kubelet{
		Name: "on-premises", NotReady: true, Labels: map[string]string{"kubernetes.azure.com/managed": "false"},
	})
	r.start()

	dualStack := []Check{Initialised, InternalIPs("10.0.0.4", "fd00::4"), ExternalIPs("203.0.113.4", "2001:db8::4")}
	r.Await("uniform", append(dualStack, inZone("westeurope-3"))...)
	r.Await("zonal", append(dualStack, inZone("westeurope-2"))...)
	assert.Zero(t, r.arm.Requests(zonal+"?"), "a Ready Node in a zone costs no read")
	assert.Equal(t, azureProviderID(labelled), r.Await("labelled", Initialised).Spec.ProviderID)
	r.Await("by-name", Initialised)
	r.Await("spare", Waiting, ProblemSays("is stopped"))
	r.Await("no-nic", Waiting, Problem("WaitingForAddress"))
	assert.Empty(t, r.Await("on-premises", Initialised).Spec.ProviderID)

	r.Await("pending", Initialised, InternalIPs("10.0.0.6"), ExternalIPs())
	r.arm.Edit(pending, func(vm *armsim.VM) {
		vm.NICs = []armsim.NIC{{IPs: []armsim.IP{{Private: "10.0.0.6", Public: "203.0.113.6"}}}}
	})
	r.Await("pending", ExternalIPs("203.0.113.6"))
}

func TestAzureLifeCycle(t *testing.T) {
	r := newAzureRig(t, armsim.Options{Lag: 2 * time.Second})
	ids := map[string]string{}
	var names []string
	for name, vm := range map[string]armsim.VM{
		"off": {}, "off-uniform": {Kind: armsim.Uniform, Set: "a"}, "reimaged": {}, "creating": {},
		"deleted":   {},
		"scaled-in": {Kind: armsim.Uniform, Set: "a"},
		"set-1":     {Kind: armsim.Uniform, Set: "b"},
		"set-2":     {Kind: armsim.Flex, Set: "c"},
	} {
		vm.Name = "vm-" + name
		ids[name], names = r.add(name, vm), append(names, name)
	}
	elsewhere, _ := r.seed(armsim.VM{Group: "Other-RG", Name: "vm"})
	r.Register(Kubelet{Name: "group", ProviderID: azureProviderID(elsewhere)})
	r.start()
	for _, name := range append(names, "group") {
		r.Await(name, Initialised)
	}

	r.arm.SetPower(ids["off"], "deallocated")
	r.arm.SetPower(ids["off-uniform"], "deallocated")
	r.arm.Edit(ids["reimaged"], func(vm *armsim.VM) { vm.VMID = otherUUID })
	r.arm.Edit(ids["creating"], func(vm *armsim.VM) { vm.Power, vm.Provisioning = "stopped", "Creating" })
	r.arm.Delete(ids["deleted"])
	r.arm.Delete(ids["scaled-in"])
	r.arm.DeleteSet(azureGroup, "b")
	r.arm.DeleteSet(azureGroup, "c")
	r.arm.DeleteGroup("Other-RG")
	r.SetReady(false, append(names, "group")...)
	// ARM does not show this Node's VM at all yet.
	r.Register(Kubelet{Name: "early", ProviderID: azureProviderID(ids["off"] + "-early"), NotReady: true})

	for _, name := range []string{"deleted", "scaled-in", "set-1", "set-2", "group"} {
		r.AwaitDeleted(name)
	}
	r.Await("off", ShutDown, outOfService(true))
	r.Await("off-uniform", ShutDown, outOfService(true))
	r.Hold(settle, NotShutDown, "reimaged", "creating", "early")

	r.arm.Create(armsim.VM{
		Group: azureGroup, Name: "vm-off-early", NICs: []armsim.NIC{{IPs: []armsim.IP{{Private: anIP[0]}}}},
	})
	r.arm.SetPower(ids["off"], "running")
	r.Await("off", NotShutDown, outOfService(false))
	r.Hold(settle, outOfService(false), "off")
	r.Await("early", Initialised)
}

func TestAzureVMThatMayKeepItsMemoryIsNotOutOfService(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	ids := map[string]string{}
	for name, kind := range map[string]armsim.Kind{
		"hibernated": armsim.Standalone, "hibernated-flex": armsim.Flex,
		"deallocating": armsim.Standalone, "off": armsim.Standalone,
	} {
		ids[name] = r.add(name, armsim.VM{Kind: kind, Set: "set", Name: "vm-" + name, Zone: "1"})
	}
	r.start()
	for name := range ids {
		r.Await(name, Initialised)
	}
	r.arm.Hibernate(ids["hibernated"])
	r.arm.Hibernate(ids["hibernated-flex"])
	r.arm.SetPower(ids["deallocating"], "deallocating")
	r.SetReady(false, "hibernated", "hibernated-flex", "deallocating")
	for _, name := range []string{"hibernated", "hibernated-flex"} {
		r.Await(name, Problem("VMSuspended"))
		r.AwaitWarning(name, "VMSuspended")
	}

	// A VM that goes off after them shows that there has been time to taint their Nodes.
	r.arm.SetPower(ids["off"], "deallocated")
	r.SetReady(false, "off")
	r.Await("off", ShutDown, outOfService(true))
	for _, name := range []string{"hibernated", "hibernated-flex", "deallocating"} {
		assert.NoError(t, r.Node(name).Check(NotShutDown, outOfService(false)))
	}

	// Deallocating a hibernated VM discards its memory.
	r.arm.SetPower(ids["hibernated"], "deallocated")
	r.arm.SetPower(ids["hibernated-flex"], "running")
	r.SetReady(true, "hibernated-flex")
	r.Await("hibernated", ShutDown, outOfService(true), Problem(""))
	r.Await("hibernated-flex", NotShutDown, Problem(""))
}

func TestAzureNodesStayWhenTheConfigLeadsToAnotherCloud(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	id := r.add("worker", armsim.VM{Name: "vm", Zone: "1"})
	first := r.start()
	r.Await("worker", Initialised, Recorded)
	first.Stop()

	// The other cloud has the same subscription and resource group.
	other := azureRig{Guest: r.Guest, arm: armsim.Start(armsim.Options{}, azureGroup)}
	t.Cleanup(other.arm.Close)
	r.SetReady(false, "worker")
	misled := other.start()
	r.Await("worker", Problem("WrongScope"))
	misled.Stop()

	r.arm.Delete(id)
	r.start()
	r.AwaitDeleted("worker")
}

func TestNoAzureFaultCostsANode(t *testing.T) {
	t.Parallel()
	for cause, fault := range map[string]armsim.Interceptor{
		"throttling":           armsim.Fail(http.StatusTooManyRequests, "SubscriptionRequestsThrottled"),
		"AuthorizationFailed":  armsim.Fail(http.StatusForbidden, "AuthorizationFailed"),
		"SubscriptionNotFound": armsim.Fail(http.StatusNotFound, "SubscriptionNotFound"),
		"LastPage": func(w http.ResponseWriter, r *http.Request, arm http.Handler) {
			if r.FormValue("$skiptoken") == "" {
				arm.ServeHTTP(w, r)
			} else {
				armsim.Fail(http.StatusBadGateway, "LastPage")(w, r, arm)
			}
		},
	} {
		t.Run(cause, func(t *testing.T) {
			r := newAzureRig(t, armsim.Options{PageSize: 1})
			r.add("alive", armsim.VM{Kind: armsim.Uniform, Set: "pool"})
			gone := r.add("gone", armsim.VM{Name: "vm", Zone: "1"})
			r.start()
			r.Await("alive", Initialised)
			r.Await("gone", Initialised)

			r.arm.Intercept(fault)
			r.arm.Delete(gone)
			r.SetReady(false, "alive", "gone")
			r.Await("gone", Problem("PlatformUnreadable"), ProblemSays(cause))
			r.Hold(twoReads/2, NotShutDown, "alive", "gone")
			r.arm.Intercept(nil)
			r.AwaitDeleted("gone")
			r.Await("alive", NotShutDown, Problem(""))
		})
	}
}

func TestOneUnlistableScaleSetHoldsUpNoOther(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	r.add("hidden", armsim.VM{Kind: armsim.Uniform, Set: "broken"})
	r.start()
	r.Await("hidden", Initialised)

	r.arm.Intercept(func(w http.ResponseWriter, request *http.Request, arm http.Handler) {
		if strings.Contains(request.URL.Path, "/broken/") {
			armsim.Fail(http.StatusForbidden, "AuthorizationFailed")(w, request, arm)
		} else {
			arm.ServeHTTP(w, request)
		}
	})
	r.SetReady(false, "hidden")
	r.add("beside-hidden", armsim.VM{Kind: armsim.Uniform, Set: "broken"})
	r.add("by-uuid", armsim.VM{Kind: armsim.Uniform, Set: "sound"})
	id, _ := r.seed(armsim.VM{Name: "vm", Zone: "1"})
	r.Register(Kubelet{Name: "by-id", ProviderID: azureProviderID(id)})
	r.seed(armsim.VM{Name: "by-name", Zone: "1"})
	r.Register(Kubelet{Name: "by-name"})
	r.Await("by-uuid", Initialised, HasIP)
	r.Await("by-id", Initialised, HasIP)
	// The name may repeat in the set that cannot be read.
	for _, name := range []string{"beside-hidden", "by-name"} {
		r.Await(name, Waiting, Problem("PlatformUnreadable"), ProblemSays(`scale set "broken"`))
	}
	r.Hold(twoReads/2, NotShutDown, "hidden")

	r.arm.Intercept(nil)
	r.Await("beside-hidden", Initialised)
	r.Await("by-name", Initialised)
}

func TestAzureBadInputCostsNoNode(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	r.add("worker", armsim.VM{Name: "vm"})
	first := r.start()
	r.Await("worker", Initialised)
	first.Stop()
	r.SetReady(false, "worker")
	r.Register(Kubelet{Name: "new"})

	for right, cure := range map[string]string{
		armsim.Secret:       "AADSTS7000215",
		armsim.Tenant:       "check tenantId",
		armsim.Subscription: "check subscriptionId",
		azureGroup:          "check resourceGroup",
	} {
		ccm := r.Start(strings.Replace(r.cloudConfig(), right, "0"+right[1:], 1), quickFlags...)
		r.Await("new", Waiting, Problem("PlatformUnreadable"), ProblemSays(cure))
		r.Hold(settle, NotShutDown, "worker")
		ccm.Stop()
		assert.NotContains(t, ccm.Log(), armsim.Secret[1:])
	}
}

func TestAzureThousandNodesStayWithinTheQuotas(t *testing.T) {
	r := newAzureRig(t, armsim.Options{})
	r.Start(strings.Replace(r.cloudConfig(), `"nodes"`, `"userAgent"`, 1)).AwaitLog("Read the platform")
	for i := range 1000 {
		_, vmID := r.seed(armsim.VM{Kind: armsim.Uniform, Set: fmt.Sprint("pool", i%10), Zone: "1"})
		r.Register(Kubelet{Name: fmt.Sprint("node-", i), UUID: vmID, NotReady: true})
	}
	// A list of so many Nodes is costly, so it is made only once a second.
	Poll{Limit: time.Minute, Tick: time.Second}.Eventually(t, func() error {
		nodes, err := r.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, nodes.Items, 1000)
		for i := range nodes.Items {
			if node := (Node{Node: &nodes.Items[i]}); Initialised(node)+HasIP(node) != "" {
				return fmt.Errorf("node %s is not done", node.Name)
			}
		}
		return nil
	})
	assert.Zero(t, r.arm.Throttled())
}

func TestOutOfServiceTaintIsASettingOfEveryDriver(t *testing.T) {
	r := newKubeVirtRig(t)
	first := r.start("")
	r.join("worker")
	r.vms.Stop("worker")
	r.SetReady(false, "worker")
	r.Await("worker", ShutDown)
	r.Hold(time.Second, outOfService(false), "worker")
	first.Stop()

	r.start("  outOfService: true\n")
	r.Await("worker", outOfService(true))
}
