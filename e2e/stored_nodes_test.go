package e2e

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// storedNode is a Node as a release left it. The text is spelt out, so that no change to
// the product can change it too. Release 0.2.0 stores all that 0.1.0 does, and clones.
type storedNode struct {
	name, driver, scope, id   string
	providerID, uuid, address string
	// ruleAndRest is the end of the record, from the value of "rule" on.
	ruleAndRest      string
	labels           map[string]string
	problem, message string
	taints           []v1.Taint
}

// releasedTaints are what both releases put on the Node of a stopped VM, under nodes.outOfService.
var releasedTaints = []v1.Taint{
	{Key: "node.cloudprovider.kubernetes.io/shutdown", Effect: "NoSchedule"},
	{Key: "node.kubernetes.io/out-of-service", Value: "nodeshutdown", Effect: "NoExecute"},
}

// newStoredNode makes a VM, and describes the Node that a release bound to it by its UUID.
func newStoredNode(platform estate.VMs, driver, name string) *storedNode {
	n := &storedNode{name: name, driver: driver, uuid: uuid.NewString(), address: anIP[0], ruleAndRest: `"uuid"`}
	n.providerID = platform.Create(estate.Machine{Name: n.vm(), UUID: n.uuid, IPs: anIP, Tags: []string{"gpu"}})
	n.id = path.Base(n.providerID)
	n.labels = map[string]string{"hyperccm.io/host": platform.HostName(0), "tag.hyperccm.io/gpu": "true"}
	switch driver {
	case "kubevirt":
		n.scope = platform.(*estate.KubeVirt).Name
		n.place("rack-0", "lab", "")
	case "harvester":
		n.scope = platform.(*estate.KubeVirt).Name
		n.place("rack-0", "", "")
	case "proxmox":
		n.scope = "lab"
		n.place("pve1", "lab", "4VCPU-8GB")
		n.labels["topology.proxmox.sinextra.dev/zone"] = "pve1"
		n.labels["topology.proxmox.sinextra.dev/region"] = "lab"
	case "azure":
		n.scope = armsim.Subscription + "/" + estate.AzureGroup
		n.place("westeurope-1", "westeurope", "Standard_D4s_v5")
	case "libvirt":
		n.scope = "libvirt"
		n.place("kvm1", "lab", "4VCPU-8GB")
		delete(n.labels, "tag.hyperccm.io/gpu")
	case "vsphere":
		n.scope, n.id = "lab", platform.(*estate.VSphere).Reference(n.vm()).Value
		n.place("", "", "vsphere-vm.cpu-4.mem-8gb.os-ubuntu")
	}
	return n
}

func (n *storedNode) vm() string { return "vm-" + n.name }

