package proxmox

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const oneCluster = "clusters:\n- {region: lab, url: 'https://127.0.0.1:1', " + withToken + "}\n"

func TestTheAPIPathIsOptional(t *testing.T) {
	for url, want := range map[string]string{
		"https://pve:8006":                 "https://pve:8006/api2/json",
		"https://pve:8006/api2/json/":      "https://pve:8006/api2/json",
		"https://pve:8006/#v1:0:18:4:::::": "https://pve:8006/api2/json",
		"http://proxy/pve/api2":            "http://proxy/pve/api2/json",
	} {
		backend, _, err := open(fmt.Sprintf("clusters: [{region: lab, url: %q, %s}]", url, withToken))
		require.NoError(t, err)
		assert.Equal(t, []string{want}, backend.Driver.(*driver).regions["lab"].api.endpoints)
	}
}

func TestFeaturesMapOntoTheCoresSettings(t *testing.T) {
	backend, warnings, err := open(oneCluster + `
features:
  force_update_labels: true
  network:
    mode: qemu
    ipv6_support_disabled: true
    external_ip_cidrs: "203.0.113.0/24 nonsense,!10.0.0.0/8"
    ip_sort_order: [192.0.2.0/24, "10.0.0.0/8, !10.244.0.0/16"]
`)
	require.NoError(t, err)
	policy := backend.Nodes.Addresses
	assert.Equal(t, "[203.0.113.0/24] [192.0.2.0/24 10.0.0.0/8] [::/0 10.244.0.0/16]",
		fmt.Sprint(policy.External, policy.Prefer, policy.Exclude))
	assert.True(t, policy.AlwaysAskGuest)
	assert.True(t, backend.Nodes.FollowMigration)
	assert.Len(t, warnings, 2)
}

func TestBadSettingsNameTheLineAndNoSecret(t *testing.T) {
	cluster := func(keys string) string { return "clusters:\n- {region: lab, url: 'https://pve', " + keys + "}" }
	for text, want := range map[string]string{
		"clusters: []": "f:1: clusters: list at least one",
		oneCluster + oneCluster[len("clusters:\n"):]:        "f:3: clusters[1].region: line 2 has this region too",
		"clusters:\n- {url: 'https://pve'}":                 "f:2: clusters[0].region: name the cluster",
		"clusters:\n- {url: 'pve:8006'}":                    "f:2: clusters[0].url: write the address",
		"clusters:\n- {url: 'https://root:SECRET@pve'}":     "with no login in it",
		cluster(withToken + ", fallback_urls: [SECRET]"):    "clusters[0].fallback_urls[0]: write the address",
		cluster("insecure: true"):                           "f:2: clusters[0]: give one kind of credentials",
		cluster(withToken + ", password: SECRET"):           "give one kind of credentials",
		cluster("username: root, password: SECRET"):         "with its realm",
		cluster("token_id: a@b!c"):                          "token_secret: give either this or token_secret_file",
		cluster("token_id: a@b!c=SECRET, token_secret: x"):  "write it as user@realm!name",
		cluster(withToken + ", ca_data: SECRET"):            "ca_data: this holds no certificate",
		cluster(withToken + ", ca_file: SECRET"):            "ca_file: cannot be read: no such file",
		cluster(withToken + ", ca_data: x, insecure: true"): "insecure: this would ignore",
		oneCluster + "features: {network: {mode: SECRET}}":  "f:3: features.network.mode: write default, qemu or auto",
		oneCluster + "features: {network: auto}":            "f:3: features.network: this is a single value",
	} {
		_, _, err := open(text)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}
