package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hyperccm/hyperccm/e2e/internal/estate"
	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
)

var (
	chartDir = filepath.Join(Root(), "charts", "hyperccm")
	helm4    = filepath.Join(Root(), "bin", "helm")
)

// runHelm runs one version of Helm on kube-system, and returns what it printed.
func runHelm(t *testing.T, program string, cluster *Cluster, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, append(args, "--namespace=kube-system")...)
	command.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + WriteFile(t, "k", cluster.AdminKubeconfig())}
	var complaint strings.Builder
	command.Stderr = &complaint
	output, err := command.Output()
	require.NoError(t, err, "%s", &complaint)
	return string(output)
}

func helmTemplate(t *testing.T, release, chart string, args ...string) (string, error) {
	command := exec.CommandContext(t.Context(), helm4,
		append([]string{"template", release, chart, "--namespace=kube-system"}, args...)...)
	command.Env = []string{"HOME=" + t.TempDir()}
	output, err := command.CombinedOutput()
	return string(output), err
}

// install applies a rendered chart, and returns its Pod as the API server keeps it.
func install(t *testing.T, cluster *Cluster, chart string, args ...string) v1.PodSpec {
	release := "hyperccm-" + rand.String(5)
	manifest, err := helmTemplate(t, release, chart, args...)
	require.NoError(t, err, manifest)
	// These kinds are the Prometheus operator's, which no test cluster has.
	documents := slices.DeleteFunc(strings.Split(manifest, "\n---\n"), func(document string) bool {
		return strings.Contains(document, "monitoring.coreos.com")
	})
	cluster.Apply(t, strings.Join(documents, "\n---\n"))
	var deployment appsv1.Deployment
	key := client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: release}
	require.NoError(t, cluster.Objects.Get(t.Context(), key, &deployment))
	return deployment.Spec.Template.Spec
}

// mount plays the kubelet: it writes the Pod's cloud-config and kubeconfig below a new root, and
// returns that with the container's arguments, whose paths lead there.
func mount(t *testing.T, cluster *Cluster, pod v1.PodSpec) (root string, args []string) {
	return mountIn(t, cluster, metav1.NamespaceSystem, pod)
}

func mountIn(t *testing.T, cluster *Cluster, namespace string, pod v1.PodSpec) (root string, args []string) {
	root = t.TempDir()
	for i, volume := range pod.Volumes {
		mounted := pod.Containers[0].VolumeMounts[i]
		require.Equal(t, volume.Name, mounted.Name)
		require.NoError(t, os.MkdirAll(root+mounted.MountPath, 0o755))
		write := func(item v1.KeyToPath, data []byte) {
			require.NoError(t, os.WriteFile(filepath.Join(root, mounted.MountPath, item.Path), data, 0o600))
		}
		switch core := cluster.Client.CoreV1(); {
		case volume.Secret != nil:
			secret, err := core.Secrets(namespace).Get(t.Context(), volume.Secret.SecretName, metav1.GetOptions{})
			require.NoError(t, err)
			for _, item := range volume.Secret.Items {
				write(item, secret.Data[item.Key])
			}
		case volume.ConfigMap != nil:
			configMap, err := core.ConfigMaps(namespace).Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
			require.NoError(t, err)
			for _, item := range volume.ConfigMap.Items {
				write(item, []byte(configMap.Data[item.Key]))
			}
		}
	}
	for _, arg := range pod.Containers[0].Args {
		args = append(args, strings.Replace(arg, "=/etc/", "="+root+"/etc/", 1))
	}
	return root, args
}

func TestChartServesEveryDriver(t *testing.T) {
	t.Parallel()
	for name, newStand := range stands {
		t.Run(name, func(t *testing.T) {
			s := newStand(t)
			separate := map[bool]string{true: "true", false: "false"}[name == "harvester" || name == "proxmox"]
			pod := install(t, s.Cluster, chartDir, "--set-file=cloudConfig.inline="+WriteFile(t, "c", s.cloudConfig),
				"--set=useServiceAccountCredentials="+separate)
			_, args := mount(t, s.Cluster, pod)
			s.register(false)
			// The kubeconfig stands in for the Pod's own token.
			ccm := s.Run(Binary(), append(args, "--kubeconfig="+s.KubeconfigFor(pod.ServiceAccountName))...)
			s.stopAndDelete()
			s.AwaitDeleted("deleted")
			assert.Positive(t, ccm.Metric("hyperccm_node_matches_total"))
			assert.NotRegexp(t, "forbidden|grant hyperccm", ccm.Log())
		})
	}
}

