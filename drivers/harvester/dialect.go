package harvester

import (
	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/drivers/internal/virt"
)

// Name is what users write as `provider:`.
const Name = virt.HarvesterName

// Dialect recognises the cloud-config of cloud-provider-harvester, which is a bare kubeconfig.
var Dialect = config.Dialect{
	Keys:      virt.KubeconfigKeys,
	UsualKeys: []string{"clusters"},
	// Both dialects amount to a kubeconfig and a namespace.
	AlsoReads: []string{virt.KubeVirtName},
}
