package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/util/cert"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/internal/simulators/armsim"
)

// azureInstaller is how one installer runs cloud-provider-azure. In its texts, $NAME is a value or a file of the test.
type azureInstaller struct {
	args, cloudConfig string
	permissions       []rbacv1.PolicyRule
	// podCIDRs matches the ranges that the Node is given. If it is empty, another controller gives them.
	podCIDRs string
	// routes is how many the Node gets.
	routes int
}

const (
	// azureChartArgs are those that cloud-provider-azure's chart passes whatever its values are.
	azureChartArgs = "--cloud-provider=azure --cluster-name=orchard --controllers=*,-cloud-node " +
		"--leader-elect=true --route-reconciliation-period=10s --v=2 "
	// azureJSON starts each installer's azure.json. It differs from a real one
	// only in the cloud, and in the short wait for routes.
	azureJSON = `{"cloud": "$CLOUD", "resourceManagerEndpoint": "$ARM", "routeUpdateWaitingInSeconds": 1,
		"tenantId": "$TENANT", "subscriptionId": "$SUBSCRIPTION",
		"aadClientId": "$CLIENT", "aadClientSecret": "$SECRET",
		"resourceGroup": "Orchard-RG", "location": "westeurope",
		"vnetName": "vnet", "vnetResourceGroup": "Network-RG", "subnetName": "nodes",
		"securityGroupName": "nsg", "securityGroupResourceGroup": "Network-RG",
		"useManagedIdentityExtension": false, "useInstanceMetadata": true, `
)

// azureChartPermissions are those of cloud-provider-azure's chart, which allow
// neither getting a Service nor reviewing a token.
var azureChartPermissions = []rbacv1.PolicyRule{
	Rule("*", "", "nodes"), Rule("patch", "", "nodes/status"), Rule("create patch update", "", "events"),
	Rule("list patch update watch", "", "services services/status"),
	Rule("create get list watch update", "", "serviceaccounts endpoints"),
	Rule("get list update watch", "", "persistentvolumes"), Rule("get list watch", "", "secrets"),
	Rule("get create update", "coordination.k8s.io", "leases"),
	Rule("get list watch", "discovery.k8s.io", "endpointslices"),
	{
		Verbs:         []string{"get", "list", "watch"},
		APIGroups:     []string{""},
		Resources:     []string{"configmaps"},
		ResourceNames: []string{"extension-apiserver-authentication"},
	},
}

var azureInstallers = map[string]azureInstaller{
	"Helm chart": {
		args: azureChartArgs + "--allocate-node-cidrs=true --cloud-config=$CONFIG " +
			"--cluster-cidr=10.244.0.0/16 --configure-cloud-routes=true",
		cloudConfig: azureJSON + `"routeTableName": "routes", "loadBalancerSku": "standard"}`,
		permissions: azureChartPermissions, podCIDRs: `^\[10\.244\.\d+\.0/24\]$`, routes: 1,
	},
	"Cluster API": {
		args: azureChartArgs + "--allocate-node-cidrs=true --cloud-config=$CONFIG " +
			"--cluster-cidr=10.244.0.0/16,2001:db8:42::/56 --configure-cloud-routes=true",
		cloudConfig: azureJSON + `"routeTableName": "routes", "vmType": "vmss",
			"loadBalancerSku": "Standard", "loadBalancerName": "",
			"maximumLoadBalancerRuleCount": 250, "enableVmssFlexNodes": true, "cloudProviderBackoff": true,
			"loadBalancerRateLimit": {"cloudProviderRateLimit": true,
			"cloudProviderRateLimitQPS": 1.5, "cloudProviderRateLimitBucket": 10}}`,
		permissions: azureChartPermissions, podCIDRs: `^\[10\.244\.\d+\.0/24 2001:db8:42:.*/64\]$`, routes: 2,
	},
	"Rancher RKE2": {
		args: azureChartArgs + "--allocate-node-cidrs=false --cloud-config= " +
			"--cloud-config-secret-name=azure-cloud-config --cluster-cidr= " +
			"--configure-cloud-routes=false --enable-dynamic-reloading=true",
		cloudConfig: azureJSON + `"primaryAvailabilitySetName": "orchard",
			"routeTableResourceGroup": "Orchard-RG", "cloudProviderBackoff": false,
			"loadBalancerSku": "standard", "excludeMasterFromStandardLB": false,}`,
		permissions: azureChartPermissions,
	},
	// Each controller then runs under the role that Kubernetes has for it, whatever the process itself may do.
	"Gardener": {
		args: "--allocate-node-cidrs=false --cloud-provider=azure --cloud-config=$CONFIG " +
			"--cluster-cidr=10.244.0.0/16 --cluster-name=orchard --concurrent-service-syncs=1 " +
			"--configure-cloud-routes=true --controllers=*,-cloud-node --route-reconciliation-period=10s " +
			"--authentication-kubeconfig=$KUBECONFIG --authorization-kubeconfig=$KUBECONFIG " +
			"--leader-elect=true --tls-cert-file=$CERT --tls-private-key-file=$KEY " +
			"--tls-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_AES_128_GCM_SHA256 " +
			"--use-service-account-credentials --v=2",
		cloudConfig: `aadClientId: "$CLIENT"
aadFederatedTokenFile: "$TOKEN"
useFederatedWorkloadIdentityExtension: true
tenantId: "$TENANT"
subscriptionId: "$SUBSCRIPTION"
cloud: "$CLOUD"
resourceManagerEndpoint: "$ARM"
location: "westeurope"
resourceGroup: "Orchard-RG"
routeTableName: "routes"
routeUpdateWaitingInSeconds: 1
securityGroupName: "nsg"
securityGroupResourceGroup: "Network-RG"
subnetName: "nodes"
vnetName: "vnet"
vnetResourceGroup: "Network-RG"
loadBalancerSku: "standard"
cloudProviderBackoff: true
cloudProviderBackoffJitter: 1.0
cloudProviderRateLimit: true
cloudProviderRateLimitQPS: 10
cloudProviderRateLimitBucket: 100
cloudProviderRateLimitQPSWrite: 10
cloudProviderRateLimitBucketWrite: 100
`,
		permissions: []rbacv1.PolicyRule{Rule("*", "*", "*")}, routes: 1,
	},
}

