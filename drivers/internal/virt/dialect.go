package virt

// The names of the drivers that are built on this package.
const (
	KubeVirtName  = "kubevirt"
	HarvesterName = "harvester"
)

// KubeconfigKeys each show that a cloud-config is itself a kubeconfig.
var KubeconfigKeys = []string{"contexts", "current-context", "users", "clusters[0].cluster"}
