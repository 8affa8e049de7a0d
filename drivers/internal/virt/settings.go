package virt

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/internal/objects"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// CopiedAnnotation is where the KubeVirt balancer records, on an infra Service, what it has copied from the tenant.
// The cloud-config may not set it.
const CopiedAnnotation = "hyperccm.io/copied"

// settings is the cloud-config of cloud-provider-kubevirt and machine-controller,
// in every shape that either has had.
type settings struct {
	access `yaml:",inline"`
	// Global is where operating-system-manager puts the same keys.
	Global access `yaml:"global"`

	InstancesV2 struct {
		Enabled              bool `yaml:"enabled" doc:"False turns the Node controllers off."`
		ZoneAndRegionEnabled bool `yaml:"zoneAndRegionEnabled" doc:"Give Nodes their VM's zone and region."`
	} `yaml:"instancesV2"`
	LoadBalancer     LoadBalancerSettings `yaml:"loadBalancer"`
	InfraLabels      map[string]string    `yaml:"infraLabels" doc:"Added to the Services in the KubeVirt cluster. They override the built-in labels."`
	InfraAnnotations map[string]string    `yaml:"infraAnnotations" doc:"Added to the Services in the KubeVirt cluster. They override the tenant's annotations."`

	// The sections of cloud-provider-kubevirt before v0.2.0.
	OldLoadBalancer peerLoadBalancerSettings `yaml:"loadbalancer"`
	OldInstances    struct {
		Enabled             bool `yaml:"enabled" doc:"The old name of instancesV2.enabled."`
		EnableInstanceTypes bool `yaml:"enableInstanceTypes" doc:"Set the instance type label."`
	} `yaml:"instances"`
	OldZones struct {
		Enabled bool `yaml:"enabled" doc:"The old name of instancesV2.zoneAndRegionEnabled."`
	} `yaml:"zones"`
}

type access struct {
	Kubeconfig cloudconfig.Document `yaml:"kubeconfig" live:"yes" secret:"path" doc:"The KubeVirt cluster: a kubeconfig as YAML or JSON text, that text in base64, or a path. If empty, the Pod's own cluster."`
	Namespace  string               `yaml:"namespace" doc:"Where the VMs are. If empty, that of the kubeconfig's context, else default; with no kubeconfig, the Pod's."`
}

// LoadBalancerSettings is the loadBalancer section of the cloud-config.
type LoadBalancerSettings struct {
	peerLoadBalancerSettings `yaml:",inline"`
	serviceSettings          `yaml:",inline"`
	InfraClass               string `yaml:"infraClass" doc:"The loadBalancerClass of new Services in the KubeVirt cluster."`

	CopyAnnotations  []string    `yaml:"copyAnnotations" doc:"Further annotations to copy from a tenant's Service. A name that ends in * is a prefix."`
	AllowedAddresses []core.CIDR `yaml:"allowedAddresses" doc:"The ranges from which a tenant's externalIPs are copied."`
	AllowedVMPorts   []int       `yaml:"allowedVMPorts" doc:"The ports of the VMs themselves that a Service with no node ports may publish."`
}

// serviceSettings are the keys of the loadBalancer section that a bare kubeconfig may have too.
type serviceSettings struct {
	core.ServiceSettings `yaml:",inline"`
	StaticRanges         []core.CIDR `yaml:"staticRanges" doc:"Harvester only: the ranges, outside its IP pools, from which a Service may ask for a fixed address."`
}

// peerLoadBalancerSettings are the keys of the loadBalancer section that cloud-provider-kubevirt has.
type peerLoadBalancerSettings struct {
	Enabled              bool `yaml:"enabled" doc:"False leaves LoadBalancer Services alone."`
	CreationPollInterval int  `yaml:"creationPollInterval" doc:"No effect: addresses are watched, not polled."`
	CreationPollTimeout  int  `yaml:"creationPollTimeout" doc:"No effect."`
	Selectorless         bool `yaml:"selectorless" doc:"Give the Services in the KubeVirt cluster no selector."`
	EnableEPSController  bool `yaml:"enableEPSController" doc:"Write the EndpointSlices of infra Services that have no selector. Those with the Local traffic policy then get no selector."`
}

// bareKubeconfig is a cloud-config that is itself a kubeconfig.
type bareKubeconfig struct {
	Namespace    string          `yaml:"namespace" doc:"Where the VMs are. If empty, that of the current context, else default."`
	LoadBalancer serviceSettings `yaml:"loadBalancer"`

	APIVersion     cloudconfig.Ignored `yaml:"apiVersion"`
	Kind           cloudconfig.Ignored `yaml:"kind"`
	Clusters       cloudconfig.Ignored `yaml:"clusters"`
	Contexts       cloudconfig.Ignored `yaml:"contexts"`
	CurrentContext cloudconfig.Ignored `yaml:"current-context"`
	Users          cloudconfig.Ignored `yaml:"users"`
	Preferences    cloudconfig.Ignored `yaml:"preferences"`
	Extensions     cloudconfig.Ignored `yaml:"extensions"`
}

func defaultSettings() settings {
	var s settings
	s.InstancesV2.Enabled, s.InstancesV2.ZoneAndRegionEnabled = true, true
	s.LoadBalancer.Enabled, s.OldLoadBalancer.Enabled = true, true
	s.OldInstances.Enabled, s.OldInstances.EnableInstanceTypes = true, true
	s.OldZones.Enabled = true
	return s
}

