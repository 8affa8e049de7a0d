package virt

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"

	"github.com/hyperccm/hyperccm/core"
)

// BalancerOptions is what a platform's load balancer is made from.
type BalancerOptions struct {
	Client                        dynamic.Interface
	Namespace                     string
	Settings                      LoadBalancerSettings
	InfraLabels, InfraAnnotations map[string]string
}

// CheckClusterName compares --cluster-name with the label that a platform gives a cluster's VMs.
// It passes if no VM has the label, as nothing then shows the name to be wrong.
func CheckClusterName(name, label string, vms []core.VM) core.Right {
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

// JoinSentences makes one message of the sentences that are not empty.
func JoinSentences(all ...string) string {
	return strings.Join(slices.DeleteFunc(all, func(sentence string) bool { return sentence == "" }), " ")
}