func TestChartGrantsTheRightsOfAFailoverOnlyWhereItIsOn(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		cloudConfig, set string
		granted          bool
	}{
		{"namespace: a", "", false},
		{"nodes: {outOfService: true}", "", true},
		{"nodes: {fence: yes}", "", true},
		{"backends: [{name: a}, {name: b, nodes: {outOfService: true}}]", "", true},
		{"{nodes: {outOfService: true}, backends: [{name: a, nodes: {outOfService: false}}]}", "", false},
		{`{"subscriptionId": "a"}`, "", true},
		{"{subscriptionId: a, nodes: {outOfService: false}}", "", false},
		{"namespace: a", "true", true},
		{"nodes: {outOfService: true}", "false", false},
	} {
		manifest, err := helmTemplate(t, "hyperccm", chartDir, "--set=rbac.failover="+c.set,
			"--set-file=cloudConfig.inline="+WriteFile(t, "c", c.cloudConfig))
		require.NoError(t, err, manifest)
		for _, right := range []string{"pods/status", "volumeattachments", "kube-node-lease"} {
			assert.Equal(t, c.granted, strings.Contains(manifest, right), "%s with %+v", right, c)
		}
	}
}

func TestChartFailsANodeOver(t *testing.T) {
	r := newFailoverRig(t, "kubevirt", "a", "b")
	cloudConfig := WriteFile(t, "c", r.vms.CloudConfig()+failoverOn)
	pod := install(t, r.Cluster, chartDir, "--set-file=cloudConfig.inline="+cloudConfig)
	_, args := mount(t, r.Cluster, pod)
	ccm := r.Run(Binary(), append(args, "--kubeconfig="+r.KubeconfigFor(pod.ServiceAccountName))...)
	r.Await("a", Initialised)
	r.PlayDatabase("a", "b")
	r.pullThePlug(r.AwaitDatabaseOff(""))
	r.AwaitDatabaseOff("a")
	r.vms.Start("a")
	r.Await("a", untainted)
	assert.NotRegexp(t, "forbidden|grant hyperccm", ccm.Log())
}

func TestChartServesSeveralBackends(t *testing.T) {
	r := newEstateRig(t)
	values := "cloudConfig:\n  nodes: {labels: {host: false}}\n  " +
		strings.ReplaceAll(r.CloudConfig(), "\n", "\n  ") + "\n"
	pod := install(t, r.Cluster, chartDir, "--values="+WriteFile(t, "v", values))
	_, args := mount(t, r.Cluster, pod)
	for _, driver := range estate.Drivers {
		r.add(driver, driver)
	}
	r.Run(Binary(), append(args, "--kubeconfig="+r.KubeconfigFor(pod.ServiceAccountName))...)
	for _, driver := range estate.Drivers {
		r.Await(driver, Initialised, onBackend(driver), Label(hostLabel, ""))
	}

	hosted, err := helmTemplate(t, "a", chartDir, "--values="+WriteFile(t, "v", values),
		"--set=credentialSecrets={pve}",
		"--set=hosted.kubeconfigSecret=s,hosted.kubevirtNamespace=east,hosted.moreKubevirtNamespaces={west}")
	require.NoError(t, err, hosted)
	rendered := []string{
		`namespace: "east"`, `namespace: "west"`, `mountPath: "/etc/hyperccm-secrets/pve"`, `secretName: "pve"`,
	}
	for _, text := range rendered {
		assert.Contains(t, hosted, text)
	}
}