// install runs hyperccm under cloud-provider-azure's command.
func (r *azureServiceRig) install(installer azureInstaller) *Process {
	t := r.t
	certificate, key, err := cert.GenerateSelfSignedCertKey("cloud-controller-manager", nil, nil)
	require.NoError(t, err)
	values := map[string]string{
		"CLOUD":        armsim.Name,
		"ARM":          r.arm.URL(),
		"TENANT":       armsim.Tenant,
		"SUBSCRIPTION": armsim.Subscription,
		"CLIENT":       armsim.ClientID,
		"SECRET":       armsim.Secret,
		"TOKEN":        WriteFile(t, "token", armsim.FederatedToken),
		"CERT":         WriteFile(t, "tls.crt", string(certificate)),
		"KEY":          WriteFile(t, "tls.key", string(key)),
		"KUBECONFIG":   r.KubeconfigWith(installer.permissions...),
	}
	expand := func(text string) string { return os.Expand(text, func(name string) string { return values[name] }) }
	values["CONFIG"] = WriteFile(t, "cloud-config", expand(installer.cloudConfig))
	secret := &v1.Secret{
		ObjectMeta: InSystem("azure-cloud-config"),
		StringData: map[string]string{"cloud-config": expand(installer.cloudConfig)},
	}
	require.NoError(t, r.Objects.Create(t.Context(), secret))
	t.Cleanup(func() { assert.NoError(t, r.Objects.Delete(context.WithoutCancel(t.Context()), secret)) })

	command := filepath.Join(t.TempDir(), "cloud-controller-manager")
	require.NoError(t, os.Symlink(Binary(), command))
	var args []string
	for arg := range strings.FieldsSeq(installer.args + " --kubeconfig=$KUBECONFIG") {
		args = append(args, expand(arg))
	}
	return r.Run(command, args...)
}

func TestAzuresInstallersStartHyperccmUnchanged(t *testing.T) {
	t.Parallel()
	for name, installer := range azureInstallers {
		t.Run(name, func(t *testing.T) {
			r := newAzureServiceRig(t, armsim.Options{})
			// With every installer, it is cloud-node-manager that initialises the Nodes.
			vm := dualStackVM(armsim.Uniform, 10)
			id, vmID := r.azure.seed(vm)
			r.Register(Kubelet{Name: "worker", UUID: vmID, ProviderID: azureProviderID(id), Initialised: true})
			r.EditStatus("worker", func(node *v1.Node) {
				for _, ip := range vm.NICs[0].IPs {
					node.Status.Addresses = append(node.Status.Addresses, v1.NodeAddress{
						Type: v1.NodeInternalIP, Address: ip.Private,
					})
				}
			})
			goneID, goneVMID := r.azure.seed(dualStackVM(armsim.Standalone, 11))
			r.Register(Kubelet{Name: "gone", UUID: goneVMID, ProviderID: azureProviderID(goneID), Initialised: true})
			if installer.podCIDRs == "" {
				r.assign("worker", "10.244.7.0/24")
			}

			ccm := r.install(installer)
			r.Await("gone", Recorded)
			r.arm.Delete(goneID)
			r.SetReady(false, "gone")
			r.AwaitDeleted("gone")
			service := r.expose("web", nil)
			r.serves(service, stranger, 80, "10.1.0.10")
			assert.NoError(t, anonymousHealth(t, ccm), "the liveness probe")
			if installer.podCIDRs != "" {
				assert.Regexp(t, installer.podCIDRs, fmt.Sprint(r.Await("worker", hasPodCIDRs).Spec.PodCIDRs))
			}
			if installer.routes > 0 {
				r.Await("worker", networkUnavailable(v1.ConditionFalse))
			}
			Eventually(t, func() error {
				if routes := r.routes(); len(routes) != installer.routes {
					return fmt.Errorf("the routes are %q, want %d", routes, installer.routes)
				}
				return nil
			})
			r.delete(service)
			assert.NotContains(t, ccm.Log(), "forbidden")
			assert.NotContains(t, ccm.Log(), "unknown key")
		})
	}
}

// anonymousHealth asks as the kubelet does, with no credentials and any certificate.
func anonymousHealth(t *testing.T, ccm *Process) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, ccm.URL("/healthz"), nil)
	require.NoError(t, err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/healthz answers %s", response.Status)
	}
	return nil
}
