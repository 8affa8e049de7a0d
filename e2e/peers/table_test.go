package peers

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

const (
	beta      = "service.beta.kubernetes.io/"
	namespace = metav1.NamespacePublic

	ipv6Range = "fd00:7::/64"
	partner   = "44444444-dddd-4444-8444-444444444444"
	prefixes  = "/subscriptions/" + armsim.Subscription +
		"/resourceGroups/Orchard-RG/providers/Microsoft.Network/publicIPPrefixes/"
)

// setup is a cloud-config, and the kinds of VM that the Nodes are on.
type setup struct {
	keys  string
	kinds []armsim.Kind
}

const byIP = `"loadBalancerBackendPoolConfigurationType": "nodeIP", `

var setups = map[string]setup{
	"Standalone": {
		`"vmType": "standard", "tags": "team=a", "tagsMap": {"cost": "b"}`, []armsim.Kind{armsim.Standalone},
	},
	"Uniform": {`"vmType": "vmss", "systemTags": "aks"`, []armsim.Kind{armsim.Uniform}},
	"Flex":    {`"vmType": "vmssflex", "disableOutboundSNAT": true`, []armsim.Kind{armsim.Flex}},
	"Mixed": {
		`"vmType": "vmss", "enableVmssFlexNodes": true, "excludeMasterFromStandardLB": false,
		"privateLinkServiceResourceGroup": "Other-RG"`,
		[]armsim.Kind{armsim.Standalone, armsim.Uniform, armsim.Flex},
	},
	"StandaloneByIP": {
		byIP + `"vmType": "standard", "tags": "team=a", "systemTags": "owner"`, []armsim.Kind{armsim.Standalone},
	},
	"UniformByIP": {
		byIP + `"vmType": "vmss", "clusterServiceLoadBalancerHealthProbeMode": "shared"`, []armsim.Kind{armsim.Uniform},
	},
	"FlexByIP": {byIP + `"vmType": "vmssflex"`, []armsim.Kind{armsim.Flex}},
}

// service has the TCP ports 80 and 443 unless edit changes that.
type service struct {
	// annotations has a line of name=value for each. A name gets the prefix of Azure's annotations.
	annotations string
	edit        func(*v1.ServiceSpec)
}

func (s service) object(name string) *v1.Service {
	object := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: v1.ServiceSpec{
			Type:  v1.ServiceTypeLoadBalancer,
			Ports: []v1.ServicePort{{Name: "http", Port: 80}, {Name: "https", Port: 443}},
		},
	}
	for line := range strings.Lines(s.annotations) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, beta+key, value)
	}
	if s.edit != nil {
		s.edit(&object.Spec)
	}
	return object
}

func dualStack(spec *v1.ServiceSpec) { spec.IPFamilyPolicy = new(v1.IPFamilyPolicyRequireDualStack) }
func onlyIPv6(spec *v1.ServiceSpec)  { spec.IPFamilies = []v1.IPFamily{v1.IPv6Protocol} }
func otherPort(spec *v1.ServiceSpec) { spec.Ports = []v1.ServicePort{{Port: 8080}} }
func local(spec *v1.ServiceSpec)     { spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal }

const (
	internal = "azure-load-balancer-internal=true\n"
	denyRest = "azure-deny-all-except-load-balancer-source-ranges=true"
)

