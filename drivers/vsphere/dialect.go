package vsphere

import "github.com/hyperccm/hyperccm/config"

// Name is what users write as `provider:`.
const Name = "vsphere"

// Dialect recognises the YAML and the INI of cloud-provider-vsphere, and the INI of machine-controller.
var Dialect = config.Dialect{
	Keys: []string{
		"vcenter", "virtualCenter", "workspace",
		"global.server", "global.user", "global.secretName", "global.datacenters",
	},
	UsualKeys: []string{"global", "vcenter"},
	Refuses: map[string]string{
		"vsphere-paravirtual": "is Supervisor mode, which hyperccm does not have; keep cloud-provider-vsphere there",
	},
}
