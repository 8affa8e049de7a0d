package app

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/cloud-provider/options"

	"github.com/hyperccm/hyperccm/core/provider"
)

// azureFlags are those that cloud-provider-azure adds to the framework's. They serve every driver.
type azureFlags struct {
	secret    secretSource
	ipam      provider.NodeIPAMFlags
	reloading bool
}

func (f *azureFlags) addTo(flags *pflag.FlagSet) {
	f.secret.addTo(flags)
	flags.StringVar(&f.ipam.MaskSize, "node-cidr-mask-size", "",
		"The prefix length of each Node's pod CIDR, in a cluster with one IP family.")
	flags.StringVar(&f.ipam.MaskSizeIPv4, "node-cidr-mask-size-ipv4", "",
		"The prefix length of each Node's IPv4 pod CIDR. If empty, 24.")
	flags.StringVar(&f.ipam.MaskSizeIPv6, "node-cidr-mask-size-ipv6", "",
		"The prefix length of each Node's IPv6 pod CIDR. If empty, 64.")
	flags.StringVar(&f.ipam.ServiceRanges, "service-cluster-ip-range", "",
		"The Services' ranges, which no pod CIDR may overlap.")
	flags.BoolVar(&f.reloading, "enable-dynamic-reloading", false,
		"No effect: new credentials are always picked up, and other changes need a restart.")
	flags.Func("node-filter-requirements", "Not supported. Set nodes.unmanaged in the cloud-config.", refuseNodeFilter)
}

// refuseNodeFilter takes only an empty value, as hyperccm would otherwise act on Nodes that it is to leave alone.
func refuseNodeFilter(selector string) error {
	if strings.TrimSpace(selector) == "" {
		return nil
	}
	return errors.New("remove this flag, and select the Nodes to leave alone with nodes.unmanaged in the cloud-config")
}

// warnings names the flags that have no effect beside the others.
func (f *azureFlags) warnings(o *options.CloudControllerManagerOptions) (warnings []string) {
	if f.reloading {
		warnings = append(warnings, "--enable-dynamic-reloading has no effect: "+
			"new credentials are always picked up, and other changes need a restart")
	}
	if f.secret.name != "" && o.KubeCloudShared.CloudProvider.CloudConfigFile != "" {
		warnings = append(warnings, "--cloud-config-secret-name has no effect beside --cloud-config; remove one")
	}
	if f.ipam.MaskSize != "" && strings.Contains(o.KubeCloudShared.ClusterCIDR, ",") {
		warnings = append(warnings, "--node-cidr-mask-size has no effect in a dual-stack cluster; "+
			"use --node-cidr-mask-size-ipv4 and --node-cidr-mask-size-ipv6")
	}
	return warnings
}
