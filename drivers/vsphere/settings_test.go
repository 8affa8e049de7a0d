package vsphere_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hyperccm/hyperccm/core"
	"github.com/hyperccm/hyperccm/internal/simulators/vspheresim"
)

const login = "global: {user: u, password: hunter2}\n"

func servers(d core.Driver) (found []string) {
	for _, scope := range d.Scopes() {
		found = append(found, fmt.Sprint(scope, "=", d.(core.ServerLister).Servers(scope)[0]))
	}
	return found
}

func TestEachVCenterIsAScope(t *testing.T) {
	for text, want := range map[string]string{
		login + "vcenter: {VC.example.com: {}}":                                  "VC.example.com=vc.example.com:443",
		login + "vcenter: {b: {server: '2001:db8::1', port: 8443}, a: {}}":       "a=a:443 b=[2001:db8::1]:8443",
		login + "vcenter: {a: {datacenters: x}, b: {server: a, datacenters: y}}": "a=a:443 b=a:443",

		"global: {server: g, user: u, password: p, port: 1}":                   "g=g:1",
		"global: {server: g, user: u, password: p}\nvcenter: {a: {}}":          "a=a:443 g=g:443",
		"global: {server: g, user: u, password: p}\nvcenter: {a: {server: g}}": "a=g:443",

		"[Global]\nUSER=u\npassword=p\nport = \"\"\n[virtualcenter \"a\"]\nport =\n[Workspace]\nserver = w": "a=a:443",
	} {
		backend, file, err := tryOpen(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, strings.Join(servers(backend.Driver), " "), text)
		assert.Empty(t, file.Warnings(), text)
	}
}

func TestBadSettingsAreRefusedByTheirKey(t *testing.T) {
	const one = login + "vcenter: {a: {}}\n"
	const ini = "[Global]\nuser = u\npassword = hunter2\nserver = a\n"
	for text, want := range map[string]string{
		login:                                                         "vcenter: name at least one vCenter",
		one + "loadBalancer: {size: SMALL}":                           ":3: loadBalancer: this asks for NSX-T",
		one + "loadBalancerClass: {public: {}}":                       ":3: loadBalancerClass: this asks for NSX-T",
		one + "route: {routerPath: /infra/t1}":                        ":3: route.routerPath: this asks for NSX-T",
		ini + "[LoadBalancer]\nsize = SMALL":                          ":5: loadBalancer: this asks for NSX-T",
		ini + "[LoadBalancerClass \"public\"]":                        ":5: loadBalancerClass: this asks for NSX-T",
		ini + "[Route]\nrouter-path = /infra/t1":                      ":6: route.routerPath: this asks for NSX-T",
		ini + "port = https":                                          ":5: global.port: write a whole number",
		ini + "port = 70000":                                          ":5: global.port: write a port",
		ini + "password = \"hunter2":                                  ":5: invalid INI",
		ini + "ip-family = ipv4,ipv5":                                 ":5: global.ipFamily: write ipv4, ipv6 or both",
		ini + "thumbprint = 00:11":                                    ":5: global.thumbprint: write the 32 bytes",
		ini + "ca-file = /no/such/file":                               ":5: global.caFile: cannot be read",
		ini + "secret-name = s":                                       "global.secretNamespace: name the namespace",
		one + "nodes: {internalNetworkSubnetCidr: '192.0.2.0/24,x'}":  ":3: nodes.internalNetworkSubnetCidr: ",
		"vcenter: {a: {}}":                                            "vcenter.a: there are no credentials",
		"vcenter: {a: {user: u}}":                                     "vcenter.a: there are no credentials",
		login + "vcenter: {a: {server: 'https://u:hunter2@a/sdk'}}":   "vcenter.a.server: write the vCenter's host",
		login + "vcenter: {a: {}, b: {server: a}}":                    "vcenter.b: line 2 has this name or these",
		login + "vcenter: {a: {user: '-----BEGIN CERTIFICATE-----'}}": "vcenter.a.user: the user is a certificate",
	} {
		_, _, err := tryOpen(text)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestSettingsWithNoEffectAreWarnedOf(t *testing.T) {
	for more, want := range map[string]string{
		"nsxt: {host: n}":   "nsxt: hyperccm does not talk to NSX-T",
		"labels: {zone: z}": "labels: zone and region count only together",
		"nodes: {internalVmNetworkName: a, addresses: {oneInternal: true}}": "nodes.addresses: internal, external",
		"loadBalancer: {}\nroute: {}":                                       "",
	} {
		_, file, err := tryOpen(login + "vcenter: {a: {}}\n" + more)
		require.NoError(t, err, more)
		warnings := strings.Join(file.Warnings(), "\n")
		assert.Contains(t, warnings, want)
		assert.Equal(t, want == "", warnings == "", warnings)
	}
}

func TestTheEnvironmentOverridesTheFile(t *testing.T) {
	vc := start(t)
	vc.Create(vspheresim.Machine{Name: "a", UUID: anID})
	vc.SetTags("dc-east", zone("a"), region("east"))
	t.Setenv("VSPHERE_LABEL_ZONE", "k8s-zone")
	t.Setenv("VSPHERE_LABEL_REGION", "k8s-region")
	t.Setenv("VSPHERE_PASSWORD", "changes no vCenter of the file")
	t.Setenv("SKIP_NODE_DELETION", "")
	text := cloudConfig(vc) + "labels: {zone: other, region: another}"
	assert.Equal(t, "a", only(t, open(t, text)).Zone)
	backend, _, _ := tryOpen(text)
	assert.False(t, backend.Nodes.Delete)

	t.Setenv("VSPHERE_VCENTER_WEST", "west.example.com")
	_, _, err := tryOpen(text)
	assert.ErrorContains(t, err, "the variable VSPHERE_VCENTER_WEST adds a vCenter")
}

func TestAnINIFileLogsInHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	vc := start(t)
	vc.SetPassword(`fake;pass"word#1\`)
	clean := fmt.Sprintf("; Ours\n[Global]\nuser = %s\npassword = \"fake;pass\\\"word#1\\\\\" # Rotated\n"+
		"insecure-flag\n\n"+
		"[VirtualCenter \"lab\"]\nserver = \"%s\"\nport = %d\ndatacenters = \"dc-east, /europe/dc-west\"\n",
		vspheresim.User, vc.Address().Addr(), vc.Address().Port())
	var utf16 strings.Builder
	for _, b := range []byte(clean) {
		utf16.Write([]byte{b, 0})
	}
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean,
		"UTF-16": "\xff\xfe" + utf16.String(), "no final newline": strings.TrimSpace(clean),
		"indented": strings.ReplaceAll(clean, "\n", " \n\t"), "a Latin-1 comment": "; \xe9\n" + clean,
	} {
		_, err := open(t, text).List(t.Context(), scope)
		assert.NoError(t, err, name)
	}
}

func TestEverySampleLoads(t *testing.T) {
	paths, _ := filepath.Glob("../../../shared/samples/vsphere/*.*")
	if len(paths) == 0 {
		t.Skip("needs the samples of other projects' cloud-configs, which are not part of this one")
	}
	authority := writeAuthority(t, start(t))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		_, file, err := tryOpen(regexp.MustCompile(`/etc/cloud/\S+\.pem`).ReplaceAllString(string(text), authority))
		require.NoError(t, err, path)
		assert.Empty(t, file.Warnings(), path)
	}
}
