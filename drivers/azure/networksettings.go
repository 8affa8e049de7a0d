package azure

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// networkSettings are the keys for Services and routes.
type networkSettings struct {
	Location            string `yaml:"location" doc:"The region of new network resources. If empty, that of the VMs."`
	NetworkSubscription string `yaml:"networkResourceSubscriptionID" doc:"The subscription of the network resources, if it is not that of the VMs."`

	SKU           string `yaml:"loadBalancerSku" doc:"Only standard is supported."`
	BalancerName  string `yaml:"loadBalancerName" doc:"If empty, --cluster-name. The internal one adds -internal."`
	BalancerGroup string `yaml:"loadBalancerResourceGroup" doc:"The resource group of the load balancers. If empty, resourceGroup."`
	Network       string `yaml:"vnetName" doc:"Needed for internal Services, and for nodeIP pools."`
	NetworkGroup  string `yaml:"vnetResourceGroup" doc:"The resource group of the virtual network. If empty, resourceGroup."`
	Subnet        string `yaml:"subnetName" doc:"Where internal Services get their addresses."`
	SecurityName  string `yaml:"securityGroupName" doc:"The Nodes' security group, which must exist. Needed for public Services."`
	SecurityGroup string `yaml:"securityGroupResourceGroup" doc:"The resource group of the security group. If empty, resourceGroup."`
	LinkGroup     string `yaml:"privateLinkServiceResourceGroup" doc:"The resource group of Private Link services. If empty, resourceGroup."`
	RouteTable    string `yaml:"routeTableName" doc:"Turns routes on, with --cluster-cidr."`
	RouteGroup    string `yaml:"routeTableResourceGroup" doc:"The resource group of the route table. If empty, resourceGroup."`
	RouteWait     int    `yaml:"routeUpdateWaitingInSeconds" doc:"How long after its route is made a Node's NetworkUnavailable condition is cleared."`
	RouteBatch    int    `yaml:"routeUpdateIntervalInSeconds" doc:"The least time between two updates of the route table. If 0, about a second."`

	MachineBatch        int    `yaml:"putVMSSVMBatchSize" doc:"How many NICs and scale set instances are written at once. If 0, 8."`
	ExcludeControlPlane bool   `yaml:"excludeMasterFromStandardLB" doc:"Keep control-plane Nodes out of the backend pools."`
	NoSNAT              bool   `yaml:"disableOutboundSNAT" doc:"Rules do not carry the Nodes' outbound traffic."`
	MostRules           int    `yaml:"maximumLoadBalancerRuleCount" doc:"No effect: it is for the Basic SKU."`
	PoolKind            string `yaml:"loadBalancerBackendPoolConfigurationType" doc:"nodeIPConfiguration or nodeIP. A pool that has members keeps its kind."`
	Preconfigured       string `yaml:"preConfiguredBackendPoolLoadBalancerTypes" doc:"internal, external or all: the load balancers whose backend pools hyperccm leaves to someone else."`
	ProbeMode           string `yaml:"clusterServiceLoadBalancerHealthProbeMode" doc:"servicenodeport, or shared for one probe of kube-proxy."`
	ProbePort           int    `yaml:"clusterServiceSharedLoadBalancerHealthProbePort" doc:"The port of the shared probe."`
	ProbePath           string `yaml:"clusterServiceSharedLoadBalancerHealthProbePath" doc:"The path of the shared probe."`

	Tags       string            `yaml:"tags" doc:"Tags, as a=b,c=d, for the load balancers, public IPs, Private Link services, security group and route table."`
	TagsMap    map[string]string `yaml:"tagsMap" doc:"Further tags, as a map. They override those of the key tags."`
	SystemTags string            `yaml:"systemTags" doc:"Prefixes, as a,b. If set, any tag of those resources that is not configured and starts with none of them is removed. With no tags configured, that holds only for public IPs and Private Link services."`

	unsupportedSettings `yaml:",inline"`
}

