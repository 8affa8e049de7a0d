package virt

import (
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/hyperccm/hyperccm/config"
	"github.com/hyperccm/hyperccm/core"
)

const testKubeconfig = `apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: k, user: u, namespace: from-context}}]
clusters: [{name: k, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: {token: SECRET}}]
`

// defaultVariant is like KubeVirt, but has no load balancer.
func defaultVariant() Variant {
	return Variant{
		Name:           "kubevirt",
		Nodes:          core.DefaultNodeSettings(),
		PrimaryNetwork: primaryIs("default"),
		Balancer:       func(BalancerOptions) core.Balancer { return nil },
	}
}

func open(text string) (*driver, []string, error) {
	file, err := config.Parse("f", []byte(text))
	if err != nil {
		return nil, nil, err
	}
	backend, err := Open(file, func(next http.RoundTripper) http.RoundTripper { return next }, defaultVariant())
	opened, _ := backend.Driver.(*driver)
	return opened, file.Warnings(), err
}

func inline(kubeconfig string) string {
	return "kubeconfig: |\n  " + strings.ReplaceAll(kubeconfig, "\n", "\n  ") + "\n"
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func inPod(t *testing.T) {
	realConfig, realFile := podConfig, podNamespaceFile
	t.Cleanup(func() { podConfig, podNamespaceFile = realConfig, realFile })
	podConfig = func() (*rest.Config, error) { return &rest.Config{Host: "https://127.0.0.1:2"}, nil }
	podNamespaceFile = write(t, t.TempDir(), "namespace", "from-pod\n")
}

func TestKubeconfigAndNamespace(t *testing.T) {
	inPod(t)
	encoded := base64.StdEncoding.EncodeToString([]byte(testKubeconfig + "#"))
	dir := t.TempDir()
	write(t, dir, "token", "SECRET")
	namingTokenFile := strings.Replace(testKubeconfig, "token: SECRET", "tokenFile: token", 1)
	withTokenFile := write(t, dir, "kubeconfig", namingTokenFile)
	noNamespace := strings.Replace(testKubeconfig, ", namespace: from-context", "", 1)
	wrapped := encoded[:76] + "\n" + strings.TrimRight(encoded[76:], "=")

	for name, c := range map[string]struct{ text, host, namespace string }{
		"inline":           {inline(testKubeconfig), "127.0.0.1:1", "from-context"},
		"namespace wins":   {inline(testKubeconfig) + "namespace: given", "127.0.0.1:1", "given"},
		"no namespace":     {inline(noNamespace), "127.0.0.1:1", "default"},
		"nested":           {strings.Replace(inline(testKubeconfig), " |", "", 1), "127.0.0.1:1", "from-context"},
		"base64":           {"kubeconfig: " + encoded, "127.0.0.1:1", "from-context"},
		"base64, wrapped":  {inline(wrapped), "127.0.0.1:1", "from-context"},
		"relative file":    {"kubeconfig: " + withTokenFile, "127.0.0.1:1", "from-context"},
		"global":           {"global: {kubeconfig: " + encoded + ", namespace: given}", "127.0.0.1:1", "given"},
		"bare":             {testKubeconfig + "nodes: {delete: false}", "127.0.0.1:1", "from-context"},
		"in-cluster":       {"kubeconfig: ''\nnamespace: given", "127.0.0.1:2", "given"},
		"in-cluster, bare": {"instancesV2: {enabled: true}", "127.0.0.1:2", "from-pod"},
	} {
		t.Run(name, func(t *testing.T) {
			d, _, err := open(c.text)
			require.NoError(t, err)
			assert.Equal(t, c.host, d.client.RESTClient().Get().URL().Host)
			assert.Equal(t, []core.Scope{core.Scope(c.namespace)}, d.Scopes())
		})
	}
}

func TestBadKubeconfigNamesTheCauseAndNoSecret(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	edited := func(old, replacement string) string {
		return inline(strings.Replace(testKubeconfig, old, replacement, 1))
	}
	for text, want := range map[string]string{
		"namespace: a":              "not in a Pod",
		"kubeconfig: /no/such/file": "f:1: kubeconfig: cannot read /no/such/file: no such file",
		"kubeconfig: SECRET":        "f:1: kubeconfig: this is neither a kubeconfig",

		edited("current-context: c", ""):                                "has no current-context",
		edited("current-context: c", "current-context: x"):              "not among its contexts",
		edited("cluster: k", "cluster: x"):                              "no server",
		edited("user: u", "user: x"):                                    "lacks the user",
		edited("SECRET}}]", "SECRET"):                                   "not valid YAML near its own line",
		edited("token: SECRET", "token: *SECRET"):                       "malformed",
		edited("token: SECRET", "client-key-data: SECRET"):              "malformed",
		edited("https://", "https://u:SECRET@[/"):                       "server is no URL",
		edited("https://", "bob:SECRET/pw@"):                            "server is no URL",
		edited("token: ", "client-key: "):                               "client-key must be the path",
		edited("token: ", "tokenFile: "):                                "tokenFile must be the path",
		edited(`:1"`, `:1", certificate-authority-data: U0VDUkVU`):      "cannot be used",
		inline(testKubeconfig) + "namespace: a\nglobal: {namespace: b}": "global.namespace: this differs",
	} {
		_, _, err := open(text)
		if assert.ErrorContains(t, err, want, text) {
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}

func TestEverySampleLoads(t *testing.T) {
	const samples = "../../../../shared/samples/"
	if _, err := os.Stat(samples); err != nil {
		t.Skip("needs the samples of other projects' cloud-configs, which are not part of this one")
	}
	inPod(t)
	peers, _ := filepath.Glob(samples + "kubevirt/*")
	kubermatic, _ := filepath.Glob(samples + "machine-controller/kubevirt-*")
	require.NotEmpty(t, kubermatic)
	const infraKubeconfig = "kubeconfig: " + samples + "kubevirt/infra-kubeconfig.yaml"
	kubeconfigPath := regexp.MustCompile(`(?m)^kubeconfig: /.*$`)
	namespaceLine := regexp.MustCompile(`(?m)^(?:    )?namespace: ((?:demo|tenant|cluster).*)$`)
	for _, path := range append(peers, kubermatic...) {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		text := kubeconfigPath.ReplaceAllString(string(content), infraKubeconfig)
		d, warnings, err := open(text)
		require.NoError(t, err, path)
		assert.NotContains(t, strings.Join(warnings, "\n"), "unknown key", path)

		namespace := "from-context"
		if named := namespaceLine.FindStringSubmatch(text); named != nil {
			namespace = named[1]
		}
		assert.Equal(t, options{
			namespace:     namespace,
			labels:        core.DefaultNodeSettings().Labels,
			zones:         !strings.Contains(text, "zoneAndRegionEnabled: false"),
			instanceTypes: !strings.Contains(text, "enableInstanceTypes: false"),
		}, d.options, path)
	}
}

func FuzzParseProviderID(f *testing.F) {
	for _, seed := range []string{
		"kubevirt://a", "kubevirt://a.b", "kubevirt://", "kubevirt://a/b", "kubevirt://..",
		"kubevirt://a?watch=1", "KUBEVIRT://a", "rke2://a",
	} {
		f.Add(seed)
	}
	d := &driver{variant: defaultVariant(), options: options{namespace: "ns"}}
	f.Fuzz(func(t *testing.T, providerID string) {
		if ref, ok := d.Parse(providerID); ok {
			// The name becomes part of a URL.
			require.Regexp(t, `^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`, ref.ID)
			require.Equal(t, core.Scope("ns"), ref.Scope)
			require.Equal(t, providerID, "kubevirt://"+ref.ID)
		}
	})
}
