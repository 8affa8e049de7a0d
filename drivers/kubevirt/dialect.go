package kubevirt

import (
	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// Name is what users write as `provider:`.
const Name = virt.KubeVirtName

// Dialect recognises the cloud-configs of cloud-provider-kubevirt and machine-controller.
var Dialect = config.Dialect{
	Keys: []string{
		"kubeconfig", "namespace", "infraLabels", "infraAnnotations", "instancesV2", "instances", "zones",
		"global.kubeconfig", "global.namespace",
	},
	WeakKeys:  []string{"global", "loadBalancer"},
	UsualKeys: []string{"kubeconfig", "namespace"},
	// Both dialects amount to a kubeconfig and a namespace.
	AlsoReads:   []string{virt.HarvesterName},
	HintIfEmpty: "For KubeVirt it needs at least `namespace: <where the VMs are>`",
}
