package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// probe asks as the kubelet does, with no credentials.
func probe(ccm *Process, path string) func() error {
	return func() error {
		_, err := ccm.Get(path, "")
		return err
	}
}

func awaitNotReady(t *testing.T, ccm *Process, cause string) {
	t.Helper()
	Eventually(t, probe(ccm, "/healthz"))
	Eventually(t, func() error {
		require.ErrorContains(t, probe(ccm, "/readyz")(), "503")
		return matches("Not ready, as .*"+regexp.QuoteMeta(cause), ccm.Log())
	})
}

func TestAStandbyIsReadyOnlyOnceItHasReachedThePlatform(t *testing.T) {
	r := newProxmoxRig(t, 9)
	start := func(entry string) *Process { return r.Start("clusters:\n" + entry) }
	leader := start(r.pve.entry())
	r.join("worker")
	Eventually(t, probe(leader, "/readyz"))

	standby := start(strings.Replace(r.pve.entry(), pveToken, "late@pve!t", 1))
	awaitNotReady(t, standby, "check token_id and token_secret")
	r.pve.SetAccount(pvesim.Account{ID: "late@pve!t", Secret: pveSecret, ACL: map[string][]string{"/": {"VM.Audit"}}})
	Eventually(t, probe(standby, "/readyz"))
	assert.Zero(t, standby.Metric("leader_election_master_status"))
	assert.Positive(t, leader.Metric("leader_election_master_status"))

	r.pve.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	r.SetReady(false, "worker")
	r.Await("worker", Problem("PlatformUnreadable"))
	for _, path := range []string{"/readyz", "/healthz"} {
		assert.NoError(t, probe(leader, path)())
	}
	assert.ErrorContains(t, probe(leader, "/metrics")(), "403")
}

func TestNotReadyWithoutTheAPIServer(t *testing.T) {
	r := newProxmoxRig(t, 9)
	unreachable := WriteFile(t, "k", Kubeconfig("https://127.0.0.1:1", r.Admin.CAData, "token", ""))
	awaitNotReady(t, r.Start("clusters:\n"+r.pve.entry(), "--kubeconfig="+unreachable), "apiServer.host")
	awaitNotReady(t, r.Start("clusters:\n"+r.pve.entry(), "--kubeconfig="+r.KubeconfigWith(Rule("get", "", "pods"))),
		"deploy/rbac.yaml")
}

func TestANodeWithNoIPIsAStandingProblem(t *testing.T) {
	r := newProxmoxRig(t, 9)
	cloudConfig := "clusters:\n" + r.pve.entry()
	r.add("worker", pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: map[string][]string{"eth0": anIP}}, "")
	output, code := inspect(t, r.Guest, cloudConfig, "check")
	assert.Zero(t, code, output)
	assert.Regexp(t, `warning +Node worker +NoAddress: .*--node-ip`, output)

	ccm := r.start("")
	r.Await("worker", Initialised, Problem("NoAddress"), ProblemSays("VM.GuestAgent.Audit"), ProblemSays("--node-ip"))
	Eventually(t, func() error { return ccm.MetricAbove(0, "hyperccm_node_problems", `reason="NoAddress"`) })
	ccm.Stop()
	output, code = inspect(t, r.Guest, cloudConfig, "nodes")
	assert.Equal(t, 1, code, output)

	r.pve.grant("VM.GuestAgent.Audit")
	r.start("")
	r.Await("worker", InternalIPs(anIP...), Problem(""))
}

func awaitGauge(t *testing.T, ccm *Process, want float64, name string, labels ...string) {
	t.Helper()
	Eventually(t, func() error {
		if got := ccm.Metric(name, labels...); got != want {
			return fmt.Errorf("%s%v is %v, want %v", name, labels, got, want)
		}
		return nil
	})
}

func TestGaugesCountProblemsWhileTheyLast(t *testing.T) {
	r := newKubeVirtServiceRig(t)
	r.worker("kept", anIP[0])
	ccm := r.startWith("nodes: {delete: false, confirmAfter: 300ms}\n")
	r.Await("kept", Initialised)
	r.vms.Delete("kept")
	r.SetReady(false, "kept")
	misdirected := r.expose("web", func(s *v1.Service) {
		metav1.SetMetaDataAnnotation(&s.ObjectMeta, backendKey, "none")
	})
	gauges := map[string]string{
		"hyperccm_nodes_kept":       "DeletionDisabled",
		"hyperccm_node_problems":    "DeletionDisabled",
		"hyperccm_service_problems": "SyncLoadBalancerFailed",
	}
	for name, reason := range gauges {
		awaitGauge(t, ccm, 1, name, reason)
	}

	require.NoError(t, r.Objects.Delete(t.Context(), misdirected))
	require.NoError(t, r.Objects.Delete(t.Context(), r.Node("kept").Node))
	for name := range gauges {
		awaitGauge(t, ccm, 0, name)
	}
}

// installHosted installs the chart beside the VMs, as for Cluster API.
func installHosted(t *testing.T, r kubevirtRig, hosting *Cluster, values ...string) v1.PodSpec {
	guest, err := os.ReadFile(r.KubeconfigFor("hyperccm"))
	require.NoError(t, err)
	secret := &v1.Secret{
		ObjectMeta: InSystem(r.vms.Name + "-guest"),
		Data:       map[string][]byte{"value": guest},
	}
	require.NoError(t, hosting.Objects.Create(t.Context(), secret))
	return install(t, hosting, chartDir, append(values, "--set=hosted.kubeconfigSecret="+secret.Name)...)
}

func TestHostedMetricsTakeATokenOfTheHostingCluster(t *testing.T) {
	r := newKubeVirtRig(t)
	hosting := clusters.guest(t)
	pod := installHosted(t, r, hosting.Cluster, "--set=metrics.serviceMonitor=true",
		"--set-file=cloudConfig.inline="+WriteFile(t, "c", r.vms.CloudConfig()))
	root, args := mount(t, hosting.Cluster, pod)

	// This plays the kubelet, which mounts the Pod's token, and the cluster's DNS.
	configMaps := hosting.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	configMap, err := configMaps.Get(t.Context(), pod.ServiceAccountName, metav1.GetOptions{})
	require.NoError(t, err)
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	token := hosting.Token(t, metav1.NamespaceSystem, pod.ServiceAccountName)
	kubeconfig := strings.NewReplacer(
		"https://kubernetes.default.svc", hosting.Admin.Host,
		account+"ca.crt", WriteFile(t, "ca", string(hosting.Admin.CAData)),
		account+"token", WriteFile(t, "token", token),
	).Replace(configMap.Data["kubeconfig"])
	require.NoError(t, os.WriteFile(root+"/etc/hosting/kubeconfig", []byte(kubeconfig), 0o600))

	prometheus := hosting.NewAccount(t, metav1.NamespaceSystem)
	hosting.Apply(t, `# Prometheus may read metrics.
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: `+prometheus+`},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:monitoring"},
  subjects: [{kind: ServiceAccount, name: `+prometheus+`, namespace: kube-system}]}`)
	r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: anIP})
	r.Register(Kubelet{Name: "worker"})
	ccm := r.Run(Binary(), args...)
	r.Await("worker", Initialised)
	metrics, err := ccm.Get("/metrics", hosting.Token(t, metav1.NamespaceSystem, prometheus))
	require.NoError(t, err)
	assert.Contains(t, metrics, "hyperccm_node_matches_total")
}
