package azure

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure/internal/plan"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// settings is the azure.json of cloud-provider-azure and machine-controller.
type settings struct {
	SubscriptionID string `yaml:"subscriptionId" doc:"Required."`
	ResourceGroup  string `yaml:"resourceGroup" doc:"Required. A Node's providerID, or its label kubernetes.azure.com/resource-group, adds another group."`
	NotFoundGrace  int    `yaml:"nodeInstanceNotFoundGracePeriodInSeconds" doc:"Raises nodes.deletionGrace."`

	Services serviceSettings `yaml:"loadBalancer"`

	cloudSettings    `yaml:",inline"`
	identitySettings `yaml:",inline"`
	networkSettings  `yaml:",inline"`
	rateSettings     `yaml:",inline"`

	// These two would change what cloud-provider-azure does, and so get a warning.
	MigratePools cloudconfig.Present `yaml:"enableMigrateToIPBasedBackendPoolAPI"`
	ChangeIPTags cloudconfig.Present `yaml:"enableIPTagMutationForExistingPublicIP"`

	Unused cloudconfig.IgnoredKeys `yaml:"*"`
}

// unusedKeys tune what we do otherwise.
var unusedKeys = cloudconfig.IgnoredKeys{
	"vmType", "enableVmssFlexNodes", "disableAvailabilitySetNodes", "primary*SetName", "useInstanceMetadata",
	"cloudConfigType", "cloudProviderBackoff*", "*RateLimit", "*CacheTTLInSeconds", "userAgent",
	"loadBalancerBackendPoolUpdateIntervalInSeconds", "disableAPICallCache", "listVmssVirtualMachinesWithoutInstanceView", "enableMinimumRetryAfter",
	"privateLinkServiceResourceGroup", "identitySystem",
}

// handoverLease is that of a cloud-provider-azure which is kept beside hyperccm for Services and routes.
const handoverLease = "cloud-controller-manager-services"

// Open returns the backend that a cloud-config describes. It makes no call to
// the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	s, nodes := settings{Unused: unusedKeys, networkSettings: defaultNetworkSettings()}, core.DefaultNodeSettings()
	nodes.PollInterval, nodes.OutOfService, nodes.Addresses.AddHostname = time.Minute, true, true
	cloudconfig.DecodeAnyCase(file, &s, &nodes)
	nodes.Unmanaged = append(nodes.Unmanaged, core.Selector{Selector: labels.SelectorFromSet(labels.Set{managedLabel: "false"})})
	if !file.Has("nodes.deletionGrace") {
		nodes.DeletionGrace = max(nodes.DeletionGrace, time.Duration(s.NotFoundGrace)*time.Second)
	}

	s.TenantID = strings.TrimSpace(cmp.Or(file.Getenv("AZURE_TENANT_ID"), s.TenantID))
	s.ClientID = strings.TrimSpace(cmp.Or(file.Getenv("AZURE_CLIENT_ID"), s.ClientID))
	s.ClientSecret = cmp.Or(file.Getenv("AZURE_CLIENT_SECRET"), s.ClientSecret)
	if tokenFile := file.Getenv("AZURE_FEDERATED_TOKEN_FILE"); tokenFile != "" {
		s.UseWorkloadIdentity, s.FederatedTokenFile = true, tokenFile
	}

	subscription, group := strings.ToLower(strings.TrimSpace(s.SubscriptionID)), strings.TrimSpace(s.ResourceGroup)
	if uuid.Validate(subscription) != nil {
		file.Errorf("subscriptionId", "write the ID of the subscription, as `az account show` gives it")
	}
	if !validName.MatchString(group) {
		file.Errorf("resourceGroup", "write the name of the resource group that holds the VMs")
	}
	resolve, manager := s.resolver(file)
	link := newConnection(subscription, resolve, s.credential(file), s.versions(), s.rateSettings, instrument)
	d := &driver{
		server:       serverOf(manager),
		subscription: subscription,
		labels:       nodes.Labels,
		home:         scopeOf(subscription, group),
		zoneless:     s.isLimitedStack(),
		connection:   link,
	}
	file.CheckServices(s.Services.ServiceSettings)
	if slices.ContainsFunc(s.Services.AllowedGroups, func(group string) bool { return !plan.ValidName(group) }) {
		file.Errorf("loadBalancer.allowedResourceGroups", "write the names of resource groups")
	}
	if s.MigratePools {
		file.Warnf("enableMigrateToIPBasedBackendPoolAPI", "this has no effect: a pool that has members keeps its kind")
	}
	if s.ChangeIPTags {
		file.Warnf("enableIPTagMutationForExistingPublicIP", "this has no effect: a public IP keeps its IP tags, and its Service gets a Warning")
	}
	file.Claim("resourceGroup", "azure "+string(d.home))
	backend := core.Backend{
		Name: Name, Driver: d, Nodes: nodes, Services: s.Services.ServiceSettings,
		HandoverLease: handoverLease, AssignsPodCIDRs: true,
	}
	s.serve(&backend, file, d, group)
	return backend, file.Err()
}