// Open returns the backend that a cloud-config describes. It makes no call to the platform.
func Open(file *config.File, instrument core.Instrument, variant Variant) (core.Backend, error) {
	s, nodes := defaultSettings(), variant.Nodes
	// cloud-provider-harvester looks for a bare network name in "default", and we take its flag on KubeVirt too.
	nodes.Addresses.NetworkNamespace = "default"
	var bare bareKubeconfig
	kubeconfigKey := ""
	if file.HasAny(KubeconfigKeys...) {
		config.Decode(file, &bare, &nodes)
		s.Kubeconfig = file.Whole()
		s.Namespace = bare.Namespace
		s.LoadBalancer.serviceSettings = bare.LoadBalancer
	} else {
		config.Decode(file, &s, &nodes)
		s.Kubeconfig, kubeconfigKey = topOrGlobal(file, "kubeconfig", s.Kubeconfig, s.Global.Kubeconfig)
	}

	s.completeLoadBalancer(file, variant)

	namespace, namespaceKey := topOrGlobal(file, "namespace",
		strings.TrimSpace(s.Namespace), strings.TrimSpace(s.Global.Namespace))
	infra, err := connect(file, string(s.Kubeconfig))
	if err != nil {
		file.Errorf(kubeconfigKey, "%v", err)
	}
	namespace = cmp.Or(namespace, infra.namespace)
	if (namespace != "" || infra.rest != nil) && len(validation.IsDNS1123Label(namespace)) > 0 {
		file.Errorf(namespaceKey, "write the name of the namespace that holds the VMs: "+
			"lower-case letters, digits and dashes")
	}
	s.Namespace, bare.Namespace = namespace, namespace
	if infra.server != "" {
		file.Claim(namespaceKey, serverOf(infra.server)+" "+namespace)
	}
	backend := core.Backend{
		Name:        variant.Name,
		Nodes:       nodes,
		Services:    s.LoadBalancer.ServiceSettings,
		IgnoreNodes: !s.InstancesV2.Enabled || !s.OldInstances.Enabled,
	}
	if err := file.Err(); err != nil || file.Offline {
		return backend, err
	}

	infra.rest.Wrap(instrument)
	d, err := newDriver(infra.rest, variant, options{
		namespace:     namespace,
		labels:        nodes.Labels,
		zones:         s.InstancesV2.ZoneAndRegionEnabled && s.OldZones.Enabled,
		instanceTypes: s.OldInstances.EnableInstanceTypes,
	})
	if err != nil {
		file.Errorf(kubeconfigKey, "%v", errUnusable)
		return core.Backend{}, file.Err()
	}
	if s.LoadBalancer.Enabled {
		backend.Balancer = variant.Balancer(BalancerOptions{
			Client:           d.dynamic,
			Namespace:        namespace,
			Settings:         s.LoadBalancer,
			InfraLabels:      s.InfraLabels,
			InfraAnnotations: s.InfraAnnotations,
		})
	}
	backend.Driver = d
	return backend, nil
}

// completeLoadBalancer folds the old section into the new one, and checks the result.
func (s *settings) completeLoadBalancer(file *config.File, variant Variant) {
	lb, old := &s.LoadBalancer, s.OldLoadBalancer
	lb.Enabled = lb.Enabled && old.Enabled
	lb.Selectorless = lb.Selectorless || old.Selectorless
	lb.EnableEPSController = lb.EnableEPSController || old.EnableEPSController

	file.CheckServices(lb.ServiceSettings)
	file.CheckClass("loadBalancer.infraClass", lb.InfraClass)
	if len(lb.StaticRanges) > 0 && !variant.StaticRanges {
		file.Warnf("loadBalancer.staticRanges", "this has no effect here; "+
			"the KubeVirt cluster's own load balancer decides on a Service's loadBalancerIP")
	}
	for key, value := range s.InfraLabels {
		if len(content.IsLabelKey(key)) > 0 || key == objects.OwnerLabel {
			file.Errorf("infraLabels", "a key cannot be set; write a label's name, such as example.com/team")
		} else if len(content.IsLabelValue(value)) > 0 {
			file.Errorf("infraLabels", "the value of %s is no label value; "+
				"write up to 63 letters, digits, dashes, dots and underscores", key)
		}
	}
	for _, pattern := range lb.CopyAnnotations {
		// The added letter completes a prefix, such as example.com/, to a name that can be checked.
		name := strings.ToLower(strings.TrimSuffix(pattern, "*")) + "a"
		if pattern == "" || len(content.IsLabelKey(name)) > 0 {
			file.Errorf("loadBalancer.copyAnnotations", "write an annotation's name, or a prefix such as example.com/*")
		}
	}
	if slices.ContainsFunc(lb.AllowedVMPorts, func(port int) bool { return len(validation.IsValidPortNum(port)) > 0 }) {
		file.Errorf("loadBalancer.allowedVMPorts", "write port numbers, from 1 to 65535")
	}
	for key := range s.InfraAnnotations {
		if len(content.IsLabelKey(strings.ToLower(key))) > 0 || key == CopiedAnnotation {
			file.Errorf("infraAnnotations", "a key cannot be set; write an annotation's name, such as example.com/pool")
		}
	}
}

// topOrGlobal returns a value that may be at the top or under `global:`, and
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
