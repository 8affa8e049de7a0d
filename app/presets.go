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
	"vsphere-cloud-controller-manager":  "vsphere",
	"cloud-controller-manager":          "azure",
}

// applyPreset sets the defaults of the CCM whose command we were called as.
func applyPreset(calledAs string, o *options.CloudControllerManagerOptions) {
	o.KubeCloudShared.CloudProvider.Name = presets[calledAs]
	o.Authentication.SkipInClusterLookup = presets[calledAs] == "harvester"
}

// dropOldControllers removes cloud-provider-kubevirt's EndpointSlice controller from --controllers.
// The framework would refuse the name, and our Service controller does that work.
func dropOldControllers(o *options.CloudControllerManagerOptions) {
	isOld := func(name string) bool { return strings.TrimPrefix(name, "-") == "kubevirt_eps_controller" }
	o.Generic.Controllers = slices.DeleteFunc(o.Generic.Controllers, isOld)
}
