package proxmox

import "github.com/hyperccm/hyperccm/config"

// Name is what users write as `provider:`.
const Name = "proxmox"

// Dialect recognises the cloud-config of proxmox-cloud-controller-manager.
var Dialect = config.Dialect{
	Keys: []string{"clusters"},
	// A kubeconfig has `clusters` too.
	Unless:    []string{"contexts", "current-context", "users", "clusters[0].cluster"},
	UsualKeys: []string{"clusters"},
}
