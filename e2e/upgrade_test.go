package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/charts"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

func TestUpgradeFromTheReleasedChartKeepsAReplicaWhereItCan(t *testing.T) {
	t.Parallel()
	released, err := filepath.Glob(filepath.Join(Root(), "compat", "chart-*.tgz"))
	require.NoError(t, err)
	require.NotEmpty(t, released)
	for i, chart := range released {
		t.Run(filepath.Base(chart), func(t *testing.T) { upgradeFrom(t, chart, fmt.Sprint("hyperccm-", i)) })
	}
}

func upgradeFrom(t *testing.T, chart, name string) {
	t.Parallel()
	for _, version := range []string{"3", "4"} {
		t.Run("Helm"+version, func(t *testing.T) {
			program := filepath.Join(Root(), "bin", "helm")
			if version == "3" {
				program = needTool(t, "helm")
			}
			t.Parallel()
			guest, release := clusters.guest(t), name+"-"+version
			helm := func(args ...string) string {
				command := exec.CommandContext(t.Context(), program, append(args, "--namespace=kube-system")...)
				command.Env = []string{
					"HOME=" + t.TempDir(), "KUBECONFIG=" + WriteFile(t, "k", guest.AdminKubeconfig()),
				}
				output, err := command.CombinedOutput()
				require.NoError(t, err, "%s", output)
				return string(output)
			}
			strategyAfter := func(values string) string {
				assert.Contains(t, helm("upgrade", release, chartDir, "--reuse-values", "--set="+values),
					"hyperccm check")
				deployments := guest.Client.AppsV1().Deployments(metav1.NamespaceSystem)
				deployment, err := deployments.Get(t.Context(), release, metav1.GetOptions{})
				require.NoError(t, err)
				assert.Equal(t, "localhost/hyperccm:"+charts.Version(),
					deployment.Spec.Template.Spec.Containers[0].Image)
				if rolling := deployment.Spec.Strategy.RollingUpdate; rolling != nil {
					return fmt.Sprintf("%s more, %s fewer", rolling.MaxSurge, rolling.MaxUnavailable)
				}
				return string(deployment.Spec.Strategy.Type)
			}
			controlPlane := map[string]string{"node-role.kubernetes.io/control-plane": ""}
			guest.Register(Kubelet{Name: "first", Labels: controlPlane})
			guest.Register(Kubelet{Name: "worker"})
			guest.Register(Kubelet{Name: "dead", Labels: controlPlane, NotReady: true})
			guest.Register(Kubelet{Name: "second", Labels: controlPlane})
			guest.Edit("second", func(n *v1.Node) { n.Spec.Unschedulable = true })

			helm("install", release, chart, "--set=cloudConfig.inline=a")
			assert.Equal(t, "Recreate", strategyAfter("replicas=1"))
			guest.Edit("second", func(n *v1.Node) { n.Spec.Unschedulable = false })
			assert.Equal(t, "1 more, 0 fewer", strategyAfter("replicas=1"))
			assert.Equal(t, "0 more, 1 fewer", strategyAfter("replicas=2"))
			assert.Equal(t, "Recreate", strategyAfter("replicas=1,nodeSelector.pool=none"))
			helm("uninstall", release)
		})
	}
}

func TestChartPodOptions(t *testing.T) {
	t.Parallel()
	digest := "sha256:" + strings.Repeat("a", 64)
	pod := install(t, clusters.guest(t).Cluster, chartDir, "--set=cloudConfig.inline=a,image.digest="+digest,
		"--set=priorityClassName=ours,podSecurityContext.runAsUser=1000,podSecurityContext.fsGroup=7",
		"--set=dnsPolicy=None,dnsConfig.nameservers={192.0.2.53}")
	assert.True(t, strings.HasSuffix(pod.Containers[0].Image, "@"+digest), pod.Containers[0].Image)
	security := pod.SecurityContext
	assert.Equal(t, []any{"ours", int64(1000), int64(7), true, v1.DNSNone, []string{"192.0.2.53"}},
		[]any{
			pod.PriorityClassName, *security.RunAsUser, *security.FSGroup, *security.RunAsNonRoot,
			pod.DNSPolicy, pod.DNSConfig.Nameservers,
		})
	assert.Contains(t, pod.Tolerations, v1.Toleration{
		Key:               v1.TaintNodeUnreachable,
		Operator:          v1.TolerationOpExists,
		Effect:            v1.TaintEffectNoExecute,
		TolerationSeconds: new(int64(30)),
	})
}

func TestPushAsksForTheRegistryBeforeItBuilds(t *testing.T) {
	t.Parallel()
	advice := map[string]string{
		"": "Give the registry", "https://127.0.0.1:1/team": "make push REGISTRY=127.0.0.1:1/team",
	}
	for registry, want := range advice {
		folder := filepath.Join(t.TempDir(), "dist")
		push := exec.CommandContext(t.Context(), "make", "-C", Root(), "push", "REGISTRY="+registry, "DIST="+folder)
		output, err := push.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(output), want)
		assert.NoDirExists(t, folder)
	}
}

func TestTheWorkflowPassesActionlint(t *testing.T) {
	t.Parallel()
	workflow := filepath.Join(Root(), ".github", "workflows", "ci.yaml")
	output, err := exec.CommandContext(t.Context(), needTool(t, "actionlint"), workflow).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