// serviceSettings are the `loadBalancer` section, which is hyperccm's own.
type serviceSettings struct {
	core.ServiceSettings `yaml:",inline"`
	AllowedAddresses     []core.CIDR `yaml:"allowedAddresses" doc:"Addresses that are not the cluster's, which Services may use: additional public IPs, and frontends or public IPs that others have made."`
	AllowedGroups        []string    `yaml:"allowedResourceGroups" doc:"Further resource groups in which Services may have public IPs or Private Link services, and from whose prefixes."`
	AllowedSubscriptions []string    `yaml:"allowedSubscriptions" doc:"Further subscriptions that a Private Link service may be visible to, or approve. * allows all."`
	AllowedSubnets       []string    `yaml:"allowedSubnets" doc:"Subnets beside subnetName, whose privateLinkServiceNetworkPolicies may be turned off for a Private Link service."`
}

// unsupportedSettings are read only to be refused.
type unsupportedSettings struct {
	Several        cloudconfig.Present `yaml:"multipleStandardLoadBalancerConfigurations"`
	Gateway        cloudconfig.Present `yaml:"serviceGatewayEnabled"`
	NetworkTenant  string              `yaml:"networkResourceTenantID"`
	AuxiliaryToken cloudconfig.Present `yaml:"auxiliaryTokenProvider"`
	EdgeName       cloudconfig.Present `yaml:"extendedLocationName"`
	EdgeType       cloudconfig.Present `yaml:"extendedLocationType"`
}

func defaultNetworkSettings() networkSettings {
	return networkSettings{
		SKU: "standard", ExcludeControlPlane: true, MostRules: 250, RouteWait: 30, PoolKind: "nodeIPConfiguration",
		ProbeMode: "servicenodeport", ProbePort: 10256, ProbePath: "/healthz",
	}
}

