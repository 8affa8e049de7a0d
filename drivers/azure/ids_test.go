package azure

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

func TestOnlyTheIDOfAVMHasARef(t *testing.T) {
	const (
		subscription = "/subscriptions/" + armsim.Subscription
		compute      = subscription + "/resourceGroups/My-RG/providers/Microsoft.Compute/"
	)
	for id, want := range map[string]string{
		compute + "virtualMachines/Web-1":                                                      "web-1",
		compute + "VIRTUALMACHINES/providers":                                                  "providers",
		compute + "virtualMachineScaleSets/Pool/virtualMachines/7":                             "pool/7",
		compute + "virtualMachineScaleSets/Pool/virtualMachines/Pool_7":                        "pool/7",
		subscription + "/RESOURCEGROUPS/MY-RG/PROVIDERS/microsoft.compute/virtualmachines/web": "web",

		"":                                         "",
		compute + "virtualMachines":                "",
		compute + "virtualMachines/web/":           "",
		compute + "virtualMachines//web":           "",
		compute + "virtualMachines/..":             "",
		compute + "virtualMachines/a?b=c":          "",
		compute + "virtualMachines/a/extensions/b": "",
		compute + "virtualMachines/" + strings.Repeat("a", 3000): "",
		compute + "disks/web":                                                                   "",
		compute + "virtualMachineScaleSets/pool":                                                "",
		compute + "virtualMachineScaleSets/pool/virtualMachines/web":                            "",
		compute + "virtualMachineScaleSets/../virtualMachines/7":                                "",
		compute + "disks/a/providers/Microsoft.Compute/virtualMachines/web":                     "",
		subscription + "/providers/Microsoft.Compute/virtualMachines/web":                       "",
		"/subscriptions/mine/resourceGroups/rg/providers/Microsoft.Compute/virtualMachines/web": "",
	} {
		ref, ok := refOf(id)
		if assert.Equal(t, want != "", ok, id) && ok {
			assert.Equal(t, core.Ref{Scope: armsim.Subscription + "/my-rg", ID: want}, ref, id)
		}
	}
}

func TestAProviderIDKeepsARMsSpellingOfAllButTheGroup(t *testing.T) {
	const start = "/subscriptions/" + armsim.Subscription + "/resourcegroups/"
	const end = "/providers/Microsoft.Compute/virtualMachines/My-RG"
	assert.Equal(t, "azure://"+start+"my-rg"+end, providerIDOf(start+"My-RG"+end))
}
