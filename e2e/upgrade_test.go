package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/hyperccm/hyperccm/charts"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
)

func TestUpgradeFromEachReleasedChartAndRollBack(t *testing.T) {
	t.Parallel()
	released, err := filepath.Glob(filepath.Join(Root(), "compat", "chart-*.tgz"))
	require.NoError(t, err)
	require.NotEmpty(t, released)
	for i, chart := range released {
		for _, version := range []string{"3", "4"} {
			t.Run(filepath.Base(chart)+"/Helm"+version, func(t *testing.T) {
				program := helm4
				if version == "3" {
					program = needTool(t, "helm")
				}
				upgradeFrom(t, program, chart, fmt.Sprint("hyperccm-", i, "-", version))
			})
		}
	}
}

func upgradeFrom(t *testing.T, program, chart, release string) {
	r := newVSphereRig(t)
	helm := func(args ...string) string { return runHelm(t, program, r.Cluster, args...) }
	spec := func() appsv1.DeploymentSpec {
		deployments := r.Client.AppsV1().Deployments(metav1.NamespaceSystem)
		deployment, err := deployments.Get(t.Context(), release, metav1.GetOptions{})
		require.NoError(t, err)
		return deployment.Spec
	}
	strategyAfter := func(values string) string {
		assert.Contains(t, helm("upgrade", release, chartDir, "--reuse-values", "--set="+values), "hyperccm check")
		assert.Equal(t, "localhost/hyperccm:"+charts.Version(), spec().Template.Spec.Containers[0].Image)
		if rolling := spec().Strategy.RollingUpdate; rolling != nil {
			return fmt.Sprintf("%s more, %s fewer", rolling.MaxSurge, rolling.MaxUnavailable)
		}
		return string(spec().Strategy.Type)
	}
	// With a Node to spare, the released chart chooses a rolling update.
	for _, name := range []string{"first", "second"} {
		r.Register(Kubelet{Name: name, Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}})
	}
	helm("install", release, chart, "--set-file=cloudConfig.inline="+WriteFile(t, "c", r.vc.CloudConfig()),
		"--set=kubeVip.enabled=true")
	before := spec()

	assert.Equal(t, "0 more, 1 fewer", strategyAfter("replicas=2"))
	assert.Equal(t, "Recreate", strategyAfter("replicas=1"))
	_, args := mount(t, r.Cluster, spec().Template.Spec)
	ccm := r.Run(Binary(), append(args, "--kubeconfig="+r.KubeconfigFor(release))...)
	r.join("worker")
	ccm.Stop()

	helm("rollback", release, "1")
	assert.Equal(t, before, spec())
	helm("uninstall", release)
}

func TestHelmTemplateGivesWhatHelmInstallDoes(t *testing.T) {
	t.Parallel()
	guest := clusters.guest(t)
	for _, name := range []string{"first", "second"} {
		guest.Register(Kubelet{Name: name, Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}})
	}
	const release, values = "same", "--set=cloudConfig.inline=a,kubeVip.enabled=true"
	runHelm(t, helm4, guest.Cluster, "install", release, chartDir, values)
	defer runHelm(t, helm4, guest.Cluster, "uninstall", release)
	rendered, err := helmTemplate(t, release, chartDir, values)
	require.NoError(t, err, rendered)
	installed := runHelm(t, helm4, guest.Cluster, "get", "manifest", release)
	assert.Equal(t, strings.Fields(rendered), strings.Fields(installed))
}

// No kubelet runs here, so each Pod that is bound to a Node is as one on a dead Node.
func TestAnUpgradeDoesNotWaitForAPodOnADeadNode(t *testing.T) {
	if _, err := ControllerManager(); err != nil {
		t.Skip("needs `make kubernetes`")
	}
	t.Parallel()
	cluster := newCluster(t)
	cluster.RunControllers(t, "deployment,replicaset")
	pods := cluster.Client.CoreV1().Pods(metav1.NamespaceSystem)
	awaitOnlyPod := func(tag string) (name string) {
		Until(t, "the only Pod has the tag "+tag, func() bool {
			list, err := pods.List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			if len(list.Items) != 1 {
				return false
			}
			name = list.Items[0].Name
			return strings.HasSuffix(list.Items[0].Spec.Containers[0].Image, tag)
		})
		return name
	}
	runHelm(t, helm4, cluster, "install", "hyperccm", chartDir, "--set=cloudConfig.inline=a,image.tag=old")
	binding := &v1.Binding{ObjectMeta: InSystem(awaitOnlyPod("old")), Target: v1.ObjectReference{Name: "dead"}}
	require.NoError(t, pods.Bind(t.Context(), binding, metav1.CreateOptions{}))
	runHelm(t, helm4, cluster, "upgrade", "hyperccm", chartDir, "--reuse-values", "--set=image.tag=new")
	awaitOnlyPod("new")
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
