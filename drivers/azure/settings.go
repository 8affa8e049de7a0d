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

// unusedKeys tune the inner workings of cloud-provider-azure, and mean nothing to hyperccm.
var unusedKeys = cloudconfig.IgnoredKeys{
	"vmType", "enableVmssFlexNodes", "disableAvailabilitySetNodes", "primary*SetName", "useInstanceMetadata",
	"cloudConfigType", "cloudProviderBackoff*", "*RateLimit", "*CacheTTLInSeconds", "userAgent",
	"loadBalancerBackendPoolUpdateIntervalInSeconds", "disableAPICallCache", "enableMinimumRetryAfter",
	"listVmssVirtualMachinesWithoutInstanceView", "identitySystem",
}

// handoverLease is the Lease of a cloud-provider-azure that is kept beside hyperccm for Services and routes.
const handoverLease = "cloud-controller-manager-services"

// Open returns the backend that a cloud-config describes. It makes no call to
// the platform.
func Open(file *config.File, instrument core.Instrument) (core.Backend, error) {
	s := settings{Unused: unusedKeys, networkSettings: defaultNetworkSettings()}
	nodes := core.DefaultNodeSettings()
	nodes.PollInterval = time.Minute
	nodes.OutOfService = true
	nodes.Addresses.AddHostname = true
	cloudconfig.DecodeAnyCase(file, &s, &nodes)
	unmanaged := labels.SelectorFromSet(labels.Set{"kubernetes.azure.com/managed": "false"})
	nodes.Unmanaged = append(nodes.Unmanaged, core.Selector{Selector: unmanaged})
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
	if !plan.ValidName(group) {
		file.Errorf("resourceGroup", "write the name of the resource group that holds the VMs")
	}
	resolve, manager := s.resolver(file)
	d := &driver{
		server:   serverOf(manager),
		labels:   nodes.Labels,
		home:     scopeOf(subscription, group),
		zoneless: s.isLimitedStack(),
		connection: &connection{
			subscription:  subscription,
			resolve:       resolve,
			newCredential: s.credential(file),
			versions:      s.versions(),
			http:          newHTTPClient(instrument),
			quota:         newQuota(),
			rateLimits:    newRateLimits(s.rateSettings),
			sleep:         sleep,
		},
	}
	file.CheckServices(s.Services.ServiceSettings)
	if slices.ContainsFunc(s.Services.AllowedGroups, func(group string) bool { return !plan.ValidName(group) }) {
		file.Errorf("loadBalancer.allowedResourceGroups", "write the names of resource groups")
	}
	if s.MigratePools {
		file.Warnf("enableMigrateToIPBasedBackendPoolAPI", "this has no effect: a pool that has members keeps its kind")
	}
	if s.ChangeIPTags {
		file.Warnf("enableIPTagMutationForExistingPublicIP",
			"this has no effect: a public IP keeps its IP tags, and its Service gets a Warning")
	}
	file.Claim("resourceGroup", "azure "+string(d.home))
	backend := core.Backend{
		Name: Name, Driver: d, Nodes: nodes, Services: s.Services.ServiceSettings,
		HandoverLease: handoverLease, AssignsPodCIDRs: true,
	}
	s.serve(&backend, file, d.connection, group)
	return backend, file.Err()
}
