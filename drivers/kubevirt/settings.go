package kubevirt

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

// settings is the cloud-config of cloud-provider-kubevirt and machine-controller,
// in every shape that either has had.
type settings struct {
	access `yaml:",inline"`
	// Global is where operating-system-manager puts the same keys.
	Global access `yaml:"global"`

	InstancesV2 struct {
		Enabled              bool `yaml:"enabled"`
		ZoneAndRegionEnabled bool `yaml:"zoneAndRegionEnabled"`
	} `yaml:"instancesV2"`
	LoadBalancer loadBalancerSettings `yaml:"loadBalancer"`
	InfraLabels  map[string]string    `yaml:"infraLabels"`

	// The sections of cloud-provider-kubevirt before v0.2.0.
	OldLoadBalancer loadBalancerSettings `yaml:"loadbalancer"`
	OldInstances    struct {
		Enabled             bool `yaml:"enabled"`
		EnableInstanceTypes bool `yaml:"enableInstanceTypes"`
	} `yaml:"instances"`
	OldZones struct {
		Enabled bool `yaml:"enabled"`
	} `yaml:"zones"`
}

type access struct {
	Kubeconfig config.Document `yaml:"kubeconfig"`
	Namespace  string          `yaml:"namespace"`
}

type loadBalancerSettings struct {
	Enabled              bool `yaml:"enabled"`
	CreationPollInterval int  `yaml:"creationPollInterval"`
	CreationPollTimeout  int  `yaml:"creationPollTimeout"`
	Selectorless         bool `yaml:"selectorless"`
	EnableEPSController  bool `yaml:"enableEPSController"`
}

// bareKubeconfig is a cloud-config that is itself a kubeconfig.
type bareKubeconfig struct {
	Namespace string `yaml:"namespace"`

	APIVersion     config.Ignored `yaml:"apiVersion"`
	Kind           config.Ignored `yaml:"kind"`
	Clusters       config.Ignored `yaml:"clusters"`
	Contexts       config.Ignored `yaml:"contexts"`
	CurrentContext config.Ignored `yaml:"current-context"`
	Users          config.Ignored `yaml:"users"`
	Preferences    config.Ignored `yaml:"preferences"`
	Extensions     config.Ignored `yaml:"extensions"`
}

func defaultSettings() settings {
	var s settings
	s.InstancesV2.Enabled, s.InstancesV2.ZoneAndRegionEnabled = true, true
	s.LoadBalancer.Enabled, s.OldLoadBalancer.Enabled = true, true
	s.OldInstances.Enabled, s.OldInstances.EnableInstanceTypes, s.OldZones.Enabled = true, true, true
	return s
}

// Open returns the backend that a cloud-config describes. It makes no call to
// the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	return OpenVariant(file, instrument, plain())
}

// OpenVariant is Open for a platform that is built on KubeVirt.
func OpenVariant(file *config.File, instrument core.Instrument, variant Variant) (core.Backend, error) {
	s, nodes := defaultSettings(), variant.Nodes
	kubeconfigKey := ""
	if file.IsKubeconfig() {
		var bare bareKubeconfig
		config.Decode(file, &bare, &nodes)
		s.Kubeconfig, s.Namespace = file.Whole(), bare.Namespace
	} else {
		config.Decode(file, &s, &nodes)
		s.Kubeconfig, kubeconfigKey = topOrGlobal(file, "kubeconfig", s.Kubeconfig, s.Global.Kubeconfig)
	}

	namespace, namespaceKey := topOrGlobal(file, "namespace", strings.TrimSpace(s.Namespace), strings.TrimSpace(s.Global.Namespace))
	infra, err := connect(string(s.Kubeconfig))
	if err != nil {
		file.Errorf(kubeconfigKey, "%v", err)
	}
	namespace = cmp.Or(namespace, infra.namespace)
	if (namespace != "" || err == nil) && len(validation.IsDNS1123Label(namespace)) > 0 {
		file.Errorf(namespaceKey, "write the name of the namespace that holds the VMs: lower-case letters, digits and dashes")
	}
	if err := file.Err(); err != nil {
		return core.Backend{}, err
	}

	infra.rest.Wrap(instrument)
	d, err := newDriver(infra.rest, variant, options{
		namespace:     namespace,
		zones:         s.InstancesV2.ZoneAndRegionEnabled && s.OldZones.Enabled,
		instanceTypes: s.OldInstances.EnableInstanceTypes,
	})
	if err != nil {
		file.Errorf(kubeconfigKey, "%v", errUnusable)
		return core.Backend{}, file.Err()
	}
	if s.LoadBalancer.Enabled && s.OldLoadBalancer.Enabled {
		file.Warnf("loadBalancer", "this release does not serve LoadBalancer Services; "+
			"keep cloud-provider-%s running for them", variant.Name)
	}
	return core.Backend{
		Name:        variant.Name,
		Driver:      d,
		Nodes:       nodes,
		IgnoreNodes: !s.InstancesV2.Enabled || !s.OldInstances.Enabled,
	}, nil
}

// topOrGlobal returns a value that may stand at the top or under `global:`, and
// the key where it does.
func topOrGlobal[T ~string](file *config.File, key string, top, global T) (T, string) {
	switch {
	case global == "":
		return top, key
	case top != "" && top != global:
		file.Errorf("global."+key, "this differs from the top-level %s; keep one", key)
	}
	return global, "global." + key
}
