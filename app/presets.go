package app

import (
	"slices"
	"strings"

	"k8s.io/cloud-provider/options"
)

// presets holds the provider behind each command that another CCM's manifest runs.
// The image links each to hyperccm.
var presets = map[string]string{
	"kubevirt-cloud-controller-manager": "kubevirt",
	"harvester-cloud-provider":          "harvester",
	"proxmox-cloud-controller-manager":  "proxmox",
	"cloud-controller-manager":          "azure",
}

// applyPreset sets the defaults of the CCM whose command we were called as.
func applyPreset(calledAs string, o *options.CloudControllerManagerOptions) {
	o.KubeCloudShared.CloudProvider.Name = presets[calledAs]
	o.Authentication.SkipInClusterLookup = presets[calledAs] == "harvester"
}

// dropOldControllers removes from --controllers the one that writes KubeVirt's slices, which our Service controller does.
func dropOldControllers(o *options.CloudControllerManagerOptions) {
	o.Generic.Controllers = slices.DeleteFunc(o.Generic.Controllers, func(name string) bool { return strings.TrimPrefix(name, "-") == "kubevirt_eps_controller" })
}
