package vsphere

import (
	"maps"
	"slices"
	"strings"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// settings is the cloud-config of cloud-provider-vsphere.
type settings struct {
	Global struct {
		Defaults         entry                   `yaml:",inline"`
		SecretsDirectory string                  `yaml:"secretsDirectory" live:"yes" secret:"path" doc:"A folder with the keys of a Secret as files. If it has any, it displaces global.secretName."`
		Unused           cloudconfig.IgnoredKeys `yaml:"*"`
	} `yaml:"global"`
	VCenters map[string]*entry `yaml:"vcenter"`
	// This is the name that INI files have for `vcenter`.
	VirtualCenters map[string]*entry `yaml:"virtualCenter"`

	Labels    categories  `yaml:"labels"`
	Addresses addressKeys `yaml:"nodes"`

	LoadBalancer      cloudconfig.Present `yaml:"loadBalancer"`
	LoadBalancerClass cloudconfig.Present `yaml:"loadBalancerClass"`
	NSXT              cloudconfig.Present `yaml:"nsxt"`
	Route             struct {
		RouterPath cloudconfig.Present `yaml:"routerPath"`
	} `yaml:"route"`
	Unused cloudconfig.IgnoredKeys `yaml:"*"`
}

// maxVCenters bounds the sessions and the watches of one backend.
const maxVCenters = 100

// Open returns the backend that a cloud-config describes. It makes no call to the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	// These keys were for the volumes of Kubernetes' in-tree provider, and for a gRPC server that is gone.
	s := settings{Unused: cloudconfig.IgnoredKeys{"disk", "workspace", "network"}}
	s.Global.Unused = cloudconfig.IgnoredKeys{"working*dir", "datacenter", "datastore", "api*Disable", "api*Binding"}
	s.Global.SecretsDirectory = "/etc/cloud/secrets"
	nodes := core.DefaultNodeSettings()
	nodes.Addresses.AddHostname = true
	if err := config.Decode(file, &s, &nodes); err != nil {
		return core.Backend{}, err
	}
	s.takeEnvironment(file, &nodes)
	s.refuseNSXT(file)
	s.Addresses.apply(file, &nodes.Addresses)
	if (s.Labels.Zone == "") != (s.Labels.Region == "") {
		file.Warnf("labels", "zone and region count only together, so Nodes get neither; name both tag categories")
		s.Labels = categories{}
	}

	d := &driver{vCenters: map[core.Scope]*vCenter{}}
	for _, e := range s.entries(file) {
		v := &vCenter{
			scope: core.Scope(e.name), server: e.address(), datacenters: e.Datacenters, families: e.families(file),
			tags: newTagReader(s.Labels, nodes),
		}
		v.link.Store(newLink(e.address(), e.tls(file), s.credentialsOf(file, e), instrument))
		d.vCenters[v.scope] = v
	}
	return core.Backend{Name: Name, Driver: d, Nodes: nodes}, file.Err()
}

// takeEnvironment applies the variables with which cloud-provider-vsphere overrides its file.
func (s *settings) takeEnvironment(file *config.File, nodes *core.NodeSettings) {
	env := file.Environment()
	for name, setting := range map[string]*string{
		"VSPHERE_SECRET_NAME":                        &s.Global.Defaults.SecretName,
		"VSPHERE_SECRET_NAMESPACE":                   &s.Global.Defaults.SecretNamespace,
		"VSPHERE_SECRETS_DIRECTORY":                  &s.Global.SecretsDirectory,
		"VSPHERE_LABEL_ZONE":                         &s.Labels.Zone,
		"VSPHERE_LABEL_REGION":                       &s.Labels.Region,
		"VSPHERE_NODES_INTERNAL_NETWORK_SUBNET_CIDR": &s.Addresses.InternalRanges,
		"VSPHERE_NODES_EXTERNAL_NETWORK_SUBNET_CIDR": &s.Addresses.ExternalRanges,
		"VSPHERE_NODES_INTERNAL_VM_NETWORK_NAME":     &s.Addresses.InternalNetwork,
		"VSPHERE_NODES_EXTERNAL_VM_NETWORK_NAME":     &s.Addresses.ExternalNetwork,
	} {
		if env[name] != "" {
			*setting = env[name]
		}
	}
	if _, skips := env["SKIP_NODE_DELETION"]; skips {
		nodes.Delete = false
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if strings.HasPrefix(name, "VSPHERE_VCENTER_") && name != "VSPHERE_VCENTER_PORT" {
			file.Errorf("", "the variable %s adds a vCenter, which hyperccm takes only from the cloud-config; "+
				"write it under `vcenter`, and unset the variable", name)
		}
	}
}

func (s *settings) refuseNSXT(file *config.File) {
	for key, present := range map[string]cloudconfig.Present{
		"loadBalancer": s.LoadBalancer, "loadBalancerClass": s.LoadBalancerClass,
		"route.routerPath": s.Route.RouterPath,
	} {
		if present {
			file.Errorf(key, "this asks for NSX-T, which hyperccm does not serve, so Services or routes would go "+
				"stale; keep cloud-provider-vsphere, or remove the key once nothing needs it")
		}
	}
	if s.NSXT {
		file.Warnf("nsxt", "hyperccm does not talk to NSX-T, so this has no effect; remove it")
	}
}