func (n *storedNode) place(zone, region, instanceType string) {
	set := func(value string, keys ...string) {
		for _, key := range keys {
			if value != "" {
				n.labels[key] = value
			}
		}
	}
	set(zone, "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")
	set(region, "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
	set(instanceType, "node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
}

func (n *storedNode) record() string {
	return fmt.Sprintf(`{"backend":%q,"scope":%q,"id":%q,"name":%q,"uuid":%q,"rule":%s}`,
		n.driver, n.scope, n.id, n.vm(), n.uuid, n.ruleAndRest)
}

func (n *storedNode) create(guest *Guest) {
	guest.Register(Kubelet{
		Name: n.name, ProviderID: n.providerID, UUID: n.uuid, Initialised: true, NotReady: n.taints != nil,
		Labels: n.labels, Annotations: map[string]string{"hyperccm.io/vm": n.record()},
	})
	guest.Edit(n.name, func(node *v1.Node) { node.Spec.Taints = append(node.Spec.Taints, n.taints...) })
	guest.EditStatus(n.name, func(node *v1.Node) {
		node.Status.Addresses = []v1.NodeAddress{
			{Type: v1.NodeInternalIP, Address: n.address}, {Type: v1.NodeHostName, Address: n.name},
		}
		if n.problem != "" {
			node.Status.Conditions = append(node.Status.Conditions,
				v1.NodeCondition{Type: "VMProblem", Status: v1.ConditionTrue, Reason: n.problem, Message: n.message})
		}
	})
}

func recordFields(t *testing.T, record string) (fields map[string]json.RawMessage) {
	require.NoError(t, json.Unmarshal([]byte(record), &fields))
	return fields
}

// inRecord wants a text to be in the Node's record, or not.
func inRecord(text string, want bool) Check {
	return func(n Node) string {
		if record := n.Annotations[RecordAnnotation]; strings.Contains(record, text) != want {
			return fmt.Sprintf("%s is in the record %s: %t", text, record, !want)
		}
		return ""
	}
}

// assertOnlyTheRecordGrew compares a Node with the one that a release left.
func assertOnlyTheRecordGrew(t *testing.T, before, after Node) {
	t.Helper()
	old := before.Annotations[RecordAnnotation]
	assert.Subset(t, recordFields(t, after.Annotations[RecordAnnotation]), recordFields(t, old), before.Name)
	after.Annotations[RecordAnnotation] = old
	assert.Equal(t, before.Annotations, after.Annotations)
	assert.Equal(t, before.Labels, after.Labels, before.Name)
	assert.Equal(t, before.Spec, after.Spec, before.Name)
	assert.Equal(t, before.Status, after.Status, before.Name)
}

// countWrites returns a function that says how often a Node has been written since now.
func countWrites(guest *Guest) func(name string) int {
	var mu sync.Mutex
	writes := map[string]int{}
	guest.WatchNodes(func(before, after *v1.Node) {
		mu.Lock()
		defer mu.Unlock()
		if before != nil && after != nil {
			writes[after.Name]++
		}
	})
	return func(name string) int {
		mu.Lock()
		defer mu.Unlock()
		return writes[name]
	}
}

// storedNodes has every field and rule of a record, and every platform that needs no daemon.
func storedNodes(r estateRig) (nodes []*storedNode) {
	add := func(driver, name, ruleAndRest string) *storedNode {
		n := newStoredNode(r.Estate[driver], driver, name)
		n.ruleAndRest = ruleAndRest
		nodes = append(nodes, n)
		return n
	}
	add("kubevirt", "plain", `"uuid"`)
	add("harvester", "harvester", `"guestHostname"`)
	add("proxmox", "proxmox", `"providerID"`)
	add("azure", "azure", `"instanceID"`)
	add("kubevirt", "adopted", `"name","adopted":true`).address = "198.51.100.7"
	// The note on clones goes once the last of them has.
	template := add("kubevirt", "template", `"hostname","manyClones":true`)
	r.Estate["kubevirt"].Create(estate.Machine{Name: "last-copy", UUID: template.uuid, IPs: []string{"192.0.2.98"}})

	cloned := add("kubevirt", "cloned", "")
	cloned.ruleAndRest = fmt.Sprintf(`"uuid","clones":["kubevirt/%s/clone"]`, cloned.scope)
	r.Estate["kubevirt"].Create(estate.Machine{Name: "clone", UUID: cloned.uuid, IPs: []string{"192.0.2.99"}})

	restored := add("kubevirt", "restored", `"successor"`)
	restored.providerID = "kubevirt://lost"
	restored.problem = "StaleProviderID"
	restored.message = `The VM of providerID "kubevirt://lost" is gone, ` +
		`and VM "vm-restored" was restored in its place. ` +
		`CSI drivers rely on the providerID, which cannot be changed. ` +
		`To renew it, drain and delete this Node, then restart its kubelet.`
	return nodes
}

const copiesTags = "  labels: {tags: [gpu]}\n"

func TestStartsOnTheNodesThatReleasesStored(t *testing.T) {
	r := newEstateRig(t)
	nodes, before := storedNodes(r), map[string]Node{}
	for _, n := range nodes {
		n.create(r.Guest)
		before[n.name] = r.Node(n.name)
	}
	mended := newStoredNode(r.Estate["proxmox"], "proxmox", "mended")
	mended.problem = "PlatformUnreadable"
	mended.create(r.Guest)
	writes := countWrites(r.Guest)
	ccm := r.Start(quickEstate+copiesTags+r.CloudConfig(), quickFlags...)

	r.Await("mended", Problem(""))
	// A new Node on each platform shows that the stored ones have had their turn.
	for _, driver := range estate.Drivers {
		r.add(driver, "witness-"+driver)
		r.Await("witness-"+driver, Initialised)
	}
	for _, n := range nodes {
		assertOnlyTheRecordGrew(t, before[n.name], r.Await(n.name, inRecord(`"server":`, true)))
		Eventually(t, func() error { return matches("^1$", fmt.Sprint(writes(n.name))) })
	}
	assert.InDelta(t, len(estate.Drivers), ccm.Metric("hyperccm_node_matches_total"), 0, "no stored Node is bound anew")

	// What was stored is also acted on.
	r.Estate["kubevirt"].Delete("clone")
	for _, n := range nodes {
		r.Estate[n.driver].Delete(n.vm())
		r.SetReady(false, n.name)
	}
	for _, n := range nodes {
		r.AwaitDeleted(n.name)
	}
}

func TestStartsOnTheLibvirtNodeThatAReleaseStored(t *testing.T) {
	r := newLibvirtRig(t)
	n := newStoredNode(r.hosts, "libvirt", "stored")
	n.create(r.Guest)
	r.start()
	r.add("witness", 0)
	r.Await("witness", Initialised)

	// The daemon makes up a domain's address, so the Node's changes once the domain has been found.
	node := r.Await(n.name, Problem(""), func(node Node) string {
		if slices.Contains(node.Addresses(v1.NodeInternalIP), n.address) {
			return "it still has the stored address"
		}
		return ""
	})
	assert.Subset(t, recordFields(t, node.Annotations[RecordAnnotation]), recordFields(t, n.record()))
	assert.Equal(t, n.labels, node.Labels)

	r.hosts.Delete(n.vm())
	r.SetReady(false, n.name)
	r.AwaitDeleted(n.name)
}

func TestARecordKeepsTheFieldsOfALaterRelease(t *testing.T) {
	r := newEstateRig(t)
	const later = `"fromTomorrow":{"size":9007199254740993,"list":[null,"text"]}`
	n := newStoredNode(r.Estate["kubevirt"], "kubevirt", "rolled-back")
	n.ruleAndRest = `"uuid","adopted":true,` + later
	n.create(r.Guest)
	// A kubelet that announces its --node-ip ends the adoption, so the record has to be written.
	r.Edit(n.name, func(node *v1.Node) { node.Annotations["alpha.kubernetes.io/provided-node-ip"] = n.address })
	r.Start(quickEstate+copiesTags+r.CloudConfig(), quickFlags...)

	assert.Contains(t, r.Await(n.name, inRecord(`"adopted"`, false)).Annotations[RecordAnnotation], later)
	r.Estate["kubevirt"].Migrate(n.vm(), 1)
	moved := r.Await(n.name, inRecord(r.Estate["kubevirt"].HostName(1), true))
	assert.Contains(t, moved.Annotations[RecordAnnotation], later)
}

func TestTheTaintsOfReleasesGoWhenTheVMRuns(t *testing.T) {
	r := newEstateRig(t)
	for driver, platform := range r.Estate {
		for _, fate := range []string{"-off", "-starts"} {
			n := newStoredNode(platform, driver, driver+fate)
			n.taints = releasedTaints
			platform.Stop(n.vm())
			n.create(r.Guest)
		}
	}
	var lifted sync.Map
	r.WatchNodes(func(_, after *v1.Node) {
		if after != nil && (Node{Node: after}).Check(ShutDown, outOfService(true)) != nil {
			lifted.Store(after.Name, true)
		}
	})
	r.Start(quickEstate+copiesTags+"  outOfService: true\n"+r.CloudConfig(), quickFlags...)

	for driver, platform := range r.Estate {
		r.add(driver, driver+"-witness")
		r.Await(driver+"-witness", Initialised)
		platform.Start("vm-" + driver + "-starts")
	}
	for driver := range r.Estate {
		r.Await(driver+"-starts", NotShutDown, outOfService(false))
	}
	for driver := range r.Estate {
		_, wasLifted := lifted.Load(driver + "-off")
		assert.False(t, wasLifted, "%s: the Node of the VM that stays off has lost a taint", driver)
	}
}
