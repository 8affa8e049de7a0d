package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/hyperccm/hyperccm/e2e/internal/harness"
	"github.com/hyperccm/hyperccm/e2e/internal/kubevirtsim"
	"github.com/hyperccm/hyperccm/internal/simulators/pvesim"
)

// onLaptop runs a command that has nothing but the cluster's kubeconfig, and this standard input.
func onLaptop(t *testing.T, cluster *Cluster, input string, args ...string) (output string, exitCode int) {
	command := Command(t, args...)
	command.Env = []string{"KUBECONFIG=" + WriteFile(t, "k", cluster.AdminKubeconfig())}
	command.Stdin = strings.NewReader(input)
	printed, _ := command.CombinedOutput()
	return string(printed), command.ProcessState.ExitCode()
}

// markReady plays the kubelet and the Deployment controller.
func markReady(t *testing.T, cluster *Cluster, name string) {
	deployment := &appsv1.Deployment{ObjectMeta: InSystem(name)}
	ready := client.RawPatch(types.MergePatchType, []byte(`{"status": {"replicas": 1, "readyReplicas": 1}}`))
	require.NoError(t, cluster.Objects.Status().Patch(t.Context(), deployment, ready))
}

func TestCommandsUseTheInstalledConfigAndCheckTheInstallation(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.grant("VM.GuestAgent.Audit")
	addresses := map[string][]string{"eth0": {"192.0.2.1"}, "eth1": {"198.51.100.1"}}
	r.add("worker", pvesim.Guest{Agent: pvesim.AgentRunning, Addresses: addresses}, "")
	output, code := onLaptop(t, r.Cluster, "", "nodes")
	assert.Equal(t, 2, code)
	assert.Contains(t, output, "--cloud-config is required, as hyperccm is not installed")

	secret := &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, GenerateName: "pve"},
		StringData: map[string]string{"token": pveSecret},
	}
	require.NoError(t, r.Objects.Create(t.Context(), secret))
	inPod := "clusters:\n" + strings.Replace(r.pve.entry(), "token_secret: "+pveSecret,
		"token_secret_file: /etc/hyperccm-secrets/"+secret.Name+"/token", 1)
	pod := install(t, r.Cluster, chartDir, "--set-file=cloudConfig.inline="+WriteFile(t, "c", inPod),
		"--set=credentialSecrets={"+secret.Name+"},extraArgs={--management-network=eth1}")
	output, code = onLaptop(t, r.Cluster, "", "nodes")
	assert.Zero(t, code, output)
	assert.Contains(t, output, "to [198.51.100.1]")
	output, _ = onLaptop(t, r.Cluster, "", "nodes", "--management-network=eth0")
	assert.Contains(t, output, "to [192.0.2.1]")

	for _, args := range [][]string{{"check"}, {"check", "--cloud-config=-"}} {
		output, code = onLaptop(t, r.Cluster, "clusters:\n"+r.pve.entry(), args...)
		assert.Equal(t, 1, code, output)
		assert.Regexp(t, `failed +installation +Deployment kube-system/hyperccm-\w+ has 0 of 1 Pods ready`, output)
		assert.Regexp(t, `failed +installation: lease +no replica holds the Lease `+
			`kube-system/cloud-controller-manager-proxmox`, output)
		assert.Regexp(t, `ok +cluster +127.0.0.1:\d+ \(context "\w+"\) runs Kubernetes`, output)
	}

	markReady(t, r.Cluster, pod.ServiceAccountName)
	r.Start("clusters:\n" + r.pve.entry())
	r.Await("worker", Initialised)
	output, code = onLaptop(t, r.Cluster, "", "check")
	assert.Zero(t, code, output)
	assert.Contains(t, output, "the ServiceAccount kube-system/"+pod.ServiceAccountName+" has every permission")
	assert.NotContains(t, output, pveSecret)

	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: pod.ServiceAccountName}}
	require.NoError(t, r.Objects.Delete(t.Context(), binding))
	Eventually(t, func() error {
		output, _ := onLaptop(t, r.Cluster, "", "check")
		return matches(`failed +cluster: rights +hyperccm runs as the ServiceAccount .* grant it: list nodes`, output)
	})
}

