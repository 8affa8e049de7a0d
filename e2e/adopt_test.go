package e2e

import (
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const hostLabel = "hyperccm.io/host"

func TestNodesWithoutTheTaintAreAdopted(t *testing.T) {
	r := newEstateRig(t)
	const own = "198.51.100.7"
	register := func(kubelet Kubelet) {
		kubelet.Initialised = true
		r.Register(kubelet)
		r.EditStatus(kubelet.Name, func(node *v1.Node) {
			node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: own}}
		})
	}
	want := map[string]string{}
	for driver, platform := range r.Estate {
		id := uuid.NewString()
		want[driver] = platform.Create(estate.Machine{Name: "vm", UUID: id, IPs: anIP})
		register(Kubelet{Name: driver, UUID: id})
	}
	id := uuid.NewString()
	r.Estate["proxmox"].Create(estate.Machine{Name: "by-capi", UUID: id, IPs: anIP})
	register(Kubelet{Name: "metal"})

	off := r.Start(quickEstate+r.CloudConfig(), quickFlags...)
	r.add("kubevirt", "ordinary")
	r.Await("ordinary", Initialised)
	r.Hold(settle, onBackend(""), append(estate.Drivers, "metal")...)
	off.Stop()

	register(Kubelet{Name: "by-capi", UUID: id, ProviderID: "proxmox://" + id})
	const harvester = "- name: harvester\n"
	backends := strings.Replace(r.CloudConfig(), harvester, harvester+"  nodes: {adopt: false}\n", 1)
	cloudConfig := quickEstate + "  adopt: true\n" + backends
	output, _ := inspect(t, r.Guest, cloudConfig, "nodes")
	assert.Regexp(t, `(?m)^proxmox +proxmox +lab/100 \(vm\) +uuid +Running +adopt`, output)
	assert.Regexp(t, `(?m)^harvester .* ignore +KubeletNotExternal`, output)
	assert.Contains(t, output, "providerID "+want["azure"])
	assert.NotContains(t, output, "addresses [")

	first := r.Start(cloudConfig, quickFlags...)
	for driver, zone := range map[string]string{"kubevirt": "rack-0", "proxmox": "pve1", "azure": "westeurope-1"} {
		node := r.Await(driver, onBackend(driver), inZone(zone), Problem(""))
		assert.Equal(t, want[driver], node.Spec.ProviderID)
		assert.NotEmpty(t, node.Labels[v1.LabelTopologyRegion])
		assert.Empty(t, node.Spec.Taints[1:], "only the API server's own not-ready taint")
	}
	r.Await("by-capi", Label(v1.LabelInstanceTypeStable, "4VCPU-8GB"))
	r.Await("metal", Problem("VMNotFound"))
	first.Stop()

	// The record keeps their addresses the kubelet's, even with the setting off again.
	r.Start(quickEstate+r.CloudConfig(), quickFlags...)
	r.Estate["kubevirt"].Migrate("vm", 1)
	r.Await("kubevirt", Label(hostLabel, r.Estate["kubevirt"].HostName(1)))
	r.Await("metal", Problem(""))
	r.Hold(settle, InternalIPs(own), append(estate.Drivers, "by-capi")...)
	assert.Empty(t, r.Node("harvester").Spec.ProviderID)
}

func TestHostAndTagLabelsStayCurrent(t *testing.T) {
	r := newEstateRig(t)
	others := map[string]string{"team": "theirs", "hyperccm.io/note": "mine", "tag.example.com/gpu": "true"}
	for driver, platform := range r.Estate {
		id := uuid.NewString()
		platform.Create(estate.Machine{Name: "vm", UUID: id, IPs: anIP, Tags: []string{"gpu", "Team-A", "private"}})
		r.Register(Kubelet{Name: driver, UUID: id, Labels: others})
	}
	const namespace = "cluster.x-k8s.io/cluster-namespace"
	const tags = "  labels: {tags: [gpu, team-*, app.kubernetes.io/name]}\n"
	r.Start(quickEstate+tags+"  annotations: {"+namespace+": tenant}\n"+r.CloudConfig(), quickFlags...)

	for driver, platform := range r.Estate {
		r.Await(driver, Initialised, Label(hostLabel, platform.HostName(0)), Annotation(namespace, "tenant"),
			Label("tag.hyperccm.io/gpu", "true"), Label("tag.hyperccm.io/Team-A", "true"),
			Label("tag.hyperccm.io/private", ""))
		platform.Migrate("vm", 2)
	}
	r.Estate["kubevirt"].SetTags("vm", "team-b", "app.kubernetes.io/name=shop")
	r.Estate["harvester"].SetTags("vm", "team-b")
	r.Estate["vsphere"].SetTags("vm", "team-b")
	r.Estate["proxmox"].SetTags("vm", "team-b", "team-c+")
	r.Estate["azure"].SetTags("vm", "team-b", "gpu=two cards")
	for driver, platform := range r.Estate {
		node := r.Await(driver, Label(hostLabel, platform.HostName(2)), Label("tag.hyperccm.io/team-b", "true"),
			Label("tag.hyperccm.io/gpu", ""), Label("tag.hyperccm.io/Team-A", ""))
		assert.Subset(t, node.Labels, others)
	}
	r.Await("kubevirt", Label("tag.hyperccm.io/app.kubernetes.io_name", "shop"))
	assert.Contains(t, r.AwaitWarning("proxmox", "InvalidLabel"), "team-c+")
	assert.Contains(t, r.AwaitWarning("azure", "InvalidLabel"), "two cards")

	// A VM that is off is on no host, which is no reason to forget the last one.
	r.Estate["kubevirt"].Stop("vm")
	r.Edit("azure", func(node *v1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, hostLabel, "wrong") })
	r.Await("azure", Label(hostLabel, r.Estate["azure"].HostName(2)))
	r.Hold(settle, Label(hostLabel, r.Estate["kubevirt"].HostName(2)), "kubevirt")
	assert.EqualValues(t, 1, r.Warnings("azure")[0].Count)
}
