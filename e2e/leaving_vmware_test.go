package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

func TestMovingAClusterOffVMware(t *testing.T) {
	needKubectl(t)
	r := newReader(t, "leaving-vmware.md")
	vc, pve := r.withVSphere("      "), r.withProxmox()
	r.fill("backends:", "nodes: {confirmAfter: 300ms, pollInterval: 1s}\nbackends:")
	oldChart := filepath.Dir(WriteFile(t, "Chart.yaml", "{apiVersion: v2, name: vsphere-cpi, version: 1.0.0}"))
	runHelm(t, helm4, r.Cluster, "install", "vsphere-cpi", oldChart)

	ids := map[string]string{}
	for _, name := range []string{"old-1", "imported", "overlooked"} {
		ids[name] = uuid.NewString()
		providerID := vc.Create(estate.Machine{Name: "vm-" + name, UUID: ids[name], IPs: anIP})
		r.Register(Kubelet{Name: name, UUID: reversed(ids[name]), ProviderID: providerID, Initialised: true})
	}
	retire, importIt := spare(t, r.Guest, "old-1"), spare(t, r.Guest, "imported")
	spare(t, r.Guest, "overlooked", "new-1", "new-2")

	r.follow("hyperccm nodes --cloud-config")
	r.follow("helm uninstall vsphere-cpi")
	for name := range ids {
		r.Await(name, onBackend("vsphere"), Problem(""))
	}

	first := uuid.NewString()
	pve.Create(estate.Machine{Name: "first", UUID: first})
	r.follow("name: proxmox")
	r.Register(Kubelet{Name: "new-1", UUID: first, NodeIP: anIP[0]})
	r.joinOn(pve, "new-2")
	for _, name := range []string{"new-1", "new-2"} {
		r.Await(name, Initialised, onBackend("proxmox"))
	}
	assert.Regexp(t, `(?s)new-1 +proxmox .*old-1 +vsphere `, r.follow("hyperccm nodes -o wide"))
	// These live on, but only a silent Node can be harmed. cloud-provider-vsphere would now delete the new one.
	r.SetReady(false, "new-2", "overlooked")

	r.follow("kubectl drain old-1")
	retire()
	vc.Delete("vm-old-1")
	r.SetReady(false, "old-1")
	r.AwaitDeleted("old-1")

	importIt()
	vc.Stop("vm-imported")
	require.NoError(t, r.Objects.Delete(t.Context(), &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "imported"}}))
	pve.Create(estate.Machine{Name: "vm-imported", UUID: ids["imported"], IPs: anIP})
	r.Register(Kubelet{Name: "imported", UUID: ids["imported"], NodeIP: anIP[0]})
	assert.True(t, strings.HasPrefix(r.Await("imported", Initialised).Spec.ProviderID, "proxmox://"))
	spare(t, r.Guest, "imported")

	r.follow("delete secret vsphere-credentials")
	assert.Zero(t, vc.Sessions())
	r.joinOn(pve, "witness")
	r.Await("witness", Initialised)
	pve.Delete("vm-witness")
	r.SetReady(false, "witness")
	r.AwaitDeleted("witness")
	for _, name := range []string{"new-1", "new-2", "imported"} {
		r.Await(name, onBackend("proxmox"), Problem(""))
	}
	leases, err := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, lease := range leases.Items {
		assert.NotEqual(t, "cloud-controller-manager-proxmox", lease.Name)
	}
}