func TestChartServesLoadBalancers(t *testing.T) {
	t.Parallel()
	for _, separate := range []string{"true", "false"} {
		t.Run("useServiceAccountCredentials="+separate, func(t *testing.T) {
			r := newHarvesterServiceRig(t)
			pod := install(t, r.Cluster, chartDir,
				"--set-file=cloudConfig.inline="+WriteFile(t, "c", r.vms.Kubeconfig()),
				"--set=kubeVip.enabled=true,clusterName=demo,useServiceAccountCredentials="+separate,
				"--set=global.cattle.systemDefaultRegistry=mirror.example.com,image.pullSecrets={mirror}",
				"--set=extraTolerations[0].key=ours,kubeVip.tolerations[0].key=its",
				"--set=kubeVip.affinity.podAntiAffinity."+
					"requiredDuringSchedulingIgnoredDuringExecution[0].topologyKey=zone")
			kubeVIP := &appsv1.DaemonSet{ObjectMeta: InSystem(pod.ServiceAccountName + "-kube-vip")}
			onHostNetwork := func(d *appsv1.DaemonSet) bool { return d.Spec.Template.Spec.HostNetwork }
			vip := await(t, r.Objects, kubeVIP, onHostNetwork).Spec.Template.Spec
			assert.Equal(t, "mirror.example.com/rancher/mirrored-kube-vip-kube-vip-iptables:v1.2.3",
				vip.Containers[0].Image)
			assert.Equal(t, []v1.LocalObjectReference{{Name: "mirror"}}, vip.ImagePullSecrets)
			// A DaemonSet's Pods tolerate a dead Node by themselves.
			lasting := slices.DeleteFunc(slices.Clone(pod.Tolerations), func(t v1.Toleration) bool {
				return t.TolerationSeconds != nil
			})
			assert.Subset(t, vip.Tolerations, append(lasting, v1.Toleration{Key: "its"}))
			assert.NotNil(t, vip.Affinity.PodAntiAffinity)
			_, args := mount(t, r.Cluster, pod)
			r.allocate()
			r.Run(Binary(), append(args, "--kubeconfig="+r.KubeconfigFor(pod.ServiceAccountName))...)
			web := r.expose("web", nil)
			r.awaitAddress(web)
			require.NoError(t, r.Objects.Delete(t.Context(), web))
			r.awaitGone(web)
			r.awaitObjects(0)
		})
	}
}

func TestChartHostedBesideTheVMs(t *testing.T) {
	r := newKubeVirtRig(t)
	hosting, err := kubevirtCluster()
	require.NoError(t, err)
	guest, err := os.ReadFile(r.KubeconfigFor("hyperccm"))
	require.NoError(t, err)
	secrets := map[string]map[string][]byte{r.vms.Name + "-guest": {"value": guest}, r.vms.Name + "-config": {}}
	for name, data := range secrets {
		require.NoError(t, hosting.Objects.Create(t.Context(), &v1.Secret{
			ObjectMeta: InSystem(name), Data: data,
		}))
	}
	pod := install(t, hosting, chartDir, "--set=cloudConfig.existingSecret="+r.vms.Name+"-config",
		"--set=hosted.kubeconfigSecret="+r.vms.Name+"-guest", "--set=hosted.kubevirtNamespace="+r.vms.Name)
	assert.False(t, pod.HostNetwork)
	assert.Nil(t, pod.Affinity.NodeAffinity)

	root, args := mount(t, hosting, pod)
	own := Kubeconfig(r.vms.URL(), r.vms.Authority(),
		hosting.Token(t, metav1.NamespaceSystem, pod.ServiceAccountName), r.vms.Name)
	cloudConfig := kubevirtsim.CloudConfig(own, r.vms.Name)
	require.NoError(t, os.WriteFile(root+"/etc/hyperccm/cloud-config", []byte(cloudConfig), 0o600))
	r.vms.Create(kubevirtsim.Machine{Name: "vm", GuestHostname: "worker", IPs: anIP, Host: r.vms.AddHost("a", "west")})
	r.Register(Kubelet{Name: "worker"})
	r.Run(Binary(), args...)
	r.Await("worker", Initialised, inZone("a"))
}

