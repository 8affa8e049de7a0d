package main

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/google/uuid"

	"github.com/hyperccm/hyperccm/drivers/azure/armsim"
	"github.com/hyperccm/hyperccm/e2e/internal/harness"
)

const azureGroup = "demo"

type azure struct {
	*armsim.Cloud
	// ids holds each VM's ARM ID by its name.
	ids map[string]string
}

func newAzure(s *stage, guest *harness.Guest) platform {
	cloud := armsim.Start(armsim.Options{}, azureGroup)
	s.Cleanup(cloud.Close)
	guest.Env = []string{"SSL_CERT_FILE=" + harness.WriteFile(s, "ca.pem", string(cloud.Authority()))}
	return azure{Cloud: cloud, ids: map[string]string{}}
}

func (a azure) Populate() []member {
	id := uuid.NewString()
	for i, vm := range []armsim.VM{
		{Name: "vm-1"}, {Name: "flex_0a1b2c3d", Kind: armsim.Flex, Set: "flex"}, {Name: "pool_0", Kind: armsim.Uniform, Set: "pool", VMID: id},
		{Name: "vm-4"}, {Name: "vm-5", ComputerName: "echo"},
	} {
		vm.Group, vm.Zone, vm.NICs = azureGroup, fmt.Sprint(i%3+1), []armsim.NIC{{IPs: []armsim.IP{{Private: fmt.Sprintf("10.0.0.%d", i+4)}}}}
		a.ids[vm.Name] = a.Seed(vm)
	}
	return []member{
		{harness.Kubelet{Name: "alpha", ProviderID: "azure://" + a.ids["vm-1"]}, "the kubelet's --provider-id"},
		{harness.Kubelet{Name: "bravo", Labels: map[string]string{"node.kubernetes.io/instance-id": "flex_0a1b2c3d"}}, "an instance-id label (Flex scale set)"},
		{harness.Kubelet{Name: "charlie", UUID: strings.ToUpper(id)}, "the UUID in its firmware (Uniform scale set)"},
		{harness.Kubelet{Name: "vm-4.example.com"}, "the VM's name, with a domain added"},
		{harness.Kubelet{Name: "echo"}, "the VM's computerName"},
	}
}

func (a azure) CloudConfig() string {
	return fmt.Sprintf("resourceManagerEndpoint: %s\ntenantId: %s\nsubscriptionId: %s\naadClientId: %s\naadClientSecret: %q\nresourceGroup: %s\n",
		a.URL(), armsim.Tenant, armsim.Subscription, armsim.ClientID, armsim.Secret, azureGroup)
}

func (a azure) Stop(vm string)   { a.SetPower(a.ids[vm], "deallocated") }
func (a azure) Delete(vm string) { a.Cloud.Delete(a.ids[vm]) }

func (a azure) Outage() func() {
	a.Intercept(armsim.Fail(http.StatusServiceUnavailable, "ServiceUnavailable"))
	return func() { a.Intercept(nil) }
}

func (a azure) Access() string { return "a simulator at " + a.URL() }
