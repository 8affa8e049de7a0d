package e2e

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/hyperccm/hyperccm/charts"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

func TestDefaultsNeedNoFlag(t *testing.T) {
	r := newKubeVirtRig(t)
	ccm := r.Start(r.vms.CloudConfig())
	r.join("worker")

	leases := r.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Get(t.Context(), "cloud-controller-manager", metav1.GetOptions{})
	require.NoError(t, err)
	assert.NotEmpty(t, lease.Spec.HolderIdentity)
	assert.Contains(t, ccm.Log(), "the driver offers no routes")
	assert.NotContains(t, ccm.Log(), "forbidden")
	assert.NotRegexp(t, `(?m)^[EW]\d{4} `, ccm.Log())
	assert.NotContains(t, ccm.Log(), "v0.0.0")
	assert.Contains(t, ccm.Log(), "Version: "+charts.Version())

	assert.InDelta(t, r.vms.Requests(""),
		ccm.Metric("hyperccm_platform_requests_total", `backend="kubevirt"`, `code="200"`), 0)
	assert.InDelta(t, r.vms.Requests(""), ccm.Metric("hyperccm_platform_request_duration_seconds_count"), 0)
	assert.Equal(t, 4, r.vms.Requests(""), "a list and a watch each of VMs and VMIs")
}

func TestEveryKubeconfigShapeReachesThePlatform(t *testing.T) {
	r := newKubeVirtRig(t)
	kubeconfig := r.vms.Kubeconfig()
	asJSON, err := utilyaml.ToJSON([]byte(kubeconfig))
	require.NoError(t, err)
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }

	for name, c := range map[string]struct{ cloudConfig, provider string }{
		"inline-external": {r.vms.CloudConfig(), "external"},
		"inline-kubevirt": {r.vms.CloudConfig(), "kubevirt"},
		"context-only":    {kubevirtsim.CloudConfig(kubeconfig, `""`), "external"},
		"json":            {"kubeconfig: '" + string(asJSON) + "'\n", ""},
		"base64":          {"kubeconfig: " + base64.StdEncoding.EncodeToString([]byte(kubeconfig)) + "\n", ""},
		"path":            {"kubeconfig: " + WriteFile(t, "infra", windows(kubeconfig)) + "\n", ""},
		"global":          {"global:\n    " + strings.ReplaceAll(r.vms.CloudConfig(), "\n", "\n    "), ""},
		"bare":            {kubeconfig, "kubevirt"},
		"windows":         {windows("---\n# Saved by Notepad\n" + r.vms.CloudConfig()), ""},
	} {
		ccm := r.Start(c.cloudConfig, "--leader-elect=false", "--cloud-provider="+c.provider)
		r.join(name)
		assert.NotContains(t, ccm.Log(), "unknown key", name)
		ccm.Stop()
	}
}

func TestRunsWithThePeersArguments(t *testing.T) {
	r := newKubeVirtRig(t)
	ccm := r.Start(r.vms.CloudConfig()+"instanceV2: {}\n",
		"--cloud-provider=kubevirt", "--cluster-name=demo", "--authentication-skip-lookup=true",
		"--controllers=cloud-node,cloud-node-lifecycle,service,route", "--logging-format=json", "--v=6")
	r.join("worker")
	r.vms.SetIPs("worker", "192.0.2.2")
	r.Await("worker", InternalIPs("192.0.2.2"))

	ccm.Stop()
	assert.Contains(t, ccm.Log(), `unknown key, ignored; the nearest known key is \"instancesV2\"`)
	assert.NotContains(t, ccm.Log(), r.vms.Token)
	for line := range strings.Lines(ccm.Log()) {
		require.True(t, json.Valid([]byte(line)), line)
	}
}

func TestLifecycleControllerAlone(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: anIP})
	r.vms.Create(kubevirtsim.Machine{Name: "new", IPs: anIP})
	r.Register(Kubelet{Name: "worker", ProviderID: "kubevirt://worker", Initialised: true})
	r.Register(Kubelet{Name: "new"})
	r.start("", "--controllers=cloud-node-lifecycle").AwaitLog("another one must give Nodes their providerID")

	r.Await("worker", Recorded)
	r.Hold(settle, InternalIPs(), "worker")
	r.Await("new", Waiting, Problem(""))
	r.vms.Delete("worker")
	r.SetReady(false, "worker")
	r.AwaitDeleted("worker")
}

func TestInstancesCanBeTurnedOff(t *testing.T) {
	r := newKubeVirtRig(t)
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: anIP})
	r.Register(Kubelet{Name: "worker"})
	r.start("instancesV2:\n  enabled: false\n").AwaitLog("turns instances off")
	r.Hold(settle, Waiting, "worker")
}