func TestInstalledConfigReadsNoFileOfTheLaptop(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.Seed(pvesim.Guest{})
	inPod := "clusters:\n" + strings.Replace(r.pve.entry(), "token_secret: "+pveSecret,
		"token_secret_file: "+WriteFile(t, "token", pveSecret), 1)
	install(t, r.Cluster, chartDir, "--set-file=cloudConfig.inline="+WriteFile(t, "c", inPod))
	output, code := onLaptop(t, r.Cluster, "", "check")
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "the Pod has no such file")
	assert.Zero(t, r.pve.Requests(""))
}

func TestInstalledConfigRunsNoProgramOnTheLaptop(t *testing.T) {
	t.Parallel()
	guest, trace := clusters.guest(t), t.TempDir()+"/ran"
	kubeconfig := `{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}],
  users: [{name: u, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never,
    command: /usr/bin/touch, args: [` + trace + `]}}}]}`
	install(t, guest.Cluster, chartDir, "--set-file=cloudConfig.inline="+WriteFile(t, "c", kubeconfig))
	output, _ := onLaptop(t, guest.Cluster, "", "check")
	assert.Contains(t, output, "names a login program")
	assert.NoFileExists(t, trace)
}

func TestCheckOfAHostedInstallCatchesAWrongClusterName(t *testing.T) {
	r := newKubeVirtRig(t)
	hosting := clusters.guest(t)
	r.Register(Kubelet{Name: "worker", UUID: r.vms.Create(kubevirtsim.Machine{Name: "worker", IPs: anIP}).UUID})
	r.vms.Create(kubevirtsim.Machine{Name: "neighbour", IPs: anIP})
	for vm, cluster := range map[string]string{"worker": "demo", "neighbour": "other"} {
		r.vms.EditVMI(vm, func(vmi *virtv1.VirtualMachineInstance) {
			vmi.Labels = map[string]string{capi + "cluster-name": cluster}
		})
	}
	installHosted(t, r, hosting.Cluster, "--set=clusterName=other",
		"--set-file=cloudConfig.inline="+WriteFile(t, "c", r.vms.CloudConfig()))

	output, _ := onLaptop(t, hosting.Cluster, "", "check", "-n", metav1.NamespaceSystem)
	assert.Regexp(t, `failed +cluster name: "other" .* which is "demo"; set --cluster-name`, output)
	assert.Contains(t, output,
		`the kubeconfig's user "system:serviceaccount:kube-system:hyperccm" has every permission`)
	output, _ = onLaptop(t, hosting.Cluster, "", "check", "-n", metav1.NamespaceSystem, "--cluster-name=demo")
	assert.Regexp(t, `ok +cluster name: "demo"`, output)
}

