package e2e

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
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

func TestCheckFailsWhileTheOldCCMHoldsTheLease(t *testing.T) {
	s := stands["kubevirt"](t)
	s.Register(Kubelet{Name: "worker", ProviderID: s.create("worker")})
	pod := install(t, s.Cluster, chartDir, "--set-file=cloudConfig.inline="+WriteFile(t, "c", s.cloudConfig))
	markReady(t, s.Cluster, pod.ServiceAccountName)
	const peer = "kubevirt-cloud-controller-manager"
	lease := &coordinationv1.Lease{ObjectMeta: InSystem("cloud-controller-manager"), Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new("cp-1_1234"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro()),
	}}
	require.NoError(t, s.Objects.Create(t.Context(), lease, client.FieldOwner(peer)))
	output, code := onLaptop(t, s.Cluster, "", "check")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `failed +installation: lease .* held by "cp-1_1234" of the program "`+peer+`"`, output)

	// After a swap of the image, hyperccm is called by that very name.
	lease.Spec.HolderIdentity = new("")
	require.NoError(t, s.Objects.Update(t.Context(), lease, client.FieldOwner(peer)))
	swapped := filepath.Join(t.TempDir(), peer)
	require.NoError(t, os.Symlink(Binary(), swapped))
	s.Run(swapped, "--cloud-config="+WriteFile(t, "c", s.cloudConfig), "--kubeconfig="+s.KubeconfigFor("hyperccm"))
	s.Await("worker", Initialised)
	output, code = onLaptop(t, s.Cluster, "", "check")
	assert.Zero(t, code, output)
}

func TestServicesListsThoseThatNoBackendServes(t *testing.T) {
	t.Parallel()
	for driver, why := range map[string]string{
		"proxmox":  "LoadBalancer Services with this cloud-config",
		"kubevirt": `its loadBalancerClass "example.com/other"`,
	} {
		t.Run(driver, func(t *testing.T) {
			s := stands[driver](t)
			web := serviceRig{Guest: s.Guest, t: t}.expose("web", func(service *v1.Service) {
				if driver == "kubevirt" {
					service.Spec.LoadBalancerClass = new("example.com/other")
				}
			})
			output, code := onLaptop(t, s.Cluster, s.cloudConfig, "services", "--cloud-config=-")
			assert.Equal(t, 1, code)
			assert.Regexp(t, `(?m)^kube-public/web .* ignore +NoLoadBalancerProvider`, output)
			assert.Contains(t, output, "hyperccm does not serve "+why)

			web.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.200"}}
			require.NoError(t, s.Objects.Status().Update(t.Context(), web))
			output, code = onLaptop(t, s.Cluster, s.cloudConfig, "services", "--cloud-config=-")
			assert.Zero(t, code, "another controller serves it")
			assert.Regexp(t, `(?m)^kube-public/web .* 192.0.2.200 +ignore +-`, output)
			assert.Contains(t, output, "hyperccm does not serve "+why)
		})
	}
}

func TestInstalledConfigGetsNoIdentityOrSocketOfTheLaptop(t *testing.T) {
	t.Parallel()
	// This plays the laptop's identity service, its libvirtd and the author's server. None may be called.
	called := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Error(r.URL, "was called") })
	laptop := httptest.NewServer(called)
	t.Cleanup(laptop.Close)
	socket := httptest.NewUnstartedServer(called)
	require.NoError(t, socket.Listener.Close())
	folder, err := os.MkdirTemp("", "socket") //nolint:usetesting // The test's own folder is too long for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(folder)) })
	socket.Listener, err = new(net.ListenConfig).Listen(t.Context(), "unix", folder+"/libvirt")
	require.NoError(t, err)
	socket.Config.ConnState = func(net.Conn, http.ConnState) { t.Error("the socket was opened") }
	socket.Start()
	t.Cleanup(socket.Close)

	for want, cloudConfig := range map[string]string{
		"identity": "{subscriptionId: " + someUUID + ", resourceGroup: g, useManagedIdentityExtension: true, " +
			"resourceManagerEndpoint: '" + strings.Replace(laptop.URL, "http:", "https:", 1) + "'}",
		"socket": "{provider: libvirt, hosts: [{name: a, uri: 'qemu+unix:///system?socket=" + folder + "/libvirt'}]}",
	} {
		t.Run(want, func(t *testing.T) {
			guest := clusters.guest(t)
			install(t, guest.Cluster, chartDir, "--set-file=cloudConfig.inline="+WriteFile(t, "c", cloudConfig))
			for _, name := range []string{"check", "nodes", "hosts", "services"} {
				command := Command(t, name)
				command.Env = []string{
					"KUBECONFIG=" + WriteFile(t, "k", guest.AdminKubeconfig()),
					"IDENTITY_ENDPOINT=" + laptop.URL, "IDENTITY_HEADER=secret",
				}
				output, err := command.CombinedOutput()
				require.Error(t, err)
				assert.Contains(t, string(output), "only the Pod has this "+want)
			}
		})
	}
}

func TestInstalledKubeconfigReadsNoAuthorityOfTheLaptop(t *testing.T) {
	r := newKubeVirtRig(t)
	hosting := clusters.guest(t)
	// With the laptop's file, each of these would work.
	namingAFile := func(text string) string {
		kubeconfig, err := clientcmd.Load([]byte(text))
		require.NoError(t, err)
		for _, cluster := range kubeconfig.Clusters {
			cluster.CertificateAuthority = WriteFile(t, "ca.pem", string(cluster.CertificateAuthorityData))
			cluster.CertificateAuthorityData = nil
		}
		written, err := clientcmd.Write(*kubeconfig)
		require.NoError(t, err)
		return string(written)
	}
	cloudConfig := WriteFile(t, "c", kubevirtsim.CloudConfig(namingAFile(r.vms.Kubeconfig()), r.vms.Name))
	installHosted(t, r, hosting.Cluster, "--set-file=cloudConfig.inline="+cloudConfig)
	output, _ := onLaptop(t, hosting.Cluster, "", "nodes", "-n", metav1.NamespaceSystem)
	assert.Regexp(t, "certificate-authority.* the Pod has no such file", output)

	require.NoError(t, hosting.Objects.Update(t.Context(), &v1.Secret{
		ObjectMeta: InSystem(r.vms.Name + "-guest"),
		StringData: map[string]string{"value": namingAFile(r.AdminKubeconfig())},
	}))
	output, _ = onLaptop(t, hosting.Cluster, "", "nodes", "-n", metav1.NamespaceSystem)
	assert.Regexp(t, "the guest cluster's kubeconfig .* names a program or a file of the Pod", output)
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