func TestAMissingRightCostsOneFeatureAndOneWarning(t *testing.T) {
	r := newKubeVirtRig(t)
	kubeconfig := r.KubeconfigWith(Rule("get list watch update delete", "", "nodes"), Rule("patch", "", "nodes/status"))
	for _, name := range []string{"old-1", "old-2"} {
		r.vms.Create(kubevirtsim.Machine{Name: name, IPs: anIP})
		r.Register(Kubelet{Name: name, ProviderID: "kubevirt://" + name, Initialised: true})
	}
	ccm := r.start("", "--kubeconfig="+kubeconfig)
	r.join("new-1", "new-2")
	r.Await("new-1", Recorded)
	r.Await("old-1", InternalIPs(anIP...))

	// The record that could not be written still counts while the process lives.
	r.vms.Delete("old-1")
	r.SetReady(false, "old-1")
	r.AwaitDeleted("old-1")
	for _, right := range []string{"patch nodes in", "create and patch events", "list and watch services"} {
		assert.Equal(t, 1, strings.Count(ccm.Log(), "the permission to "+right), right)
	}
	assert.NotContains(t, ccm.Log(), "Server rejected event")
}

func TestARefusedUpdateIsExplainedAndRetried(t *testing.T) {
	r := newKubeVirtRig(t)
	account := r.NewAccount(t, metav1.NamespaceSystem)
	r.Grant(t, metav1.NamespaceSystem, account, "",
		Rule("get list watch create patch", "", "nodes nodes/status events services"))
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: anIP})
	r.Register(Kubelet{Name: "worker"})
	r.start("", "--kubeconfig="+r.KubeconfigFor(account))
	r.Await("worker", Waiting, Problem("UpdateRefused"), ProblemSays("cannot update"))

	r.Grant(t, metav1.NamespaceSystem, account, "", Rule("update", "", "nodes"))
	r.Await("worker", Initialised, Problem(""))
}

func TestBadInputStopsStartUp(t *testing.T) {
	t.Parallel()
	const secret = "hunter2hunter2"
	valid := kubevirtsim.CloudConfig(Kubeconfig("https://127.0.0.1:1", nil, secret, ""), "demo")
	file := func(content string) string { return "--cloud-config=" + WriteFile(t, "cloud.yaml", content) }

	for name, c := range map[string]struct{ args, want []string }{
		"no flag": {nil, []string{"--cloud-config is required"}},
		"missing": {
			[]string{"--cloud-config=" + filepath.Join(t.TempDir(), "cloud.yaml")},
			[]string{"cloud.yaml: ", "no such file"},
		},
		"directory": {[]string{"--cloud-config=" + t.TempDir()}, []string{"is a directory"}},
		"empty":     {[]string{file("# nothing\n")}, []string{"cloud.yaml: the cloud-config is empty"}},
		"oversized": {
			[]string{file(valid + strings.Repeat("#\n", 2<<20))}, []string{"cloud.yaml: ", "the limit is 4 MiB"},
		},
		"endless": {[]string{"--cloud-config=" + "/dev/zero"}, []string{"the limit is 4 MiB"}},
		"malformed": {
			[]string{file("namespace: demo\nnodes:\n\tdelete: false\n")}, []string{"cloud.yaml:3: invalid YAML", "tab"},
		},
		"several": {
			[]string{file("kubeconfig: " + secret + "\nnamespace: Not_A_Name\nnodes:\n  delete: " + secret +
				"\n  confirmAfter: 10\n")},
			[]string{
				"cloud.yaml:1: kubeconfig: ",
				"cloud.yaml:2: namespace: ",
				"cloud.yaml:4: nodes.delete: ",
				"cloud.yaml:5: nodes.confirmAfter: ",
			},
		},
		"contradicted": {
			[]string{file(valid), "--cloud-provider=azure"},
			[]string{"cloud.yaml:1: ", "for kubevirt", "--cloud-provider says azure"},
		},
		"no workers": {
			[]string{file(valid), "--concurrent-node-syncs=0"},
			[]string{"concurrent-node-syncs must be", "--kubeconfig"},
		},
		"unknown command": {[]string{"chek"}, []string{`unknown command "chek"; did you mean "check"?`}},
		"strict": {
			[]string{file(valid + "strict: true\ninstanceV2: {}\n")},
			[]string{"instanceV2: unknown key, which `strict` forbids"},
		},
		"unknown flag": {[]string{"--cloud-confg=x"}, []string{"unknown flag: --cloud-confg", "--help"}},
	} {
		t.Run(name, func(t *testing.T) {
			command := Command(t, c.args...)
			output, _ := command.CombinedOutput()
			assert.Equal(t, 1, command.ProcessState.ExitCode())
			for _, want := range c.want {
				assert.Equal(t, 1, strings.Count(string(output), want), "%q in:\n%s", want, output)
			}
			assert.NotContains(t, string(output), "goroutine")
			assert.NotContains(t, string(output), secret)
		})
	}
}

func TestHelpIsShortAndFlagsShowOurDefaults(t *testing.T) {
	t.Parallel()
	help, err := Command(t, "--help").Output()
	require.NoError(t, err)
	assert.Contains(t, string(help), "hyperccm nodes")
	assert.Less(t, strings.Count(string(help), "\n"), 25)

	command := Command(t, "flags")
	command.Stderr = os.Stderr
	output, err := command.Output()
	require.NoError(t, err)
	assert.Regexp(t, `--concurrent-node-syncs .*\(default 16\)`, string(output))
	assert.Regexp(t, `--kube-api-qps .*\(default 500\)`, string(output))
	assert.NotRegexp(t, `--webhook-secure-port int .*default`, string(output))
}