func TestChartPodSuitsAClusterWithNoNetwork(t *testing.T) {
	t.Parallel()
	guest := clusters.guest(t)
	pod := install(t, guest.Cluster, chartDir, "--set=cloudConfig.existingSecret=s,replicas=2,apiServer.host=127.0.0.1",
		"--set=global.cattle.clusterName=demo,global.cattle.systemDefaultRegistry=registry.example.com",
		"--set=global.prime.enabled=true")
	container := pod.Containers[0]
	assert.Equal(t, []any{true, v1.DNSDefault, true, true}, []any{
		pod.HostNetwork, pod.DNSPolicy, *pod.SecurityContext.RunAsNonRoot,
		*container.SecurityContext.ReadOnlyRootFilesystem,
	})
	assert.Contains(t, container.Args, "--cluster-name=demo")
	assert.Contains(t, container.Env, v1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: "kubernetes.default.svc"})
	assert.Equal(t, []v1.HostAlias{{IP: "127.0.0.1", Hostnames: []string{"kubernetes.default.svc"}}}, pod.HostAliases)
	assert.Regexp(t, `^registry.example.com/hyperccm:\d`, container.Image)
	assert.Contains(t, container.Env, v1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: "6443"})
	for key, effect := range map[string]v1.TaintEffect{
		UninitializedTaint:             v1.TaintEffectNoSchedule,
		v1.TaintNodeNotReady:           v1.TaintEffectNoExecute,
		v1.TaintNodeNetworkUnavailable: v1.TaintEffectNoSchedule,
		"node-role.kubernetes.io/etcd": v1.TaintEffectNoExecute,
		"CriticalAddonsOnly":           v1.TaintEffectNoExecute,
		"cattle.io/os":                 v1.TaintEffectNoSchedule,
	} {
		tolerated := false
		for _, toleration := range pod.Tolerations {
			coversKey := toleration.Key == "" || toleration.Key == key
			coversEffect := toleration.Effect == "" || toleration.Effect == effect
			tolerated = tolerated || coversKey && coversEffect
		}
		assert.True(t, tolerated, key)
	}
	for _, toleration := range pod.Tolerations {
		assert.NotContains(t, []string{"", v1.TaintNodeUnschedulable}, toleration.Key,
			"a cordoned Node must repel the Pod")
	}

	pod = install(t, guest.Cluster, chartDir, "--set=cloudConfig.hostPath=/var/lib/rancher/config")
	assert.Equal(t, []any{int64(0), "/etc/hyperccm/cloud-config"},
		[]any{*pod.SecurityContext.RunAsUser, pod.Containers[0].VolumeMounts[0].MountPath})

	monitored, err := helmTemplate(t, "a", chartDir,
		"--set=cloudConfig.inline=a,metrics.serviceMonitor=true,metrics.alerts=true,metrics.labels.release=p")
	require.NoError(t, err, monitored)
	assert.Contains(t, monitored, `hyperccm_nodes_waiting{namespace="kube-system",service="a-hyperccm"}`)
	assert.Contains(t, monitored, "kind: ServiceMonitor")
}

func TestWrongChartValuesFailByName(t *testing.T) {
	t.Parallel()
	for values, key := range map[string]string{
		"replicas=1": "cloudConfig.inline", "cloudConfig.inline=a,cloudConfig.hostPath=/a": "cloudConfig.hostPath",
		"cloudConfig.inline=a,replicaCount=2":             "replicaCount",
		"cloudConfig.inline=a,fullNameOverride=a":         "fullNameOverride",
		"cloudConfig.inline=a,serviceAccount.nmae=a":      "nmae",
		"cloudConfig.inline=a,provider=aws":               "provider",
		"cloudConfig.inline=a,port=0":                     "port",
		"cloudConfig.hostPath=relative":                   "hostPath",
		"cloudConfig.inline=a,hosted.kubevirtNamespace=a": "hosted.kubeconfigSecret",
	} {
		output, err := helmTemplate(t, "a", chartDir, "--set="+values)
		require.Error(t, err, values)
		assert.Contains(t, output, key)
	}
}

