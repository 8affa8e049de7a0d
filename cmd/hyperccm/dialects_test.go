package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/drivers/azure"
	"github.com/hyperccm/hyperccm/drivers/harvester"
	"github.com/hyperccm/hyperccm/drivers/kubevirt"
	"github.com/hyperccm/hyperccm/drivers/proxmox"
	"github.com/hyperccm/hyperccm/drivers/vsphere"
	"github.com/hyperccm/hyperccm/internal/cloudconfig"
)

// opener has the drivers of this program. The flag is the value of --cloud-provider.
func opener(flag string) cloudconfig.Opener {
	all := cloudconfig.Drivers{}
	for name, driver := range drivers {
		all[name] = cloudconfig.Driver{Open: driver.Open, Dialect: driver.Dialect}
	}
	noCalls := func(http.RoundTripper) http.RoundTripper { return nil }
	return cloudconfig.Opener{Drivers: all, Provider: flag, Instrument: func(string) core.Instrument { return noCalls }}
}

// recognise returns the driver that a cloud-config is for, or else why that is not clear.
func recognise(text, flag string) (string, error) {
	offline := opener(flag)
	offline.Offline = true
	opened, err := offline.Open("f", []byte(text), nil)
	if opened.Provider() != "" {
		return opened.Provider(), nil
	}
	return "", err
}

func TestADialectIsRecognised(t *testing.T) {
	const kubeconfig = "clusters:\n- cluster: {server: x}\n"
	for _, c := range []struct{ text, flag, want string }{
		{text: "kubeconfig: ''", flag: "external", want: kubevirt.Name},
		{text: "global: {kubeconfig: x}", want: kubevirt.Name},
		{text: kubeconfig, want: harvester.Name},
		{text: kubeconfig, flag: "kubevirt", want: kubevirt.Name},
		{text: "namespace: a\nprovider: Harvester", want: harvester.Name},
		{text: "clusters:\n- url: x\n", want: proxmox.Name},
		{text: "global: {insecureFlag: true}\nvcenter: {a: {}}\nloadBalancer: {}\nnodes: {}", want: vsphere.Name},
		{text: "global: {server: a, user: b}", want: vsphere.Name},
		{text: "; Ours\n[Global]\nsecret-name = a\n[VirtualCenter \"b\"]", want: vsphere.Name},
		{text: `{"TenantID": "x"}`, want: azure.Name},
		{text: "provider: external\nnamespace: a", flag: "kubevirt", want: kubevirt.Name},
		{text: "nodes: {}", flag: "kubevirt", want: kubevirt.Name},
		{text: `{"tenantId": "t", "aadClientSecret": "a //b\" /*c"}`, want: azure.Name},
		{text: "{tenantId: t, url: https://example.com/*} # See // here", want: azure.Name},
	} {
		got, err := recognise(c.text, c.flag)
		assert.NoError(t, err, c.text)
		assert.Equal(t, c.want, got, c.text)
	}
}

func TestAFileOfNoClearPlatformIsExplained(t *testing.T) {
	for _, c := range []struct{ text, flag, want string }{
		{"nodes: {}", "", "f:1: no key shows which platform"},
		{
			"clusters:\n- url: x\n", "kubevirt",
			"f:1: clusters: this makes it a cloud-config for proxmox, but --cloud-provider says kubevirt",
		},
		{"provider: azure", "proxmox", "f:1: provider: the file says azure, but --cloud-provider says proxmox"},
		{"namespace: a\ntenantId: b", "", "f:2: tenantId: this key is for azure, but line 1 has one for kubevirt"},
		{"namespace: a", "aws", "--cloud-provider=aws is unknown"},
		{"vcenter: {a: {}}", "vsphere-paravirtual", "--cloud-provider=vsphere-paravirtual is Supervisor mode"},
		{"provider: [kubevirt]", "", "f:1: provider: no such provider"},
		{"write_files: []", "", "cloud-init user data"},
		{"kind: Secret", "", "manifest of a Secret"},
		{
			"cluster:\n- url: https://pve\n", "",
			`f:1: cluster: unknown key, and no other shows which platform this is for; did you mean "clusters"?`,
		},
		{"replicaCount: 1\nconfig:\n  clusters: []\n", "", "f:2: config: this makes it the values of a Helm chart"},
		{"cloudConfigPath: /etc/cloud-config\n", "", "f:1: cloudConfigPath: this makes it the values of a Helm chart"},
		{"{\n  // Production\n  \"tenantId\": \"t\"\n}", "", "f:2: JSON has no // or /* comments"},
		{"{\n  \"tenantId\": \"t\", // Production\n  \"a\": 1\n}", "", "f:2: JSON has no // or /* comments"},
		{"/* Production */\n{\"tenantId\": \"t\"}", "", "f:1: JSON has no // or /* comments"},
	} {
		_, err := recognise(c.text, c.flag)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestEverySampleIsRecognised(t *testing.T) {
	var paths []string
	for _, folder := range []string{"azure", "harvester", "kubevirt", "machine-controller", "proxmox", "vsphere"} {
		found, _ := filepath.Glob("../../../shared/samples/" + folder + "/*.*")
		paths = append(paths, found...)
	}
	if len(paths) == 0 {
		t.Skip("needs the samples of other projects' cloud-configs, which are not part of this one")
	}
	for _, path := range paths {
		want := filepath.Base(filepath.Dir(path))
		switch name := filepath.Base(path); {
		case want == "machine-controller":
			want, _, _ = strings.Cut(name, "-")
		case name == "infra-kubeconfig.yaml":
			want = harvester.Name
		case name == "generate-addon-user-data.yaml":
			want = ""
		}
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		got, _ := recognise(string(text), "external")
		assert.Equal(t, want, got, path)
	}
}
