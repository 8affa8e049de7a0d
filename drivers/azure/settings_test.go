package azure

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// oldKeys are those of cloud-provider-azure, apart from the four that every cloud-config here has.
const oldKeys = `
aadClientCertPassword aadClientCertPath aadClientSecret aadFederatedTokenFile aadMSIDataPlaneIdentityPath
auxiliaryTokenProvider availabilitySetsCacheTTLInSeconds cloud cloudConfigType cloudProviderBackoff
cloudProviderBackoffDuration cloudProviderBackoffExponent cloudProviderBackoffJitter cloudProviderBackoffRetries
cloudProviderRateLimit cloudProviderRateLimitBucket cloudProviderRateLimitBucketWrite cloudProviderRateLimitQPS
cloudProviderRateLimitQPSWrite clusterServiceLoadBalancerHealthProbeMode
clusterServiceSharedLoadBalancerHealthProbePath clusterServiceSharedLoadBalancerHealthProbePort disableAPICallCache
disableAvailabilitySetNodes disableAzureStackCloud disableOutboundSNAT enableIPTagMutationForExistingPublicIP
enableMigrateToIPBasedBackendPoolAPI enableMinimumRetryAfter enableVmssFlexNodes excludeMasterFromStandardLB
extendedLocationName extendedLocationType identitySystem listVmssVirtualMachinesWithoutInstanceView
loadBalancerBackendPoolConfigurationType loadBalancerBackendPoolUpdateIntervalInSeconds
loadBalancerCacheTTLInSeconds loadBalancerName loadBalancerResourceGroup loadBalancerSku location
maximumLoadBalancerRuleCount multipleStandardLoadBalancerConfigurations networkResourceSubscriptionID
networkResourceTenantID nodeInstanceNotFoundGracePeriodInSeconds nonVmssUniformNodesCacheTTLInSeconds
nsgCacheTTLInSeconds plsCacheTTLInSeconds preConfiguredBackendPoolLoadBalancerTypes primaryAvailabilitySetName
primaryScaleSetName privateLinkServiceResourceGroup publicIPCacheTTLInSeconds putVMSSVMBatchSize
resourceManagerEndpoint routeTableCacheTTLInSeconds routeTableName routeTableResourceGroup
routeUpdateIntervalInSeconds routeUpdateWaitingInSeconds securityGroupName securityGroupResourceGroup
serviceGatewayEnabled subnetName systemTags tags tagsMap useFederatedWorkloadIdentityExtension useInstanceMetadata
useManagedIdentityExtension userAgent userAssignedIdentityID vmCacheTTLInSeconds vmType vmssCacheTTLInSeconds
vmssFlexCacheTTLInSeconds vmssFlexVMCacheTTLInSeconds vmssVirtualMachinesCacheTTLInSeconds vnetName
vnetResourceGroup`

func TestEveryKeyOfTheOldCCMIsKnown(t *testing.T) {
	keys := strings.Fields(oldKeys)
	require.Len(t, keys, 86-4)
	_, warnings, _ := open(minimal(strings.Join(keys, ":\n")+":\nmisspelt:"), nil)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "misspelt")
}

func TestOnlyAnotherNetworkTenantIsRefused(t *testing.T) {
	for tenant, refused := range map[string]bool{strings.ToUpper(armsim.Tenant): false, "another": true} {
		backend, _, err := open(minimal(withSecret+"\nnetworkResourceTenantID: "+tenant), nil)
		require.NoError(t, err)
		assert.Equal(t, refused, backend.NetworkErr != nil, tenant)
	}
}

func TestTheOperatorsRateLimitHoldsForEachKindOfResource(t *testing.T) {
	l := newLab(t, armsim.Options{}).with(withSecret +
		"\ncloudProviderRateLimit: true\ncloudProviderRateLimitQPS: 0.0001\ncloudProviderRateLimitBucket: 2")
	l.Seed(armsim.VM{Group: group, Name: "vm"})
	// A call that would have to wait beyond its deadline fails at once.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range 2 {
		_, err := l.driver.List(ctx, l.driver.home)
		require.NoError(t, err)
	}
	_, err := l.driver.List(ctx, l.driver.home)
	assert.ErrorContains(t, err, "cloudProviderRateLimitQPS")
}