// serve gives a backend its balancer and router. A fault in these keys goes into NetworkErr
// and does not fail Open, because the Node controllers do without them.
func (s settings) serve(backend *core.Backend, file *config.File, conn *connection, group string) {
	keys := &keyChecker{file: file}
	s.refuseUnsupported(keys)
	c := s.planConfig(keys, conn.subscription, group)
	id := func(kind, key, name, groupKey, groupName string) string {
		if name = keys.name(key, name); name == "" {
			return ""
		}
		return c.ID(cmp.Or(keys.name(groupKey, groupName), group), kind, name)
	}
	c.Network = id("virtualNetworks", "vnetName", s.Network, "vnetResourceGroup", s.NetworkGroup)
	c.SecurityGroup = id("networkSecurityGroups",
		"securityGroupName", s.SecurityName, "securityGroupResourceGroup", s.SecurityGroup)
	table := id("routeTables", "routeTableName", s.RouteTable, "routeTableResourceGroup", s.RouteGroup)

	backend.SharedBalancer = newBalancer(conn, c, cmp.Or(max(s.MachineBatch, 0), writesAtOnce))
	if table != "" {
		backend.Router = &router{connection: conn, config: c, table: table, former: sets.New[string]()}
		backend.Routes = core.RouteSettings{
			Batch: time.Duration(s.RouteBatch) * time.Second,
			// As in cloud-provider-azure, a wait of 0 means the default.
			Settle: time.Duration(cmp.Or(s.RouteWait, defaultNetworkSettings().RouteWait)) * time.Second,
		}
	}
	slices.SortFunc(keys.faults, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	backend.NetworkErr = errors.Join(keys.faults...)
}

func (s settings) refuseUnsupported(keys *keyChecker) {
	isOtherTenant := s.NetworkTenant != "" && !strings.EqualFold(strings.TrimSpace(s.NetworkTenant), s.TenantID)
	for key, present := range map[string]cloudconfig.Present{
		"multipleStandardLoadBalancerConfigurations": s.Several,
		"serviceGatewayEnabled":                      s.Gateway,
		"networkResourceTenantID":                    cloudconfig.Present(isOtherTenant),
		"auxiliaryTokenProvider":                     s.AuxiliaryToken,
		"extendedLocationName":                       s.EdgeName,
		"extendedLocationType":                       s.EdgeType,
	} {
		if present {
			keys.refuse(key, "hyperccm does not support this")
		}
	}
	keys.choice("loadBalancerSku", s.SKU, "standard")
}

func (s settings) planConfig(keys *keyChecker, subscription, group string) plan.Config {
	poolKind := keys.choice("loadBalancerBackendPoolConfigurationType", s.PoolKind, "nodeIPConfiguration", "nodeIP")
	preconfigured := keys.choice("preConfiguredBackendPoolLoadBalancerTypes", s.Preconfigured,
		"internal", "external", "all")
	c := plan.Config{
		Subscription:       cmp.Or(strings.TrimSpace(s.NetworkSubscription), subscription),
		Group:              group,
		Location:           regionName(s.Location),
		BalancerName:       keys.name("loadBalancerName", s.BalancerName),
		BalancerGroup:      cmp.Or(keys.name("loadBalancerResourceGroup", s.BalancerGroup), group),
		Subnet:             keys.name("subnetName", s.Subnet),
		AllowedAddresses:   s.Services.AllowedAddresses,
		AllowedGroups:      s.Services.AllowedGroups,
		AllowedSubnets:     s.Services.AllowedSubnets,
		LinkGroup:          cmp.Or(keys.name("privateLinkServiceResourceGroup", s.LinkGroup), group),
		Zoneless:           s.isLimitedStack(),
		ControlPlaneServes: !s.ExcludeControlPlane,
		NoSNAT:             s.NoSNAT,
		PoolsByIP:          poolKind == "nodeip",
		Preconfigured: map[plan.Side]bool{
			plan.Public:   preconfigured == "external" || preconfigured == "all",
			plan.Internal: preconfigured == "internal" || preconfigured == "all",
		},
	}
	c.AllowedSubscriptions = append([]string{subscription, c.Subscription}, s.Services.AllowedSubscriptions...)
	isInvalid := func(id string) bool { return id != "*" && uuid.Validate(id) != nil }
	if slices.ContainsFunc(s.Services.AllowedSubscriptions, isInvalid) {
		keys.refuse("loadBalancer.allowedSubscriptions", `write the IDs of subscriptions, or "*"`)
	}
	if uuid.Validate(c.Subscription) != nil && s.NetworkSubscription != "" {
		keys.refuse("networkResourceSubscriptionID", "write the ID of a subscription")
	}
	if keys.choice("clusterServiceLoadBalancerHealthProbeMode", s.ProbeMode, "servicenodeport", "shared") == "shared" {
		if s.ProbePort < 0 || s.ProbePort > 65535 {
			keys.refuse("clusterServiceSharedLoadBalancerHealthProbePort", "write a port number")
		}
		defaults := defaultNetworkSettings()
		port := int32(cmp.Or(s.ProbePort, defaults.ProbePort)) //nolint:gosec // Checked above.
		c.SharedProbe = plan.NewSharedProbe(port, cmp.Or(s.ProbePath, defaults.ProbePath))
	}
	if tags, ok := plan.ParseTags(s.Tags); ok {
		maps.Copy(tags, s.TagsMap)
		c.Tags = tags
	} else {
		keys.refuse("tags", "write pairs such as a=b,c=d")
	}
	for prefix := range strings.SplitSeq(s.SystemTags, ",") {
		if prefix = strings.TrimSpace(prefix); prefix != "" {
			c.KeptTags = append(c.KeptTags, prefix)
		}
	}
	return c
}

// keyChecker collects what is wrong with the keys for Services and routes.
type keyChecker struct {
	file   *config.File
	faults []error
}

func (k *keyChecker) refuse(key, why string) { k.faults = append(k.faults, k.file.Fault(key, why)) }

// name returns the name of a resource, which may be empty.
func (k *keyChecker) name(key, value string) string {
	value = strings.TrimSpace(value)
	if value != "" && !plan.ValidName(value) {
		k.refuse(key, "write the resource's name alone")
	}
	return value
}

// choice returns one of the choices in lower case, or "".
func (k *keyChecker) choice(key, value string, choices ...string) string {
	value = strings.ToLower(strings.TrimSpace(value))
	if value != "" && !slices.ContainsFunc(choices, func(c string) bool { return strings.EqualFold(c, value) }) {
		k.refuse(key, "hyperccm supports only "+strings.Join(choices, " or "))
	}
	return value
}
