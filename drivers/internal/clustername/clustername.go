// Package clustername compares --cluster-name with the label that a platform gives a cluster's VMs.
package clustername

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/core"
)

// Check passes VMs that lack the label, as nothing then shows the name to be wrong.
func Check(name, label string, vms []core.VM) core.Right {
	labelled := sets.New[string]()
	for _, vm := range vms {
		labelled.Insert(vm.Tags[label])
	}
	labelled.Delete("")
	result := core.Right{Name: fmt.Sprintf("%q", name)}
	if labelled.Len() > 0 && !labelled.Has(name) {
		result.Err = fmt.Errorf("load balancers go by the VMs' label %s, which is %q; "+
			"set --cluster-name, or clusterName in the chart", label, sets.List(labelled)[0])
	}
	return result
}