// services covers each annotation that docs/azure.md lists. The addresses are those of the users' public IPs.
var services = map[string]service{
	"plain": {},
	"udp-and-affinity": {edit: func(spec *v1.ServiceSpec) {
		spec.Ports[1].Protocol, spec.SessionAffinity = v1.ProtocolUDP, v1.ServiceAffinityClientIP
	}},
	"local":      {"azure-load-balancer-health-probe-request-path=/healthz", local},
	"dual-stack": {"azure-dns-label-name=both", dualStack},
	"ipv6":       {edit: onlyIPv6},
	"tuned": {annotations: `azure-load-balancer-tcp-idle-timeout=30
		azure-load-balancer-disable-tcp-reset=true
		azure-pip-tags=app=shop,tier=1
		azure-dns-label-name=shop
		azure-load-balancer-mode=__auto__
		azure-load-balancer-configurations=any`},
	"probes": {annotations: `azure-load-balancer-health-probe-protocol=http
		azure-load-balancer-health-probe-request-path=/healthz
		azure-load-balancer-health-probe-interval=10
		azure-load-balancer-health-probe-num-of-probe=3
		port_443_health-probe_protocol=https
		port_443_health-probe_request-path=/healthz
		port_443_health-probe_interval=6
		port_443_health-probe_num-of-probe=4
		port_443_health-probe_port=http`},
	"local-with-own-probe": {"port_80_health-probe_port=10254\nport_443_no_probe_rule=true", local},
	"no-rule":              {annotations: "port_443_no_lb_rule=true"},
	"ranges": {denyRest, func(spec *v1.ServiceSpec) {
		spec.LoadBalancerSourceRanges = []string{"192.0.2.0/25", "192.0.2.128/25", "198.51.100.0/24"}
	}},
	"annotated-ranges": {annotations: `azure-allowed-ip-ranges=192.0.2.0/26
		azure-allowed-service-tags=AzureFrontDoor.Backend,ApiManagement`},
	"no-floating-ip":   {"azure-disable-load-balancer-floating-ip=true", dualStack},
	"no-security-rule": {annotations: "azure-disable-load-balancer-nsg-rule=true"},
	"additional":       {annotations: "azure-additional-public-ips=198.51.100.7"},
	"other-group":      {annotations: "azure-load-balancer-resource-group=Other-RG"},
	"from-prefixes": {
		"azure-pip-prefix-id=" + prefixes + "four\nazure-pip-prefix-id-ipv6=" + prefixes + "six", dualStack,
	},
	"ip-tags":     {annotations: "azure-pip-ip-tags=RoutingPreference=Internet"},
	"by-name":     {annotations: "azure-pip-name=named"},
	"by-names":    {"azure-pip-name=named-4\nazure-pip-name-ipv6=named-6", dualStack},
	"by-address":  {"azure-load-balancer-ipv4=203.0.113.100\nazure-load-balancer-ipv6=2001:db8::1:1", dualStack},
	"by-spec":     {edit: func(spec *v1.ServiceSpec) { spec.LoadBalancerIP = "203.0.113.101" }},
	"by-spec-too": {"azure-load-balancer-ipv4=203.0.113.101", otherPort},

	"internal":            {annotations: internal},
	"internal-dual-stack": {internal, dualStack},
	"internal-in-subnet": {
		annotations: internal + "azure-load-balancer-internal-subnet=apps\nazure-load-balancer-ipv4=10.1.1.50",
	},
	"internal-ha-ports": {annotations: internal + "azure-load-balancer-enable-high-availability-ports=true"},
	"internal-ranges": {internal + denyRest, func(spec *v1.ServiceSpec) {
		spec.LoadBalancerSourceRanges = []string{"10.1.1.0/24"}
	}},
	"internal-ipv6-ranges": {internal + "azure-allowed-ip-ranges=" + ipv6Range, onlyIPv6},

	"link":        {annotations: internal + "azure-pls-create=true"},
	"link-public": {annotations: "azure-pls-create=true\nazure-disable-load-balancer-floating-ip=true"},
	"link-tuned": {internal + `azure-pls-create=true
		azure-pls-name=shop
		azure-pls-resource-group=Other-RG
		azure-pls-ip-configuration-subnet=links
		azure-pls-ip-configuration-ip-address-count=3
		azure-pls-ip-configuration-ip-address=10.1.2.9 10.1.2.8
		azure-pls-fqdns=b.example.com a.example.com
		azure-pls-proxy-protocol=true
		azure-pls-visibility=` + partner + " " + armsim.Subscription + `
		azure-pls-auto-approval=` + partner, local},
}