func TestHelmChartTakesCredentialsFromThePodNotTheShell(t *testing.T) {
	t.Parallel()
	const id = "22222222-bbbb-4222-8222-222222222222"
	file := "--cloud-config=" + WriteFile(t, "c",
		"provider: azure\nsubscriptionId: "+id+"\nresourceGroup: demo\ntenantId: "+id+"\naadClientId: "+id+"\n")
	fromShell := Command(t, "helmchart", file)
	fromShell.Env = append(fromShell.Env, "AZURE_CLIENT_SECRET=secret")
	printed, err := fromShell.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(printed), "aadClientSecret")

	values := WriteFile(t, "v",
		"extraEnv: [{name: AZURE_CLIENT_SECRET, valueFrom: {secretKeyRef: {name: azure, key: secret}}}]\n")
	printed, err = Command(t, "helmchart", file, "--values="+values).CombinedOutput()
	assert.NoError(t, err, string(printed))
}

func TestHelmChartManifestCarriesTheChartAndTheConfig(t *testing.T) {
	t.Parallel()
	guest := clusters.guest(t)
	const cloudConfig = "\r\n# \"quotes\", 'more', {{ .Braces }}, \\n and\ttab  \r\nnamespace: demo\n\n\n"
	printed, err := Command(t, "helmchart", "--cloud-config="+WriteFile(t, "c", cloudConfig),
		"--registry=registry.example.com",
		"--values="+WriteFile(t, "v", "image: {tag: custom}\nextraEnv: [{name: A, value: hunter2}]")).Output()
	require.NoError(t, err)
	chart, values := asHelmController(t, printed)
	helmChart, _, _ := strings.Cut(string(printed), "\n---\n")
	for _, private := range []string{"namespace: demo", "hunter2", "cloudConfig:"} {
		assert.NotContains(t, helmChart, private)
	}

	fromArchive, _ := helmTemplate(t, "a", chart, values...)
	fromFolder, _ := helmTemplate(t, "a", chartDir, values...)
	assert.Equal(t, fromFolder, fromArchive)
	pod := install(t, guest.Cluster, chart, values...)
	assert.Contains(t, pod.Containers[0].Env, v1.EnvVar{Name: "A", Value: "hunter2"})
	assert.Equal(t, "registry.example.com/hyperccm:custom", pod.Containers[0].Image)
	root, _ := mount(t, guest.Cluster, pod)
	mounted, err := os.ReadFile(root + "/etc/hyperccm/cloud-config")
	require.NoError(t, err)
	assert.Equal(t, cloudConfig, string(mounted))

	t.Run("UnderTheControllersCRD", func(t *testing.T) {
		crd, err := os.ReadFile(sharedPath(t, "data", "harvester", "crd-helmcharts.yaml"))
		require.NoError(t, err)
		guest.Apply(t, string(crd))
		var object unstructured.Unstructured
		require.NoError(t, utilyaml.Unmarshal([]byte(helmChart), &object.Object))
		Eventually(t, func() error {
			return guest.Objects.Create(t.Context(), &object, client.DryRunAll, client.FieldValidation("Strict"))
		})
	})
}

func TestShippedKubeVirtRoleIsEnough(t *testing.T) {
	r := newKubeVirtRig(t)
	hosting, err := kubevirtCluster()
	require.NoError(t, err)
	manifest, err := os.ReadFile(filepath.Join(Root(), "deploy", "kubevirt-rbac.yaml"))
	require.NoError(t, err)
	hosting.Apply(t, strings.ReplaceAll(string(manifest), "VM_NAMESPACE", r.vms.Name))
	r.vms.Create(kubevirtsim.Machine{Name: "vm", GuestHostname: "worker", IPs: anIP, Host: r.vms.AddHost("a", "west")})
	r.Register(Kubelet{Name: "worker"})
	r.Start(strings.Replace(r.vms.CloudConfig(), r.vms.Token, hosting.Token(t, r.vms.Name, "hyperccm"), 1))
	r.Await("worker", Initialised, inZone("a"))
}