func TestCommandsFollowKubectlsHabits(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.add("worker", pvesim.Guest{Name: "no", Host: "pve2"}, anIP[0])
	cloudConfig := "clusters:\n" + r.pve.entry()

	output, code := onLaptop(t, r.Cluster, cloudConfig, "nodes", "node/worker", "--cloud-config=-", "-o", "wide")
	assert.Zero(t, code, output)
	assert.Regexp(t, `HOST +ZONE +IPS +PROVIDER-ID\nworker +proxmox .* pve2 +pve2 `, output)

	var fromYAML, fromJSON map[string]any
	for format, into := range map[string]*map[string]any{"yaml": &fromYAML, "json": &fromJSON} {
		output, _ = onLaptop(t, r.Cluster, cloudConfig, "nodes", "--cloud-config=-", "-o", format)
		require.NoError(t, utilyaml.Unmarshal([]byte(output), into), output)
		assert.Equal(t, format == "yaml", strings.HasPrefix(output, "nodes:\n"), output)
	}
	assert.Equal(t, fromJSON, fromYAML)

	kubeconfig, err := clientcmd.Load([]byte(r.AdminKubeconfig()))
	require.NoError(t, err)
	context, path := kubeconfig.CurrentContext, t.TempDir()+"/kubeconfig"
	kubeconfig.CurrentContext = "another"
	require.NoError(t, clientcmd.WriteToFile(*kubeconfig, path))
	for flag, want := range map[string]int{"--context=" + context: 0, "--context=": 2} {
		output, code = onLaptop(t, r.Cluster, cloudConfig, "nodes", "--cloud-config=-", "--kubeconfig="+path, flag)
		assert.Equal(t, want, code, output)
	}

	output, _ = onLaptop(t, r.Cluster, "", "__complete", "nodes", "")
	assert.True(t, strings.HasPrefix(output, "worker\n"), output)
	output, _ = onLaptop(t, r.Cluster, "", "completion", "bash")
	assert.Contains(t, output, "__start_hyperccm")

	output, code = onLaptop(t, r.Cluster, cloudConfig+"nodes: {delte: false}\n", "check", "--cloud-config=-")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `failed +cloud-config +standard input:7: nodes.delte: unknown key.*"delete"`, output)
}

func TestProxmoxMistakesNameTheirFix(t *testing.T) {
	r := newProxmoxRig(t, 9)
	r.pve.setACL(map[string][]string{"/pool/k8s": {"VM.Audit"}})
	r.pve.Seed(pvesim.Guest{Pool: "k8s"})
	r.add("hidden", pvesim.Guest{}, anIP[0])
	cloudConfig, address := "clusters:\n"+r.pve.entry(), strings.TrimPrefix(r.pve.URL("pve1"), "https://")
	output, _ := inspect(t, r.Guest, cloudConfig, "nodes")
	assert.Contains(t, output, "VM.Audit, so check its ACL and the VM's pool")
	output, _ = inspect(t, r.Guest, strings.Replace(cloudConfig, "https://", "http://", 1), "check")
	assert.Contains(t, output, "(tried http://"+address+"; Proxmox VE itself listens at https://127.0.0.1:8006)")
}

func TestHelmChartRefusesWhatThePodCouldNotRun(t *testing.T) {
	t.Parallel()
	const cluster = "clusters: [{region: r, url: 'https://127.0.0.1:1', token_id: a@b!c, token_secret_file: %s}]"
	named := func(path string) string { return strings.Replace(cluster, "%s", path, 1) }
	for _, c := range []struct{ cloudConfig, values, want string }{
		{"namespace: a", "replicaCount: 2", "replicaCount: the chart has no such value"},
		{"namespace: a", "image: {pullPolicy: Sometimes}", "image.pullPolicy"},
		{"namespace: a", "{replicas: 2, resources: null, image: {digest: null}}", ""},
		{named(WriteFile(t, "token", "here")), "{}", "/token, which the Pod will not have"},
		{named("hunter2"), "{}", "it names a file, which the Pod will not have"},
		{named("/etc/hyperccm-secrets/pve/token"), "credentialSecrets: [other]", "which the Pod will not have"},
		{named("/etc/hyperccm-secrets/pve/token"), "credentialSecrets: [pve]", ""},
		{named("/run/pve/token"), "extraVolumeMounts: [{name: a, mountPath: /run/pve}]", ""},
		{
			"{provider: libvirt, hosts: [{name: a, uri: 'qemu+tls://a/system'}]}",
			"{}", "/etc/pki/CA/cacert.pem, which the Pod will not have",
		},
	} {
		command := Command(t, "helmchart", "--cloud-config=-", "--values="+WriteFile(t, "v", c.values))
		command.Stdin = strings.NewReader(c.cloudConfig)
		var complaint strings.Builder
		command.Stderr = &complaint
		assert.Equal(t, c.want == "", command.Run() == nil, "%v: %s", c, &complaint)
		assert.Contains(t, complaint.String(), c.want)
		assert.NotContains(t, complaint.String(), "hunter2")
	}
}
