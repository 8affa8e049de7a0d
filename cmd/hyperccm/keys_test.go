package main

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/davecgh/go-spew/spew"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"github.com/hyperccm/hyperccm/drivers/azure"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/drivers/libvirt"
	"github.com/hyperccm/hyperccm/drivers/proxmox"
	"github.com/hyperccm/hyperccm/drivers/vsphere"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// A key is read if setting it changes what its driver builds. The drivers make no call when they are opened.

const loopbackKubeconfig = "current-context: c, contexts: [{name: c, context: {cluster: c}}], " +
	"clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]"

var bases = map[string]string{
	kubevirt.Name:  "{kubeconfig: {" + loopbackKubeconfig + "}}",
	harvester.Name: "{" + loopbackKubeconfig + "}",
	proxmox.Name:   "{clusters: [{region: r, url: 'https://127.0.0.1:1', token_id: a@b!c, token_secret: s}]}",
	azure.Name: "{subscriptionId: 22222222-2222-4222-8222-222222222222, resourceGroup: g, " +
		"useManagedIdentityExtension: true}",
	libvirt.Name: "{hosts: [{name: h, uri: 'qemu:///system'}]}",
	vsphere.Name: "{vcenter: {v: {}}, global: {user: u, password: p}}",
}

// samples holds a value for each key that takes only certain ones.
var samples = map[string]string{
	"loadBalancer.staticRanges":          "192.0.2.0/28",
	"clusters[0].url":                    "https://127.0.0.1:2",
	"clusters[0].fallback_urls":          "https://127.0.0.1:2",
	"features.provider":                  "capmox",
	"features.network.mode":              "qemu",
	"features.network.external_ip_cidrs": "192.0.2.0/24",
	"features.network.ip_sort_order":     "192.0.2.0/24",
	"loadBalancer.allowedAddresses":      "192.0.2.0/28",
	"loadBalancer.allowedVMPorts":        "443",
	"loadBalancer.formerClusterUIDs":     "44444444-4444-4444-8444-444444444444",
	"global.ipFamily":                    "ipv6",
	"vcenter.v.ipFamily":                 "ipv6",
	"subscriptionId":                     "33333333-3333-4333-8333-333333333333",
}

var limited = map[string]string{"cloudProviderRateLimit": "true", "cloudProviderRateLimitQPS": "1"}

// companions holds the keys without which another means nothing.
var companions = map[string]map[string]string{
	"labels.zone":            {"labels.region": "a"},
	"labels.region":          {"labels.zone": "a"},
	"loadBalancer.classOnly": {"loadBalancer.class": "a"},
	"disableAzureStackCloud": {
		"cloud": "AzureStackCloud", "resourceManagerEndpoint": "https://127.0.0.1:2",
	},
	"vnetResourceGroup":                               {"vnetName": "a"},
	"securityGroupResourceGroup":                      {"securityGroupName": "a"},
	"routeUpdateWaitingInSeconds":                     {"routeTableName": "a"},
	"routeUpdateIntervalInSeconds":                    {"routeTableName": "a"},
	"cloudProviderRateLimit":                          {"cloudProviderRateLimitQPS": "1"},
	"cloudProviderRateLimitQPS":                       {"cloudProviderRateLimit": "true"},
	"cloudProviderRateLimitQPSWrite":                  {"cloudProviderRateLimit": "true"},
	"cloudProviderRateLimitBucket":                    limited,
	"cloudProviderRateLimitBucketWrite":               limited,
	"routeTableResourceGroup":                         {"routeTableName": "a"},
	"clusterServiceSharedLoadBalancerHealthProbePort": {"clusterServiceLoadBalancerHealthProbeMode": "shared"},
	"clusterServiceSharedLoadBalancerHealthProbePath": {"clusterServiceLoadBalancerHealthProbeMode": "shared"},
}

func TestEveryDocumentedKeyIsRead(t *testing.T) {
	for provider, base := range bases {
		plain, keys := openWith(t, provider, base, nil)
		again, _ := openWith(t, provider, base, nil)
		require.True(t, plain == again,
			"%s: two dumps of one cloud-config differ, so every key would seem to be read", provider)
		for _, key := range keys {
			// The tests of rotation show that credentials are read. Azure's endpoints are held by
			// a function, which no dump can look into; its driver's tests reach the simulator through them.
			isEndpoint := key.Path == "cloud" || key.Path == "resourceManagerEndpoint"
			// So are vSphere's rules for addresses, which its driver's tests try one by one.
			isRule := strings.HasPrefix(key.Path, "nodes.")
			isOthers := strings.HasPrefix(key.Doc, "Harvester only") && provider != harvester.Name
			if key.Live || isEndpoint || isRule || isOthers || strings.HasPrefix(key.Doc, "No effect") {
				continue
			}
			t.Run(provider+"/"+key.Path, func(t *testing.T) {
				without, _ := openWith(t, provider, base, companions[key.Path])
				values := map[string]string{key.Path: anotherValue(key)}
				maps.Copy(values, companions[key.Path])
				with, _ := openWith(t, provider, base, values)
				assert.False(t, with == without, "%s: %s changes nothing", key.Path, values[key.Path])
			})
		}
	}
}

func anotherValue(key cloudconfig.Key) string {
	if sample, given := samples[key.Path]; given {
		return sample
	}
	switch key.Type {
	case "boolean":
		return map[string]string{"true": "false", "false": "true"}[key.Value]
	case "integer", "number":
		return "777"
	case "map":
		return "{a: b}"
	}
	return "other"
}

// openWith returns all that the driver has built, as text, and its documented keys.
func openWith(t *testing.T, provider, base string, values map[string]string) (string, []cloudconfig.Key) {
	var root map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(base), &root))
	for path, text := range values {
		section, names := root, strings.Split(path, ".")
		for _, name := range names[:len(names)-1] {
			if list, listed := strings.CutSuffix(name, "[0]"); listed {
				section = section[list].([]any)[0].(map[string]any)
				continue
			} else if section[name] == nil {
				section[name] = map[string]any{}
			}
			section = section[name].(map[string]any)
		}
		var value any
		require.NoError(t, yaml.Unmarshal([]byte(text), &value))
		section[names[len(names)-1]] = value
	}
	text, err := yaml.Marshal(root)
	require.NoError(t, err)
	opened, err := opener(provider).Open("f", text, nil)
	require.NoError(t, err)
	dump := spew.ConfigState{
		DisablePointerAddresses: true, DisableCapacities: true, DisableMethods: true,
		SortKeys: true, MaxDepth: dumpDepth,
	}
	return addresses.ReplaceAllString(dump.Sdump(opened.Backends[0]), ""), opened.Blocks[0].DriverKeys()
}

// dumpDepth reaches the drivers' settings, but not the schemes inside their clients, which are huge.
const dumpDepth = 6

// addresses fits the pointers in a dump, which differ each time.
var addresses = regexp.MustCompile(`0x[0-9a-f]+`)
